"""The core knows nothing of Snakemake, and the plugin nothing of SSH or submit text."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import condorctl_core
import snakemake_executor_plugin_condorssh as plugin

CORE, PLUGIN = Path(condorctl_core.__file__).parent, Path(plugin.__file__).parent


def nodes(package):
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            yield file.relative_to(package).as_posix(), node


def imports(package):
    found = set()
    for name, node in nodes(package):
        if isinstance(node, ast.Import):
            found |= {(name, alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {(name, f"{node.module}.{alias.name}") for alias in node.names}
    assert found
    return found


def core_graph():
    """For each module of the core, those that it imports anywhere."""
    modules = {file: file.removesuffix(".py").replace("/", ".") for file, _ in nodes(CORE)}
    graph = {module: set() for module in modules.values()}
    for file, name in imports(CORE):
        name = name.removeprefix("condorctl_core.")
        graph[modules[file]] |= {name, name.rpartition(".")[0]} & graph.keys()
    return graph


def test_the_core_has_no_import_circle():
    assert "run.run" in TopologicalSorter(core_graph()).static_order()


FRONT_ENDS = ("cli.", "jobs.", "report.")


@pytest.mark.parametrize(
    ("layer", "above"),
    [
        ("model.", ("condor.", "files.", "ssh.", "software.", "access_point", "journal", "run.")),
        *((name, ("run.", *FRONT_ENDS)) for name in ("condor.", "files.", "ssh.", "software.")),
        ("run.", FRONT_ENDS),
        ("run.machine.", ("run.workers.", "run.loop", "journal", "access_point", "ssh.")),
    ],
)
def test_a_layer_imports_nothing_above_it(layer, above):
    own = {module: names for module, names in core_graph().items() if module.startswith(layer)}
    assert (
        own and [name for names in own.values() for name in names if name.startswith(above)] == []
    )


def test_the_machine_and_the_model_know_no_clock_file_or_thread():
    impure = ("time", "os", "threading", "secrets", "random", "logging", "socket", "subprocess")
    for package in CORE / "run/machine", CORE / "model":
        assert [entry for entry in imports(package) if entry[1].split(".")[0] in impure] == []


def test_the_core_never_imports_snakemake():
    assert [entry for entry in imports(CORE) if entry[1].startswith("snakemake")] == []


def test_the_plugin_never_touches_ssh_or_submit_text():
    below = ("ssh", "condor", "access_point", "journal", "run.machine", "run.workers", "run.loop")
    forbidden = ("paramiko", "subprocess", *(f"condorctl_core.{name}" for name in below))
    assert [entry for entry in imports(PLUGIN) if entry[1].startswith(forbidden)] == []


def test_the_storage_provider_uses_only_snakemakes_interface():
    found = imports(PLUGIN.with_name("snakemake_storage_plugin_condorssh"))
    assert [entry for entry in found if entry[1].split(".")[0] == "snakemake"] == []


def test_private_snakemake_names_live_in_one_package():
    direct = {entry for entry in imports(PLUGIN) if entry[1].split(".")[0] == "snakemake"}
    outside = {name for file, name in direct if not file.startswith("internals/")}
    assert outside == {"snakemake.logging.logger"}
    private = [
        (file, node.attr)
        for file, node in nodes(PLUGIN)
        if isinstance(node, ast.Attribute) and not file.startswith("internals/")
        if node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) != "self"
    ]
    assert private == []


def test_the_product_uses_no_mocks():
    assert [entry for entry in imports(PLUGIN) | imports(CORE) if "unittest" in entry[1]] == []


@pytest.mark.parametrize("kind", ["executor", "storage"])
def test_importing_a_plugin_does_not_load_the_core(kind):
    name = f"snakemake_{kind}_plugin_condorssh"
    code = f"import sys, {name}; print([m for m in sys.modules if 'condorctl' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_public_name_loads():
    for name in condorctl_core.__all__:
        assert getattr(condorctl_core, name).__name__ == name
