"""What the runner notices of a task's undeclared reads and writes."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from condorctl_core import Checkpoint, Command, LaptopFile, Output, Task
from condorctl_core.model.task import Folder, Link, Outline, StandIn, View
from condorctl_core.node import mapping
from support.awkward import names
from support.sandbox import lay_out, run_runner

PROJECT = {
    "work": Folder(),
    "work/data": Folder(),
    "work/data/a": StandIn(100),
    "work/data/large": StandIn(70_000, 0o755, mtime=10**9),
    "work/data/future": StandIn(100, mtime=2**32),
    "work/data/empty": StandIn(0),
    "work/data/.notes": StandIn(20, kind="private"),
    "work/.Rprofile": StandIn(20, kind="optional"),
    "work/many": StandIn(0, is_folder=True),
    "work/link": Link("data/a"),
    "work/in": StandIn(4),
}
FILES = "a large future .notes"


@pytest.fixture(params=[0, 10**9], ids=["by file", "by folder"])
def watches(request):
    """Options under which the node's watches are plenty, or scarce."""
    return {"frugal_reads__most_jobs": request.param}


def run(tmp_path, script, entries=PROJECT, options=None, **view):
    (tmp_path / "in").write_text("real")
    task = Task(
        "task",
        ((Command(f"{{ {script}\n}} >out; true"),),),
        inputs={"work": Folder(), "work/in": LaptopFile(tmp_path / "in")},
        outputs=(Output("work/out"),),
        view=View((Outline(entries),), gate=None, **view),
    )
    lay_out(task, tmp_path / "scratch")
    return run_runner(tmp_path / "scratch", **(options or {}))


def noticed(result):
    traces = result.traces
    found = {path: "replaced" if own else "needed" for path, own in traces.needed.items()}
    for kind in "skipped", "used", "changed", "deleted", "stayed":
        found |= dict.fromkeys(getattr(traces, kind), kind)
    return {path.removeprefix("work/"): kind for path, kind in found.items() if path != "work/out"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat in; ls -lR data; test -s data/a -a -d many; cat data/empty", {}),
        ("cat data/a 2>/dev/null", {"data/a": "needed"}),
        ("cat link data/future", {"data/a": "needed", "data/future": "needed"}),
        ("cp data/large $TMPDIR", {"data/large": "needed"}),
        ("data/large", {"data/large": "needed"}),
        ("ln data/a $TMPDIR/a", {"data/a": "needed"}),
        ("mv data/a $TMPDIR", {"data/a": "needed"}),
        ("cat data/.notes; echo x >data/.notes", {"data/.notes": "needed"}),
        ("sleep 0.02; ln data/a $TMPDIR/a; cat $TMPDIR/a; rm $TMPDIR/a", {"data/a": "needed"}),
        ("ls data; cat data/a", {"data/a": "needed"}),
        ("ls many", {"many": "needed"}),
        ("echo >>data/a; cat data/a", {"data/a": "needed"}),
        ("echo x >data/a; cat data/a", {"data/a": "replaced"}),
        ("echo x >data/a; echo >>data/empty", {"data/a": "changed", "data/empty": "changed"}),
        (": <data/a", {"data/a": "needed"}),
        ("cat .Rprofile", {".Rprofile": "skipped"}),
        ("cat data/.notes", {"data/.notes": "needed"}),
        ("ls data; cat data/.notes", {"data/.notes": "needed"}),
        ("tar -cf $TMPDIR/t data", {f"data/{name}": "needed" for name in FILES.split()}),
        ("ln -sfn data/empty link", {"link": "changed"}),
        ("ln -sfn data/a link", {}),
        ("rm link", {"link": "deleted"}),
        ("echo '#chrom' >data/a; cat data/a", {"data/a": "replaced"}),
        (
            "grep -r x data",
            {f"data/{name}": "needed" for name in FILES.split()},
        ),
        ("echo fake >in", {"in": "changed"}),
        ("sed -i s/r/d/ in", {"in": "changed"}),
        ("echo -n fake >$TMPDIR/x; touch -r in $TMPDIR/x; cp -p $TMPDIR/x in", {"in": "changed"}),
        ("touch in; chmod +x in", {}),
        ("rm in", {"in": "deleted"}),
        ("touch -d @5 $TMPDIR; echo >$TMPDIR/n; cp -a $TMPDIR/. data", {"data/n": "stayed"}),
        ("mkdir .mypy_cache new; echo >.mypy_cache/x", {"new": "stayed"}),
    ],
)
def test_each_use_is_told_from_the_others(tmp_path, watches, script, expected):
    result, files, _ = run(tmp_path, script, options=watches)
    assert noticed(result) == expected
    is_misled = not {"needed", "replaced"}.isdisjoint(expected.values())
    assert (result.exit_code, "work/out" in files) == (int(is_misled), not is_misled)


