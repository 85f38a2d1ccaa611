"""Paths in a task's tree. They are relative to its root, with forward slashes."""

import posixpath
from collections.abc import Container

MAX_DEPTH = 200


def is_inside(path: str) -> bool:
    parts = path.split("/")
    return len(parts) <= MAX_DEPTH and "\0" not in path and not {"", ".", ".."} & set(parts)


def top_of(path: str, tops: Container[str], itself: bool = True) -> str | None:
    """The path, or the nearest folder above it, that is in `tops`."""
    path = path if itself else posixpath.dirname(path)
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path or None
