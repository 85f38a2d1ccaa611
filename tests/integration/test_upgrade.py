"""What the first release left in the queue and the work folder goes on under this one."""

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

FIRST_RELEASE = "7813145"
WAITS = "--set", "+Go=False", "--requirements", "MY.Go"


@pytest.fixture
def released(tmp_path):
    """Variables under which our commands are those of the first release."""
    return unpack_release(FIRST_RELEASE, tmp_path / "released")


def test_jobs_and_a_dag_of_the_first_release_go_on(project, released, monkeypatch):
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
    assert (project.workdir / "store" / hashlib.sha256(b"own\n").hexdigest()).is_file()

    new = submitted("/bin/cp", "--input", "in", "--", "in", "copy")
    assert "Submit it anew" in condorctl("resubmit", old, "--fresh", check=False).stderr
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


def test_a_killed_workflow_of_the_first_release_is_adopted_and_reported(project, released):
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


def test_a_killed_script_of_300347a_picks_up_its_call(project, tmp_path):
    script = (
        "from condorctl_core import CondorExecutor\n"
        'with CondorExecutor(settings={"+Go": "False"}, requirements="MY.Go") as executor:\n'
        "    print(executor.submit(pow, 2, 5).result())\n"
    )
    project.write(files={"main.py": script})
    command = sys.executable, "main.py"
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    variables |= unpack_release("300347a", tmp_path / "released")
    with subprocess.Popen(command, cwd=project.folder, env=variables) as process:
        try:
            wait_for(project.queue, "the call's job")
        finally:
            process.kill()
    project.let_go()
    # The folder stays, since a call's import path is a part of its key.
    shutil.rmtree(tmp_path / "released/condorctl_core")
    printed = subprocess.check_output(command, cwd=project.folder, env=variables, timeout=120)
    assert printed == b"32\n" and len(project.ads()) == 1
