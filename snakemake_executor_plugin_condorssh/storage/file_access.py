"""Notes which paths a piece of the workflow's own code opens or lists."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from condorctl_core import audit
from snakemake_storage_plugin_condorssh.stored import set_for_now

_EVENTS = {"open", "os.listdir", "os.scandir", "glob.glob"}
_paths: ContextVar[set[str] | None] = ContextVar("accessed_paths", default=None)


@contextmanager
def accessed_paths() -> Iterator[set[str]]:
    """Absolute ones, whether they exist or not. Python does not tell of stat calls."""
    _listen()
    paths: set[str] = set()
    with set_for_now(_paths, paths):
        yield paths


@functools.cache
def _listen() -> None:
    def note(_event: str, arguments: tuple[object, ...]) -> None:
        paths = _paths.get()
        if paths is not None and isinstance(path := arguments[0], str | bytes | os.PathLike):
            paths.add(os.path.abspath(os.fsdecode(path)))

    audit.listen(_EVENTS, note)
