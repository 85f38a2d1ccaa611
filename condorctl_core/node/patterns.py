"""Users' globs, which are written as for a shell, and the files that they bring back."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Protocol

# Below the working folder, for what a script writes outside that.
ELSEWHERE = "elsewhere"

_PYTHON_CACHE = "__pycache__"


class _Task(Protocol):
    """As the runner or the laptop has it."""

    @property
    def workdir(self) -> str: ...
    @property
    def patterns(self) -> Sequence[str]: ...
    @property
    def view(self) -> object: ...


def returned_as(task: _Task, path: str, with_hidden: bool = False) -> str | None:
    """The path that a file has in the result, if one of the task's patterns takes it."""
    name = path.removeprefix(f"{task.workdir}/")
    if name == path:
        outside = posixpath.relpath(f"/{path}", f"/{task.workdir}")
        # Hidden files out there are programs' own, and may be huge; see undeclared.py.
        if not task.view or (not with_hidden and re.search(r"(^|/)\.[^./]", outside)):
            return None
        name = name_elsewhere(path, task.workdir)
    wanted = task.patterns
    if task.view and _PYTHON_CACHE in name.split("/"):
        wanted = [pattern for pattern in wanted if _PYTHON_CACHE in pattern]
    if any(covers(pattern, name) for pattern in wanted):
        return f"{task.workdir}/{name}"
    return None


def name_elsewhere(path: str, workdir: str) -> str:
    outside = posixpath.relpath(f"/{path}", f"/{workdir}")
    return f"{ELSEWHERE}/{path if outside.startswith('../../') else outside[3:]}"


def for_python(pattern: str) -> str:
    def translated(match: re.Match[str]) -> str:
        if not match[1]:
            return "[!"
        return f"[{match[1]}]" if match[1] in "*?[" else match[1]

    return re.sub(r"\\(.)|\[\^", translated, pattern, flags=re.DOTALL)


def covers(pattern: str, path: str) -> bool:
    """Whether it matches the path, or a folder above. A `*` also matches slashes."""
    pattern = for_python(pattern)
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
