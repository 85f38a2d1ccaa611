"""What the user writes is never replaced by an older copy, and no update is applied twice."""

import re
import signal
import sys

import pytest

from support import crashing
from support.cli import condorctl, enter_project, write
from support.pool import wait_for
from support.workflow import GATED

BEFORE_RECORDING = (sys.executable, crashing.__file__, "before", "snakemake.jobs:Job.postprocess")


def append(file, text="mine\n"):
    with file.open("a") as stream:
        stream.write(text)


def kept(project):
    files = (project / ".snakemake/condorssh/kept").rglob("*")
    return sorted((file.name, file.read_text()) for file in files if file.is_file())


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_what_is_written_after_an_interruption_survives(project, tmp_path, how):
    # Ctrl-C leaves no trace of a job that has not started.
    stall = f"! mkdir /mnt/{tmp_path.name} || sleep 600;" if how == signal.SIGINT else ""
    project.write(
        f"""
        rule add:
            output: update("db.txt"), update(directory("folder")), update("link"), update("local"), "by_hand"
            resources: {GATED}
            shell: "{stall} echo job | tee -a db.txt folder/a link local >by_hand"
        """,
        dict.fromkeys(("db.txt", "folder/a", "data/target", "local"), "old\n"),
    )
    (project / "link").symlink_to("data/target")
    with project.start() as snakemake:
        snakemake.await_text(" is job ")
        if stall:
            project.let_go()
            wait_for((project.pool.folder / "shared" / tmp_path.name).exists, "the start")
        snakemake.send_signal(how)
        snakemake.wait(60)
    assert not (project / ".snakemake/backups").exists(), "a local run would stumble over it"
    # What a killed local run leaves.
    project.write(files={".snakemake/backups/local": "older\n"})
    names = "db.txt", "folder/a", "data/target", "local"
    for name in (*names, "by_hand"):
        append(project / name)
    with project.start() as snakemake:
        snakemake.await_text("add is job")
        project.let_go()
        assert snakemake.wait(90) == 0, snakemake.output()
    assert {(project / name).read_text() for name in names} == {"old\nmine\njob\n"}
    assert (project / "link").is_symlink()
    assert kept(project) == [("by_hand", "mine\n"), ("local", "older\n")]
    assert snakemake.output().count(".snakemake/condorssh/kept/") == 2
    assert not list(project.folder.rglob(".condorssh*"))


def test_what_is_written_while_the_job_runs_survives(project):
    stored, quiet = project.top / "remote/stored", project.top / "remote/quiet"
    project.write(
        f"""
        storage: provider="fs"
        rule all:
            input: "clash", "fails", "refused", "retried", "grouped", "folder", storage({str(stored)!r}), storage({str(quiet)!r})
        rule file:
            output: update("{{name,clash|fails}}")
            resources: {GATED}
            shell: "echo job >>{{output}}; test {{output}} != fails"
        rule refused:
            output: update("refused"), ensure("empty", non_empty=True)
            shell: "echo job >>refused; touch empty"
        rule retried:
            output: update("retried")
            retries: 1
            resources: classad_Go=lambda wildcards, attempt: attempt > 1, requirements="MY.Go"
            shell: "echo job >>retried"
        rule first:
            output: update(directory("folder"))
            group: "together"
            resources: {GATED}
            shell: "echo job >>folder/a; rm folder/gone"
        rule second:
            input: "folder"
            output: "grouped"
            group: "together"
            resources: {GATED}
            shell: "cp folder/a grouped"
        rule stored:
            output: update(storage({str(stored.parent)!r} + "/{{name}}"))
            resources: {GATED}
            shell: "echo job >>{{output}}"
        """,
        dict.fromkeys(("clash", "fails", "refused", "retried", stored, quiet), "old\n")
        | dict.fromkeys(("folder/a", "folder/b", "folder/gone"), "old\n"),
    )
    with project.start("--forceall", "--keep-going") as snakemake:
        snakemake.await_text(" is job ", 7)
        for name in ("clash", "fails", "retried", "folder/b", "folder/new", stored):
            append(project / name)
        # A group adds up its rules' values.
        project.pool.admin("condor_qedit -constraint 'Go =?= 0' Go true")
        project.let_go()
        assert snakemake.wait(120) == 1, snakemake.output()
    expected = dict.fromkeys(("clash", "fails", "folder/b", stored), "old\nmine\n")
    expected |= dict.fromkeys(("folder/a", "grouped", quiet), "old\njob\n")
    expected |= {"refused": "old\n", "retried": "old\nmine\njob\n", "folder/new": "mine\n"}
    assert {name: (project / name).read_text() for name in expected} == expected, snakemake.output()
    assert not (project / "folder/gone").exists()
    assert kept(project) == [(name, "old\njob\n") for name in ("clash", "retried", "stored")]
    assert "Restored" not in snakemake.output()
    assert re.search(r"clash was changed here too.\s+Your version stays", snakemake.output())

    with project.start("clash") as snakemake:
        snakemake.await_text(" is job ")
        project.let_go()
        assert snakemake.wait(90) == 0, snakemake.output()
    assert (project / "clash").read_text() == "old\nmine\njob\n"


@pytest.mark.lowest
def test_a_delivered_update_is_not_applied_again(project):
    project.write(
        """
        rule add:
            output: update("edited"), update("untouched"), update("new"), update(directory("folder")), "plain"
            shell: "echo job | tee -a edited untouched new folder/a >plain"
        """,
        dict.fromkeys(("edited", "untouched", "folder/a"), "old\n"),
    )
    with project.start(launcher=BEFORE_RECORDING) as snakemake:
        assert snakemake.wait(90) == -signal.SIGKILL, snakemake.output()
    for name in ("edited", "new", "folder/a"):
        append(project / name)
    assert "add adopts job" in project.run(verbose=True)
    expected = dict.fromkeys(("edited", "folder/a"), "old\njob\nmine\n")
    expected |= {"untouched": "old\njob\n", "new": "job\nmine\n"}
    assert {name: (project / name).read_text() for name in expected} == expected
    assert kept(project) == []
    assert not list(project.folder.rglob(".condorssh*"))


def test_pull_keeps_both_versions(pool, tmp_path, monkeypatch):
    here = tmp_path / "project"
    enter_project(pool, here, monkeypatch)
    write(here, {"job.sh": "echo job | tee early late >stale", "out/stale": "old\n"})
    done = condorctl("submit", "job.sh", "--set", "+Go=false", "--requirements", "MY.Go")
    cluster = int(done.stdout)
    append(here / "out/early")
    pool.admin(f"condor_qedit {cluster} Go true && condor_reschedule")
    condorctl("status", cluster)
    append(here / "out/late")
    for _ in range(2):
        done = condorctl("pull", cluster, "--local-out", "out")
        assert "late is newer than the job's version" in done.stderr
    files = {file.name: file.read_text() for file in (here / "out").glob("[els]*")}
    assert files == dict.fromkeys(("early", "stale", f"late.job-{cluster}.0"), "job\n") | {
        "late": "mine\n",
        f"early.before-job-{cluster}.0": "mine\n",
    }
