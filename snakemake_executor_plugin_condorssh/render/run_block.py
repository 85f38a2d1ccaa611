"""A `run:` body as a command. It travels as a function, so no Snakefile is parsed on the node."""

import shlex
import sys
from dataclasses import replace

from condorctl_core.model.task import Text
from condorctl_core.project.shell_variables import names_in
from condorctl_core.project.texts import following
from condorctl_core.software.texts.commands import Uses, in_source
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.render import on_node
from snakemake_executor_plugin_condorssh.render.action import Action, Setting
from snakemake_executor_plugin_condorssh.render.pickling import (
    attributes_read,
    pickled,
    value_fingerprint,
)
from snakemake_executor_plugin_condorssh.render.software import Need, PythonNeed
from snakemake_executor_plugin_condorssh.rules import resources, variables

_IN_THE_KEY = ("input", "output", "params", "wildcards", "log", "bench_iteration")
_LAPTOP_ONLY = ("basedir", "sourcecache_path", "runtime_sourcecache_path", "jobid")


def run_action(setting: Setting) -> Action:
    tree = setting.tree
    function = internals.rules.rule_function(setting.job.rule)
    arguments = setting.arguments | dict.fromkeys(_LAPTOP_ONLY)
    call = function, internals.calls.as_parameters(setting.job.rule, arguments)
    sent = pickled(call, tree.rewrite)
    source = internals.rules.run_source(setting.job.rule)
    setting.note_params_used_by(source)
    setting.search.in_body(source, sorted(sent.strings))
    if setting.search.has_left_the_project:
        sent = pickled(call, tree.rewrite)

    folders = variables.import_folders(tree.project)
    imports = [f"import {module}" for module in sorted(sent.modules - {on_node.__name__})]
    modules = following.python_modules(setting.search, imports, folders) - {"cloudpickle"}
    # Most of its strings are no commands, so what looks like a call in them is only a word.
    as_shell = setting.need_of_shell("\n".join(sent.strings), is_code=True)
    in_strings = replace(as_shell.uses, calls=())
    uses = in_source(source) | following.in_scripts(setting.search) | in_strings

    snakefiles = internals.execution.loaded_files(setting.job.rule.workflow)
    program = (
        "import linecache, os, sys, traceback",
        # A traceback or a warning would read the Snakefile's stand-in, to show its line.
        f"linecache.cache.update((name, (0, None, [], name)) for name in {snakefiles!r})",
        "sys.excepthook = traceback.print_exception",
        f"sys.path[:0] = {[tree.on_node(folder) for folder in folders]!r}",
        "sys.path.insert(0, os.environ['CONDORSSH_SNAKEMAKE'])",
        f"import {on_node.__name__} as on_node",
        f"on_node.require_python({tuple(sys.version_info[:2])})",
        internals.calls.shell_restorer(setting.shell),
        sent.definition,
        f"_rule, _arguments = {sent.loader}",
        "_rule(**_arguments)",
    )
    stable = value_fingerprint([function, setting.shell, [arguments[name] for name in _IN_THE_KEY]])
    read = attributes_read(function, "resources")
    known = resources.known(dict(setting.arguments["resources"].items()))
    further = setting.resources_fingerprint() if read else None
    file = setting.add_generated("run.py", Text("\n".join(program), stable, further))
    return Action(
        f'"${{CONDORSSH_SNAKEMAKE_PYTHON:-$CONDORSSH_PYTHON}}" {shlex.quote(file)}',
        Need(uses | Uses(modules=modules), PythonNeed.FOR_A_BODY),
        setting.has_unknown(reads_resources=not read <= known.keys()),
        frozenset(sent.strings).union(*map(names_in, sent.strings)),
        # With the strings of the functions that it calls.
        "\n".join([source, *map(repr, sorted(sent.strings))]),
    )
