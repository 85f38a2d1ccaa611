"""With `max_idle`, some jobs are not in the queue yet. What befalls their cluster reaches them."""

import re

import pytest

from support.pool import wait_for
from support.workflow import GATED

pytestmark = pytest.mark.slow

SNAKEFILE = f"""
    rule all:
        input: expand("{{n}}.txt", n=range(3))
    rule late:
        output: touch("{{n}}.txt")
        resources: max_idle=1, {GATED}
        shell: "true"
    """


def test_a_cluster_that_is_held_and_then_removed(project):
    project.write(SNAKEFILE)
    with project.start("--keep-going") as snakemake:
        snakemake.await_text(" is job ", 3)
        [cluster] = set(re.findall(r" is job (\d+)\.", snakemake.output()))
        project.pool.shell(f"condor_hold {cluster}")
        snakemake.await_text(f"`condor_release {cluster}`", 3)
        project.pool.shell(f"condor_rm {cluster}")
        assert snakemake.wait(60) != 0
    assert "its cluster was removed" in snakemake.output()


def test_a_cluster_that_is_held_and_then_released(project):
    project.write(SNAKEFILE)
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 3)
        [cluster] = set(re.findall(r" is job (\d+)\.", snakemake.output()))
        project.pool.shell(f"condor_hold {cluster}")
        snakemake.await_text(f"`condor_release {cluster}`", 3)
        project.pool.shell(f"condor_release {cluster}")
        wait_for(lambda: project.let_go(strict=False) or snakemake.poll() is not None)
    assert snakemake.returncode == 0, snakemake.output()
