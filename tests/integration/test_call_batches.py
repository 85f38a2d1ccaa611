"""Many short calls in one task, and calls that outlive their Python."""

import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from support.calls import START, run, started
from support.pool import wait_for

MIXED = """
import random, signal
MARKS = []
def work(n):
    MARKS.append(n)
    if n == 100:
        print("at", n)
        raise KeyError(n)
    if n == 101:
        os.kill(os.getpid(), signal.SIGSEGV)
    if n == 102:
        time.sleep(600)
    if n == 199:
        Path("made.txt").write_text("by 199")
    if n == 150:
        return open("no" + "te").read()
    return n, MARKS == [n], os.getppid(), random.random()

with CondorExecutor(max_workers=2) as executor:
    futures = [executor.submit(work, n) for n in range(200)]
    slow = futures.pop(102)
    cf.wait(futures)
    until(slow.running)
    assert slow.cancel()
raised, crashed, read = futures[100].exception(), futures[101].exception(), futures[149].result()
assert repr(raised) == "KeyError(100)" and "signal 11" in str(crashed) and read == "noted", crashed
numbers, are_apart, parents, draws = zip(*(f.result() for f in futures if not f.exception() and f.result() != read))
assert set(range(200)) - set(numbers) == {100, 101, 102, 150} and sorted(numbers) == list(numbers)
assert all(are_apart) and len(set(draws)) == len(draws) and len(set(parents)) < 20
"""


def test_calls_of_one_task_keep_their_own_fates(project):
    out, _ = run(project, MIXED, {"note": "noted"})
    assert out == "at 100\n" and (project / "made.txt").read_text() == "by 199"
    assert len(project.ads()) < 20 and not project.queue()


@pytest.mark.slow
def test_a_batch_that_htcondor_holds_for_memory_fails_only_the_call_that_needs_it(project):
    # The node itself stops a fork that grows, but it does not look at the programs of a call.
    script = """
        import subprocess
        def work(n):
            if n == 20:
                hoard = "import time; held = b'x' * (400 << 20); time.sleep(600)"
                subprocess.run([sys.executable, "-c", hoard])
            return n
        with CondorExecutor(max_workers=3, memory="200MB") as executor:
            futures = [executor.submit(work, n) for n in range(24)]
        print(futures.pop(20).exception())
        assert [future.result() for future in futures] == [*range(20), 21, 22, 23]
        """
    project.configure(max_memory="200MB")
    out, _ = run(project, script)
    assert out.startswith("work (20) was held") and "memory usage exceeded" in out


