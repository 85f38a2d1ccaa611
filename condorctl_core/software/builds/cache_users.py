"""Which parts of the cache a living process has used. Those are not deleted under it."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from condorctl_core.laptop import folders

# This process's, by their folder. They are held until it ends.
_locks: dict[Path, BaseFileLock] = {}


def _folder() -> Path:
    return folders.cache_folder() / "downloads" / "users"


def use(entries: Iterable[Path]) -> None:
    """Call it before looking whether they exist. They also count as recently used."""
    folder, entries = _folder(), list(entries)
    # On a full disk, what is built must still be of use.
    with suppress(OSError), FileLock(folder / "turn"):
        if folder not in _locks:
            _forget_the_dead(folder)
            lock = FileLock(folder / f"{secrets.token_hex(8)}.lock", thread_local=False)
            lock.acquire()
            _locks[folder] = lock
        with Path(_locks[folder].lock_file).with_suffix(".names").open("ab") as names:
            names.writelines(os.fsencode(entry.name) + b"\n" for entry in entries)
    for entry in entries:
        with suppress(OSError):
            os.utime(entry)


@contextmanager
def names_in_use() -> Iterator[set[str]]:
    """Meanwhile nobody begins to use another."""
    folder = _folder()
    with FileLock(folder / "turn"):
        texts = (file.read_bytes() for file in folder.glob("*.names") if _is_alive(file))
        yield {name for text in texts for name in os.fsdecode(text).splitlines()}


def _is_alive(names: Path) -> bool:
    try:
        with FileLock(names.with_suffix(".lock"), timeout=0):
            return False
    except Timeout:
        return True


def _forget_the_dead(folder: Path) -> None:
    for file in folder.glob("*.names"):
        if not _is_alive(file):
            file.with_suffix(".lock").unlink(missing_ok=True)
            file.unlink()
