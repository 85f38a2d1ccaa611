"""Builds a run's software side by side, each recipe once, and says how that is going."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from condorctl_core.errors import SoftwareError, TaskError
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Bundle, Software, Task
from condorctl_core.software.builds import building
from condorctl_core.software.builds.building import Build, OnPool, in_background
from condorctl_core.software.builds.cache import bytes_arriving
from condorctl_core.text import WarnOnce, printable
from condorctl_core.units import MB, format_bytes

_AT_ONCE = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 15

_log = logging.getLogger(__name__)


def software_of(task: Task) -> list[Software]:
    return [recipe for command in task.commands() for recipe in command.software]


class Builder:
    def __init__(self, arch: str, on_pool: OnPool = building.no_pool) -> None:
        self._arch = arch
        self._on_pool = on_pool
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)
        self._futures: dict[str, Future[Bundle]] = {}
        self._warn_once = WarnOnce(_log.warning)

    def start(self, software: Iterable[Software], is_urgent: bool = False) -> list[Future[Bundle]]:
        futures = []
        for recipe in software:
            name = recipe.fingerprint
            with self._lock:
                if name not in self._futures:
                    turn = nullcontext() if is_urgent else self._turns
                    self._futures[name] = in_background(partial(self._build, recipe, turn))
            futures.append(self._futures[name])
        return futures

    def build(self, software: Iterable[Software]) -> dict[str, Bundle]:
        """By fingerprint. The error names all that cannot be built."""
        software = list(software)
        futures = self.start(software)
        errors = [future.exception() for future in futures]
        messages = dict.fromkeys(str(error) for error in errors if isinstance(error, TaskError))
        if len(messages) > 1:
            raise SoftwareError("\n".join(messages))
        built = zip(software, futures, strict=True)
        return {recipe.fingerprint: future.result() for recipe, future in built}

    def _build(self, recipe: Software, turn: AbstractContextManager[object]) -> Bundle:
        build = Build(self._use_pool)

        def work() -> Bundle:
            building.begin(build)
            return recipe.build(self._arch)

        with turn:
            began = time.monotonic()
            bundle = _with_progress(build, in_background(work))
        if build.title:
            _log.debug("Built %s in %.2f s.", printable(build.title), time.monotonic() - began)
        with self._lock:
            for remark in sorted(set(bundle.remarks.splitlines())):
                self._warn_once(remark, printable(remark))
        return bundle

    def _use_pool(self, tasks: Sequence[Task]) -> list[Outcome]:
        # The builds that wait for these tasks may have all turns.
        self.start((recipe for task in tasks for recipe in software_of(task)), is_urgent=True)
        return self._on_pool(tasks)


def _with_progress(build: Build, future: Future[Bundle]) -> Bundle:
    """A line now and then, when something has moved."""
    began, pause, shown = time.monotonic(), _FIRST_PAUSE, ""
    while wait([future], pause).not_done:
        if not (build.title and build.phase):
            continue
        line = printable(f"{build.title}: {build.phase}")
        if (arriving := bytes_arriving()) >= MB:
            line += f", with {format_bytes(arriving)} arriving"
        if line == shown:
            continue
        if _log.isEnabledFor(logging.INFO):
            _log.info("  %s (%d s)", line, time.monotonic() - began)
        else:
            # A script that has not set up logging shows only warnings, and would seem to hang.
            _log.warning("Building %s (%d s)", line, time.monotonic() - began)
        shown, pause = line, min(2 * pause, _LONGEST_PAUSE)
    return future.result()
