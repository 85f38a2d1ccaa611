"""Turns a ticket's task into a snapshot and a key."""

import functools
import stat
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from condorctl_core.config import Config
from condorctl_core.errors import TaskError
from condorctl_core.files.digests import DigestCache
from condorctl_core.files.key import task_key
from condorctl_core.files.outlines import OutlinePacker
from condorctl_core.files.outside import outside_states
from condorctl_core.files.results import MadeFolder
from condorctl_core.files.snapshot import (
    Awaited,
    Entry,
    Snapshot,
    StoredFile,
    check_task,
    laptop_files,
    take_snapshot,
)
from condorctl_core.model.records import Attempt
from condorctl_core.pipeline.builder import Builder, software_of
from condorctl_core.pipeline.images import Images
from condorctl_core.pipeline.job import Ticket
from condorctl_core.pool_files.facts import Facts
from condorctl_core.task import Folder, LaptopFile, Task, TaskOutput
from condorctl_core.text import printable


class Preparer:
    def __init__(
        self,
        config: Config,
        digests: DigestCache,
        builder: Builder,
        on_pool: Callable[[str], Facts | None] = lambda _: None,
        images: Images | None = None,
    ) -> None:
        self._on_pool = functools.cache(on_pool)
        self._config = config
        self._digests = digests
        self._builder = builder
        self._images = images
        self._outlines = OutlinePacker()
        self._learned: dict[str, Attempt] = {}
        self.tickets: dict[Task, Ticket] = {}

    def start_builds(self, task: Task) -> list[Future[Any]]:
        """Gives those that `prepare` would have to wait for."""
        futures = *self._builder.start(software_of(task)), self._image_of(task)
        return [future for future in futures if future and not future.done()]

    def unsent(self, task: Task, in_store: set[str]) -> list[tuple[str | None, int]]:
        """The size of each file that may have to be read or uploaded, with its digest if known."""
        paths: list[Path] = [task.image.path] if isinstance(task.image, LaptopFile) else []
        for bundle in self._builder.build(software_of(task)).values():
            paths += bundle.files.values()
        files = [(path, path.stat()) for path in paths if path.exists()]
        files += [(path, status) for _, path, status in laptop_files(task)]
        return [
            (digest, status.st_size)
            for path, status in files
            if stat.S_ISREG(status.st_mode)
            if (digest := self._digests.known(path, status)) not in in_store
        ]

    def prepare(self, ticket: Ticket) -> None:
        """A later job of the task keeps the first one's files."""
        if ticket.snapshot is None:
            task = ticket.task
            check_task(task)
            ticket.outside = outside_states(task, self._on_pool)
            snapshot = take_snapshot(task, self._digests, self._builder.build(software_of(task)))
            if pulled := self._image_of(task):
                snapshot = replace(snapshot, image=pulled.result() or snapshot.image)
            snapshot = replace(snapshot, outlines=self._outlines.pack(task))
            ticket.snapshot = self._with_made_inputs(snapshot)
            ticket.key = task_key(ticket.snapshot, self._config)

    def learn(self, task: Task, attempt: Attempt) -> None:
        """Let later tasks of this name start with the memory and disk that this one needed."""
        self._learned[task.name] = _at_least(attempt, self._learned.get(task.name, attempt))

    def apply_lessons(self, ticket: Ticket) -> None:
        """Raise the request, and render the task again, since its commands may name the sizes."""
        attempt = _at_least(ticket.attempt, self._learned.get(ticket.task.name, ticket.attempt))
        ticket.attempt = attempt
        request = ticket.current.task.request
        larger = replace(
            request,
            memory_mb=max(request.memory_mb or 0, attempt.memory_mb) or None,
            disk_mb=max(request.disk_mb or 0, attempt.disk_mb) or None,
        )
        if larger != request:
            task = ticket.rebuild(larger) if ticket.rebuild else ticket.task
            ticket.snapshot = ticket.current.for_rebuilt(replace(task, request=larger))

    def _image_of(self, task: Task) -> Future[StoredFile | None] | None:
        return self._images.start(task) if self._images else None

    def _with_made_inputs(self, snapshot: Snapshot) -> Snapshot:
        entries = dict(snapshot.entries)
        for path, source in snapshot.task.inputs.items():
            if not isinstance(source, TaskOutput):
                continue
            if (maker := self.tickets[source.task]).future.done():
                entries |= self._made_entries(path, source)
            else:
                entries[path] = Awaited(maker.key, source.path)
        return replace(snapshot, entries=entries)

    def _made_entries(self, path: str, source: TaskOutput) -> dict[str, Entry]:
        made = self.tickets[source.task].made
        if source.path not in made:
            raise TaskError(
                f"Its input {printable(source.path)} was not made by "
                f"{printable(source.task.title)}. Correct that task first."
            )
        return {
            path + name[len(source.path) :]: Folder() if isinstance(entry, MadeFolder) else entry
            for name, entry in made.items()
            if f"{name}/".startswith(f"{source.path}/")
        }

    def forget_files(self, ticket: Ticket, digests: set[str]) -> list[StoredFile]:
        """Drop a snapshot whose files have changed since it was taken, and give those files."""
        changed = [file for file in ticket.current.stored_files() if file.digest in digests]
        for file in changed:
            if file.origin:
                self._digests.forget(file.origin)
        if self._images:
            self._images.forget(digests)
        ticket.snapshot = None
        return changed


def _at_least(attempt: Attempt, other: Attempt) -> Attempt:
    return replace(
        attempt,
        memory_mb=max(attempt.memory_mb, other.memory_mb),
        disk_mb=max(attempt.disk_mb, other.disk_mb),
    )
