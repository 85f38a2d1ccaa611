"""Notices when a command uses a package of the laptop's environment that it was not sent.

Each stand-in for a part of such a package is a link to one file, which has the package's name.
These files lie in one folder, so a single watch tells of them all.
"""

import glob
import os

from condorctl_core.node.state import Work

_FOLDER = "left-behind"
_SLASH = "%2F"


def file_for(package: str) -> str:
    """From the software's folder. What a user has added by hand is named by its path."""
    return f"{_FOLDER}/{package.replace('/', _SLASH)}"


def watch(work: Work) -> None:
    """Once its software is installed. That of `uv run` and its like lies one folder deeper."""
    sandbox = work.sandbox
    for name in work.task.software:
        top = glob.escape(f"{sandbox.folder}/{name}")
        for folder in *glob.glob(f"{top}/{_FOLDER}"), *glob.glob(f"{top}/[0-9]*/{_FOLDER}"):
            sandbox.inotify.collect_opened(folder)
    sandbox.inotify.opened.clear()


def was_used(work: Work) -> bool:
    """As far as the events have been read."""
    return bool(work.sandbox.inotify.opened)


def finish(work: Work) -> None:
    opened = work.sandbox.inotify.opened
    for path in sorted(opened):
        work.result.add("packages", os.path.basename(path).replace(_SLASH, "/"))
        work.is_misled = True
        # Otherwise the next task's Python would take its compiled copy, and open nothing.
        with open(path, "ab") as file:
            file.write(b"\n")
    for _ in work.sandbox.inotify.read():
        pass  # These are our own.
    opened.clear()
