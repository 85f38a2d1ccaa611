"""What the runner saves and restores."""

import re
import shlex
import shutil
import signal
from contextlib import suppress
from itertools import count

import psutil
import pytest

from condorctl_core import Checkpoint, Command, Output, Task
from support.pool import wait_for
from support.sandbox import lay_out, result_in, run_runner, start_runner

COUNT = "echo x >>state; echo lines $(wc -l <state) >&2; "


def has_settled(pid):
    top = psutil.Process(pid)
    with suppress(psutil.NoSuchProcess):
        return all(one.status() == "sleeping" for one in (top, *top.children(recursive=True)))


class JobFolder:
    """Carries `checkpoints` from one sandbox to the next, as HTCondor does."""

    def __init__(self, top):
        self.top, self.numbers, self.kept = top, count(), top / "checkpoints"
        self.kept.mkdir()

    def start(self, script, code, paths):
        checkpoint = Checkpoint(code, tuple(f"work/{path}" for path in paths))
        outputs = Output("work/out"), Output("work/log", is_log=True)
        task = Task("t", ((Command(script),),), outputs=outputs, checkpoint=checkpoint)
        scratch = self.top / str(next(self.numbers))
        lay_out(task, scratch)
        shutil.copytree(self.kept, scratch / "checkpoints")
        return scratch

    def run(self, script, code=None, paths=("state",)):
        """Gives how many lines of `state` it has seen."""
        scratch = self.start(script, code, paths)
        stderr = run_runner(scratch)[2]
        shutil.copytree(scratch / "checkpoints", self.kept, dirs_exist_ok=True)
        return int(re.findall(rb"lines (\d+)", stderr)[-1])

    def stop(self, script, code):
        scratch = self.start(script, code, ["state"])
        with start_runner(scratch) as runner:
            wait_for((scratch / "tree0/work/up").exists)
            wait_for(lambda: has_settled(runner.pid), "the whole pipeline to have started")
            runner.send_signal(signal.SIGTERM)
            runner.communicate()
        shutil.copytree(scratch / "checkpoints", self.kept, dirs_exist_ok=True)
        return runner.returncode


@pytest.fixture
def folder(tmp_path):
    return JobFolder(tmp_path)


def test_a_transfer_that_is_cut_off_costs_only_the_newest_checkpoint(folder):
    assert [folder.run(COUNT + "false") for _ in range(3)] == [1, 2, 3]
    newest = max(folder.kept.iterdir(), key=lambda file: file.read_bytes()[-10:])
    newest.write_bytes(newest.read_bytes()[:1024])
    assert [folder.run(COUNT + "false") for _ in range(2)] == [3, 4]


@pytest.mark.parametrize(
    ("ending", "code", "paths", "is_saved"),
    [
        ("exit 1", None, ["state"], True),
        ("exit 137", None, ["state"], True),
        ("true", None, ["state"], True),
        ("touch out", None, ["state"], False),
        ("exit 1", 85, ["state"], True),
        ("exit 137", 85, ["state"], False),
        ("kill -SEGV $$", 85, ["state"], False),
        ("exit 1", None, ["sta*"], True),
        ("touch out; exit 1", 85, ["state", "out"], False),
    ],
)
def test_which_endings_save(folder, ending, code, paths, is_saved):
    folder.run(COUNT + ending, code, paths)
    assert folder.run(COUNT + "false", code, paths) == 1 + is_saved


@pytest.mark.parametrize(
    ("code", "handler", "lines"),
    [
        (None, "", 2),
        (None, "trap : TERM; sleep 0.5; echo saving; echo x >>state; exit 0", 3),
        (85, "trap : TERM; sleep 0.5; echo saving; echo x >>state; exit 85", 3),
        (85, "", 1),
    ],
)
@pytest.mark.parametrize("launcher", ["{}", "timeout 600 {}", "{} 2>&1 | tee log"])
def test_what_a_stopped_command_saves(folder, launcher, code, handler, lines):
    trap = f"trap '{handler}' TERM; " if handler else ""
    program = f"{trap}echo x >>state; touch up; while :; do sleep 0.1; done"
    assert folder.stop(
        f"set -eo pipefail; {launcher.format(f'sh -c {shlex.quote(program)}')}; touch out", code
    ) not in (0, 85)
    assert folder.run(COUNT + "false", code) == lines


@pytest.mark.parametrize("code", [None, 85])
@pytest.mark.parametrize("redirection", [">", ">>"])
def test_the_last_try_has_the_streams_and_logs_of_all(folder, redirection, code):
    """With a code, the try that is killed saves no files, but its words are kept."""

    def run(word, ending):
        script = f"echo {word} >&2; echo {word} {redirection}log; echo >>state; {ending}"
        scratch = folder.start(script, code, ["state", "log"] if redirection == ">>" else ["state"])
        with (scratch / "stderr").open("ab") as stderr:
            start_runner(scratch, stderr=stderr).wait()
        shutil.copytree(scratch / "checkpoints", folder.kept, dirs_exist_ok=True)
        return scratch

    run("one", "sleep 0.3; exit 1")
    run("two", "exit 137")
    scratch = run("three", "touch out")
    printed = [line for line in (scratch / "stderr").read_text().splitlines() if "---" not in line]
    assert printed == ["one", "two", "three"]
    logged = (scratch / "out/files" / result_in(scratch).made["work/log"].digest).read_text()
    assert list(dict.fromkeys(logged.split())) == ["one", "two", "three"]
    assert logged.count("one") == 1 or (redirection, code) == (">>", 85)
    [usage] = result_in(scratch).usage[0]
    assert usage.seconds >= 0.3


def test_a_try_that_met_a_fault_is_not_continued_whatever_its_code(folder):
    """HTCondor would start it again in the same tree, and the fault would be forgotten."""
    failing = """
from condorctl_core.node import checkpoints
def fail(work):
    raise OSError(5, "Input/output error")
checkpoints.finish = fail
"""
    scratch = folder.start("touch state; exit 85", 85, ["state"])
    with start_runner(scratch, before=failing) as runner:
        assert runner.wait() == 1 and result_in(scratch).fault


def test_files_of_earlier_tries_that_no_checkpoint_has_are_named(folder):
    folder.run(COUNT + "touch plot-1 again; false")
    folder.run(COUNT + "touch plot-2; false")
    result = run_runner(folder.start("touch again out", None, ["state"]))[0]
    assert result.left_behind == ["work/plot-1", "work/plot-2"]


def test_a_commands_own_signals_work_as_they_do_locally(folder):
    script = "bash -c 'sleep 5; true' & sleep 0.3; kill $!; wait $!; echo $? >out"
    assert run_runner(folder.start(script, 85, ["state"]))[1] == {"work/out": b"143\n"}
