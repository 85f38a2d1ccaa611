"""Several tasks in one job."""

import subprocess
from dataclasses import replace

import pytest

from condorctl_core import Command, Output, Request, Task
from condorctl_core.model.task import Outline, StandIn, View
from support.sandbox import lay_out, result_in, start_runner

VIEW = View((Outline({"work/a": StandIn(30)}),), gate=None)


def run_pack(tmp_path, scripts, before="", last_task=None, **settings):
    """Gives the job's exit code and each task's result, if it has one."""
    task = Task("t", (), outputs=(Output("work/out"),), **settings)
    lay_out([replace(task, stages=((Command(one),),)) for one in scripts], tmp_path / "scratch")
    if last_task is not None:
        (tmp_path / "scratch/last-task").write_text(f"{last_task}\n")
    with start_runner(tmp_path / "scratch", before=before) as runner:
        assert runner.communicate(timeout=120)[1] == b""
    count = len(list(tmp_path.glob("scratch/out/*.result")))
    return runner.returncode, [result_in(tmp_path / "scratch", n) for n in range(count)]


def endings(results):
    return ["unstarted" if result.is_unstarted else result.exit_code for result in results]


def test_each_task_has_its_own_tree_streams_and_needs(tmp_path):
    scripts = ["echo one; cat a >out", "ls >&2; exit 3", "mkdir -m 0 shut; echo >a; touch out"]
    code, results = run_pack(tmp_path, scripts, view=VIEW)
    assert (code, endings(results)) == (1, [1, 3, 0])
    assert [list(result.traces.needed) for result in results] == [["work/a"], [], []]
    streams = {file.name: file.read_text() for file in tmp_path.glob("scratch/out/*.std*")}
    assert streams == {"0.stdout": "one\n", "1.stderr": "a\n"}
    assert not list(tmp_path.glob("scratch/tree*"))


def test_a_sweeps_pack_settles_only_the_rows_that_ended_as_they_would_alone(tmp_path):
    scripts = ["echo a", "exit 3", "kill -KILL $$", ">../../late; sleep 600", "exit 4", "true"]
    before = """
import os, time, types
from condorctl_core.node import stages
open("left-out", "w").write("4")
late = os.path.abspath("late")
stages.time = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 200 * os.path.exists(late))
"""
    _, results = run_pack(tmp_path, scripts, before, request=Request(runtime_seconds=100))
    assert results[4].is_unstarted
    noted = [line.split() for line in (tmp_path / "scratch/out/endings").read_text().split(";")]
    assert [line[:2] for line in noted[:-1]] == [["0", "0"], ["1", "3"], ["5", "0"]]


@pytest.mark.parametrize(
    "mess",
    [
        "true",
        "echo x >d/b; rm a; mkdir a new; touch d/new $TMPDIR/x ~/x",
        "cp -p d/b $TMPDIR; printf X 1<>d/b; touch -r $TMPDIR/b d/b",
        "chmod +x d/b; chmod 700 d",
        "chmod 700 ..",
        "mv d e; ln -s e d",
        "ln a out",
    ],
)
def test_a_task_finds_nothing_of_the_one_before(tmp_path, mess):
    look = "find .. ~ -printf '%P %y %m %n\\n' | sort; stat -c '%s %Y' a d/b; cat a d/b"
    view = View((Outline({"work/a": StandIn(30), "work/d/b": StandIn(40)}),), gate=None)
    _, results = run_pack(tmp_path, [look, mess, look], view=view)
    first, last = (tmp_path / f"scratch/out/{n}.stdout" for n in (0, 2))
    assert first.read_text() == last.read_text()
    assert list(results[2].traces.needed) == ["work/a", "work/d/b"]


def test_stand_ins_are_made_once_for_all_tasks(tmp_path):
    run_pack(tmp_path, ["stat -c '%i %z' a; sleep 0.1"] * 2, view=VIEW)
    assert len({file.read_text() for file in tmp_path.glob("scratch/out/*.stdout")}) == 1


@pytest.mark.parametrize(
    ("script", "expected"),
    [("false", [1, "unstarted"]), ("true", [0, "unstarted"]), ("cat a", [1, 0]), (">out", [0, 0])],
)
def test_only_a_true_failure_halts_a_pack(tmp_path, script, expected):
    assert endings(run_pack(tmp_path, [script, ">out"], view=VIEW, halts_pack=True)[1]) == expected


@pytest.mark.parametrize(("last", "expected"), [(0, [0, "unstarted"]), (-1, ["unstarted"] * 2)])
def test_tasks_that_have_other_jobs_by_now_are_not_started(tmp_path, last, expected):
    assert endings(run_pack(tmp_path, ["true", "true"], last_task=last)[1]) == expected


def test_a_late_pack_tells_its_last_task_and_starts_no_other(tmp_path):
    waiting = "until grep -qs last ../../watch-task; do sleep 0.1; done"
    _, results = run_pack(tmp_path, [waiting, "true"], request=Request(pack_seconds=1))
    assert endings(results) == [0, "unstarted"]
    assert not (tmp_path / "scratch/watch-task").is_symlink()


def test_each_task_is_held_to_its_own_time(tmp_path):
    _, results = run_pack(tmp_path, ["sleep 600", "sleep 600"], request=Request(runtime_seconds=1))
    assert [(result.exit_code, result.was_late) for result in results] == [(1, True)] * 2


def test_a_pack_of_short_tasks_ends_with_the_first_that_is_past_its_time(tmp_path):
    request = Request(runtime_seconds=1, pack_seconds=600)
    _, results = run_pack(tmp_path, ["sleep 600", "true"], request=request)
    assert endings(results) == [1, "unstarted"]


def test_a_stopped_pack_keeps_what_it_has_finished(tmp_path):
    _, results = run_pack(tmp_path, [">out", "kill $PPID; sleep 600", ">out"])
    assert [(result.exit_code, result.was_stopped) for result in results] == [(0, False), (1, True)]


def test_a_full_disk_voids_only_the_task_that_met_it(tmp_path):
    filling = """
import os
from condorctl_core.node import disk
disk.spare_bytes = lambda: -1 if os.path.exists("full") else 1
"""
    scripts = [*(f"echo {n} >out" for n in range(9)), "touch out ../../full", ">out"]
    code, results = run_pack(tmp_path, scripts, before=filling)
    assert (code, endings(results)) == (215, [*[0] * 9, None])
    bundled = subprocess.check_output(
        ["tar", "-tf", tmp_path / "scratch/out/bundle.tar"], text=True
    )
    assert bundled.split() == [result.stored_files()[0].digest for result in results[:9]]
