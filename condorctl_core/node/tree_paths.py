"""What the laptop and the runner both work out about paths in a task's tree, with no I/O."""

from collections.abc import Container, Iterable


def top_of(path: str, tops: Container[str]) -> str:
    """The path, or the nearest folder above it, that is in `tops`. Else the empty string."""
    while path and path not in tops:
        path = path.rpartition("/")[0]
    return path


def with_parents(folders: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found
