"""Takes the temporary files that a call's value names to the laptop, inside its pickle."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_MOST_BYTES = 1 << 30
# On a node, these are read before any code of the user's runs. The clock of files may lag.
_STARTED = time.time() - 0.02
_WORKDIR = os.environ.get("PWD")
_OF_THE_TASK = os.path.join(os.environ.get("TMPDIR") or "/tmp", "")
FOLDERS = _OF_THE_TASK, "/tmp/", "/var/tmp/", "/dev/shm/"


def packed(text: str, in_tree: Iterable[str]) -> list[Any] | None:
    """The name, mode and contents of it, and of all that it holds. A folder has no contents.

    None unless the calls have written it. What lies `in_tree` comes back in the usual way.
    """
    path = os.path.normpath(text)
    if not (top := next(filter(path.startswith, FOLDERS), None)):
        return None
    first = path[len(top) :].partition("/")[0]
    if any(folder.startswith(f"{top}{first}/") for folder in (f"{_WORKDIR}/", *in_tree)):
        return None
    if path.startswith(f"{_WORKDIR}/") or not os.path.exists(path):
        return None
    # The hidden folders of a task are our software's.
    is_the_tasks = top not in FOLDERS[1:] and not first.startswith(".")
    if not (is_the_tasks or os.stat(path).st_ctime > _STARTED):
        return None
    found = [one for one in (Path(path), *Path(path).rglob("*")) if one.is_file() or one.is_dir()]
    if sum(one.stat().st_size for one in found) > _MOST_BYTES:
        raise ValueError(
            f"It names over 1 GB of temporary files, in {path}. Use the working folder."
        )
    entries = []
    for one in found:
        contents = one.read_bytes() if one.is_file() else None
        entries.append((os.fsencode(one.relative_to(top)), one.stat().st_mode & 0o777, contents))
    return entries or None


def unpacked(entries: list[Any], folder: str) -> str:
    """Gives its path there."""
    for name, mode, contents in entries:
        path = Path(folder, os.fsdecode(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            path.mkdir(exist_ok=True)
        elif not path.exists():
            path.write_bytes(contents)
            path.chmod(mode)
        elif path.read_bytes() != contents:
            raise ValueError(f"Two of its temporary files would both be {path}. Rename one.")
    return str(Path(folder, os.fsdecode(entries[0][0])))
