"""Reads a task's files on the laptop, which gives its snapshot."""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop import line_ends, system
from condorctl_core.laptop.digests import DigestCache, stamp_of
from condorctl_core.model.snapshot import (
    MAX_FILES,
    SMALL_FILE_BYTES,
    Entry,
    Snapshot,
    StoredBundle,
    StoredFile,
)
from condorctl_core.model.task import (
    Bundle,
    Folder,
    LaptopFile,
    Task,
    TaskOutput,
)
from condorctl_core.model.task_paths import MAX_DEPTH
from condorctl_core.text import printable


@dataclass(frozen=True)
class PinnedFile(LaptopFile):
    """A file that may be sent only for as long as it has this `stamp`."""

    stamp: str


def laptop_files(task: Task) -> Iterator[tuple[str, Path, os.stat_result]]:
    """Every file and empty folder that the task takes from the laptop, by its path in the task."""
    count = 0
    for path, source in task.inputs.items():
        if isinstance(source, LaptopFile):
            for found in _walk(path, source.path, ()):
                count += 1
                if count > MAX_FILES:
                    raise TaskError(too_many_files(source.path))
                if isinstance(source, PinnedFile) and stamp_of(found[2]) != source.stamp:
                    raise TaskError(
                        f"{printable(str(source.path))} changed before it was sent, and was too "
                        "large to keep a copy of. Give each version a name of its own."
                    )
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
        entries[path] = Folder() if is_folder else _stored_input(path, origin, digests, status)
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


def _stored_input(
    path: str, origin: Path, digests: DigestCache, status: os.stat_result
) -> StoredFile:
    file = stored_file(origin, digests, status)
    if not system.SAVES_WITH_CRLF or file.size > SMALL_FILE_BYTES:
        return file
    copy = line_ends.for_linux(origin, path, file.digest)
    return file if copy == origin else replace(stored_file(copy, digests), mtime=file.mtime)


def stored_file(
    path: Path, digests: DigestCache, status: os.stat_result | None = None
) -> StoredFile:
    try:
        status = status or system.stat(path)
        digest = digests.digest(path, status)
    except OSError as error:
        raise _unreadable(path, error) from None
    return StoredFile(digest, status.st_size, system.mode_of(status), status.st_mtime, path)


def _walk(
    path: str, origin: Path, above: tuple[tuple[int, int], ...]
) -> Iterator[tuple[str, Path, os.stat_result]]:
    try:
        status = system.stat(origin)
        names = sorted(os.listdir(origin)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise _unreadable(origin, error) from None
    identity = status.st_dev, status.st_ino
    if names is None and not stat.S_ISREG(status.st_mode):
        raise TaskError(f"{printable(str(origin))} is no file or folder. Save its data to a file.")
    # On some network drives, every file has the number 0.
    if (status.st_ino and identity in above) or len(above) > MAX_DEPTH:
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
