"""Starts processes, and waits for them, for signals and for files at the same time."""

import os
import select
import signal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from condorctl_core.node import kernel

# Python ignores these itself, and subprocess gives programs the default.
_IGNORED_BY_PYTHON = signal.SIGPIPE, signal.SIGXFSZ


class Ending(NamedTuple):
    """`status` is as a shell gives it. The rest counts the process's own children too."""

    status: int
    cpu_seconds: float = 0
    read_bytes: int = 0
    written_bytes: int = 0


class Children:
    """`is_stopped` says that the job was asked to end."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._endings: dict[int, Ending] = {}
        self._signals, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        # A program would inherit what is ignored or blocked, but not a handler.
        for number in range(1, signal.NSIG):
            if signal.getsignal(number) == signal.SIG_IGN and number not in _IGNORED_BY_PYTHON:
                self.disregard(number)
        self.disregard(signal.SIGCHLD)
        self.stop_at(signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        kernel.adopt_orphans()

    def disregard(self, number: int) -> None:
        signal.signal(number, lambda *_: None)

    def stop_at(self, number: int) -> None:
        signal.signal(number, self._stop)

    def _stop(self, *_: object) -> None:
        self.is_stopped = True

    def start(
        self,
        command: Sequence[str],
        folder: str,
        environment: dict[str, str],
        streams: tuple[int, int],
        passed: Sequence[int] = (),
    ) -> int:
        """As a process group of its own. Gives its id."""
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=streams[0],
            stderr=streams[1],
            pass_fds=passed,
            process_group=0,
        )
        self._running[process.pid] = process
        return process.pid

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        """Ends early at a signal, at a child's end, or if there is something to read."""
        waiting = select.poll()
        for descriptor in self._signals, *descriptors:
            waiting.register(descriptor, select.POLLIN)
        waiting.poll(1000 * max(seconds, 0))
        with suppress(BlockingIOError):
            os.read(self._signals, 4096)
        self.reap()

    def reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if process := self._running.pop(pid, None):
                process.returncode = os.waitstatus_to_exitcode(status)
                self._endings[pid] = Ending(
                    shell_status(process.returncode),
                    usage.ru_utime + usage.ru_stime,
                    512 * usage.ru_inblock,
                    512 * usage.ru_oublock,
                )

    def take_ending(self, pid: int) -> Ending | None:
        return self._endings.pop(pid, None)


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code


def send(number: int, pids: Iterable[int]) -> bool:
    """A negative id stands for a group. Gives whether the signal has reached any."""
    has_reached = False
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            has_reached = True
    return has_reached
