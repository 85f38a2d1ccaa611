"""Who may import what."""

import ast
import functools
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import condorctl_core
import snakemake_executor_plugin_condorssh as plugin

CORE, PLUGIN = Path(condorctl_core.__file__).parent, Path(plugin.__file__).parent
FRONT_ENDS = ("cli.", "functions.", "commands.", "report.")


@functools.cache
def nodes(package):
    """Each module, import and attribute, with its file."""
    return [
        (file.relative_to(package).as_posix(), node)
        for file in package.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Module | ast.Import | ast.ImportFrom | ast.Attribute)
    ]


def imports(package):
    found = set()
    for name, node in nodes(package):
        if isinstance(node, ast.Import):
            found |= {(name, alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {(name, f"{node.module}.{alias.name}") for alias in node.names}
    assert found
    return found


def graph_of(package):
    """For each module of the package, those of the package that it imports anywhere."""
    modules = {file: file.removesuffix(".py").replace("/", ".") for file, _ in nodes(package)}
    graph = {module: set() for module in modules.values()}
    for file, name in imports(package):
        graph[modules[file]] |= modules_named(name.removeprefix(f"{package.name}."), graph)
    return graph


def modules_named(name, modules):
    """`name` is a module's, or that of something in a module or in a package's __init__.py."""
    owner = name.rpartition(".")[0]
    candidates = name, f"{name}.__init__", owner, f"{owner}.__init__"
    return set([one for one in candidates if one in modules][:1])


@pytest.mark.parametrize("package", [CORE, PLUGIN])
def test_no_import_goes_in_a_circle(package):
    assert len(list(TopologicalSorter(graph_of(package)).static_order())) > 50


# The surface that docs/design.md states.
RUN = {"run.run", "run.submitting", "run.attached"}
RUN |= {"run.context", "run.dag.step", "run.fetching", "run.order", "run.remains"}


def test_commands_and_reports_use_only_the_surface_of_a_run():
    used = {
        name
        for own, names in graph_of(CORE).items()
        if own.startswith(FRONT_ENDS)
        for name in names
    }
    assert {name for name in used if name.startswith("run.")} <= RUN


def test_the_plugin_uses_only_the_surface_of_the_core():
    core = graph_of(CORE)
    names = (name for _, name in imports(PLUGIN) if name.startswith("condorctl_core."))
    used = {own for name in names for own in modules_named(name.partition(".")[2], core)}
    assert {name for name in used if name.startswith("run.")} <= {*RUN, "run.overview"}
    assert not {name for name in used if name.startswith(("condor.", "remote.ssh.", "cli."))}
    assert [one for one in imports(PLUGIN) if one[1].startswith(("paramiko", "subprocess"))] == []


@pytest.mark.parametrize(
    ("layer", "above"),
    [
        ("model.", ("condor.", "project.", "software.", "run.")),
        *(
            (name, ("run.", *FRONT_ENDS))
            for name in ("condor.", "project.", "remote.", "software.")
        ),
        ("run.", FRONT_ENDS),
        ("run.machine.", ("run.workers.", "run.loop", "laptop.journal", "remote.access_point")),
    ],
)
def test_a_layer_imports_nothing_above_it(layer, above):
    own = {module: names for module, names in graph_of(CORE).items() if module.startswith(layer)}
    assert (
        own and [name for names in own.values() for name in names if name.startswith(above)] == []
    )


def test_the_machine_and_the_model_know_no_clock_file_or_thread():
    impure = ("time", "os", "threading", "secrets", "random", "logging", "socket", "subprocess")
    for package in CORE / "run/machine", CORE / "model":
        assert [entry for entry in imports(package) if entry[1].split(".")[0] in impure] == []


def test_the_runner_imports_only_the_standard_library():
    names = {name for _, name in imports(CORE / "node")}
    others = {
        name for name in names if name.split(".")[0] not in {*sys.stdlib_module_names, "_sha2"}
    }
    assert [name for name in others if not name.startswith("condorctl_core.node.")] == []


def test_the_core_never_imports_snakemake():
    assert [entry for entry in imports(CORE) if entry[1].startswith("snakemake")] == []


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
