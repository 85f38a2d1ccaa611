"""Locks that die with their process: they show that a run lives, and let commands take turns."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from condorctl_core.laptop.folders import state_folder

_log = logging.getLogger(__name__)


def _lock_file(run_id: str) -> Path:
    return state_folder() / "alive" / f"{run_id}.lock"


def _delete(file: Path) -> None:
    # Windows refuses while it is open. There, its last user's lock deletes it.
    with suppress(FileNotFoundError, PermissionError):
        file.unlink()


class SignOfLife:
    def __init__(self, run_id: str) -> None:
        self._file = _lock_file(run_id)
        self._lock = FileLock(self._file, thread_local=False)
        self._lock.acquire()

    def end(self) -> None:
        self._lock.release()
        _delete(self._file)


def is_alive(run_id: str) -> bool:
    file = _lock_file(run_id)
    if not file.exists():
        return False
    try:
        # The short wait lets another process finish the same question.
        with FileLock(file, timeout=0.1):
            _delete(file)
    except Timeout:
        return True
    return False


@contextmanager
def one_at_a_time(command: str) -> Iterator[None]:
    """For a command that submits what is lacking. Two at once would both find it lacking."""
    lock = FileLock(state_folder() / f"{command}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _log.warning("Waiting for another `%s` to end.", command)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
