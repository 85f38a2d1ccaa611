"""Notices when a command uses a package of the laptop's environment that it was not sent.

Each stand-in for a part of such a package is a link to one file, which has the package's name.
These files lie in one folder, so a single watch tells of them all. Only a package with many
stand-ins has hard links, which are quicker to make, and a watch on its file.
"""

import glob
from itertools import product

from condorctl_core.node.laptop_tools import HARD_LINKED, LEFT_BEHIND, package_of
from condorctl_core.node.state import Work


def watch(work: Work) -> None:
    """Once its software is installed. That of `uv run` and its like lies one folder deeper."""
    sandbox = work.sandbox
    for name in work.task.software:
        top = glob.escape(f"{sandbox.folder}/{name}")
        for folder, watched in product((top, f"{top}/[0-9]*"), (LEFT_BEHIND, f"{HARD_LINKED}/*")):
            for path in glob.glob(f"{folder}/{watched}"):
                sandbox.inotify.collect_opened(path)
    sandbox.inotify.opened.clear()


def was_used(work: Work) -> bool:
    """As far as the events have been read."""
    return bool(work.sandbox.inotify.opened)


def finish(work: Work) -> None:
    opened = work.sandbox.inotify.opened
    for path in sorted(opened):
        work.result.add("packages", package_of(path))
        work.is_misled = True
        # Otherwise the next task's Python would take its compiled copy, and open nothing.
        with open(path, "ab") as file:
            file.write(b"\n")
    for _ in work.sandbox.inotify.read():
        pass  # These are our own.
    opened.clear()
