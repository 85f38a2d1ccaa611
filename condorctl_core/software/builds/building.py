"""What a recipe can ask of the run that builds it: to show its phase, and to use the pool."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from condorctl_core.errors import SoftwareError
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Task
from condorctl_core.units import MB, format_bytes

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


class Progress:
    """Shows as the phase how far some threads have come with `total` bytes."""

    def __init__(self, doing: str, total: int) -> None:
        self._build, self._doing, self._total = current(), doing, total
        self._done = self._shown = 0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            # Writing a size takes longer than packing a small file.
            if self._done - self._shown >= MB:
                self._shown, total = self._done, format_bytes(self._total)
                self._build.phase = f"{self._doing}, {format_bytes(self._done)} of {total}"


def in_background(work: Callable[[], _T]) -> Future[_T]:
    """Unlike an executor's thread, this one does not keep an interrupted program alive."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - handed on to whoever waits
            future.set_exception(error)

    threading.Thread(target=run, name="condorssh build", daemon=True).start()
    return future


def side_by_side(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    turns = threading.Semaphore(_THREADS)
    futures: list[Future[_R]] = []
    for item in items:
        turns.acquire()
        futures.append(in_background(partial(copy_context().run, work, item)))
        futures[-1].add_done_callback(lambda _: turns.release())
    wait(futures)
    return [future.result() for future in futures]
