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
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "turn"):
        if folder not in _locks:
            _locks[folder] = FileLock(folder / f"{secrets.token_hex(8)}.lock", thread_local=False)
            _locks[folder].acquire()
        with Path(_locks[folder].lock_file).with_suffix(".names").open("ab") as names:
            names.writelines(os.fsencode(entry.name) + b"\n" for entry in entries)
    for entry in entries:
        with suppress(OSError):
            os.utime(entry)


@contextmanager
def names_in_use() -> Iterator[set[str]]:
    """Meanwhile nobody begins to use another."""
    folder, names = _folder(), set()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "turn"):
        for file in folder.glob("*.names"):
            try:
                with FileLock(file.with_suffix(".lock"), timeout=0):
                    file.unlink()
                file.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                names.update(os.fsdecode(file.read_bytes()).splitlines())
        yield names
