"""What a recipe can ask of the run that builds it: to show its phase, and to use the pool."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

from condorctl_core.errors import SoftwareError
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Task

_T = TypeVar("_T")
_R = TypeVar("_R")

OnPool = Callable[[Sequence[Task]], list[Outcome]]

_THREADS = 4


def no_pool(tasks: Sequence[Task]) -> list[Outcome]:
    raise SoftwareError(f"{tasks[0].title} needs the pool, and there is no login to one.")


@dataclass
class Build:
    on_pool: OnPool = no_pool
    title: str = ""
    phase: str = ""


_current: ContextVar[Build] = ContextVar("build")


def begin(build: Build) -> None:
    """For the thread that is about to build a recipe."""
    _current.set(build)


def current() -> Build:
    return _current.get(Build())


def side_by_side(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    with ThreadPoolExecutor(_THREADS) as threads:
        futures = [threads.submit(copy_context().run, work, item) for item in items]
    return [future.result() for future in futures]
