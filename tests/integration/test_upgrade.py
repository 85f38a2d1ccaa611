"""What 300347a left goes on under this release, and what 7813145 finished can be pulled."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from support.cli import condorctl, submitted
from support.pool import wait_for
from support.releases import unpack_release
from support.workflow import GATED

WAITS = "--set", "+Go=False", "--requirements", "MY.Go"


@pytest.fixture
def released(tmp_path):
    """Variables under which our commands are those of the last release."""
    return unpack_release("300347a", tmp_path / "released")


def test_its_jobs_and_its_dag_go_on(project, released, monkeypatch):
    project.write(
        f"""
        rule join:
            input: "parts"
            output: "joined"
            shell: "cat parts/* >joined"
        rule split:
            input: "in"
            output: directory("parts")
            resources: {GATED}
            shell: "mkdir parts; cp in parts/0; for n in $(seq 9); do echo $n >parts/$n; done"
        """,
        {"in": "0\n", "own": "own\n"},
    )
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    project.run("--condorssh-detach", env=released)
    old = submitted("/bin/cp", "--input", "own", *WAITS, "--", "own", "copy", env=released)

    new = submitted("/bin/cp", "--input", "in", "--", "in", "copy")
    again = condorctl("resubmit", old).stdout.strip()
    condorctl("clean")
    wait_for(lambda: project.let_go(strict=False) or not project.queue(), "the DAG's end")
    condorctl("clean")
    for job, contents in (old, "own\n"), (again, "own\n"), (new, "0\n"):
        # In the project, a folder named 9 would be an input of `seq 9`.
        condorctl("pull", job, "--local-out", project.top / job)
        assert (project.top / job / "copy").read_text() == contents
    project.run()
    assert (project / "joined").read_text().split() == list("0123456789")
    assert [len(project.ads(rule)) for rule in ("split", "join")] == [1, 1]
    condorctl("clean")
    assert [path for path in project.workdir.glob("store/**/*") if not path.is_dir()] == []


def test_its_job_is_entered_and_resubmitted_together_with_a_new_one(project, released, monkeypatch):
    project.write(files={"fit.sh": "echo fitted $1; exit 3\n"})
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    sweep = submitted("fit.sh", "--grid", "n=1,2", "--", "{n}", env=released)
    wait_for(lambda: not project.queue(), "the sweep's end")
    assert condorctl("shell", f"{sweep}.0", "--", "again", check=False).stdout == "fitted 1\n"
    condorctl("resubmit", f"{sweep}.1", "--fresh")
    wait_for(lambda: not project.queue(), "the new try's end")
    again = condorctl("resubmit", sweep).stdout.strip()
    wait_for(lambda: not project.queue(), "the end of both")
    printed = [condorctl("logs", f"{again}.{n}").stdout for n in (0, 1)]
    assert printed == ["fitted 1\n", "fitted 2\n"]


def test_its_script_goes_on_from_its_checkpoint_also_when_fresh(project, released, monkeypatch):
    project.write(files={"fit.sh": "echo x >>state; [ $(wc -l <state) = 3 ]\n"})
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    first = submitted("fit.sh", "--checkpoint-file", "state", env=released)
    for options in (), ("--fresh",):
        condorctl("status", first, check=False)
        condorctl("resubmit", first, *options)
    condorctl("status", first)
    condorctl("pull", first, "--local-out", "out")
    assert (project / "out/state").read_text() == "x\nx\nx\n"


def test_its_killed_workflow_is_adopted_and_reported(project, released):
    project.write(
        f"""
        rule all:
            input: "done", "waits"
        rule done:
            output: "done"
            shell: "echo 1 >done"
        rule waits:
            input: "done"
            output: "waits"
            resources: {GATED}
            shell: "cp done waits"
        """
    )
    with project.start(env=released) as snakemake:
        snakemake.await_text("waits is job")
    project.let_go()
    assert "waits adopts job" in project.run(verbose=True)
    assert (project / "waits").read_text() == "1\n" and len(project.ads()) == 2
    page = project.top / "report.html"
    condorctl("report", project.ads("done")[0]["ClusterId"], "--output", page, cwd=project.folder)
    assert "done" in page.read_text()


def test_its_killed_script_picks_up_its_calls(project, released, tmp_path):
    """All but the one that it would have failed, for a file that it did not send."""
    script = """
        import os, model
        from pathlib import Path
        from condorctl_core import CondorExecutor
        def fit(file):
            Path("fitted").write_text(model.parse(file.read_text() + open("far").read()))
            return file
        def looks(name):
            return os.path.exists(name)
        options = {"inputs": ["data", "../far"], "settings": {"+Go": "False"}}
        with CondorExecutor(**options, requirements="MY.Go") as executor:
            data = Path("data/a").absolute()
            calls = executor.submit(fit, data), executor.submit(looks, "unsent")
        print(calls[0].result() == data, calls[1].result())
        """
    files = {"data/a": "a", "../far": "b", "unsent": "c"}
    project.write(files={"main.py": script, "model.py": "from yaml import safe_load as parse"})
    project.write(files=files)
    command = sys.executable, "main.py"
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    variables |= released
    with subprocess.Popen(command, cwd=project.folder, env=variables) as process:
        try:
            wait_for(lambda: len(project.queue()) == 2, "the calls' jobs")
        finally:
            process.kill()
    project.let_go()
    # The folder stays, since a call's import path is a part of its key.
    shutil.rmtree(tmp_path / "released/condorctl_core")
    with subprocess.Popen(command, cwd=project.folder, env=variables, stdout=-1) as process:
        try:
            wait_for(lambda: project.let_go(strict=False) or process.poll() is not None, "the end")
        finally:
            process.kill()
        printed = process.stdout.read()
    assert printed == b"True True\n" and (project / "fitted").read_text() == "ab"
    assert [len(project.ads(name)) for name in ("fit", "looks")] == [1, 2]


@pytest.mark.parametrize("detached", [False, True], ids=["killed", "detached"])
def test_its_jobs_are_adopted_unless_a_file_that_they_name_has_changed(project, released, detached):
    """It sent the folders and params that a rule names, and its keys have counted them."""
    project.write(
        f"""
        rule all:
            input: "later.out", "edited.out"
        rule first:
            output: "first.out"
            params: unused="notes.csv"
            resources: {GATED}
            shell: "cat $(find data -type f) ref.fa >{{output}}"
        rule later:
            input: "first.out"
            output: "later.out"
            shell: "echo Processing data | cat {{input}} - >{{output}}"
        rule edited:
            output: "edited.out"
            resources: {GATED}
            shell: "cat $(find more -type f) >{{output}}"
        """,
        {"data/a": "a", "more/b": "old", "notes.csv": "n", "ref.fa": "r", "ref.fa.bak": "b"},
    )
    if detached:
        project.run("--condorssh-detach", env=released)
        wait_for(lambda: project.let_go(strict=False) or not project.queue(), "the DAG's end")
    else:
        with project.start(env=released) as snakemake:
            snakemake.await_text(" is job ", 2)
    project.write(files={"more/b": "new"})
    with project.start() as snakemake:
        wait_for(lambda: project.let_go(strict=False) or snakemake.poll() is not None, "the end")
    assert (project / "later.out").read_text() == "arProcessing data\n"
    assert (project / "edited.out").read_text() == "new"
    assert [len(project.ads(rule)) for rule in ("first", "later")] == [1, 1], snakemake.output()


def test_results_of_the_first_release_are_pulled_but_not_adopted(project, tmp_path, monkeypatch):
    first = unpack_release("7813145", tmp_path / "released")
    project.write(
        f"""
        rule join:
            input: "parts"
            output: "out/joined", "../beside"
            shell: "cat parts/* | tee {{output}}"
        rule split:
            input: "in"
            output: directory("parts")
            shell: "mkdir parts; cp in parts/0; echo 1 >parts/1"
        rule packed:
            output: "packed.{{n}}"
            resources: pack=2, {GATED}
            shell: "echo {{wildcards.n}} >{{output}}"
        """,
        {"in": "0\n", "own": "own\n"},
    )
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    command = submitted("/bin/cp", "--input", "own", "--", "own", "copy", env=first)
    assert (project.workdir / "store" / hashlib.sha256(b"own\n").hexdigest()).is_file()
    project.run("--condorssh-detach", env=first)
    with project.start("packed.a", "packed.b", env=first) as snakemake:
        snakemake.await_text(" is job ")
    wait_for(lambda: project.let_go(strict=False) or not project.queue(), "the jobs' end")

    [dag] = (ad for ad in project.ads() if ad["JobUniverse"] == 7)
    [pack] = project.ads("packed")
    listed = condorctl("queue").stdout
    assert "join" in listed and "packed" in listed, listed
    pulled = tmp_path / "pulled"
    for job in command, dag["ClusterId"], pack["ClusterId"]:
        condorctl("pull", job, "--local-out", pulled)
    expected = {"copy": "own\n", "out/joined": "0\n1\n", "parts/1": "1\n"}
    expected |= {"packed.a": "a\n", "packed.b": "b\n", f"{project.top}/beside"[1:]: "0\n1\n"}
    assert {name: (pulled / name).read_text() for name in expected} == expected
    assert "Submit it anew" in condorctl("resubmit", command, check=False).stderr
    assert "the release that queued it is too old" in project.run()
    assert (project / "out/joined").read_text() == "0\n1\n"
    condorctl("clean")
    assert [path for path in project.workdir.glob("store/**/*") if not path.is_dir()] == []
