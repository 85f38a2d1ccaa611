"""Commands among other jobs: a workflow's, another laptop's, and those of a second schedd."""

import json
import os
import time
from pathlib import Path

import pytest

from condorctl_core import Command, LaptopFile, Request, Run, Task, load_config
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import RunRecord
from support.cli import condorctl, enter_project, submitted, tree, write
from support.pool import Pool, wait_for
from support.software import share_node_python

NEVER = ("--requirements", "false")
SECOND_SCHEDD = """
SECOND = $(SCHEDD)
SECOND_ARGS = -local-name second
SECOND.SCHEDD_NAME = second
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
SECOND.SPOOL = /var/condor/second
SECOND.SCHEDD_ADDRESS_FILE = /var/condor/second/address
SECOND.SCHEDD_DAEMON_AD_FILE = /var/condor/second/ad
DAEMON_LIST = $(DAEMON_LIST) SECOND
DC_DAEMON_LIST = + SECOND
"""


@pytest.fixture
def workdir(pool, tmp_path, monkeypatch):
    return enter_project(pool, tmp_path / "a", monkeypatch)


def queue(*options):
    return json.loads(condorctl("queue", "--json", *options).stdout)


def stored(workdir):
    """The runner's Python is the one large file. The list of programs is left out."""
    files = [file for file in workdir.glob("store/*/*") if not 100 < file.stat().st_size < 2**20]
    return sorted("python" if file.stat().st_size > 2**20 else file.read_text() for file in files)


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 40 * 86400,) * 2)


def test_clean_keeps_what_is_needed_and_what_is_not_ours(workdir, tmp_path):
    names = ("pulled", "unpulled", "waiting", "theirs")
    write(Path(), {name: name for name in names})
    other_laptop = {"HOME": tmp_path}
    share_node_python(**other_laptop)
    pulled = condorctl("run", "/bin/cp", "--input", "pulled", "--", "pulled", "x").stdout.split()[0]
    unpulled = submitted("/bin/sh", "--input", "unpulled", "--", "-c", "printf made >y; touch z")
    waiting = submitted("/bin/true", "--input", "waiting", *NEVER)
    condorctl("run", "/bin/true", "--input", "theirs", env=other_laptop)
    condorctl("status", unpulled)
    condorctl("pull", unpulled, "--output", "z")
    incoming = ("batch.stale", "batch.fresh", "notes")
    write(workdir, {f"incoming/{name}": "" for name in incoming} | {"runs/notes": ""})
    cached = ("software/old/a", "software/used/a", "runs/logs/rule/1.0.stdout")
    write(cache_folder(), dict.fromkeys(cached, ""))
    age(workdir / "incoming/batch.stale", workdir / "incoming/notes")
    age(*(cache_folder() / name for name in (*cached, "software/old", "runs/logs/rule")))
    Path("pulled").unlink()

    before = tree(workdir), tree(cache_folder())
    plan = json.loads(condorctl("clean", "--dry-run", "--json").stdout)
    assert (tree(workdir), tree(cache_folder())) == before
    done = json.loads(condorctl("clean", "--json").stdout)
    assert done["deleted"] == plan["deleted"] and done["uncollected"] == [f"{unpulled}.0"]
    assert [heap["count"] for heap in done["deleted"]] == [1] * 8
    assert stored(workdir) == ["", "made", "python", "theirs", "unpulled", "waiting"]
    assert tree(workdir / "incoming") == ["batch.fresh", "notes"]
    assert [name for name in tree(cache_folder() / "software") if name[-2:] == "/a"] == ["used/a"]
    assert "no record" in condorctl("pull", pulled, check=False).stderr

    condorctl("rm", "--discard", unpulled, waiting)
    condorctl("clean")
    assert stored(workdir) == ["python", "theirs"] and (workdir / "runs/notes").exists()
    assert len(list(workdir.glob("jobs/*"))) == 1
    with Journal() as journal:
        assert journal.find(RunRecord) == []
    assert condorctl("clean").stdout == "There is nothing to delete.\n"


@pytest.mark.slow
def test_commands_on_the_jobs_of_a_workflow(pool, workdir):
    write(Path(), {"in": "needed"})
    never = Request(submit_commands={"requirements": "HasUnicorn =?= true"})
    stuck = Task(
        "stuck",
        ((Command("true"),),),
        inputs={"work/in": LaptopFile(Path("in").absolute())},
        request=never,
    )
    fails = Task("align", ((Command("echo said; echo bad >&2; exit 4"),),), label="sample=A")
    run = Run(load_config(), project="p", folder=Path("streams").absolute())
    try:
        run.submit(stuck)
        job_id = run.submit(fails).result(60).job_id
        wait_for(lambda: list(workdir.glob("jobs/*/needed")), "the failed job's remains")
        assert "nothing to delete" in condorctl("clean").stdout
        [job] = queue()
    finally:
        run.close()
    assert (job["name"], job["state"], job["kind"]) == ("stuck", "idle", "workflow")
    assert "align (sample=A)" in condorctl("queue", "--all").stdout
    logs = condorctl("logs", job_id)
    assert (logs.stdout, logs.stderr) == ("said\n", "bad\n")
    assert "exit code 4" in condorctl("why", job_id).stdout
    assert "HasUnicorn" in condorctl("why", job["id"]).stdout
    assert "snakemake" in condorctl("pull", job["id"], check=False).stderr

    pool.shell(f"condor_hold {job['id']}")
    assert "Released 1 job" in condorctl("release", job["id"]).stdout
    condorctl("clean")
    assert stored(workdir) == ["needed", "python"]
    assert "Removed 1 job" in condorctl("rm", run.id).stdout
    condorctl("clean")
    assert tree(workdir) == ["format"]


def test_equal_ids_on_two_schedds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Pool(POOL_NODES="cpu1|4|16000|X86_64|0|||") as pool:
        (pool.folder / "ap/conf/20-second").write_text(SECOND_SCHEDD)
        pool.admin("install -d -o condor /var/condor/second && condor_reconfig")
        wait_for(lambda: "second@" in pool.shell("condor_status -schedd -af Name"), "the schedd")
        first = pool.write_config(tmp_path / "first.yaml")
        second = pool.write_config(tmp_path / "second.yaml", schedd="second@ap.pool.test")
        other = pool.write_config(tmp_path / "other.yaml", username="bob")
        assert submitted("/bin/true", *NEVER, "--config", first) == "1"
        assert submitted("/bin/echo", "--config", second, "--", "second") == "1"

        ambiguous = condorctl("rm", 1, check=False)
        assert ambiguous.returncode == 3
        assert "schedd ap.pool.test" in ambiguous.stderr and "schedd second@" in ambiguous.stderr
        assert "no record" in condorctl("rm", 1, "--config", other, check=False).stderr
        assert condorctl("logs", "-f", 1, "--config", second).stdout == "second\n"
        assert "waiting" in condorctl("why", 1, "--config", first).stdout

        (pool.folder / "ap/conf/30-default").write_text("TOOL.SCHEDD_HOST = second@ap.pool.test\n")
        assert "second@" in pool.shell("condor_config_val SCHEDD_HOST")
        states = {job["schedd"]: job["state"] for job in queue()}
        assert states == {"ap.pool.test": "idle", "second@ap.pool.test": "done"}
        assert condorctl("resubmit", 1, "--config", first).stdout == "2\n"
        waiting = "condor_q -name ap.pool.test -const JobStatus==1 -af ClusterId"
        assert pool.shell(waiting) == "2\n"
        condorctl("rm", 2)
        assert pool.shell(waiting) == ""
