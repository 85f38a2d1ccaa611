"""What commands leave running, such as the reader in `tee >(...)`, or a daemon."""

import os
import signal
import time
from collections.abc import Callable

from condorctl_core.node import checkpoints, children, files, processes
from condorctl_core.node.processes import Process
from condorctl_core.node.state import Work

# Those that leave the outputs alone for this long are taken for daemons.
_QUIET_SECONDS = 10
_PATIENCE_SECONDS = 60
# Most end within this time, and need no close look.
_BRIEF_SECONDS = 2
_AFTER_FAILURE_SECONDS = 5
# HTCondor's default for a job that is asked to stop is 600.
_SAVING_SECONDS = 540


def processes_of(work: Work, groups: list[int]) -> list[Process]:
    """One that has left its group is known by its working folder."""
    found = []
    for process in filter(None, map(processes.describe, processes.descendants(os.getpid()))):
        folder = processes.target_of(process.pid, "cwd")
        is_ours = -process.group in groups or work.place_of(folder)
        if is_ours and process.state != "Z":
            found.append(process)
    return found


class Stragglers:
    def __init__(self, work: Work, groups: list[int], has_failed: bool) -> None:
        self.left: list[Process] = []
        self._work = work
        self._groups = groups
        self._has_failed = has_failed
        self._began = self._active = time.monotonic()
        self._outputs = [work.task.workdir] if work.task.patterns else work.task.outputs
        self._listing: list[tuple[str, int]] | None = None
        self._busy_rounds = 0

    def wait(self, pause: Callable[[float], None]) -> bool:
        """Then stops those of the groups. False if that has surely cut a declared output short."""
        work = self._work
        while self._are_any_left():
            if time.monotonic() - self._began < _BRIEF_SECONDS:
                pause(0.05)
            elif self._deserve_more_time():
                pause(0.5)
            else:
                # They may have ended while their outputs were looked at.
                self._are_any_left()
                break
        if self.left and self._hold_open(checkpoints.existing_paths(work)):
            work.is_torn = True
        children.send(signal.SIGKILL, self._groups)
        if not self.left or self._has_failed or work.is_stopped:
            return True
        names = [process.name for process in self.left]
        if not work.task.patterns and self._were_active_lately():
            work.say(
                f"{_PATIENCE_SECONDS} s after the command had ended, its background processes "
                f"({' '.join(names)}) still worked on an output. Let the command `wait` for them, "
                "or stop them."
            )
            return False
        for name in names:
            work.result.add("straggler", name)
        return True

    def _are_any_left(self) -> bool:
        # One look can miss a process whose parent is just ending.
        self.left = processes_of(self._work, self._groups) or processes_of(self._work, self._groups)
        self._work.sandbox.children.reap()
        is_early = time.monotonic() - self._began < _AFTER_FAILURE_SECONDS
        return bool(self.left) or (is_early and children.send(0, self._groups))

    def _deserve_more_time(self) -> bool:
        work, waited = self._work, time.monotonic() - self._began
        if work.is_stopped and work.task.checkpoint_paths:
            return waited < _SAVING_SECONDS
        if work.is_stopped or self._has_failed:
            return waited < _AFTER_FAILURE_SECONDS
        is_open = self._hold_open(self._outputs)
        self._note_activity(is_open)
        return waited <= _PATIENCE_SECONDS and (is_open or self._were_active_lately())

    def _note_activity(self, is_open: bool) -> None:
        found = (pair for path in self._outputs for pair in files.walk(self._work.path(path)))
        listing = sorted((path, status.st_size) for path, status in found)
        # A sorter writes nothing before its end. A daemon that wakes now and then does not count.
        is_busy = is_open and any(process.state in "RD" for process in self.left)
        self._busy_rounds = self._busy_rounds + 1 if is_busy else 0
        if self._busy_rounds > 3 or (self._listing is not None and listing != self._listing):
            self._active = time.monotonic()
        self._listing = listing

    def _were_active_lately(self) -> bool:
        return time.monotonic() - self._active <= _QUIET_SECONDS

    def _hold_open(self, paths: list[str]) -> bool:
        """Whether one could still write to a file at or below these."""
        opened = (file for one in self.left for file in processes.files_open_for_writing(one.pid))
        return any(files.is_at_or_below(self._work.place_of(file), paths) for file in opened)
