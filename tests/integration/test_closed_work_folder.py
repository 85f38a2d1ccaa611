"""The work folder is closed to the user for a while, as when an AFS token expires."""

from contextlib import contextmanager

import pytest

from condorctl_core.errors import ClosedFolderError, RemoteError
from condorctl_core.remote.access_point import AccessPoint, in_workdir
from support.pool import wait_for
from support.workflow import GATED


@contextmanager
def closed(project):
    project.workdir.chmod(0)
    try:
        yield
    finally:
        project.workdir.chmod(0o700)


def test_a_run_names_the_token_and_the_next_one_finishes_its_work(project):
    project.write(
        f"""
        rule all:
            input: "waited", "started"
        rule waits:
            output: "waited"
            resources: {GATED}
            shell: "echo waited >{{output}}"
        rule starts_meanwhile:
            output: "started"
            resources: {GATED}
            shell: "echo started >{{output}}"
        """
    )
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 2)
        with closed(project):
            project.pool.admin(
                "condor_qedit -constraint 'JobBatchName == \"starts_meanwhile\"' Go true"
            )
            project.pool.admin("condor_reschedule")
            assert snakemake.wait(100) != 0
            wait_for(lambda: [ad["JobStatus"] for ad in project.queue()].count(1) == 1)
    output = snakemake.output()
    assert "AFS token" in output and "-O exit 127.0.0.1`" in output
    assert "Error in rule" not in output and "vanished" not in output

    with project.start() as snakemake:
        snakemake.await_text("waits adopts job")
        snakemake.await_text("starts_meanwhile is job")
        project.let_go()
        assert snakemake.wait(100) == 0, snakemake.output()
    assert (project / "waited").read_text() == "waited\n"
    assert (project / "started").read_text() == "started\n"


@pytest.mark.parametrize(
    "script",
    [
        'chmod 0 "$PWD"; job_results absent',
        "chmod 0 jobs; job_results absent",
        "chmod -R a-w .; mkdir jobs/new",
    ],
)
def test_a_folder_that_closes_during_a_request_voids_its_answer(project, script):
    with AccessPoint(project.pool.config(**project.settings)) as access_point:
        with pytest.raises(RemoteError, match="Permission denied"):
            access_point.call(in_workdir(": >secret && chmod 0 secret && cat secret"))
        with pytest.raises(ClosedFolderError, match=r"Permission denied\. .*AFS token"):
            access_point.call(in_workdir(script))
