"""The scripts of `script:`, `wrapper:` and `notebook:` rules."""

import inspect
import io
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from snakemake_executor_plugin_condorssh.internals.calls import as_parameters, with_globals
from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
    refusal,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Rule, Script

PREAMBLE_IMPORTS = (
    "from snakemake.logging import logger; from snakemake.iocontainers import Snakemake"
)


_OBJECT_FIELDS = ("input", "output", "params", "wildcards", "threads", "resources", "log")


@needs(
    Feature.SCRIPTS,
    "script:ScriptBase",
    "script:script",
    "notebook:get_exec_class",
    "wrapper:wrapper",
    "notebook:notebook",
)
def record_script(rule: Rule, arguments: Mapping[str, Any]) -> Script:
    """Call a `script:`, `wrapper:` or `notebook:` rule, and catch the script before it runs."""
    scripts = []

    def recording(language: type) -> Callable[..., Any]:
        def construct(*args: object, **kwargs: object) -> object:
            scripts.append(language(*args, **kwargs))
            return types.SimpleNamespace(evaluate=lambda **_: None)

        return construct

    base = private("script:ScriptBase")
    classes = vars(sys.modules["snakemake.script"]).items()
    languages = {
        name: recording(value)
        for name, value in classes
        if isinstance(value, type) and issubclass(value, base)
    }
    script = with_globals(private("script:script"), **languages)
    notebook_class = private("notebook:get_exec_class")
    with_globals(
        rule.run_func,
        script=script,
        wrapper=with_globals(private("wrapper:wrapper"), script=script),
        notebook=with_globals(
            private("notebook:notebook"),
            get_exec_class=lambda name: recording(notebook_class(name)),
        ),
    )(**as_parameters(rule, arguments))
    return scripts[0]


@dataclass(frozen=True)
class ScriptFacts:
    """`language` is Snakemake's class name. `location` is a path, or a URL if not `is_local`."""

    language: str
    has_python_preamble: bool
    name: str
    location: str
    folder: str
    is_local: bool
    cached_copy: str
    source: str


@needs(Feature.SCRIPTS, "script:PythonScript")
def script_facts(script: Script) -> ScriptFacts:
    language = type(script).__name__
    is_python = isinstance(script, private("script:PythonScript"))
    return ScriptFacts(
        language=language,
        has_python_preamble=is_python or language == "PythonJupyterNotebook",
        name=script.path.get_filename(),
        location=str(script.path.get_path_or_uri(secret_free=True)),
        folder=str(script.path.get_basedir().get_path_or_uri(secret_free=True)),
        is_local=bool(script.is_local),
        cached_copy=str(script.cache_path),
        source=script.source,
    )


@needs(Feature.SCRIPTS, "iocontainers:Snakemake")
def script_object(script: Script, folder: str) -> Any:
    """The `snakemake` object of a Python script."""
    holder: Any = getattr(script, "run_args", script)
    make = private("iocontainers:Snakemake")
    fields = [name.rstrip("_") for name in inspect.signature(make).parameters]
    if fields != [*_OBJECT_FIELDS, "config", "rulename", "bench_iteration", "scriptdir"]:
        raise refusal(Feature.SCRIPTS.value, "the `snakemake` object of scripts has other fields")
    name = script.rulename if holder is script else holder.job_rule.name
    values = (getattr(holder, field) for field in _OBJECT_FIELDS)
    return make(*values, script.config, name, holder.bench_iteration, folder)


@needs(Feature.SCRIPTS, "script:ScriptBase.write_script", "script:ScriptBase.get_preamble")
def script_text(script: Script, config: Callable[[Any], Any], preamble: str | None = None) -> str:
    """The script as it would be run, with this preamble or Snakemake's own."""
    script.config = config(script.config) if preamble is None else script.config
    file = io.BytesIO()
    script.write_script(preamble or script.get_preamble(), file)
    return file.getvalue().decode()


@needs(
    Feature.SCRIPTS,
    "script:ScriptBase._execute_cmd",
    "script:ScriptBase.execute_script",
    "shell:format",
)
def script_command(script: Script, file: str) -> str:
    """The command that starts the script, for languages that need no probe of the laptop."""
    commands = []

    def execute(command: str, **values: object) -> None:
        commands.append(private("shell:format")(command, **values))

    script._execute_cmd = execute
    script.execute_script(file)
    return str(commands[0])
