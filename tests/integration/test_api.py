"""A workflow that is started from Python, through `snakemake.api`."""

import sys

import pytest

START = """
from pathlib import Path
from snakemake.api import SnakemakeApi
from snakemake.settings.types import ResourceSettings

with SnakemakeApi() as api:
    workflow = api.workflow(ResourceSettings(nodes=4), snakefile=Path("Snakefile"))
    workflow.dag().execute_workflow(executor="condorssh")
"""


@pytest.mark.lowest
def test_it_needs_no_executor_settings(project):
    project.write(
        """
        import os
        os.environ["SPECIES"] = "cat"
        rule body:
            input: "computed.txt"
            output: "here.txt"
            run: open(output[0], "w").write(f"{len(workflow.rules)} {open(input[0]).read()}")
        rule computed:
            output: "computed.txt"
            shell: "echo $SPECIES $(cat $(echo ta)ble) ${{_CONDOR_SLOT:+there}} >{output}"
        """,
        {"table": "7"},
    )
    with project.start(launcher=(sys.executable, "-c", START)) as program:
        assert program.wait(200) == 0, program.output()
    assert (project / "here.txt").read_text() == "2 cat 7 there\n"
