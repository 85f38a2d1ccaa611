"""What the laptop and the runner both work out about paths in a task's tree, with no I/O."""

from collections.abc import Container


def top_of(path: str, tops: Container[str]) -> str:
    """The path, or the nearest folder above it, that is in `tops`. Else the empty string."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path
