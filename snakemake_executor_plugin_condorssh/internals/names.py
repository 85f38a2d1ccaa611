"""Looks up Snakemake's private names, and tells which of our features a version allows.

A name is written "module:Class.attribute", with the module's name below `snakemake`.
"""

import enum
import functools
import importlib
import inspect
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import snakemake.api  # First, because the modules below it import each other in a circle.
from snakemake_interface_common.exceptions import WorkflowError

_F = TypeVar("_F", bound=Callable[..., Any])

NEWEST_TESTED = "9.27.2"


class Feature(enum.Enum):
    """The values follow the words "condorssh cannot"."""

    CORE = "work"
    # Without one of these, the workflows that use it are refused.
    SCRIPTS = "run `script:`, `wrapper:` or `notebook:` rules"
    SOFTWARE = "give jobs their `conda:`, `container:` or `envmodules:`"
    BENCHMARKS = "run rules with `benchmark:`"
    UPDATES = "run rules with `update()` outputs"
    CACHE = "use --cache"
    STORAGE = "keep files on the pool"
    DETACHING = "hand jobs to DAGMan"
    # These are simply left out.
    NO_RATE_LIMIT = "lift the rate limit"
    QUICK_SELECTION = "pick jobs without a solver"
    FEWER_ROUNDS = "skip the scheduler's empty rounds"
    SIGNED_LOCKS = "remove a killed run's locks"
    STEERING = "choose which jobs start"
    START_TIMES = "tell --report when a packed job began"
    OWN_LOG = "shorten the log, and show a live line below it"


NEEDED: dict[Feature, list[str]] = defaultdict(list)


def needs(feature: Feature, *names: str) -> Callable[[_F], _F]:
    """Notes the names that a function uses."""
    NEEDED[feature] += names
    return lambda function: function


@functools.cache
def private(name: str) -> Any:
    module, _, path = name.partition(":")
    return operator.attrgetter(path)(importlib.import_module(f"snakemake.{module}"))


def has(feature: Feature) -> bool:
    return not lacking(feature)


def require(feature: Feature) -> None:
    for name in lacking(feature):
        raise refusal(feature.value, f"it has no snakemake.{name.replace(':', '.')}")


@functools.cache
def lacking(feature: Feature) -> list[str]:
    return [name for name in NEEDED[feature] if not _exists(name)]


def refusal(activity: str, cause: str) -> Exception:
    error: Exception = WorkflowError(
        f"condorssh cannot {activity} with Snakemake {snakemake.__version__}: {cause}. Upgrade "
        f"condorssh, or install snakemake=={NEWEST_TESTED}."
    )
    return error


@contextmanager
def replaced(owner: type, name: str, value: object) -> Iterator[None]:
    original = inspect.getattr_static(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _exists(name: str) -> bool:
    owners_name, _, attribute = name.partition(":")[2].partition(".")
    try:
        owner = private(f"{name.partition(':')[0]}:{owners_name}")
    except (ImportError, AttributeError):
        return False
    return not attribute or any(attribute in _attributes(one) for one in owner.__mro__)


@functools.cache
def _attributes(owner: type) -> set[str]:
    """With those that only its instances have, which its methods name."""
    methods = filter(inspect.isfunction, vars(owner).values())
    named = (name for method in methods for name in method.__code__.co_names)
    return {*vars(owner), *inspect.get_annotations(owner), *named}
