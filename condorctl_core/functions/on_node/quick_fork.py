"""C's fork, without what Python does around it, which would double the cost of a short call.

All of that repairs what other threads have left, or seeds `random`. So it is needless in a process
with one thread that seeds for itself, unless a further library has asked to be told of forks.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

for _name in "logging", "random", "threading":
    importlib.import_module(_name)

_register = os.register_at_fork
_further_handlers: list[object] = []


def watch_for_handlers() -> None:
    """Call it before any code of the user's is loaded."""

    @functools.wraps(_register)
    def register(**handlers: Any) -> None:
        _further_handlers.append(handlers)
        _register(**handlers)

    os.register_at_fork = register


def choose() -> Callable[[], int]:
    """For a process that `os.fork` has made, and that has started no thread since."""
    import ctypes

    if _further_handlers or os.register_at_fork is _register:
        return os.fork
    libc = ctypes.PyDLL(None)
    # Compiling our modules has left free memory, which each fork would have to map.
    with contextlib.suppress(AttributeError):
        libc.malloc_trim(0)
    return libc.fork
