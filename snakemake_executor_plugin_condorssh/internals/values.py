"""Snakemake's own objects among the values that a job gets."""

import types
from collections.abc import Iterable, Mapping
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
)

_MACHINERY = ("workflow", "dag", "jobs", "rules", "checkpoints", "common", "modules", "storage")


@needs(Feature.CORE, "iocontainers:Namedlist._take_names", "iocontainers:Namedlist._get_names")
def named_list(original: Any, values: Iterable[object]) -> Any:
    """A list of the original's class and names, with other values."""
    copy = type(original)(toclone=list(values))
    copy._take_names(original._get_names())
    return copy


@needs(Feature.CORE, "iocontainers:Namedlist")
def is_named_list(value: object) -> bool:
    return isinstance(value, private("iocontainers:Namedlist"))


@needs(Feature.CORE, "iocontainers:Namedlist._get_names")
def list_names(value: Any) -> list[object]:
    return list(value._get_names())


@needs(Feature.CORE, "iocontainers:Namedlist._get_names")
def names_by_position(value: Any) -> dict[int, str]:
    """One name may stand for several positions."""
    return {
        position: name
        for name, (start, end) in value._get_names()
        for position in range(start, end or start + 1)
    }


def is_machinery(value: object) -> bool:
    """Whether this is a part of the running Snakemake, such as `workflow` or `rules`."""
    package, _, module = str(type(value).__module__).partition(".")
    return package == "snakemake" and module.partition(".")[0] in _MACHINERY


@needs(Feature.CORE, "workflow:Workflow")
def is_snakefile_namespace(namespace: Mapping[str, object]) -> bool:
    return isinstance(namespace.get("workflow"), private("workflow:Workflow"))


def is_snakefile_function(value: object) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    # Generated methods, such as a dataclass's, have other globals but no module either.
    return is_snakefile_namespace(value.__globals__) or not value.__module__
