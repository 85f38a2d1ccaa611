"""A workflow that has filled the access point's disk finishes once the advice is followed."""

import os

import pytest

from condorctl_core.remote.access_point import AccessPoint, in_workdir
from support.cli import condorctl
from support.pool import wait_for
from support.workflow import GATED

MB = 2**20


@pytest.fixture
def small(project, tmp_path):
    folder = f"/home/alice/small-{tmp_path.name}"
    project.configure(remote_workdir=folder)
    project.pool.small_disk(folder, "16m")
    return project


def clean(project):
    condorctl("clean", "--config", project.config_file)


def test_after_an_upload(small):
    rule = 'rule a:\n input: "in"\n output: "size"\n shell: "wc -c <in >size"'
    small.write(rule, {"in": os.urandom(9 * MB)})
    small.run()
    small.write(rule, {"in": os.urandom(10 * MB)})
    assert "`condorctl-core clean`" in small.run(succeeds=False)
    clean(small)
    small.run()
    assert (small / "size").read_text() == f"{10 * MB}\n"


def test_after_a_result_that_does_not_fit(small):
    small.write('rule a:\n output: "{n}M"\n shell: "head -c {output} /dev/urandom >{output}"')
    small.run("9M")
    assert "`condorctl-core clean`" in small.run("10M", succeeds=False)
    clean(small)
    small.run("10M")
    assert (small / "10M").stat().st_size == 10 * MB


def test_with_uncollected_results_and_no_byte_left(small):
    small.write(
        f"""
        rule a:
            output: "a"
            resources: {GATED}
            shell: "head -c 5M /dev/urandom >a"
        """
    )
    with small.start() as snakemake:
        snakemake.await_text(" is job ")
    small.let_go()
    wait_for(lambda: not small.queue(), "the job's end")
    # Only a login sees the small disk.
    with AccessPoint(small.pool.config(**small.settings)) as access_point:
        access_point.call(in_workdir("! head -c 16M /dev/zero >other 2>/dev/null"))
    assert "adopts job" in small.run(verbose=True)
    assert (small / "a").stat().st_size == 5 * MB
