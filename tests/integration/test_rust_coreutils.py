"""Hosts that have Rust's coreutils in place of GNU's, as newer Ubuntu does."""

import pytest

from support.cli import condorctl
from support.dags import await_dagman, detach
from support.pool import Pool


@pytest.fixture
def pool():
    with Pool(POOL_COREUTILS="rust", POOL_NODES="cpu1|8|32000|X86_64|0|||") as pool:
        assert "GNU" not in pool.shell("split --version")
        yield pool


@pytest.mark.newest
def test_a_workflow_runs_and_notices_a_change_deep_in_a_folder(project, pool):
    pool.shell("mkdir -p data/deep; echo 1 >data/deep/x; ln -s nowhere data/broken")
    project.write(
        """
        rule last:
            input: expand("{n}.txt", n=range(2))
            output: "last.txt", storage("condorssh://placed.txt")
            shell: "cat {input} | tee {output}"
        rule packed:
            input: "first.txt"
            output: r"{n,\\d}.txt"
            resources: pack=2
            shell: "cp {input} {output}"
        rule first:
            input: storage("condorssh://data")
            output: "first.txt"
            shell: "cat {input}/deep/x >{output}"
        """
    )
    detach(project)
    await_dagman(project)
    assert len(project.ads("packed")) == 1
    pool.shell("echo 2 >data/deep/x")
    project.run()
    assert (project / "last.txt").read_text() == pool.shell("cat placed.txt") == "2\n2\n"
    condorctl("clean", env={"CONDORCTL_CONFIG": project.config_file}, cwd=project.folder)
