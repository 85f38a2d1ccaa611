"""Paths in a task's tree. They are relative to its root, with forward slashes."""

import posixpath
from collections.abc import Callable, Iterable

from condorctl_core.node.tree_paths import top_of as top_of
from condorctl_core.node.tree_paths import with_parents

MAX_DEPTH = 200
_MAX_LINKS = 40


def is_inside(path: str) -> bool:
    parts = path.split("/")
    return len(parts) <= MAX_DEPTH and "\0" not in path and not {"", ".", ".."} & set(parts)


def folders_above(paths: Iterable[str]) -> set[str]:
    return with_parents(path.rpartition("/")[0] for path in paths)


def follow_links(
    path: str,
    target_of: Callable[[str], str | None],
    stops_at: Callable[[str], bool] = lambda _: False,
) -> tuple[str, str]:
    """Walks an absolute path as the kernel would, among links that need not exist yet.

    Gives the real path and "". If it stops early, or links loop, it gives that place and the rest.
    """
    done, waiting, links = "/", path.split("/")[::-1], 0
    while waiting:
        step = posixpath.normpath(posixpath.join(done, waiting.pop()))
        target = target_of(step)
        if stops_at(step) or (target is not None and links == _MAX_LINKS):
            return step, "".join(f"/{part}" for part in reversed(waiting))
        if target is None:
            done = step
            continue
        if target.startswith("/"):
            done = "/"
        waiting += target.split("/")[::-1]
        links += 1
    return done, ""
