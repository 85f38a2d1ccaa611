"""A task's inputs as they are now: every laptop file replaced by its digest."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.model.holds import DISK_FULL_EXIT_CODE
from condorctl_core.model.task import (
    Bundle,
    Folder,
    LaptopFile,
    Link,
    Pipe,
    PoolFile,
    Task,
    TaskOutput,
    Text,
)
from condorctl_core.text import printable
from condorctl_core.units import MB

MAX_FILES = 200_000
MAX_DEPTH = 200
SMALL_FILE_BYTES = MB

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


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
class PackedOutline:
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
    outlines: tuple[PackedOutline, ...] = ()
    lineages: tuple[str, ...] = ()

    @property
    def input_bytes(self) -> int:
        files = (one for one in self.entries.values() if isinstance(one, StoredFile | PoolFile))
        return sum(file.size for file in files)

    def sandbox_files(self) -> Iterator[StoredFile]:
        yield from (entry for entry in self.entries.values() if isinstance(entry, StoredFile))
        for software in self.software.values():
            yield from software.files.values()
        yield from (outline.stored for outline in self.outlines if outline.stored)

    def stored_files(self) -> Iterator[StoredFile]:
        yield from self.sandbox_files()
        if isinstance(self.image, StoredFile):
            yield self.image

    def for_rebuilt(self, task: Task) -> "Snapshot":
        """The same files, for the same work rendered again with another request."""
        kept = {path: entry for path, entry in self.entries.items() if not isinstance(entry, Text)}
        texts = {path: text for path, text in task.inputs.items() if isinstance(text, Text)}
        inputs = {path: own for path, own in self.task.inputs.items() if not isinstance(own, Text)}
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
            if not _VARIABLE_NAME.fullmatch(name):
                raise TaskError(f"{name!r} is no variable name. Use letters, digits and `_`.")


def is_inside(path: str) -> bool:
    parts = path.split("/")
    return len(parts) <= MAX_DEPTH and "\0" not in path and not {"", ".", ".."} & set(parts)


def laptop_files(task: Task) -> Iterator[tuple[str, Path, os.stat_result]]:
    """Every file and empty folder that the task takes from the laptop, by its path in the task."""
    count = 0
    for path, source in task.inputs.items():
        if isinstance(source, LaptopFile):
            for found in _walk(path, source.path, ()):
                count += 1
                if count > MAX_FILES:
                    raise TaskError(too_many_files(source.path))
                yield found


def too_many_files(path: Path | str) -> str:
    return (
        f"With {printable(str(path))} the job has more than {MAX_FILES:,} input files. "
        "Pack them into an archive, or split the job."
    )


def take_snapshot(task: Task, digests: DigestCache, bundles: Mapping[str, Bundle]) -> Snapshot:
    """Read what has changed since it was last read. `bundles` has the task's software.

    Other tasks' outputs are left to the caller.
    """
    entries: dict[str, Entry] = {
        path: source
        for path, source in task.inputs.items()
        if not isinstance(source, LaptopFile | TaskOutput)
    }
    for path, origin, status in laptop_files(task):
        is_folder = stat.S_ISDIR(status.st_mode)
        entries[path] = Folder() if is_folder else stored_file(origin, digests, status)
    software = {
        fingerprint: StoredBundle(
            bundle, {name: stored_file(path, digests) for name, path in bundle.files.items()}
        )
        for fingerprint, bundle in bundles.items()
    }
    image = (
        stored_file(task.image.path, digests) if isinstance(task.image, LaptopFile) else task.image
    )
    return Snapshot(task, entries, software, image)


def stored_file(
    path: Path, digests: DigestCache, status: os.stat_result | None = None
) -> StoredFile:
    try:
        status = status or path.stat()
        digest = digests.digest(path, status)
    except OSError as error:
        raise _unreadable(path, error) from None
    return StoredFile(digest, status.st_size, status.st_mode & 0o777, status.st_mtime, path)


def _walk(
    path: str, origin: Path, above: tuple[tuple[int, int], ...]
) -> Iterator[tuple[str, Path, os.stat_result]]:
    try:
        status = os.stat(origin)
        names = sorted(os.listdir(origin)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise _unreadable(origin, error) from None
    identity = status.st_dev, status.st_ino
    if names is None and not stat.S_ISREG(status.st_mode):
        raise TaskError(f"{printable(str(origin))} is no file or folder. Save its data to a file.")
    if identity in above or len(above) > MAX_DEPTH:
        raise TaskError(
            f"{printable(str(origin))} links back to a folder above it, or lies more than "
            f"{MAX_DEPTH} folders deep. Remove the link, or pack the folder into an archive."
        )
    if not names:
        yield path, origin, status
    for name in names or ():
        yield from _walk(f"{path}/{name}", origin / name, (*above, identity))


def _unreadable(path: Path, error: OSError) -> TaskError:
    return TaskError(f"Cannot read {printable(str(path))}: {error.strerror}. Check the input.")


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()
