"""Calls the function that Snakemake has made of a rule, to see what it would run."""

import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_condorssh.internals.execution import source_cache_folders
from snakemake_executor_plugin_condorssh.internals.jobs import params_given
from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
    refusal,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Rule, Workflow

# What Python jobs import on the node: `snakemake.shell`, and what Snakemake's preamble provides.
NODE_PACKAGES = (
    *("snakemake", "snakemake_interface_common", "snakemake_interface_logger_plugins"),
    *("snakemake_interface_storage_plugins", "snakemake_interface_executor_plugins", "tenacity"),
)


# For a rule with no software around it.
_FIXED_ARGUMENTS = {
    **dict.fromkeys(("conda_env", "container_img", "env_modules", "software_env", "shadow_dir")),
    **dict.fromkeys(("edit_notebook", "conda_base_path", "runtime_paths", "bench_record")),
    "bench_iteration": None,
    "singularity_args": "",
    "use_singularity": False,
    "not_block_search_path_envvars": False,
    "cleanup_scripts": True,
}
_OF_THE_JOB = (
    *("input", "output", "log", "params", "wildcards", "threads", "resources", "jobid", "rule"),
    *("is_shell", "basedir", "sourcecache_path", "runtime_sourcecache_path", "wrapper_prefix"),
)


@dataclass(frozen=True)
class ShellSettings:
    executable: str
    prefix: str
    suffix: str


@needs(Feature.CORE, "shell:shell._get_process_prefix", "shell:shell._process_suffix")
def shell_settings(resources: Any) -> ShellSettings:
    shell = private("shell:shell")
    executable = resources.get("shell_exec") or shell.get_executable() or "sh"
    return ShellSettings(executable, shell._get_process_prefix(executable), shell._process_suffix)


@needs(Feature.CORE, "shell:shell._process_prefix", "shell:shell._process_suffix")
def shell_restorer(settings: ShellSettings) -> str:
    """Python that gives `shell()` on the node the Snakefile's settings."""
    return (
        "from snakemake.shell import shell; "
        f"shell.executable({settings.executable!r}); "
        f"shell._process_prefix, shell._process_suffix = {settings.prefix!r}, {settings.suffix!r}"
    )


def check_rules(workflow: Workflow) -> None:
    """Each rule's function must take only the arguments whose meaning we know."""
    known = {*_FIXED_ARGUMENTS, *_OF_THE_JOB, "run_args"}
    for rule in workflow.rules:
        if unknown := set(_parameters(rule.run_func)) - known:
            raise refusal("work", f"its rules take the argument `{min(unknown)}`")


@needs(Feature.CORE, "iocontainers:Namedlist._plainstrings")
def rule_arguments(workflow: Workflow, job: Job, resources: Any) -> dict[str, Any]:
    """All that the local executor may pass to the rule's function."""
    runtime_cache, cache = source_cache_folders(workflow)
    return _FIXED_ARGUMENTS | {
        "input": job.input._plainstrings(),
        "output": job.output._plainstrings(),
        "log": job.log._plainstrings(),
        "params": params_given(job, resources),
        "wildcards": job.wildcards,
        "threads": job.threads,
        "resources": resources,
        "jobid": job.jobid,
        "rule": job.rule.name,
        "is_shell": job.rule.is_shell,
        "basedir": job.rule.basedir,
        "sourcecache_path": Path(cache),
        "runtime_sourcecache_path": Path(runtime_cache),
        "wrapper_prefix": workflow.workflow_settings.wrapper_prefix,
    }


def as_parameters(rule: Rule, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that its function takes. After version 9, Snakemake puts most into one object."""
    together = types.SimpleNamespace(
        **arguments,
        job_rule=types.SimpleNamespace(name=rule.name),
        cache_path=arguments["sourcecache_path"],
        runtime_cache_path=arguments["runtime_sourcecache_path"],
    )
    offered, code = {**arguments, "run_args": together}, rule.run_func.__code__
    return {name: offered[name] for name in code.co_varnames[: code.co_argcount] if name in offered}


def _parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    required = (one for one in parameters if one.default is one.empty)
    return [one.name for one in required if one.kind is one.POSITIONAL_OR_KEYWORD]


@needs(Feature.CORE, "shell:format")
def record_command(rule: Rule, arguments: Mapping[str, Any]) -> str:
    """Call a `shell:` rule with a `shell` that only notes its command.

    `job.shellcmd` will not do: it misses a module's own globals and f-strings.
    """
    commands = []

    def shell(command: str, *args: object, **kwargs: object) -> None:
        commands.append(private("shell:format")(command, *args, stepout=2, **kwargs))

    with_globals(rule.run_func, shell=shell)(**as_parameters(rule, arguments))
    return str(commands[0])


def with_globals(function: Any, **replacements: object) -> Callable[..., Any]:
    namespace = function.__globals__ | replacements
    code, defaults = function.__code__, function.__defaults__
    return types.FunctionType(code, namespace, function.__name__, defaults, function.__closure__)
