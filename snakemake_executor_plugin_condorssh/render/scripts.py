"""`script:`, `wrapper:` and `notebook:` as commands."""

import os
import re
import shlex
from functools import partial

from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import ROOT, TMPDIR, Text
from condorctl_core.project.shell_variables import names_in
from condorctl_core.project.texts import following
from condorctl_core.software.texts.commands import Uses, calls_in, in_r_code, in_source
from condorctl_core.software.texts.imports import notebook_code
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Script
from snakemake_executor_plugin_condorssh.internals.scripts import ScriptFacts
from snakemake_executor_plugin_condorssh.render.action import Action, Setting
from snakemake_executor_plugin_condorssh.render.pickling import pickled, value_fingerprint
from snakemake_executor_plugin_condorssh.render.software import Need, PythonNeed
from snakemake_executor_plugin_condorssh.render.values import rewrite_value
from snakemake_executor_plugin_condorssh.rules import variables

_NOTEBOOK_TOOLS = frozenset({"papermill", "nbconvert", "ipykernel"})
# They are compared beside it.
_NOT_IN_THE_KEY = ("threads", "resources")
# In any language, or by handing the whole object to a function.
_READS_RESOURCES = re.compile(r"""[.@_]resources\b|["']resources["']|[(,=]\s*snakemake\s*[,)]""")


def script_action(setting: Setting) -> Action:
    script = internals.scripts.record_script(setting.job.rule, setting.arguments)
    facts = internals.scripts.script_facts(script)
    is_notebook = facts.language.endswith("Notebook")
    code = notebook_code(facts.source) if is_notebook else facts.source
    folder = facts.folder if facts.is_local else os.path.dirname(facts.cached_copy)
    if facts.is_local:
        setting.search.add_script(facts.location)
    setting.note_params_used_by(code)
    setting.search.in_source(code, folder, is_shell=facts.language == "BashScript")

    need = Need(in_source(code) | following.in_scripts(setting.search))
    if facts.has_python_preamble:
        text, modules = _python_text(setting, script, facts, code, folder)
        need = Need(need.uses | Uses(modules=modules), PythonNeed.FOR_A_SCRIPT)
    else:
        own = setting.tree.rewrite(
            internals.scripts.script_text(script, partial(rewrite_value, setting.tree))
        )
        # A notebook's new first cell has a random id.
        stable = notebook_code(own) if is_notebook else None
        text = Text(own, stable, fingerprint(facts.source) if is_notebook else None)
        need = setting.need_of_shell(code) if facts.language == "BashScript" else need
    file = setting.add_generated(facts.name, text)

    stems = (name.partition("_")[0] for name in internals.jobs.unknown_resources(setting.job))
    names_one = any(stem in code for stem in stems)
    unknown = setting.has_unknown(names_one and bool(_READS_RESOURCES.search(code)))
    if is_notebook:
        # The kernel of any other language is a tool.
        tools = Uses(modules=_NOTEBOOK_TOOLS, starts_processes=not facts.has_python_preamble)
        need = Need(need.uses | tools, PythonNeed.FOR_A_SCRIPT)
        return Action(_notebook_command(setting, file), need, unknown, names_in(code))
    if facts.language == "PythonScript":
        return Action(f'"$CONDORSSH_PYTHON" {shlex.quote(file)}', need, unknown, names_in(code))
    command = internals.scripts.script_command(script, file)
    need |= Uses(tuple(calls_in(command))) | in_r_code(command)
    return Action(command, need, unknown, names_in(code))


def _python_text(
    setting: Setting, script: Script, facts: ScriptFacts, code: str, folder: str
) -> tuple[Text, frozenset[str]]:
    tree = setting.tree
    location = os.path.realpath(facts.location) if facts.is_local else facts.location
    snakemake = internals.scripts.script_object(script, facts.folder)
    sent = pickled(snakemake, tree.rewrite)
    frames = {name for name in ("pandas", "numpy", "polars") if _has_param_of(setting, name)}
    needed = [f"import {module}" for module in sorted(sent.modules | frames)]
    # In Snakemake's order: its own path comes before the script's folder.
    folders = [*variables.import_folders(tree.project), folder]
    modules = following.python_modules(
        setting.search, [code, *needed], [*folders, tree.project.cwd]
    )

    if facts.language.endswith("Notebook"):
        place = f"__import__('os').chdir({f'{ROOT}/{tree.workdir}'!r})"
    else:
        place = f"__real_file__ = __file__; __file__ = {tree.rewrite(location)!r}"
    on_node = ", ".join(repr(tree.on_node(one)) for one in dict.fromkeys(folders))
    search_path = f"[__import__('os').environ['CONDORSSH_SNAKEMAKE'], {on_node}]"
    statements = (
        f"import sys; sys.path.extend({search_path}); import pickle",
        f"snakemake = {sent.loader}",
        internals.scripts.PREAMBLE_IMPORTS,
        place,
    )
    # Three lines, as in Snakemake's own preamble, so that tracebacks give the same line numbers.
    preamble = f"{sent.definition}\n{'; '.join(statements)}\n# end of the preamble\n"
    text = tree.rewrite(
        internals.scripts.script_text(script, partial(rewrite_value, tree), preamble)
    )
    values = {name: own for name, own in vars(snakemake).items() if name not in _NOT_IN_THE_KEY}
    stable = value_fingerprint([facts.source, rewrite_value(tree, values)])
    further = setting.resources_fingerprint() if _READS_RESOURCES.search(code) else None
    return Text(text, stable, further), modules


def _has_param_of(setting: Setting, package: str) -> bool:
    """Snakemake sends tables and arrays as plain data, and builds them again in the script."""
    params = setting.arguments["params"]
    return any(str(type(value).__module__).partition(".")[0] == package for value in params)


def _notebook_command(setting: Setting, file: str) -> str:
    """As Snakemake does it: with papermill if the environment has it, and nbconvert otherwise."""
    log = setting.job.log.get("notebook")
    located = setting.tree.locate_output(log) if log else None
    executed = f"{ROOT}/{located[0]}" if located else log or f"{TMPDIR}/notebook.ipynb"
    file, executed = shlex.quote(file), shlex.quote(executed)
    return (
        f"export IPYTHONDIR={TMPDIR}/ipython; "
        f"if command -v papermill >/dev/null; then papermill --log-level ERROR {file} {executed}; "
        f"else jupyter-nbconvert --log-level ERROR --execute --output {executed} --to notebook "
        f"--ExecutePreprocessor.timeout=-1 {file}; fi"
    )
