"""Turns a ticket's task into a snapshot and a key."""

import functools
import stat
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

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
from condorctl_core.pipeline.job import Ticket
from condorctl_core.pipeline.retries import Attempt
from condorctl_core.pool_files.facts import Facts
from condorctl_core.task import Bundle, Folder, LaptopFile, Software, Task, TaskOutput
from condorctl_core.text import printable


class Preparer:
    def __init__(
        self,
        config: Config,
        digests: DigestCache,
        arch: str,
        on_pool: Callable[[str], Facts | None] = lambda _: None,
    ) -> None:
        self._on_pool = functools.cache(on_pool)
        self._config = config
        self._digests = digests
        self._arch = arch
        self._bundles: dict[str, Bundle | TaskError] = {}
        self._building = threading.Lock()
        self._outlines = OutlinePacker()
        self._learned: dict[str, Attempt] = {}
        self.tickets: dict[Task, Ticket] = {}

    def build(self, software: Iterable[Software]) -> dict[str, Bundle]:
        """Each recipe is built once. If that fails, it fails at once from then on."""
        bundles = {}
        for recipe in software:
            if recipe.fingerprint not in self._bundles:
                with self._building:
                    self._build(recipe)
            bundle = self._bundles[recipe.fingerprint]
            if isinstance(bundle, TaskError):
                raise bundle
            bundles[recipe.fingerprint] = bundle
        return bundles

    def unsent_bytes(self, task: Task, in_store: set[str]) -> float:
        """How much may have to be read or uploaded. Reads no file and builds nothing."""
        paths: list[Path] = [task.image.path] if isinstance(task.image, LaptopFile) else []
        for recipe in _software(task):
            bundle = self._bundles.get(recipe.fingerprint)
            if bundle is None:
                return float("inf")
            paths += bundle.files.values() if isinstance(bundle, Bundle) else ()
        files = [(path, path.stat()) for path in paths if path.exists()]
        files += [(path, status) for _, path, status in laptop_files(task)]
        return sum(
            status.st_size
            for path, status in files
            if stat.S_ISREG(status.st_mode) and self._digests.known(path, status) not in in_store
        )

    def prepare(self, ticket: Ticket) -> None:
        """A later job of the task keeps the first one's files."""
        if ticket.snapshot is None:
            task = ticket.task
            check_task(task)
            ticket.outside = outside_states(task, self._on_pool)
            snapshot = take_snapshot(task, self._digests, self.build(_software(task)))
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

    def _build(self, recipe: Software) -> None:
        try:
            if recipe.fingerprint not in self._bundles:
                self._bundles[recipe.fingerprint] = recipe.build(self._arch)
        except TaskError as error:
            self._bundles[recipe.fingerprint] = error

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
        ticket.snapshot = None
        return changed


def _software(task: Task) -> list[Software]:
    return [recipe for command in task.commands() for recipe in command.software]


def _at_least(attempt: Attempt, other: Attempt) -> Attempt:
    return replace(
        attempt,
        memory_mb=max(attempt.memory_mb, other.memory_mb),
        disk_mb=max(attempt.disk_mb, other.disk_mb),
    )
