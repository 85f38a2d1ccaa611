"""What a Snakemake with other private names costs."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import snakemake
from snakemake.api import DAGApi

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Feature, names

SNAKEFILE = """
rule plain:
    output: "plain"
    shell: "touch {output}"
rule scripted:
    output: "scripted"
    script: "step.py"
"""


def functions():
    for file in Path(internals.__file__).parent.glob("*.py"):
        if file.name != "names.py":
            body = ast.parse(file.read_text()).body
            yield from (node for node in body if isinstance(node, ast.FunctionDef))


@pytest.mark.lowest
@pytest.mark.parametrize("feature", Feature)
def test_the_installed_snakemake_has_every_name(feature):
    assert names.NEEDED[feature]
    # That version takes no start time from its mark, so there is none to correct.
    is_needless = feature is Feature.START_TIMES and snakemake.__version__.startswith("9.20.")
    assert names.lacking(feature) == (names.NEEDED[feature] if is_needless else [])


def test_each_function_lists_the_private_names_that_it_uses():
    unlisted, count = [], 0
    for function in functions():
        listed = " ".join(map(ast.unparse, function.decorator_list))
        for node in (node for statement in function.body for node in ast.walk(statement)):
            name = None
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]:
                name = f".{node.attr}'"
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "private":
                name = node.args[0].value
            count += name is not None
            unlisted += [(function.name, name)] if name and name not in listed else []
    assert unlisted == [] and count > 50


def dry_run(folder, missing, target):
    """With a Snakemake in which that name is said to be missing."""
    if "pseudo_executor" not in inspect.signature(DAGApi.execute_workflow).parameters:
        pytest.skip("this Snakemake forgets the executor under --dry-run")
    (folder / "Snakefile").write_text(SNAKEFILE)
    (folder / "step.py").touch()
    code = (
        "from snakemake_executor_plugin_condorssh.internals import names\n"
        "exists = names._exists\n"
        f"names._exists = lambda name: {missing!r} not in name and exists(name)\n"
        "from snakemake.cli import main; main()"
    )
    arguments = "--executor", "condorssh", "--jobs", "1", "--dry-run", target
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_a_missing_name_that_all_need_refuses_every_workflow(tmp_path):
    done = dry_run(tmp_path, "Job.check_protected_output", "plain")
    assert done.returncode and "has no snakemake.jobs.Job.check_protected_output" in done.stdout


def test_a_missing_feature_concerns_only_the_rules_that_use_it(tmp_path):
    unconcerned = dry_run(tmp_path, "ScriptBase._execute_cmd", "plain")
    assert unconcerned.returncode == 0 and "cannot" not in unconcerned.stdout
    assert "cannot run `script:`" in dry_run(tmp_path, "ScriptBase._execute_cmd", "scripted").stdout


def test_a_missing_speed_up_is_left_out(monkeypatch):
    monkeypatch.setattr(names, "lacking", lambda feature: ["a name"])
    # They would fail on anything that they asked of this workflow.
    assert internals.scheduler.skip_empty_rounds(None) is None
    assert internals.scheduler.select_jobs_with(None, None) is None
    assert internals.scheduler.lift_default_rate_limit(None) is None


def test_nothing_of_ours_is_loaded_under_another_executor(tmp_path):
    check = (
        "import os, sys\nassert type(os.environ) is os._Environ\n"
        "assert not [name for name in sys.modules if 'condorssh.internals' in name]\n"
    )
    (tmp_path / "Snakefile").write_text(f"{check}{SNAKEFILE}")
    subprocess.run(["snakemake", "--cores", "1", "--quiet", "all"], cwd=tmp_path, check=True)
    assert (tmp_path / "plain").exists()