@pytest.mark.parametrize(
    ("script", "listed", "extended"),
    [
        ("cat in; test -e data/a", [], []),
        ("echo *", ["work"], []),
        ("ls data", ["work/data"], []),
        ("ls data; du -s ../..", ["work/data"], []),
        ("du -s ../..; ls data; du -s ../..", ["work/data"], []),
        ("echo x | tee -a in data/a data/large", [], ["work/data/a", "work/data/large", "work/in"]),
        ("echo longer | tee in data/a data/empty", [], []),
    ],
)
def test_listing_and_appending_are_noticed(tmp_path, watches, script, listed, extended):
    """HTCondor measures the sandbox, two folders up, and that must not count."""
    traces = run(tmp_path, script, options=watches)[0].traces
    assert not traces.needed
    assert (set(traces.listed), sorted(traces.extended)) == (set(listed), extended)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("rm data/a data/.notes", {"data/a": "deleted", "data/.notes": "deleted"}),
        ("echo x >$TMPDIR/x; cat $TMPDIR/x; mv $TMPDIR/x data/a", {"data/a": "changed"}),
        ("cat data/a; rm data/a", {"data/a": "needed"}),
        ("mv data/a $TMPDIR", {"data/a": "needed"}),
        ("sed -i 1d data/a", {"data/a": "needed"}),
        ("cat in", {}),
        ("ln data/a $TMPDIR/a; rm $TMPDIR/a; chmod +x data/a", {}),
        ("ln data/a $TMPDIR/a; rm data/a", {"data/a": "needed"}),
        ("touch data/a", {"data/a": "changed"}),
    ],
)
def test_a_stand_in_is_no_need_if_it_is_deleted_unread(tmp_path, watches, script, expected):
    if watches["frugal_reads__most_jobs"] and "chmod" in script:
        # A folder's watch cannot tell whether the file was read under its other name.
        script, expected = f"sleep 0.02; {script}", {"data/a": "needed"}
    assert noticed(run(tmp_path, script, options=watches)[0]) == expected


def test_stand_ins_look_like_their_files_and_give_way(tmp_path):
    script = "stat -c '%s %a %Y' data/large; readlink link; cat in; ls data"
    _, files, _ = run(tmp_path, script, absent=frozenset({"work/data/a", "work/data/future"}))
    assert files["work/out"] == b"70000 755 1000000000\ndata/a\nrealempty\nlarge\n"


def test_by_products_come_from_open_folders_within_the_limit(tmp_path):
    script = "mkdir -p res/d other; echo 123 | tee res/a res/d/b res/z res/.h other/c top"
    result, files, _ = run(tmp_path, script, open_folders={"work/res": Path()}, by_product_bytes=8)
    assert files.keys() == {"work/out", "work/res/a", "work/res/d/b"}
    assert noticed(result) == dict.fromkeys(["res/z", "res/.h", "other/c", "top"], "stayed")


def test_no_file_is_lost_for_their_number(tmp_path):
    script = "mkdir res; cd res; seq 5100 | xargs touch"
    result, _, _ = run(tmp_path, script, open_folders={"work/res": Path()})
    assert {*result.made, *result.kept} == {"work/out", *(f"work/res/{n + 1}" for n in range(5100))}


def test_a_guessed_input_is_reported_if_it_is_read(tmp_path):
    assert noticed(run(tmp_path, "cat in", guessed=frozenset({"work/in"}))[0]) == {"in": "used"}


@pytest.mark.parametrize(
    "code",
    [
        "open(name, 'r+').read()",
        "mmap.mmap(os.open(name, os.O_RDONLY), 0, access=mmap.ACCESS_READ)[0]",
        "mmap.mmap(os.open(name, os.O_RDWR), 0)[0]",
        "os.read(os.open(name, os.O_RDONLY | os.O_NOATIME), 1)",
        "file = open(name, 'a+'); file.write('x'); file.seek(0); file.read()",
        "os.rename('data', 'moved')",
    ],
)
def test_any_way_to_get_at_the_contents_is_a_read(tmp_path, watches, code):
    program = f"import mmap, os; name = 'data/a'; {code}"
    result, _, _ = run(tmp_path, shlex.join([sys.executable, "-I", "-c", program]), options=watches)
    assert result.exit_code == 1 and "work/data/a" in result.traces.needed


@pytest.mark.parametrize(
    "reading",
    [
        "cat data/a; sleep 600",
        f'{sys.executable} -c "import mmap, os, time; '
        "held = mmap.mmap(os.open('data/a', os.O_RDWR), 0); time.sleep(600)\"",
    ],
)
def test_a_misled_task_is_stopped(tmp_path, reading):
    result, _, _ = run(tmp_path, reading, options={"watching__grace_seconds": 0.2})
    assert (result.exit_code, noticed(result)) == (1, {"data/a": "needed"})


