"""300347a sent the folders and params that a rule names, and its keys have counted them."""

import subprocess
from pathlib import Path

import pytest

from support.pool import wait_for
from support.workflow import GATED


@pytest.mark.parametrize("detached", [False, True], ids=["killed", "detached"])
def test_its_jobs_are_adopted_unless_such_a_file_has_changed(project, tmp_path, detached):
    archive = subprocess.check_output(
        ["git", "-c", "safe.directory=*", "archive", "300347a"], cwd=Path(__file__).parents[2]
    )
    (tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", tmp_path / "released"], input=archive, check=True)
    released = {"PYTHONPATH": str(tmp_path / "released")}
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
