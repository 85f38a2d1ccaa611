"""What the scripts of a sweep's DAG decide. No schedd takes part."""

import subprocess
from importlib import resources

import pytest

from condorctl_core.model.scouts import pack_for_rows
from condorctl_core.node.result import Record, encode
from condorctl_core.run.dag.handover import _SCRIPT
from support.cli import write

SCRIPT = "".join(resources.files("condorctl_core").joinpath(one).read_text() for one in _SCRIPT)
GO, STOP, ASK_AGAIN = 0, 1, 75
DIGEST = "a" * 64


def result(seconds=1, code=0):
    made = Record("file", f"644:1:1.0:{DIGEST}", "work/out")
    measured = Record("measured", f"{seconds}.500000 0.100000 0 0", "0")
    return encode([Record("start", "1"), measured, made, Record("exit", str(code), "2")])


def node_script(folder, *arguments, variables=""):
    command = ["sh", "-c", variables + SCRIPT, "node.sh", *arguments]
    return subprocess.run(command, cwd=folder, check=False).returncode


def await_scouts(folder, running):
    """For 100 rows in packs of 5."""
    arguments = "await_scouts", "run/dag", "run", "100", "5", "3", "15", *"0123"
    return node_script(folder, *arguments, variables=f"condor_q() {{ echo {'1.0 ' * running}; }}\n")


@pytest.mark.parametrize(
    ("results", "files", "verdict"),
    [
        ([result()] * 3, {}, GO),
        ([result(), result(code=1), result()], {}, ASK_AGAIN),
        ([result(), result(15), result(), result()], {}, STOP),
        ([], {"run/events.log": "009 (1.0.0)\n005 (1.1.0)\n" * 50}, STOP),
        ([], {"run/dag/first-start": "1\n"}, STOP),
    ],
)
def test_packs_start_only_after_three_short_successes(tmp_path, results, files, verdict):
    write(tmp_path, {f"jobs/{n}/out/0.result": data for n, data in enumerate(results)})
    write(tmp_path, {"run/events.log": "001 (1.0.0)\n", "run/dag/workflow.dag": ""} | files)
    assert await_scouts(tmp_path, running=2) == verdict


@pytest.mark.parametrize(("running", "verdict"), [(16, GO), (17, STOP)])
def test_packs_start_only_if_they_fill_the_slots_that_the_rows_have(tmp_path, running, verdict):
    write(tmp_path, {f"jobs/{n}/out/0.result": result() for n in range(3)})
    write(tmp_path, {"run/events.log": "005 (1.0.0)\n" * 3})
    assert await_scouts(tmp_path, running) == verdict


@pytest.mark.parametrize("lost", [None, "jobs/p/out/7.stdout", f"store/a8/{DIGEST}"])
def test_a_stopped_pack_settles_no_row_of_which_a_part_has_not_arrived(tmp_path, lost):
    files = {"jobs/p/out/7.result": result(), "jobs/p/out/7.stdout": "hi", f"store/a8/{DIGEST}": ""}
    write(tmp_path, {name: data for name, data in files.items() if name != lost})
    arguments = "settle_row", "dag", "p", "7", str(len(result()) + 2)
    for _try_after_a_restart in range(2):
        code = node_script(tmp_path, *arguments, variables="pack=p row=r returned=-1002\n")
        assert (code == 0) == (lost is None) == (tmp_path / "jobs/r/stdout").exists()


def test_only_large_sweeps_are_packed_unasked():
    assert [pack_for_rows(count).size for count in (99, 100, 5000)] == [1, 5, 50]
