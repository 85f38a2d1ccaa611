"""A `run:` body as a command. It travels as a function, so no Snakefile is parsed on the node."""

import os
import shlex
import sys

from condorctl_core.task import Text
from snakemake_executor_plugin_condorssh import internals, resources
from snakemake_executor_plugin_condorssh.render import on_node
from snakemake_executor_plugin_condorssh.render.action import Action, Setting
from snakemake_executor_plugin_condorssh.render.pickling import (
    attributes_read,
    pickled,
    value_fingerprint,
)
from snakemake_executor_plugin_condorssh.software import PythonNeed

_IN_THE_KEY = ("input", "output", "params", "wildcards", "log", "bench_iteration")
_LAPTOP_ONLY = ("basedir", "sourcecache_path", "runtime_sourcecache_path", "jobid")


def run_action(setting: Setting) -> Action:
    tree = setting.tree
    function = internals.rule_function(setting.job.rule)
    arguments = setting.arguments | dict.fromkeys(_LAPTOP_ONLY)
    sent = pickled((function, arguments), tree.rewrite)
    for text in sorted(sent.strings):
        setting.search.in_command(text)
    if setting.search.has_left_the_project:
        sent = pickled((function, arguments), tree.rewrite)

    # The Snakefile's folder and whatever it has put on the path, but no installed packages.
    prefixes = (sys.prefix, sys.base_prefix)
    folders = [os.path.abspath(folder) for folder in sys.path if not folder.startswith(prefixes)]
    folders = [folder for folder in dict.fromkeys(folders) if tree.project.contains(folder)]
    imports = [f"import {module}" for module in sorted(sent.modules - {on_node.__name__})]
    modules = setting.python_modules(imports, folders) - {"cloudpickle"}
    in_shell = setting.python_in_shell("\n".join(sent.strings))

    program = (
        "import os, sys",
        f"sys.path[:0] = {[tree.rewrite(folder) for folder in folders]!r}",
        "sys.path.insert(0, os.environ['CONDORSSH_SNAKEMAKE'])",
        f"import {on_node.__name__} as on_node",
        f"on_node.require_python({tuple(sys.version_info[:2])})",
        internals.shell_restorer(setting.shell),
        sent.definition,
        f"_rule, _arguments = {sent.loader}",
        "_rule(**_arguments)",
    )
    stable = value_fingerprint([function, setting.shell, [arguments[name] for name in _IN_THE_KEY]])
    read = attributes_read(function, "resources")
    known = resources.known(dict(setting.arguments["resources"].items()))
    further = setting.resources_fingerprint() if read else None
    file = setting.add_generated("run.py", Text("\n".join(program), stable, further))
    modules |= in_shell.modules if in_shell else frozenset()
    return Action(
        f'"${{CONDORSSH_SNAKEMAKE_PYTHON:-$CONDORSSH_PYTHON}}" {shlex.quote(file)}',
        PythonNeed(modules, is_script=True, is_pickled=True),
        setting.has_unknown(reads_resources=not read <= known.keys()),
    )
