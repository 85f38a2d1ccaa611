"""For which of the laptop's files a node's `chmod +x` is repeated."""

import pytest

from condorctl_core.model.config import Config
from condorctl_core.model.task import Command, LaptopFile, Task
from condorctl_core.project.layout import Project
from condorctl_core.project.review.side_effects import may_change_mode
from snakemake_executor_plugin_condorssh.graph.project import RuleWording


@pytest.mark.parametrize(
    ("name", "is_repeated"),
    [
        ("project/tool", True),
        ("bin/declared", True),
        ("bin/other", False),
        ("bin/read", False),
        ("project/.hooks/commit", False),
        ("project/secrets.yaml", False),
        (".declared", False),
    ],
)
def test_only_in_the_project_or_for_an_input(tmp_path, name, is_repeated):
    top = str(tmp_path / "project")
    project = Project(top, (top,), Config(host="ap.test"), RuleWording(), tmp_path)
    files = [tmp_path / one for one in ("bin/read", "bin/declared", ".declared")]
    inputs = {str(file)[1:]: LaptopFile(file) for file in files}
    incidental = frozenset([str(files[0])[1:]])
    task = Task("job", ((Command("true"),),), inputs=inputs, incidental=incidental)
    assert may_change_mode(str(tmp_path / name), task, project) == is_repeated
