"""The example workflow, as a test's project."""

import shutil
from pathlib import Path

_EXAMPLE = Path(__file__).parents[2] / "example_workflow"


def copy_example(project):
    ignored = shutil.ignore_patterns("results", "logs", ".snakemake")
    shutil.copytree(_EXAMPLE, project.folder, ignore=ignored, dirs_exist_ok=True)
