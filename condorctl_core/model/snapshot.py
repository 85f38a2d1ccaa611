"""A task's inputs as they are now: every laptop file replaced by its digest."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.model.task import (
    Bundle,
    Folder,
    Link,
    Pipe,
    PoolFile,
    Task,
    Text,
)
from condorctl_core.model.task_paths import MAX_DEPTH, is_inside
from condorctl_core.node.exit_codes import DISK_FULL_EXIT_CODE
from condorctl_core.text import VARIABLE_NAME
from condorctl_core.units import MB

MAX_FILES = 200_000
SMALL_FILE_BYTES = MB


@dataclass(frozen=True, slots=True)
class StoredFile:
    """Contents that are in the store, or can be uploaded to it from `origin`."""

    digest: str
    size: int
    mode: int
    mtime: float = 0
    origin: Path | None = None


@dataclass(frozen=True)
class Awaited:
    """An output that the task with this key has not made yet."""

    key: str
    path: str

    @property
    def offer(self) -> str:
        """Its name on the way from job to job; see node/offers.py."""
        return fingerprint([self.key, self.path])[:16]


Entry = StoredFile | Awaited | PoolFile | Text | Link | Folder | Pipe


@dataclass(frozen=True)
class StoredBundle:
    bundle: Bundle
    files: Mapping[str, StoredFile]


@dataclass(frozen=True)
class EncodedOutline:
    """The list of its entries, as `data` or else `stored`."""

    data: bytes
    disk_bytes: int
    stored: StoredFile | None = None


@dataclass(frozen=True)
class Snapshot:
    """In a DAG, `offers` names the outputs that later jobs wait for, by their paths. The path "."
    stands for the names of all that this job and those before it have made, and `lineages` are
    such offers of its parents."""

    task: Task
    entries: Mapping[str, Entry]
    software: Mapping[str, StoredBundle]
    image: StoredFile | PoolFile | None
    offers: Mapping[str, str] | None = None
    outlines: tuple[EncodedOutline, ...] = ()
    lineages: tuple[str, ...] = ()
    # The list of the laptop's programs.
    programs: StoredFile | None = None

    @property
    def input_bytes(self) -> int:
        files = (
            entry for entry in self.entries.values() if isinstance(entry, StoredFile | PoolFile)
        )
        return sum(file.size for file in files)

    def sandbox_files(self) -> Iterator[StoredFile]:
        yield from (entry for entry in self.entries.values() if isinstance(entry, StoredFile))
        for software in self.software.values():
            yield from software.files.values()
        yield from (outline.stored for outline in self.outlines if outline.stored)
        if self.programs:
            yield self.programs

    def stored_files(self) -> Iterator[StoredFile]:
        yield from self.sandbox_files()
        if isinstance(self.image, StoredFile):
            yield self.image

    def for_rebuilt(self, task: Task) -> "Snapshot":
        """The same files, for the same work rendered again with another request."""
        kept = {path: entry for path, entry in self.entries.items() if not isinstance(entry, Text)}
        texts = {path: text for path, text in task.inputs.items() if isinstance(text, Text)}
        inputs = {
            path: source
            for path, source in self.task.inputs.items()
            if not isinstance(source, Text)
        }
        task = replace(task, inputs=inputs | texts, view=self.task.view)
        return replace(self, task=task, entries=kept | texts)


def check_task(task: Task) -> None:
    """Refuse what could not travel, before anything is read or sent."""
    paths = [*task.inputs, *(output.path for output in task.outputs), *task.transient]
    for path in paths if task.workdir.startswith("/") else [*paths, task.workdir]:
        if not is_inside(path):
            raise TaskError(
                f"{path!r} is no path inside a task's tree. Use a relative path without `..`, "
                f"at most {MAX_DEPTH} folders deep."
            )
    for place in filter(None, (output.pool_path for output in task.outputs)):
        if not place.startswith("/") or not is_inside(place[1:]):
            raise TaskError(f"{place!r} is no absolute path on the access point. Write it in full.")
    if task.checkpoint and task.checkpoint.exit_code == DISK_FULL_EXIT_CODE:
        raise TaskError(
            f"The exit code {DISK_FULL_EXIT_CODE} stands for a full disk. Use another one for "
            "checkpoints, such as 85."
        )
    for command in task.commands():
        if "\0" in command.script or any("\0" in value for value in command.environment.values()):
            raise TaskError(
                "A command or variable holds a NUL, which no shell can pass. Remove it."
            )
        for name in (*command.environment, *command.inherited):
            if not VARIABLE_NAME.fullmatch(name):
                raise TaskError(f"{name!r} is no variable name. Use letters, digits and `_`.")


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()