def test_a_stand_in_that_is_only_opened_for_writing_is_not_read(tmp_path, watches):
    result, _, _ = run(tmp_path, "true 2>>data/a; : <>data/large", options=watches)
    shows_mapping = not os.statvfs(tmp_path).f_flag & os.ST_NOATIME
    assert list(result.traces.needed) == (
        [] if shows_mapping else ["work/data/a", "work/data/large"]
    )


def test_changes_before_a_checkpoint_on_the_same_node_still_count(tmp_path):
    (tmp_path / "in").write_text("real")
    script = "test -e state || { sleep 0.02; touch state; echo fake >in; rm data/a; exit 85; }"
    inputs = {"work/in": LaptopFile(tmp_path / "in")}
    view, checkpoint = View((Outline(PROJECT),), gate=None), Checkpoint(85, ("work/state",))
    task = Task("t", ((Command(script),),), inputs=inputs, view=view, checkpoint=checkpoint)
    lay_out(task, tmp_path / "scratch")
    assert run_runner(tmp_path / "scratch")[0].exit_code is None
    result = run_runner(tmp_path / "scratch")[0]
    assert noticed(result) == {"in": "changed", "data/a": "deleted", "state": "stayed"}


def test_a_file_that_is_probed_and_overwritten_is_not_needed(tmp_path, watches, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result, _, _ = run(tmp_path, ": <data/a; echo x >data/a", options=watches)
    assert noticed(result) == {"data/a": "changed" if mapping._mapping_shows() else "needed"}


def test_a_result_that_is_changed_in_place_is_needed(tmp_path):
    sizes = {"tiny": 5, "small": 100, "block": 1000, "large": 70_000}
    entries = {f"work/{how}-{name}": StandIn(sizes[name]) for name in sizes for how in "ecn"}
    script = "for f in c-*; do truncate -s 3 $f; done; printf ab 1<>e-tiny"
    script += "; for f in e-[sbl]*; do seq 20 1<>$f; done"
    script += "; for f in n-*; do seq 20 >$f; done; head -c 70000 /dev/zero >n-large"
    view = View((Outline({"work": Folder(), **entries}),), gate=None)
    lay_out(Task("t", ((Command(script),),), patterns=("*",), view=view), tmp_path / "scratch")
    needed = run_runner(tmp_path / "scratch")[0].traces.needed
    assert set(needed) == {path for path in entries if "/n-" not in path}


def test_a_short_task_runs_on_and_shows_all_that_it_needs(tmp_path):
    result, _, _ = run(tmp_path, "cat data/a; sleep 1; cat data/large")
    assert list(result.traces.needed) == ["work/data/a", "work/data/large"]


def test_heavy_work_beside_stand_ins_does_not_flood_the_watch(tmp_path):
    script = "kill -STOP $PPID; head -c 50000 /dev/zero | dd bs=1 of=data/new; kill -CONT $PPID"
    result, _, _ = run(tmp_path, f"{script}; dd bs=1 if=data/new of=data/a")
    assert (result.exit_code, result.fault) == (0, None)


def test_a_node_that_loses_events_is_faulty(tmp_path):
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    flood = f"for ((n = 0; n < {count}; n++)); do : <in; done"
    result, files, _ = run(tmp_path, f"kill -STOP $PPID; {flood}; cat data/a; kill -CONT $PPID")
    assert (result.exit_code, files) == (1, {}) and "max_queued_events" in result.fault


def test_a_node_with_few_watches_needs_one_for_each_folder_only(tmp_path):
    crowd = {"work/crowd": Folder()} | {f"work/crowd/{n}": StandIn(9) for n in range(400)}
    # The runner may close other descriptors meanwhile.
    script = "grep -sh ^inotify /proc/$PPID/fdinfo/* | wc -l >&2; cat crowd/7"
    result, _, stderr = run(tmp_path, script, PROJECT | crowd, {"frugal_reads__most_jobs": 10**9})
    assert noticed(result) == {"crowd/7": "needed"} and 0 < int(stderr) < 10


def test_a_node_that_cannot_watch_is_faulty_and_runs_nothing(tmp_path):
    refusing = """
from condorctl_core.node import kernel
def refuse(*_):
    raise OSError(28, "No space left on device")
kernel.Inotify.watch = refuse
"""
    result, _, stderr = run(tmp_path, "echo ran >&2", options={"before": refusing})
    assert (result.exit_code, stderr) == (1, b"") and "max_user_watches" in result.fault


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=names, folder=names)
def test_any_name_can_be_a_stand_in(tmp_path_factory, name, folder):
    top = f"work/sub/{folder}"
    entries = {top: Folder(), f"{top}/{name}": StandIn(9000), f"{top}/{name}2": StandIn(5)}
    entries |= {"work/in": StandIn(4)}
    script = f"cat {shlex.quote(f'sub/{folder}/{name}')}"
    result, _, stderr = run(tmp_path_factory.mktemp("names"), script, entries)
    assert (noticed(result), stderr) == ({os.path.join("sub", folder, name): "needed"}, b"")
