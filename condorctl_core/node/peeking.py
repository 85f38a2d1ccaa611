"""Lets the laptop look into a running task.

condor_tail shows only files that are named as outputs, and follows links. So the manifest brings
empty files watch-*, which are links while a task runs. The file `equipped` lets visitors in.
A quick task is spared all that.
"""

import os
import time
from contextlib import suppress

from condorctl_core.node import files
from condorctl_core.node.state import Sandbox, Work

_QUICK_SECONDS = 0.4


class Peephole:
    """For one task."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUICK_SECONDS
        self._is_linked = False
        self._is_last = False

    def update(self, work: Work) -> None:
        if time.monotonic() < self._due:
            return
        # The laptop gives the rest of a late pack other jobs, as soon as it reads `last`.
        is_last = work.sandbox.is_pack_late
        if self._is_linked and is_last == self._is_last:
            return
        with suppress(OSError):
            position = f"{work.position}\nlast\n" if is_last else f"{work.position}\n"
            files.write(f"{work.private}/position", position)
            if not self._is_linked:
                files.write(f"{work.private}/equipped")
                _link(work)
        self._is_linked, self._is_last = True, is_last


def _link(work: Work) -> None:
    position, logs = work.position, work.task.watched_logs
    for name in work.sandbox.job.watched:
        what = name.removeprefix("watch-")
        if what == "task":
            target = f"private{position}/position"
        elif not what.isdigit():
            target = f"out/{position}.{what}"
        else:
            target = f"tree{position}/{logs[int(what)] if int(what) < len(logs) else '.none'}"
        os.symlink(target, f"{name}.new")
        os.rename(f"{name}.new", name)


def close(sandbox: Sandbox) -> None:
    """As links they would travel a second time, or be missed."""
    for name in filter(os.path.islink, sandbox.job.watched):
        with suppress(OSError):
            os.unlink(name)
            files.write(name)
