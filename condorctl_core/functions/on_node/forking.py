"""Makes the calls of a batch one after another, each in a fork of this process.

They share the files, so the batch ends with the first call that writes one. A call that the result
file does not mention was not started.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import json
import mmap
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from . import ALONE

_MOST_RESULT_BYTES, _MOST_PRINTED_BYTES = 200 << 20, 8 << 20
_MOST_STOPPED = 3
_LOOK_SECONDS = 0.05
_SHARE_OF_MEMORY = 0.9

# The bytes that a fork sets for us.
_HAS_REPORTED, _HAS_ACTED, _HAS_WRITTEN = range(3)
_WRITES = os.O_WRONLY | os.O_RDWR
_FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "sqlite3.connect"}
_EVENTS = _FILE_EVENTS | {
    *("socket.connect", "socket.sendto", "subprocess.Popen"),
    *("os.system", "os.fork", "os.posix_spawn"),
}


def _descriptors() -> set[int]:
    """Without the one by which they are listed."""
    names = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    return {int(name) for name in names if os.path.lexists(f"/dev/fd/{name}")}


_INHERITED = _descriptors()


def _positions(descriptors: set[int]) -> dict[int, int | None]:
    """All forks share them. A pipe or a socket has none, and a log only grows."""
    positions: dict[int, int | None] = {}
    for descriptor in descriptors:
        try:
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
        except OSError:
            positions[descriptor] = None
            continue
        if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY:
            positions[descriptor] = position
    return positions


class Forker:
    """`make` gives a call's entry of the result file. `limits` are those of sizing.py."""

    def __init__(
        self, make: Callable[[int], bytes], result: IO[bytes], limits: dict[str, float]
    ) -> None:
        self._make = make
        self._result = result
        self._limits = limits
        self._positions = _positions(_descriptors() - _INHERITED - {result.fileno()})
        self._flags = mmap.mmap(-1, 3)
        self._folder = os.path.join(os.getcwd(), "")
        self._most_bytes = _SHARE_OF_MEMORY * _memory_of_the_slot()
        self._printed = [tempfile.TemporaryFile(buffering=0) for _ in range(2)]  # noqa: SIM115
        self._fork, self._began = 0, 0.0
        self._stopped = 0
        self._on_alarm = signal.getsignal(signal.SIGALRM) or signal.SIG_DFL

    def run(self, count: int) -> None:
        # A fork would lack the threads that a module has started, and spoil its connections.
        if threading.active_count() > 1 or None in self._positions.values():
            self._note(0, ending=ALONE, is_apart=True)
            return
        _flush()
        # Otherwise each fork's collector would copy all our memory.
        gc.freeze()
        late = time.monotonic() + self._limits.get("late", float("inf"))
        signal.signal(signal.SIGALRM, self._look_at_the_fork)
        signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
        times = []
        for index in range(count):
            self._call(index)
            now = time.monotonic()
            times.append(now - self._began)
            is_full = self._result.tell() > _MOST_RESULT_BYTES
            if self._flags[_HAS_WRITTEN] or is_full or now > late or self._stopped >= _MOST_STOPPED:
                break
        signal.setitimer(signal.ITIMER_REAL, 0)
        usual, is_apart = sorted(times)[len(times) // 2], bool(self._flags[_HAS_WRITTEN])
        self._note(len(times) - 1, seconds=usual, count=len(times), is_apart=is_apart)

    def _call(self, index: int) -> None:
        start, self._began = self._result.tell(), time.monotonic()
        self._flags[:] = b"\0\0\0"
        self._fork = os.fork()
        if not self._fork:
            self._be_the_fork(index)
        status = os.waitpid(self._fork, 0)[1]
        self._fork = 0
        for descriptor, position in self._positions.items():
            os.lseek(descriptor, position or 0, os.SEEK_SET)
        if not self._flags[_HAS_REPORTED]:
            self._result.seek(start)
            self._result.truncate()
            self._note_crash(index, status)
        for name, file in zip(("stdout", "stderr"), self._printed):  # noqa: B905 - Python 3.8
            if file.tell():
                file.seek(max(0, file.tell() - _MOST_PRINTED_BYTES))
                self._note(index, **{name: file.read().decode(errors="replace")})
                file.seek(0)
                file.truncate()

    def _be_the_fork(self, index: int) -> None:
        try:
            signal.signal(signal.SIGALRM, self._on_alarm)
            os.dup2(self._printed[0].fileno(), 1)
            os.dup2(self._printed[1].fileno(), 2)
            sys.addaudithook(self._notice_effects)
            entry = memoryview(self._make(index))
            while entry:
                entry = entry[self._result.write(entry) :]
            _end_as_python_would()
            self._flags[_HAS_REPORTED] = 1
        finally:
            os._exit(0 if self._flags[_HAS_REPORTED] else 1)

    def _notice_effects(self, event: str, facts: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not facts[2] & _WRITES):
            return
        if event in _FILE_EVENTS:
            if not isinstance(facts[0], (str, bytes, os.PathLike)):
                return
            name = os.fsdecode(facts[0])
            if name in (os.devnull, ":memory:"):
                return
            if os.path.abspath(name).startswith(self._folder):
                self._flags[_HAS_WRITTEN] = 1
        self._flags[_HAS_ACTED] = 1

    def _look_at_the_fork(self, *_: object) -> None:
        """A slow call that may have done something outside is not made to do it twice."""
        seconds = time.monotonic() - self._began
        if not self._fork or seconds < _LOOK_SECONDS:
            return
        is_slow = seconds > self._limits.get("slow", seconds) and not self._flags[_HAS_ACTED]
        with contextlib.suppress(OSError):
            pages = int(Path(f"/proc/{self._fork}/statm").read_text().split()[1])
            if is_slow or pages * mmap.PAGESIZE > self._most_bytes:
                os.kill(self._fork, signal.SIGKILL)

    def _note_crash(self, index: int, status: int) -> None:
        if not os.WIFSIGNALED(status):
            self._note(index, ending="crashed", summary=f"exit code {os.WEXITSTATUS(status)}")
        elif os.WTERMSIG(status) != signal.SIGKILL:
            summary = f"signal {os.WTERMSIG(status)}, {signal.strsignal(os.WTERMSIG(status))}"
            self._note(index, ending="crashed", summary=summary)
        else:
            # By us, or by the kernel for its memory.
            self._stopped += 1
            self._note(index, ending=ALONE)

    def _note(self, index: int, **facts: object) -> None:
        self._result.write(json.dumps({"call": index, "size": 0, **facts}).encode() + b"\n")


def _end_as_python_would() -> None:
    if threading.active_count() > 1:
        threading._shutdown()  # type: ignore[attr-defined]
    _flush()


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _memory_of_the_slot() -> float:
    with contextlib.suppress(KeyError, OSError):
        ad = Path(os.environ["_CONDOR_MACHINE_AD"]).read_text(errors="replace")
        if found := re.search(r"(?m)^Memory = (\d+)$", ad):
            return int(found[1]) << 20
    return float("inf")
