"""Keeps code that we run once more from acting outside the process a second time."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR

# For each thread that is watched, what says whether it must leave a file alone.
_watched: dict[int, Callable[[str], bool]] = {}


class Refused(BaseException):
    """No `Exception`, which a library might take as a reason to try again."""


@contextlib.contextmanager
def refused(is_protected: Callable[[str], bool]) -> Iterator[None]:
    """Within it, a connection or a change to a protected file raises `Refused`."""
    _add_hook()
    thread = threading.get_ident()
    outer = _watched.get(thread)
    _watched[thread] = is_protected
    try:
        yield
    finally:
        if outer:
            _watched[thread] = outer
        else:
            del _watched[thread]


@functools.lru_cache(maxsize=1)
def _add_hook() -> None:
    sys.addaudithook(_look_at)


def _look_at(event: str, facts: tuple[Any, ...]) -> None:
    if not _watched or not (is_protected := _watched.get(threading.get_ident())):
        return
    if event == "socket.connect":
        raise Refused("opens a connection")
    changes_a_file = event in ("os.remove", "os.rename") or (event == "open" and facts[2] & _WRITES)
    if changes_a_file and not isinstance(facts[0], int):
        path = os.path.abspath(os.fsdecode(facts[1] if event == "os.rename" else facts[0]))
        if "__pycache__" not in path and is_protected(path):
            raise Refused(f"changes {os.path.basename(path)}")
