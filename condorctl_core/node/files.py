"""Plain operations on files, without the cost of importing shutil or pathlib."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from condorctl_core.node.tree_paths import top_of as top_of
from condorctl_core.node.tree_paths import with_parents as with_parents


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def write(path: str, data: str | bytes = b"") -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        write_all(descriptor, os.fsencode(data))
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def create(path: str, data: bytes, mode: int, mtime: float, size: int = 0) -> None:
    """A new file. If `size` is larger than the data, the rest is a hole."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, data)
        if size > len(data):
            os.ftruncate(descriptor, size)
        os.fchmod(descriptor, mode)
        os.utime(descriptor, (mtime, mtime))
    finally:
        os.close(descriptor)


def make_folder(path: str) -> None:
    """With its parents. Quicker than `os.makedirs` if they exist."""
    try:
        os.mkdir(path)
    except FileNotFoundError:
        os.makedirs(path, exist_ok=True)
    except FileExistsError:
        if not os.path.isdir(path):
            raise


def status_of(path: str) -> os.stat_result | None:
    """Of a link itself. None if the path cannot be reached."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    """Opens up a folder that its owner has closed."""
    if not os.access(folder, os.R_OK | os.X_OK):
        os.chmod(folder, os.stat(folder).st_mode | 0o500)
    with os.scandir(folder) as entries:
        return list(entries)


def make_readable(path: str, status: os.stat_result) -> None:
    if not status.st_mode & 0o400:
        os.chmod(path, status.st_mode | 0o400)


def walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """A path and all that can be reached below it."""
    if status := status_of(path):
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            with suppress(OSError):
                for name in os.listdir(path):
                    yield from walk(f"{path}/{name}")


def disk_bytes(path: str) -> int:
    return sum(512 * status.st_blocks for _, status in walk(path))


def remove(path: str) -> None:
    """A file or a whole folder, as far as that is possible."""
    try:
        os.unlink(path)
    except OSError:
        if os.path.isdir(path) and not os.path.islink(path):
            _remove_folder(path)


def _remove_folder(folder: str) -> None:
    with suppress(OSError):
        if not os.access(folder, os.W_OK):
            os.chmod(folder, 0o700)
        for entry in entries_of(folder):
            if entry.is_dir(follow_symlinks=False):
                _remove_folder(entry.path)
            else:
                remove(entry.path)
        os.rmdir(folder)


def is_at_or_below(path: str, tops: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{top}/") for top in tops)
