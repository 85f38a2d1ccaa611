"""Stops a command that may save its work first."""

import os
import signal
import stat

from condorctl_core.node import children, processes
from condorctl_core.node.processes import Process
from condorctl_core.node.state import Work
from condorctl_core.node.stragglers import processes_of

_FILTERS = {"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tr", "cut", "ts", "gzip", "pv"}


def ask_to_save(work: Work, groups: list[int], wrappers: list[int]) -> None:
    """Signals the command's processes, but for two kinds.

    A filter such as tee ends with its input, and without it a program's last words would kill it.
    And with a checkpoint code, a shell must live to pass on the code of the program that saves.
    """
    catchers, shells, others = [], [], []
    for process in processes_of(work, groups):
        # `timeout` leaves the group with its program, and passes signals on.
        if (-process.group not in groups and process.name != "timeout") or _is_filter(process):
            continue
        if process.pid not in wrappers and _catches_sigterm(process):
            catchers.append(process.pid)
        elif _is_shell(process, work.sandbox.tools.bash):
            shells.append(process.pid)
        else:
            others.append(process.pid)
    if work.task.checkpoint_code and catchers:
        shells = []
    children.send(signal.SIGTERM, [*shells, *catchers, *others] or groups)


def _is_filter(process: Process) -> bool:
    try:
        return process.name in _FILTERS and stat.S_ISFIFO(
            os.stat(f"/proc/{process.pid}/fd/0").st_mode
        )
    except OSError:
        return False


def _catches_sigterm(process: Process) -> bool:
    caught = int(processes.field(processes.text_of(process.pid, "status"), "SigCgt"), 16)
    return bool(caught >> (signal.SIGTERM - 1) & 1)


def _is_shell(process: Process, bash: str) -> bool:
    try:
        return any(os.path.samefile(f"/proc/{process.pid}/exe", one) for one in (bash, "/bin/sh"))
    except OSError:
        return False
