"""A sweep whose rows share jobs, each with its own id and its own end."""

import csv
import fcntl
import json
import os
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


@pytest.mark.slow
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


def check_claims_now(pool, workdir):
    [file] = wait_for(lambda: list(workdir.glob("runs/*/dag/next-check")), "DAGMan's first look")
    file.write_text("1\n")


@pytest.mark.slow
def test_claims_are_renewed_and_lapse_once_dagman_is_held(pool, workdir):
    first = sweep("a,b", 2, "MY.CondorsshIsInPack =?= false")
    wait_for(lambda: pool.queue("DAGManJobId > 0"), "the pack")
    end_claims = (
        "condor_qedit -constraint 'JobUniverse == 5' CondorsshClaimEnd $(($(date +%s) + {}))"
    )
    pool.shell(end_claims.format(300))
    check_claims_now(pool, workdir)
    wait_for(lambda: len(pool.queue("CondorsshClaimEnd > time() + 600")) == 3, "the renewal")
    pool.shell(f"condor_hold -constraint 'JobUniverse == 7' && {end_claims.format(2)}")
    wait_for(lambda: not pool.queue("JobUniverse == 5"), "the end of the rows and of their pack")
    assert "2 jobs: 2 done" in condorctl("status").stdout
    condorctl("pull", first)
    condorctl("clean", first)
    assert not pool.queue() and tree(workdir) == ["format"]


@pytest.mark.slow
def test_packs_stop_when_their_rows_are_removed_with_condor_rm(pool, workdir):
    first = sweep("hangs,a", 2)
    wait_for(lambda: pool.queue("DAGManJobId > 0 && JobStatus == 2"), "the pack")
    pool.shell(f"condor_rm {first}")
    check_claims_now(pool, workdir)
    wait_for(lambda: not pool.queue(), "the end of the pack and of DAGMan")


@pytest.mark.slow
def test_rows_do_not_wait_for_each_pack_that_the_site_refuses(pool, workdir):
    rule = "SUBMIT_REQUIREMENT_NAMES = Rows\nSUBMIT_REQUIREMENT_Rows = DAGManJobId =?= undefined\n"
    with pool.configured(rule):
        sweep("a,b,c,d,e,f,g,h", 2)
        wait_for(lambda: len(pool.queue("CondorsshIsInPack")) == 8, "the claims")
        check_claims_now(pool, workdir)
        wait_for(lambda: not pool.queue(), "the end of the rows and of DAGMan")
    assert "8 jobs: 8 done" in condorctl("status").stdout


@pytest.mark.slow
def test_rows_keep_their_results_if_dagman_is_removed_before_it_hands_them_out(pool, workdir):
    first = sweep("a,b", 2, "MY.Go =?= true || MY.CondorsshIsInPack =?= false")
    [pack] = wait_for(lambda: pool.queue("DAGManJobId > 0"), "the pack")
    with (workdir / "jobs" / pack["CondorsshJob"] / "lock").open("w") as lock:
        os.fchmod(lock.fileno(), 0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        pool.shell(f"condor_qedit {pack['ClusterId']} Go true")
        wait_for(lambda: not pool.queue("DAGManJobId > 0"), "the pack's end")
        pool.shell(f"condor_rm {pack['DAGManJobId']}")
        [log] = workdir.glob("runs/*/dag/*.dagman.out")
        wait_for(lambda: "Starting final node" in log.read_text(), "the DAG's last script")
    condorctl("status")
    assert all(row["packed"] for row in pulled(first).values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        "SUBMIT_REQUIREMENT_NAMES = NoDag\nSUBMIT_REQUIREMENT_NoDag = JobUniverse != 7\n",
        "SECURE_JOB_ATTRS = CondorsshIsInPack\n",
    ],
    ids=["dagman", "qedit"],
)
def test_rows_run_alone_where_the_site_forbids_what_packs_need(pool, workdir, rule):
    with pool.configured(rule):
        first = sweep("a,b", 2, "MY.Go =?= true")
        wait_for(lambda: len(pool.queue()) == 2, "the end of DAGMan")
    assert len(list(workdir.glob("jobs/*"))) == 2
    pool.shell(f"condor_qedit {first} Go true")
    assert "2 jobs: 2 done" in condorctl("status").stdout


@pytest.mark.slow
def test_an_evicted_pack_repeats_no_finished_row(pool):
    first = sweep("a,hangs", 2)
    wait_for(lambda: condorctl("logs", "x=hangs").stdout == "out hangs\n", "the row's output")
    pool.shell("condor_vacate_job -constraint 'DAGManJobId > 0'")
    wait_for(lambda: pool.queue(f"ClusterId == {first} && JobStatus == 2"), "the row's own job")
    condorctl("rm", "x=hangs")
    assert [name for name, row in pulled(first).items() if row["packed"]] == ["a"]


@pytest.mark.slow
def test_short_rows_are_packed_unasked_also_in_their_second_try(pool):
    write(Path(), {"note": "late\n", "n.sh": 'cat "$(echo opuf | tr o-uf n-te)" >copy'})
    scouts_first = "--requirements", f"ProcId < 3 || {PACKS_FIRST}"
    done = json.loads(condorctl("run", "n.sh", "--count", 110, *scouts_first, "--json").stdout)
    assert {Path(job["folder"], "copy").read_text() for job in done["jobs"]} == {"late\n"}
    wait_for(lambda: not pool.queue(), "the end of DAGMan")
    assert len(pool.history(f"ClusterId >= {done['id']} && NumJobStarts > 0")) < 40
