"""The state of the files that a job reads where they lie, and that therefore have no digest."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from condorctl_core.model.facts import Facts
from condorctl_core.model.prepared import FileState
from condorctl_core.model.task import PoolFile, Task

# A folder on a shared filesystem may hold millions of files, and every job would look at them.
_MOST_FILES_IN_A_FOLDER = 2000


def outside_states(task: Task, on_pool: Callable[[str], Facts | None]) -> dict[str, FileState]:
    """For those that exist."""
    states = {path: _on_laptop(path) for path in task.read_in_place if os.path.exists(path)}
    for file in (task.image, *task.inputs.values()):
        if not isinstance(file, PoolFile) or file.version or not file.location.startswith("/"):
            continue
        if facts := on_pool(file.location):
            states[file.location] = FileState(facts.size, facts.mtime)
    return states


def _on_laptop(top: str) -> FileState:
    below = (
        os.path.join(folder, name)
        for folder, inner, names in os.walk(top)
        for name in inner + names
    )
    size, changed = 0, 0.0
    for path in (top, *islice(below, _MOST_FILES_IN_A_FOLDER)):
        with suppress(OSError):
            status = os.stat(path)
            size, changed = size + status.st_size, max(changed, status.st_mtime)
    return FileState(size, changed)
