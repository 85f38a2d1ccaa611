"""What comes back from a script that has run among stand-ins."""

import shutil

import pytest

from condorctl_core import Checkpoint, Command, LaptopFile, Task
from condorctl_core.model.task import Folder, Link, Outline, StandIn, View
from support.sandbox import lay_out, result_in, run_runner, start_runner

PROJECT = {
    "top/here": Folder(),
    "top/here/old": StandIn(100),
    "top/here/tiny": StandIn(2),
    "top/here/empty": StandIn(0),
    "top/here/.env": StandIn(20, kind="private"),
    "top/here/.Rprofile": StandIn(20, kind="optional"),
    "top/here/link": Link("old"),
}


def laid_out(scratch, script, workdir="top/here", **fields):
    fields.setdefault("view", View((Outline(PROJECT),), gate=None))
    lay_out(Task("t", ((Command(script),),), workdir=workdir, patterns=("*",), **fields), scratch)
    return scratch


@pytest.mark.parametrize(
    ("script", "made", "needed"),
    [
        ("touch old tiny; chmod +x .env; mkdir __pycache__; : >__pycache__/x", "", ""),
        ("rm link; for f in old empty .env link; do echo 1 >$f; done", "old empty .env link", ""),
        ("mkdir ../models ../.tool; echo 1 | tee ../.tool/x ../models/m", "elsewhere/models/m", ""),
        ("echo 1 >new; echo 1 | tee -a old tiny .Rprofile", "", "old tiny .Rprofile"),
        ("cp old copy", "", "old"),
        ("cp .Rprofile copy", "", ".Rprofile"),
    ],
)
def test_no_stand_in_comes_back(tmp_path, script, made, needed):
    with start_runner(laid_out(tmp_path / "scratch", script)) as runner:
        runner.communicate(timeout=120)
    result = result_in(tmp_path / "scratch")
    for found, names in (result.made, made), (result.traces.needed, needed):
        assert set(found) == {f"top/here/{name}" for name in names.split()}


def test_an_input_that_is_written_anew_comes_back_and_nothing_that_no_pattern_takes(tmp_path):
    (tmp_path / "real").write_text("same")
    inputs = {f"top/here/{name}.pt": LaptopFile(tmp_path / "real") for name in "ab"}
    view = View((), gate=None, open_folders={"top/here": tmp_path}, by_product_bytes=100)
    command = Command("printf same | tee a.pt >junk")
    task = Task(
        "t", ((command,),), inputs=inputs, workdir="top/here", patterns=("*.pt",), view=view
    )
    lay_out(task, tmp_path / "scratch")
    assert run_runner(tmp_path / "scratch")[1] == {"top/here/a.pt": b"same"}


def test_a_long_job_that_adds_to_a_stand_in_is_stopped(tmp_path):
    scratch = laid_out(tmp_path / "scratch", "echo 1 >>old; sleep 600")
    result, *_ = run_runner(scratch, watching__grace_seconds=0)
    assert list(result.traces.needed) == ["top/here/old"]


def resume(first, second):
    (first / "checkpoints").mkdir()
    run_runner(first)
    shutil.copytree(first / "checkpoints", second / "checkpoints")
    result, _, stderr = run_runner(second)
    assert result.exit_code == 0, stderr
    return result, stderr


def test_a_checkpoint_of_the_whole_folder_holds_no_stand_in(tmp_path):
    (tmp_path / "real").write_text("real")
    whole = Checkpoint(None, ("top/here",))
    inputs = {"top/here/old": LaptopFile(tmp_path / "real")}
    first = laid_out(tmp_path / "1", "echo saved >tiny; false", checkpoint=whole)
    second = laid_out(tmp_path / "2", "cat old tiny >&2", checkpoint=whole, inputs=inputs)
    result, stderr = resume(first, second)
    assert stderr.endswith(b"realsaved\n") and list(result.made) == ["top/here/tiny"]


def test_a_checkpoint_from_the_folder_work_is_restored_in_the_project(tmp_path):
    old, new = Checkpoint(None, ("work/a",)), Checkpoint(None, ("top/here/a",))
    first = laid_out(
        tmp_path / "1", "mkdir a; echo 7 >a/b; false", "work", view=None, checkpoint=old
    )
    second = laid_out(tmp_path / "2", "cat a/b >&2", checkpoint=new)
    assert resume(first, second)[1].endswith(b"7\n")


def test_files_outside_come_back_once_whatever_was_there(tmp_path):
    names = "models/m", ".tool/x"
    old = [f"top/{folder}{name}" for name in names for folder in ("", "here/elsewhere/")]
    view = View((Outline(dict.fromkeys(old, StandIn(100))),), gate=None, by_product_bytes=100)
    scratch = laid_out(tmp_path / "scratch", "echo 1 | tee ../models/m ../.tool/x", view=view)
    assert {f"top/here/elsewhere/{name}" for name in names} == set(run_runner(scratch)[1])
