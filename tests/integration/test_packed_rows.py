"""A sweep whose rows share jobs, each with its own id and its own end."""

import csv
import json
from pathlib import Path

import pytest

from support.cli import condorctl, enter_project, submitted, tree, write
from support.pool import wait_for

# Otherwise an idle pool would start the rows before DAGMan gets to them.
PACKS_FIRST = "MY.DAGManJobId =!= undefined || MY.CondorsshIsInPack =?= false"
ROW = """echo "out $1"; echo "err $1" >&2; echo "{\\"name\\": \\"$1\\"}" >metrics.json
grep -c '^DAGManJobId' "$_CONDOR_JOB_AD" >packed
case $1 in
  fails) exit 3 ;;
  lacks) cat "$(echo opuf | tr o-uf n-te)" ;;
  hangs) sleep 600 ;;
  kills) [ "$(cat packed)" = 0 ] || kill -KILL $PPID ;;
esac
"""


@pytest.fixture(autouse=True)
def workdir(pool, project, tmp_path, monkeypatch):
    workdir = enter_project(pool, tmp_path / "project", monkeypatch)
    write(Path(), {"row.sh": ROW})
    return workdir


def sweep(names, size, requirements=PACKS_FIRST):
    options = "--grid", f"x={names}", "--pack", size, "--requirements", requirements
    return submitted("row.sh", *options, "--", "{x}")


def pulled(first):
    """The table's rows, each with whether it ran in a pack."""
    condorctl("pull", first, "--local-out", "out", check=False)
    with Path(f"out/sweep-{first}.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    for row in rows:
        file = Path("out", row["folder"], "packed")
        row["packed"] = file.exists() and file.read_text() == "1\n"
    return {row["x"]: row for row in rows}


def test_rows_end_one_by_one_without_the_laptop_even_if_their_pack_dies(pool, workdir):
    write(Path(), {"note": "late\n"})
    first = sweep("a,fails,lacks,b,c,kills,d", 4)
    wait_for(lambda: not pool.queue(), "the end of the rows and of DAGMan")
    status = condorctl("status", check=False).stdout
    assert "7 jobs: 5 done, 2 failed." in status and "needs note" in status
    assert f"with exit code 3 (job {first}.1)" in status and "err fails" in status
    logs = condorctl("logs", f"{first}.3")
    assert (logs.stdout, logs.stderr) == ("out b\n", "err b\n")

    rows = pulled(first)
    assert [row["job"] for row in rows.values()] == [f"job-{first}.{n}" for n in range(7)]
    assert [name for name, row in rows.items() if row["name"] != name] == ["lacks"]
    assert [rows[name]["packed"] for name in ("a", "fails", "b")] == [True] * 3
    assert not (rows["kills"]["packed"] or rows["d"]["packed"])
    assert Path(f"out/0/job-{first}.0.out").read_text() == "out a\n"
    [job] = json.loads(condorctl("status", "x=b", "--json").stdout)
    assert job["node"] and job["started"] <= job["ended"]

    second = condorctl("resubmit", "x=lacks", "--requirements", "true").stdout.strip()
    condorctl("status", second)
    assert condorctl("logs", second).stdout == "out lacks\nlate\n"
    condorctl("pull", first, check=False)
    condorctl("clean", first)
    assert tree(workdir) == ["format"]


def test_a_row_is_followed_and_removed_in_its_pack_and_its_fellows_go_on(pool):
    first = sweep("a,hangs,b", 3)
    wait_for(lambda: condorctl("logs", "x=hangs").stdout == "out hangs\n", "the row's output")
    assert "3 jobs: 3 running" in condorctl("queue").stdout
    condorctl("rm", "x=hangs")
    assert "3 jobs: 2 done, 1 removed" in condorctl("status", check=False).stdout
    assert [name for name, row in pulled(first).items() if row["packed"]] == ["a"]


@pytest.mark.slow
def test_a_waiting_pack_loses_a_removed_row_and_goes_with_its_last_or_with_dagman(pool, workdir):
    first = sweep("hangs,a,b,c,d,e", 2, "MY.Go =?= true || MY.CondorsshIsInPack =?= false")
    wait_for(lambda: len(pool.queue("DAGManJobId > 0")) == 3, "the packs")
    assert "Go" in condorctl("why", "x=a").stdout
    condorctl("rm", "x=hangs", "x=b", "x=c")
    packs = wait_for(lambda: len(ads := pool.queue("DAGManJobId > 0")) == 2 and ads)
    [pack] = [ad for ad in packs if list(workdir.glob(f"jobs/{ad['CondorsshJob']}/left-out"))]
    pool.shell(f"condor_qedit {pack['ClusterId']} Go true")
    condorctl("status", "x=a")
    pool.shell("condor_rm -constraint 'JobUniverse == 7'")
    assert "3 done, 3 removed" in condorctl("status", check=False).stdout
    assert [name for name, row in pulled(first).items() if row["packed"]] == ["a"]
    condorctl("clean")
    assert tree(workdir) == ["format"]


@pytest.mark.slow
def test_short_rows_are_packed_unasked_also_in_their_second_try(pool):
    write(Path(), {"note": "late\n", "n.sh": 'cat "$(echo opuf | tr o-uf n-te)" >copy'})
    scouts_first = "--requirements", f"ProcId < 3 || {PACKS_FIRST}"
    done = json.loads(condorctl("run", "n.sh", "--count", 110, *scouts_first, "--json").stdout)
    assert {Path(job["folder"], "copy").read_text() for job in done["jobs"]} == {"late\n"}
    wait_for(lambda: not pool.queue(), "the end of DAGMan")
    assert len(pool.history(f"ClusterId >= {done['id']} && NumJobStarts > 0")) < 40
