"""Who may import what. docs/design.md has the table."""

import ast
import functools
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest

import condorctl_core
import snakemake_executor_plugin_condorssh as plugin
from condorctl_core import cli

CORE, PLUGIN = Path(condorctl_core.__file__).parent, Path(plugin.__file__).parent

# Lowest first. Each may import only those before it, so no folders import each other.
LAYERS = (
    *("audit", "errors", "quiet", "text", "units", "node", "model", "laptop"),
    *("remote.ssh", "remote", "remote.pool_files", "condor"),
    *("software.texts", "software.builds", "software.registries", "software.installs"),
    *("software.packing", "software.recipes", "software", "config_file"),
    *("project", "project.texts", "project.learning", "project.view", "project.review"),
    *("run.machine", "run.pool", "run.prepare", "run.workers", "run.dag", "run"),
    *("commands", "report", "functions.on_node", "functions.state", "functions"),
    *("glidein", "cli", "__init__"),
)
FRONT_ENDS = ("commands", "report", "functions", "glidein", "cli")
RUN_SURFACE = {
    *("run.run", "run.submitting", "run.job_reader", "run.status", "run.dag.step"),
    *("run.earlier_jobs", "run.space"),
    *("run.pool.context", "run.pool.fetching", "run.pool.checkpoints", "run.pool.removing"),
    "run.pool.submit_record",
}
# Of its subfolders. The modules at its top are its plain vocabulary.
PROJECT_SURFACE = {
    *(f"project.view.{name}" for name in ("building", "draft", "standalone", "views")),
    *(f"project.learning.{name}" for name in ("appending", "clues", "needs", "refusals")),
    *(f"project.texts.{name}" for name in ("environment", "following", "habits", "mentions")),
    *(f"project.texts.{name}" for name in ("search", "variables")),
    *(f"project.review.{name}" for name in ("git_use", "hints", "notices", "preview")),
    *(f"project.review.{name}" for name in ("second_try", "verdict")),
}
PURE_LIBRARIES = {
    *("bisect", "collections", "contextlib", "copy", "dataclasses", "datetime", "enum", "errno"),
    *("fnmatch", "functools", "hashlib", "itertools", "json", "math", "posixpath", "re", "shlex"),
    *("signal", "stat", "textwrap", "typing", "unicodedata"),
    *("humanfriendly", "pydantic", "condorctl_core"),
}
PURE_NAMES = {"os.PathLike", "os.path.expanduser", "pathlib.Path", "pathlib.PurePosixPath"}
# `Path` and `datetime` may be imported, but not asked about the world.
IMPURE_METHODS = re.compile(
    r"open|(read|write)_(text|bytes)|l?stat|exists|is_(dir|file|symlink)|iterdir|r?glob|readlink"
    r"|mkdir|rmdir|unlink|rename|touch|chmod|now|today"
)


@functools.cache
def nodes(package):
    """Each module, import, attribute and call, with its file."""
    return [
        (file.relative_to(package).as_posix(), node)
        for file in package.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Module | ast.Import | ast.ImportFrom | ast.Attribute | ast.Call)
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


@functools.cache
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


def reached_from(modules, graph):
    """They and all that they import, directly or through others."""
    reached, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += graph[module]
    return reached


def layer_of(module):
    """A folder's name, or at the top a module's."""
    return module.rpartition(".")[0] or module


def modules_in(*layers):
    return {module for module in graph_of(CORE) if layer_of(module) in layers}


@pytest.mark.parametrize("package", [CORE, PLUGIN])
def test_no_import_goes_in_a_circle(package):
    assert len(list(TopologicalSorter(graph_of(package)).static_order())) > 50


def test_no_folders_of_the_plugin_import_each_other():
    folders = {layer_of(module): set() for module in graph_of(PLUGIN)}
    for module, imported in graph_of(PLUGIN).items():
        folders[layer_of(module)] |= set(map(layer_of, imported)) - {layer_of(module)}
    order = list(TopologicalSorter(folders).static_order())
    assert order.index("internals") < order.index("render") < order.index("driver")


def test_every_folder_is_a_layer():
    assert set(map(layer_of, graph_of(CORE))) == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_reaches_nothing_above_it(layer):
    above = modules_in(*LAYERS[LAYERS.index(layer) + 1 :])
    assert reached_from(modules_in(layer), graph_of(CORE)) & above == set()


def test_the_cores_front_ends_use_only_the_surface_of_a_run():
    used = {name for module in modules_in(*FRONT_ENDS) for name in graph_of(CORE)[module]}
    assert {name for name in used if name.startswith("run.")} <= RUN_SURFACE
    assert {name for name in used if layer_of(name).startswith("project.")} <= PROJECT_SURFACE


def test_the_plugin_uses_only_the_surface_of_the_core():
    core = graph_of(CORE)
    names = (name for _, name in imports(PLUGIN) if name.startswith("condorctl_core."))
    used = {module for name in names for module in modules_named(name.partition(".")[2], core)}
    assert {name for name in used if name.startswith("run.")} <= RUN_SURFACE
    assert {name for name in used if layer_of(name).startswith("project.")} <= PROJECT_SURFACE
    assert not {name for name in used if name.startswith(("condor.", "remote.ssh.", "cli."))}
    assert [one for one in imports(PLUGIN) if one[1].startswith(("paramiko", "subprocess"))] == []


def test_the_machine_and_the_model_reach_no_clock_file_or_thread():
    modules = reached_from(modules_in("model", "run.machine"), graph_of(CORE))
    files = {f"{module.replace('.', '/')}.py" for module in modules}
    # Of `os`, each use is looked at.
    used = {(file, name) for file, name in imports(CORE) if file in files and name != "os"}
    calls = set()
    for file, node in nodes(CORE):
        if file in files and isinstance(node, ast.Call):
            calls.add((file, ast.unparse(node.func)))
        elif file in files and isinstance(node, ast.Attribute) and ast.unparse(node.value) == "os":
            used.add((file, ast.unparse(node)))
    used |= {(file, name) for file, name in calls if name.startswith("os.")}
    impure = {entry for entry in used if entry[1].split(".")[0] not in PURE_LIBRARIES}
    assert {entry for entry in impure if entry[1] not in {*PURE_NAMES, "os.path"}} == set()
    assert {call for call in calls if IMPURE_METHODS.fullmatch(call[1].split(".")[-1])} == set()


def test_importing_the_machine_loads_no_connection_or_database():
    code = "import sys, condorctl_core.run.machine.handling; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("condorctl_core.")}
    assert ours <= {"errors", "text", "units", "node", "model", "condor", "run"}
    assert {"sqlite3", "paramiko"}.isdisjoint(loaded)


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


def test_the_loggers_that_show_progress_are_modules():
    for name in cli._WITH_PROGRESS:
        assert find_spec(f"condorctl_core.{name}")