def command(project, *arguments):
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    done = subprocess.run(
        ["condorctl-core", *arguments],
        cwd=project.folder,
        env=variables,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_an_edited_script_finds_its_calls_and_another_script_leaves_them_alone(project):
    script = """
        {more}
        class Score(int): pass
        def fit(x): return Score({factor} * x + len({{"a", "b", "c"}} & KINDS))
        KINDS = {{"x", "y", "z"}}
        with CondorExecutor(pack=3, **{gate}) as executor:
            print([(type(one) is Score, one) for one in executor.map(fit, {grid})])
        """

    def text(grid, factor=2, more="", gate="GATED"):
        return script.format(grid=grid, factor=factor, more=more, gate=gate)

    with started(project, text([1, 2, 2])):
        wait_for(project.queue)
    assert run(project, text([1], factor=3, gate="{}"))[0] == "[(True, 3)]\n"
    project.let_go()
    wait_for(lambda: not project.queue())
    assert run(project, text([2], gate="{}"))[0] == "[(True, 4)]\n"
    assert len(project.ads()) == 2
    out, errors = run(project, text([7, 2, 1], more="print(end='')\n\n", gate="{}"))
    assert out == "[(True, 14), (True, 4), (True, 2)]\n"
    # The first 2 was fetched, so it is computed anew.
    assert "Picked up 1 call " in errors and len(project.ads()) == 3


def test_a_map_is_left_on_the_pool_and_loaded_by_name_after_an_edit(project):
    script = """
        import model
        class Score(int): pass
        def fit(x):
            Path(f"{x}.txt").write_text("fitted")
            return Score(model.WEIGHT // x)
        executor = CondorExecutor(pack=3, job_name="grid", **GATED)
        executor.map(fit, [1, 0, 2])
        executor.detach()
        """
    run(project, script, {"model.py": "WEIGHT = 10"})
    assert "grid" in command(project, "queue")[1]
    code, said = command(project, "pull", "grid")
    assert code == 2 and "3 to go" in said, said
    project.write(files={"model.py": "WEIGHT = 20"})
    project.let_go()
    assert "ZeroDivisionError" in command(project, "status", "grid", "--pull-interval", "1")[1]
    code, said = command(project, "pull", "grid")
    assert code == 0 and "2 returned, 1 failed" in said and (project / "2.txt").exists(), said
    loading = "print([repr(f.exception() or (type(f.result()).__name__, f.result()))[:12] for f in CondorExecutor.load('grid')])"
    assert eval(run(project, loading)[0]) == ["('Score', 10", "ZeroDivision", "('Score', 5)"]
    assert len(project.ads()) == 1
    command(project, "rm", "grid", "--discard")
    with started(project, loading) as process:
        assert "No calls named grid" in process.communicate(timeout=100)[1]


def test_a_call_fails_if_a_folder_is_in_the_way_of_its_file(project):
    script = """
        with CondorExecutor(leave_out=["model"]) as executor:
            print(executor.submit(lambda: Path("model").write_text("fitted")).exception())
        """
    out, _ = run(project, script, {"model/old": "kept"})
    staged = re.search(r"cannot be put in place.* Take them from (.*)\.\n", out)[1]
    assert Path(staged, "model").read_text() == "fitted"
    assert (project / "model/old").read_text() == "kept"


def test_loaded_calls_get_their_second_try(project):
    script = """
        class Text(str): pass
        executor = CondorExecutor(job_name="reads", **GATED)
        executor.submit(lambda end, _: Text(open("no" + end).read()), "te", os.urandom(9999))
        executor.detach()
        """
    run(project, script, {"note": "noted"})
    with started(project, "print(CondorExecutor.load('reads')[0].result())") as process:
        wait_for(lambda: project.let_go(strict=False) or process.poll() is not None)
        out, errors = process.communicate()
    assert out == "noted\n", errors


def test_a_call_has_its_own_checkpoint_and_resources(project):
    script = """
        def count():
            steps = Path("steps")
            steps.write_text((steps.read_text() if steps.exists() else "") + "x")
            return steps.read_text() if len(steps.read_text()) == 2 else sys.exit(85)
        with CondorExecutor(memory="200MB") as executor:
            saving = executor.options(memory="300MB", checkpoint_file="steps", checkpoint_exit_code=85)
            futures = saving.submit(count), executor.submit(abs, -1)
        print(*[future.result() for future in futures])
        """
    assert run(project, script)[0] == "xx 1\n"
    assert [project.ads(name)[0]["RequestMemory"] for name in ("count", "abs")] == [300, 200]


def test_a_new_kernel_gets_the_grid_search_of_one_that_was_killed(project, monkeypatch):
    from jupyter_client.manager import run_kernel

    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    monkeypatch.chdir(project.folder)
    first = START + textwrap.dedent(
        """
        import dataclasses
        @dataclasses.dataclass
        class Trial:
            rate: int
        def fit(trial):
            return Trial(trial.rate**2), time.time()
        """
    )
    # The scout is let through. Its result arrives, and the others' job waits.
    # With more workers, the scout's time would decide how many such jobs there are.
    second = """
with CondorExecutor(max_workers=1, **GATED) as executor:
    found = list(executor.map(fit, [Trial(rate) for rate in range(40)]))
print([trial for trial, _ in found] == [Trial(rate**2) for rate in range(40)])
"""
    with run_kernel() as kernel:
        kernel.execute(first)
        kernel.execute(second)
        wait_for(project.queue)
        project.let_go()
        wait_for(lambda: [ad["Go"] for ad in project.queue()] == [False])
        os.kill(int(kernel.parent.provisioner.pid), signal.SIGKILL)
    project.let_go()
    wait_for(lambda: not project.queue())
    jobs, shown = len(project.ads()), []
    with run_kernel() as kernel:
        for cell in "print('another cell')", "\n" + first, second:
            kernel.execute_interactive(
                cell, output_hook=lambda message: shown.append(message["content"]), timeout=100
            )
    text = "".join(part.get("text", "") or str(part.get("traceback", "")) for part in shown)
    assert re.search(r"^True$", text, re.MULTILINE), text
    assert len(project.ads()) == jobs < 10
