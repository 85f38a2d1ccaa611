"""Snakemake's own cases, locally and on the pool. `scripts/conformance` fetches and runs them.

Their test file is only read, never imported, because importing it goes to the internet.
"""

import ast
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

SUITE = Path(os.environ["SNAKEMAKE_TESTS"])
NAMES = Path(__file__).with_name("cases.txt").read_text().splitlines()[1:]
FUNCTIONS = {
    node.name: node
    for node in ast.parse((SUITE / "tests.py").read_text()).body
    if isinstance(node, ast.FunctionDef)
}
NOT_RESULTS = (".gitignore", ".gitkeep", ".snakemake_timestamp")
# The manual's table is the list of exceptions, so that the two cannot drift apart.
MANUAL = (Path(__file__).parents[2] / "docs" / "conformance.md").read_text()
EXCEPTIONS = dict(re.findall(r"^\| `(test\w+)` \| (.*) \|$", MANUAL, re.MULTILINE))


def first_call(name):
    """The case's folder, and the options of its first run."""
    calls = (node for node in ast.walk(FUNCTIONS[name]) if isinstance(node, ast.Call))
    call = next(call for call in calls if getattr(call.func, "id", None) == "run")
    options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return SUITE / ast.literal_eval(call.args[0].args[0]), options


def arguments(options):
    flags = [*options.get("targets", ()), "--snakefile", options.get("snakefile", "Snakefile")]
    flags += ["--cores", options.get("cores", 3), "--retries", options.get("retries", 0)]
    for option in ("resources", "group_components"):
        if pairs := [f"{name}={value}" for name, value in options.get(option, {}).items()]:
            flags += [f"--{option.replace('_', '-')}", *pairs]
    if "default_resources" in options:
        flags += ["--default-resources", *options["default_resources"]]
    return flags


def problem(project, folder, options, local):
    """Run the case in a fresh copy, and say how it departs from its expected results."""
    shutil.rmtree(project.folder)
    ignored = shutil.ignore_patterns("expected-results")
    shutil.copytree(folder, project.folder, symlinks=True, ignore=ignored)
    with project.start(*arguments(options), local=local, verbose=False) as snakemake:
        try:
            failed = snakemake.wait(90 if local else 200) != 0
        except subprocess.TimeoutExpired:
            os.killpg(snakemake.pid, signal.SIGKILL)
            return f"did not end:\n{snakemake.output()}"
    if failed != options.get("shouldfail", False):
        return f"{'failed' if failed else 'succeeded'}:\n{snakemake.output()}"
    for expected in () if failed else (folder / "expected-results").rglob("*"):
        name = expected.relative_to(folder / "expected-results")
        if expected.is_dir() or name.name in NOT_RESULTS or name.name.endswith("_WIN"):
            continue
        if not (project / name).exists():
            return f"did not make {name}:\n{snakemake.output()}"
        # Snakemake's own harness strips white space too.
        made = (project / name).read_bytes().strip()
        if options.get("check_md5", True) and made != expected.read_bytes().strip():
            return f"made another {name}: {made[:200]}\n{snakemake.output()}"
    return None


@pytest.mark.parametrize("name", NAMES)
def test_case(project, name):
    if name not in FUNCTIONS:
        pytest.skip("this Snakemake has no such case")
    folder, options = first_call(name)
    if local_problem := problem(project, folder, options, local=True):
        pytest.skip(f"{name} does not pass locally: it {local_problem.splitlines()[0]}")
    local_names = set(project.files())
    pool_problem = problem(project, folder, options, local=False)
    if name in EXCEPTIONS:
        assert pool_problem, "it passes now, so take it out of docs/conformance.md"
        pytest.xfail(EXCEPTIONS[name])
    assert pool_problem is None, pool_problem
    if not options.get("shouldfail"):
        assert set(project.files()) <= local_names, "the pool left files that a local run does not"


def test_there_are_at_most_ten_exceptions():
    assert len(EXCEPTIONS) <= 10
