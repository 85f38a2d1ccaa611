"""What a rule declares."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, cast

from snakemake_executor_plugin_condorssh.internals.files import is_flagged
from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    has,
    needs,
    private,
    require,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Rule, Workflow


def kind(rule: Rule) -> str:
    """The rule's directive: shell, script, wrapper, notebook, cwl, template_engine, run or none."""
    if rule.norun:
        return "none"
    directives = ("shell", "script", "wrapper", "notebook", "cwl", "template_engine")
    return next((name for name in directives if getattr(rule, f"is_{name}")), "run")


@needs(Feature.CORE, "workflow:Workflow._localrules")
def is_local(workflow: Workflow, rule: Rule) -> bool:
    """Snakemake's own answer is yes for every rule under --dry-run and --touch."""
    return rule.group is None and (rule.name in workflow._localrules or rule.norun)


def make_local(workflow: Workflow, rule: Rule) -> None:
    rule.group = None
    workflow.localrules(rule.name)


@needs(Feature.CORE, "resources:Resource.is_evaluable")
def declared_resources(rule: Rule) -> dict[str, object]:
    """A resource that is computed for each job has the value `...`."""
    items = rule.resources.items()
    return {name: ... if value.is_evaluable() else value.value for name, value in items}


@needs(Feature.CORE, "resources:Resources.DEFAULTS")
@functools.cache
def guessed_resources(rule: Rule) -> set[str]:
    """Those that `--default-resources` works out from the size of the inputs, in all spellings."""
    guesses = private("resources:Resources").DEFAULTS["full"].values()
    names = [name for name, value in rule.resources.items() if resource_text(value) in guesses]
    stems = {name.removesuffix("_mb") for name in names} - {"tmpdir"}
    return {stem + unit for stem in stems for unit in ("", "_mb", "_mib")}


def computes_from_input(rule: Rule) -> bool:
    """Whether some of its params or resources are functions, which may look at its inputs."""
    resources = (own for name, own in rule.resources.items() if name != "tmpdir")
    return any(map(callable, rule.params)) or any(own.is_evaluable() for own in resources)


@needs(Feature.CORE, "resources:Resource._evaluator")
def resources_from_input(rule: Rule) -> set[str]:
    """Those whose function takes `input`, or whose text on the command line names it."""
    return {
        name
        for name, own in rule.resources.items()
        if own.is_evaluable()
        if ("input" in text if (text := resource_text(own)) else takes(own._evaluator, "input"))
    }


def takes(function: Callable[..., Any], argument: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(one.name == argument or one.kind is one.VAR_KEYWORD for one in parameters)


def shadow_depth(rule: Rule) -> str | None:
    depth: str | None = rule.shadow_depth
    return depth


@needs(Feature.CORE, "rules:Rule.run_func")
def rule_function(rule: Rule) -> types.FunctionType:
    function: types.FunctionType = rule.run_func
    return function


@needs(Feature.CORE, "rules:Rule.run_func_src")
def run_source(rule: Rule) -> str:
    return str(rule.run_func_src or "")


@needs(Feature.CORE, "rules:Rule.run_func", "rules:Rule.shellcmd")
def template(rule: Rule) -> tuple[str, dict[str, Any]]:
    """Its `shell:` text or the name of its script, and the values that all its jobs share."""
    shared = rule.run_func.__globals__ | {"params": rule.params}
    return str(rule.shellcmd or rule.script or ""), shared


@needs(Feature.CORE, "resources:Resource._evaluator")
def resource_text(resource: Any) -> str | None:
    """The text of a resource that was given on the command line."""
    function = inspect.unwrap(resource._evaluator) if resource.is_evaluable() else None
    if getattr(function, "__module__", None) != "snakemake.resources":
        return None
    return inspect.getclosurevars(cast(Callable[..., Any], function)).nonlocals.get("value")


def require_features(rule: Rule) -> None:
    """Refuse a rule that this Snakemake keeps us from running on the pool."""
    if kind(rule) in ("script", "wrapper", "notebook"):
        require(Feature.SCRIPTS)
    if rule.benchmark:
        require(Feature.BENCHMARKS)
    if not has(Feature.UPDATES) and any(is_flagged(file, "update") for file in rule.output):
        require(Feature.UPDATES)
