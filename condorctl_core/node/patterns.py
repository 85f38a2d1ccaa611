"""Users' globs, which are written as for a shell, and the files that they bring back."""

import os
import re
from fnmatch import fnmatchcase

from condorctl_core.node.manifest import Task

# Below the working folder, for what a script writes outside that.
ELSEWHERE = "elsewhere"

_PYTHON_CACHE = "__pycache__"


def returned_as(task: Task, path: str, with_hidden: bool = False) -> str | None:
    """The path that a file has in the result, if one of the task's patterns takes it."""
    name = path.removeprefix(f"{task.workdir}/")
    if name == path:
        outside = os.path.relpath(f"/{path}", f"/{task.workdir}")
        # Hidden files out there are programs' own, and may be huge; see undeclared.py.
        if not task.view or (not with_hidden and re.search(r"(^|/)\.[^./]", outside)):
            return None
        name = f"{ELSEWHERE}/{path if outside.startswith('../../') else outside[3:]}"
    wanted = task.patterns
    if task.view and _PYTHON_CACHE in name.split("/"):
        wanted = [pattern for pattern in wanted if _PYTHON_CACHE in pattern]
    if any(covers(pattern, name) for pattern in wanted):
        return f"{task.workdir}/{name}"
    return None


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
