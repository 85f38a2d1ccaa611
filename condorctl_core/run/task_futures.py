"""The caller's side of a run's tasks: their numbers in the machine, and their futures."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop import system
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.prepared import Rebuild
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Task, TaskOutput
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine.actions import Resolve
from condorctl_core.run.machine.messages import (
    Cancelled,
    NewTask,
    Released,
    Submitted,
)
from condorctl_core.run.vetting import first_mistake
from condorctl_core.software.public import with_editable_sources
from condorctl_core.text import printable


class TaskFutures:
    """Any thread may use it."""

    def __init__(
        self, loop: Loop, digests: DigestCache, on_start: Callable[[Mapping[Task, int]], None]
    ) -> None:
        self._loop = loop
        self._digests = digests
        self._on_start = on_start
        self._lock = threading.Lock()
        self._is_closed = False
        self._counter = itertools.count()
        self._numbers: dict[Task, int] = {}
        self._as_written: dict[int, Task] = {}
        self._futures: dict[int, Future[Outcome]] = {}
        self._unreleased: dict[int, Mapping[Path, tuple[StoredFile, int]]] = {}

    def submit(
        self,
        tasks: Sequence[tuple[Task, Rebuild | None]],
        awaits_release: bool,
        is_the_users: bool = False,
    ) -> list[Future[Outcome]]:
        new, futures = [], {}
        with self._lock:
            try:
                for task, rebuild in tasks:
                    number = next(self._counter)
                    new.append(self._new_task(number, task, rebuild, awaits_release, is_the_users))
                    self._numbers[task], futures[number] = number, Future[Outcome]()
                    futures[number].add_done_callback(partial(self._note_cancelling, number))
                    if awaits_release:
                        self._unreleased[number] = {}
            finally:
                self._futures |= futures
                self._loop.post(Submitted(new))
            is_closed = self._is_closed
        if is_closed:
            for future in futures.values():
                future.cancel()
        return list(futures.values())

    def number_of(self, task: Task) -> int:
        return self._numbers[task]

    def makers_of(self, task: Task) -> dict[Task, int]:
        """The tasks whose outputs it needs, with their numbers."""
        sources = [source for source in task.inputs.values() if isinstance(source, TaskOutput)]
        for source in sources:
            if source.task not in self._numbers:
                raise TaskError(
                    f"{printable(task.title)} needs an output of {printable(source.task.title)}. "
                    "Submit that task to this run first."
                )
        return {source.task: self._numbers[source.task] for source in sources}

    def all(self) -> list[Future[Outcome]]:
        with self._lock:
            return list(self._futures.values())

    def note_start(self, stages: Mapping[int, int]) -> None:
        tasks = self._as_written
        if begun := {tasks[number]: count for number, count in stages.items() if number in tasks}:
            self._on_start(begun)

    def resolve(self, resolution: Resolve) -> None:
        number, outcome = resolution.number, resolution.outcome
        if number in self._unreleased:
            self._unreleased[number] = resolution.files
        else:
            self._remember(resolution.files)
        # The caller may have cancelled it.
        with suppress(InvalidStateError):
            task = self._as_written.get(number, outcome.task)
            self._futures[number].set_result(replace(outcome, task=task))

    def release(self, task: Task, cause: str | None = None, has_failed: bool = False) -> None:
        number = self._numbers[task]
        # The caller may have touched the files, which must not make us read them again.
        self._remember(self._unreleased.pop(number, {}))
        self._loop.post(Released(number, cause, has_failed))

    def close(self) -> bool:
        """Later tasks are cancelled at once. Gives whether it was still open."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        return not was_closed

    def _new_task(
        self, number: int, task: Task, rebuild: Rebuild | None, awaits: bool, is_the_users: bool
    ) -> NewTask:
        if is_the_users and (mistake := first_mistake(task)):
            return NewTask(number, task, awaits_release=awaits, mistake=mistake)
        sent = with_editable_sources(task) if is_the_users else task
        self._as_written[number] = task
        return NewTask(number, sent, rebuild, self.makers_of(task), awaits)

    def _note_cancelling(self, number: int, future: Future[Outcome]) -> None:
        if future.cancelled():
            self._loop.post(Cancelled(number))
            # `wait` does not count a future as done before its executor has noticed.
            future.set_running_or_notify_cancel()

    def _remember(self, files: Mapping[Path, tuple[StoredFile, int]]) -> None:
        for path, (file, inode) in files.items():
            with suppress(OSError):
                status = system.stat(path)
                if (status.st_size, status.st_ino) == (file.size, inode):
                    self._digests.remember(path, status, file.digest)
