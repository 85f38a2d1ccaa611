"""Each way that the access point misbehaves is survived, or ends in one message with the cause."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from condorctl_core import Command, LaptopFile, Output, Request, Run, Task, TaskOutput
from condorctl_core.condor import watcher
from condorctl_core.errors import FormatError
from condorctl_core.model.paths import shelved
from condorctl_core.remote.store import Store
from condorctl_core.run.workers.collecting import Collecting
from condorctl_core.software.node_python import node_python
from support import crashing
from support.cli import condorctl
from support.pool import wait_for
from support.software import share_node_python
from support.workflow import GATED

MB = 2**20
WAITS = Request(attributes={"Go": False}, submit_commands={"requirements": "MY.Go"})


def copying(project, name, request=WAITS, contents=None):
    """A task that copies a new file of its own, and adds a line."""
    (project / f"{name}.in").write_bytes(contents or name.encode())
    return Task(
        name,
        ((Command("echo | cat in - >out"),),),
        inputs={"work/in": LaptopFile(project / f"{name}.in")},
        outputs=(Output("work/out", project / name),),
        request=request,
    )


def open_run(project, **settings):
    return Run(project.pool.config(**project.settings | settings))


def await_queued(project, count):
    wait_for(lambda: len(project.queue()) >= count, "the submission")


def stored(project, contents):
    return project.workdir / "store" / shelved(hashlib.sha256(contents).hexdigest())


def test_a_schedd_that_is_down_or_restarts(project):
    with open_run(project) as run:
        waiting = run.submit(copying(project, "waiting"))
        await_queued(project, 1)
        project.pool.admin("condor_off -fast -daemon schedd")
        try:
            wait_for(lambda: "down" in project.pool.admin("condor_q >/dev/null 2>&1 || echo down"))
            late = run.submit(copying(project, "late", Request()))
            wait_for(lambda: len(list(project.workdir.glob("runs/**/receipt"))) > 1, "a try")
        finally:
            project.pool.admin("condor_on -daemon schedd")
        assert late.result().succeeded
        project.let_go()
        assert waiting.result().succeeded
    assert len(project.ads()) == 2


@pytest.mark.parametrize("fault", ["rm runs/*/events.log", "truncate -s 0 runs/*/events.log", ""])
def test_events_that_are_lost_or_never_written(project, monkeypatch, fault):
    monkeypatch.setattr(watcher, "RECONCILE_SECONDS", 3)
    monkeypatch.setattr(watcher, "_WINDOW_SECONDS", 1)
    with open_run(project) as run:
        ends, removed = (run.submit(copying(project, name)) for name in ("ends", "removed"))
        await_queued(project, 2)
        project.pool.shell(f"cd {project.settings['remote_workdir']}; {fault}")
        if not fault:
            project.pool.admin("condor_qedit -constraint 'Go =?= false' UserLog '\"/dev/null\"'")
        project.pool.admin("condor_rm -constraint 'JobBatchName == \"removed\"' -reason 'no room'")
        project.let_go()
        assert ends.result().succeeded
        assert "no room" in removed.result().failure
    assert len(project.ads()) == 2


def test_a_job_whose_folder_is_gone_leaves_the_queue_by_itself(project):
    run = open_run(project)
    run.submit(copying(project, "forgotten"))
    await_queued(project, 1)
    run.close()
    project.pool.shell(f"rm -r {project.settings['remote_workdir']}/jobs/*")
    project.let_go()
    wait_for(lambda: project.queue() == [], "an empty queue")


@pytest.mark.slow
def test_queue_limits_and_a_sites_refusal(project, caplog):
    limits = """
        MAX_JOBS_PER_SUBMISSION = 3
        MAX_JOBS_PER_OWNER = 5
        SUBMIT_REQUIREMENT_NAMES = Small
        SUBMIT_REQUIREMENT_Small = RequestCpus < 2
        SUBMIT_REQUIREMENT_Small_REASON = "one core each, please"
        """
    with project.pool.configured(limits), open_run(project) as run:
        refused = run.submit(copying(project, "wide", Request(cpus=2))).result()
        futures = run.submit_all([(copying(project, f"t{n}"), None) for n in range(9)])
        wait_for(lambda: "allows no more jobs" in caplog.text, "the queue to be full")
        wait_for(lambda: project.let_go(strict=False) or all(one.done() for one in futures))
    assert "one core each, please" in refused.message
    assert all(future.result().succeeded for future in futures)
    assert len(project.ads()) == 9
    assert caplog.text.count("allows no more jobs") == 1


def test_store_files_that_are_deleted_or_damaged_are_sent_again(project):
    with open_run(project) as run:
        futures = [run.submit(copying(project, name)) for name in ("deleted", "damaged", "result")]
        await_queued(project, 3)
        stored(project, b"deleted").unlink()
        stored(project, b"damaged").write_bytes(b"DAMAGED")
        # Where the result will go, so that only its own verified copy can be right.
        stored(project, b"result\n").write_bytes(b"RESULT\n")
        wait_for(lambda: project.let_go(strict=False) or all(one.done() for one in futures))
    for name in ("deleted", "damaged", "result"):
        assert (project / name).read_text() == f"{name}\n"


@pytest.mark.parametrize("size", [1, 9 * MB])
def test_an_input_that_changes_on_its_way_is_read_again(project, monkeypatch, size):
    upload = Store.upload

    def change_it_first(store, files):
        monkeypatch.setattr(Store, "upload", upload)
        (project / "a.in").write_bytes(b"n" * size)
        return upload(store, files)

    with open_run(project) as run:
        monkeypatch.setattr(Store, "upload", change_it_first)
        assert run.submit(copying(project, "a", Request(), b"o" * size)).result().succeeded
    assert (project / "a").read_bytes() == b"n" * size + b"\n"
    assert not stored(project, b"o" * size).exists()
    assert len(project.ads()) == 1


def test_a_damaged_result_never_gets_its_name(project, monkeypatch):
    deliver, seen = Collecting.deliver, []

    def damage_the_first(collector, tasks):
        if tasks and not seen:
            [file] = project.workdir.glob("jobs/*/out/files/*")
            file.write_bytes(b"X\n")
        deliver(collector, tasks)
        seen.extend((project / "a").exists() for _ in tasks)

    monkeypatch.setattr(Collecting, "deliver", damage_the_first)
    with open_run(project) as run:
        assert run.submit(copying(project, "a", Request())).result().succeeded
    assert seen == [False, True]
    assert (project / "a").read_text() == "a\n"


def test_full_disks_end_in_one_message_and_lose_nothing(project):
    project.write(
        'rule a:\n input: "in"\n output: "out/a"\n shell: "echo | cat in - >{output}"',
        {"in": os.urandom(3 * MB), "out/.keep": ""},
    )
    project.configure(remote_workdir="/home/alice/small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", project / "out"], check=True)
    try:
        (project / "out/.keep").touch()
        resize = project.pool.small_disk("/home/alice/small", "1m")
        assert project.run(succeeds=False).count(" is full: ") == 1
        assert "job folders" in condorctl("clean", "--config", project.config_file).stdout
        resize("20m")
        output = project.run(succeeds=False)
        assert output.count("No space left on device. The results wait") == 1
        assert not (project / "out/a").exists()
        subprocess.run(["mount", "-o", "remount,size=9m", project / "out"], check=True)
        project.run()
        assert sorted(os.listdir(project / "out")) == [".keep", "a"]
        assert (project / "out/a").stat().st_size == 3 * MB + 1
    finally:
        subprocess.run(["umount", "-l", project / "out"], check=True)
    assert len(project.ads()) == 1


def test_an_interrupted_download_goes_with_its_job(project):
    rule = 'rule a:\n output: "a"\n shell: "echo {} >a"'
    project.write(rule.format("old"))
    step = "condorctl_core.project.delivery:Delivery.finish"
    with project.start(launcher=(sys.executable, crashing.__file__, "before", step)) as snakemake:
        assert snakemake.wait(90) == -9
    incoming = project / ".snakemake/condorssh/incoming"
    condorctl("clean", "--config", project.config_file)
    assert [file.read_text() for file in incoming.iterdir()] == ["old\n"]
    project.write(rule.format("new"))
    project.run()
    assert os.listdir(incoming) == []


def test_the_store_keeps_its_limit_by_holding_jobs_back(project, caplog):
    def size():
        return sum(file.stat().st_size for file in project.workdir.glob("store/*/*"))

    python_bytes = node_python("X86_64").stat().st_size
    contents = [os.urandom(4 * MB) for _ in range(5)]
    tasks = [copying(project, f"t{n}", contents=data) for n, data in enumerate(contents)]
    with open_run(project, store_limit="14MB") as run:
        futures = run.submit_all([(task, None) for task in tasks])
        wait_for(lambda: "need all of `store_limit`" in caplog.text)
        wait_for(lambda: len(project.queue()) >= 2, "the jobs that fit")
        assert (len(project.queue()), size()) == (2, 8 * MB + python_bytes)
        wait_for(lambda: project.let_go(strict=False) or all(one.done() for one in futures))
        assert run.submit(copying(project, "huge", Request(), bytes(15 * MB))).result().succeeded
    assert all(future.result().succeeded for future in futures)
    assert size() <= 14 * MB
    assert "do not fit within `store_limit`" in caplog.text


def test_a_kept_result_that_fills_the_store_holds_nothing_back_for_ever(project):
    first = Task("first", ((Command("head -c 2M /dev/urandom >a"),),), outputs=(Output("work/a"),))
    second = copying(project, "second", Request())
    second = replace(second, inputs={**second.inputs, "work/a": TaskOutput(first, "work/a")})
    with open_run(project, store_limit="1MB") as run:
        run.submit(first)
        assert run.submit(second).result().succeeded


def test_a_newer_remote_format_is_refused(project):
    workdir = project.settings["remote_workdir"]
    project.pool.shell(f"mkdir -p {workdir}; echo 2 >{workdir}/format")
    with pytest.raises(FormatError, match="has format 2"), open_run(project) as run:
        run.submit(copying(project, "a")).result()
    assert os.listdir(project.workdir) == ["format"]


def test_two_laptops_and_a_clean_share_one_folder(project, tmp_path):
    project.write(
        f"""
        rule copy:
            input: "shared"
            output: "{{name}}.out"
            resources: {GATED}
            shell: "echo {{wildcards.name}} | cat shared - >{{output}}"
        """,
        {"shared": "x"},
    )
    other = {"XDG_STATE_HOME": str(tmp_path / "other"), "XDG_CACHE_HOME": str(tmp_path / "other")}
    share_node_python(**other)
    with (
        project.start("a.out", "--nolock") as one,
        project.start("b.out", "--nolock") as two,
        project.start("c.out", "--nolock", env=other) as three,
    ):
        await_queued(project, 3)
        for env in ({}, other):
            condorctl("clean", "--config", project.config_file, env=env)
        project.let_go()
        assert [snakemake.wait(90) for snakemake in (one, two, three)] == [0, 0, 0]
    assert [(project / f"{name}.out").read_text() for name in "abc"] == ["xa\n", "xb\n", "xc\n"]
    assert len(project.ads()) == 3


def test_secrets_stay_secret_and_other_accounts_see_nothing(project, laptop_home):
    secret = "s3cr3t-" + os.urandom(6).hex()
    project.write(
        """
        envvars: "TOKEN"
        rule a:
            input: "in"
            output: "out"
            shell:
                "cat /proc/[0-9]*/cmdline $_CONDOR_JOB_AD >{output} || true; echo ${{#TOKEN}} >>{output}; "
                "until test -e /home/go; do sleep 0.2; done".replace("/home/go", config["gate"])
        """,
        {"in": "x"},
    )
    gate = f"/home/gate-{project.top.parent.name}"
    with project.start("--config", f"gate={gate}", env={"TOKEN": secret}) as snakemake:
        [ad] = project.await_running()
        assert secret not in str(ad) + subprocess.check_output(["ps", "-eo", "args"], text=True)
        modes = {
            path: path.stat().st_mode for path in (project.workdir, *project.workdir.iterdir())
        }
        assert [path for path, mode in modes.items() if mode & 0o077] == []
        project.pool.path(gate, ad["RemoteHost"].split("@")[1].split(".")[0]).touch()
        assert snakemake.wait(60) == 0
    assert (project / "out").read_text().endswith(f"\n{len(secret)}\n")
    places = project.top, project.workdir, laptop_home, project.pool.path("/var/condor")
    files = [file for place in places for file in place.rglob("*") if file.is_file()]
    assert [file for file in files if secret.encode() in file.read_bytes()] == []
