"""Makes the calls of a batch one after another, each in a fork.

They share the files, so the batch ends with the first call that writes one. A call that the result
file does not mention was not started.

Only a call that cannot have done anything is stopped for being slow. So the forks are those of a
guarded copy of this process (guard.py). If one is about to act, it and the copy end, and this
process forks for that call itself.

A fork's cost is the pages that either side touches after it, so the path of one call is kept short.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import json
import math
import mmap
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from . import ALONE, guard, quick_fork

_MOST_RESULT_BYTES, _MOST_PRINTED_BYTES = 200 << 20, 8 << 20
WARMING_RUNS = 64

_MOST_STOPPED = 3
# A call that acts is started twice. So the guard is left off if more than a few and a share do.
_FEW_THAT_ACT, _SHARE_THAT_ACTS = 3, 0.1
_LOOK_SECONDS = 0.05
_SHARE_OF_MEMORY = 0.9

# The numbers that all these processes share. The first five are about the latest call.
_CALL, _FORK, _START, _HAS_REPORTED, _HAS_WRITTEN, _STOPPED, _IS_OVER = _SHARED = range(7)
_STREAMS = {"stdout": 1, "stderr": 2}
_WRITES = os.O_WRONLY | os.O_RDWR
_FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "sqlite3.connect"}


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
    """`prepare` gives what a fork calls for its entry of the result file.

    `limits` are those of sizing.py.
    """

    def __init__(
        self,
        prepare: Callable[[int], Callable[[], bytes]],
        result: IO[bytes],
        limits: dict[str, float],
        count: int,
    ) -> None:
        self._prepare = prepare
        self._fork: Callable[[], int] = os.fork
        self._has_forked: Callable[[], bool] = bool
        self._result = result
        self._count = count
        descriptors = _descriptors() - _INHERITED - {result.fileno()}
        self._positions = _positions(descriptors)
        self._most_bytes = _SHARE_OF_MEMORY * _memory_of_the_slot()
        self._slow = limits.get("slow", math.inf)
        self._late = time.monotonic() + limits.get("late", math.inf)
        self._may_guard = "slow" in limits and _can_be_guarded(descriptors, self._most_bytes)
        self._is_guarded = False
        self._shared = memoryview(mmap.mmap(-1, 8 * len(_SHARED))).cast("q")
        self._began = memoryview(mmap.mmap(-1, 8 * (count + 1))).cast("d")
        self._folder = os.path.join(os.getcwd(), "")
        self._printed = {name: _nameless_file(f"{result.name}.{name}") for name in _STREAMS}
        self._on_alarm = signal.getsignal(signal.SIGALRM) or signal.SIG_DFL

    def run(self) -> None:
        # A fork would lack the threads that a module has started, and spoil its connections.
        if threading.active_count() > 1 or None in self._positions.values():
            self._note(0, ending=ALONE, is_apart=True)
            return
        _flush()
        # Otherwise each fork's collector would copy all our memory.
        gc.freeze()
        signal.signal(signal.SIGALRM, self._look_at_the_fork)
        signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
        shared, acting = self._shared, 0
        while not shared[_IS_OVER]:
            if self._may_guard and acting < _FEW_THAT_ACT + _SHARE_THAT_ACTS * shared[_CALL]:
                self._call_until_one_would_act()
                acting += 1
            if not shared[_IS_OVER]:
                self._call()
        signal.setitimer(signal.ITIMER_REAL, 0)
        count = shared[_CALL]
        times = sorted(self._began[index + 1] - self._began[index] for index in range(count))
        is_apart = bool(shared[_HAS_WRITTEN])
        self._note(count - 1, seconds=times[count // 2], count=count, is_apart=is_apart)

    def _call_until_one_would_act(self) -> None:
        self._shared[_START] = self._result.tell()
        self._is_guarded = True
        if not (copy := os.fork()):
            self._be_the_guarded_copy()
        status = os.waitpid(copy, 0)[1]
        self._is_guarded, self._shared[_FORK] = False, 0
        if status and not guard.was_about_to_act(status) and os.WIFSIGNALED(status):
            raise ChildProcessError(f"The process that forks got signal {os.WTERMSIG(status)}.")
        if status:
            # The node allows no guard, or the copy itself was about to act.
            self._may_guard = False
        if not self._shared[_IS_OVER]:
            self._take_back_the_report()
            self._rewind()
            for file in self._printed.values():
                _empty(file)

    def _be_the_guarded_copy(self) -> None:
        code = 1
        try:
            self._set_up_for_calls()
            files = self._result, *self._printed.values()
            if guard.install([1, 2, *(file.fileno() for file in files)]):
                self._fork, self._has_forked = quick_fork.choose(), guard.child_finder()
                # If a library acts at each fork, that must end us while no call is under way.
                os.waitpid(self._fork() or os._exit(0), guard.OUR_WAIT)
                for _ in range(WARMING_RUNS):
                    self._make_and_report(bytes)
                while not self._shared[_IS_OVER] and self._call():
                    pass
                # Nothing else would end them. They are stopped as slow, like a call.
                while orphans := guard.orphans():
                    self._wait_for(orphans[0])
                code = 0
        finally:
            os._exit(code)

    def _call(self) -> bool:
        """Makes the next one. False if the guard has ended it."""
        shared = self._shared
        index = shared[_CALL]
        make = self._prepare(index)
        shared[_HAS_REPORTED] = 0
        self._began[index] = time.monotonic()
        if not (fork := self._fork()):
            try:
                self._make_and_report(make)
                os._exit(0)
            finally:
                os._exit(1)
        if fork < 0:
            raise OSError("The node allows no further process.")
        status = self._wait_for(fork)
        if self._is_guarded and status and guard.was_about_to_act(status):
            return False
        if self._positions:
            self._rewind()
        if not shared[_HAS_REPORTED]:
            self._take_back_the_report()
            self._note_crash(index, status)
        for name, file in self._printed.items():
            if file.tell():
                file.seek(max(0, file.tell() - _MOST_PRINTED_BYTES))
                self._note(index, **{name: file.read().decode(errors="replace")})
                _empty(file)
        self._began[index + 1] = now = time.monotonic()
        shared[_CALL], shared[_START] = index + 1, self._result.tell()
        shared[_IS_OVER] = (
            index + 1 == self._count
            or shared[_HAS_WRITTEN]
            or shared[_START] > _MOST_RESULT_BYTES
            or shared[_STOPPED] >= _MOST_STOPPED
            or now > self._late
        )
        return True

    def _wait_for(self, fork: int) -> int:
        self._shared[_FORK] = fork
        status = os.waitpid(fork, guard.OUR_WAIT)[1]
        self._shared[_FORK] = 0
        return status

    def _make_and_report(self, make: Callable[[], bytes]) -> None:
        if not self._is_guarded:
            self._set_up_for_calls()
            sys.addaudithook(self._notice_writing)
        entry = make()
        if len(threading._active) > 1:  # type: ignore[attr-defined]
            threading._shutdown()  # type: ignore[attr-defined]
        _flush()
        # The guard may have ended that child, and nobody has noticed.
        if self._has_forked():
            os._exit(guard.WOULD_ACT)
        written = self._result.write(entry)
        while written < len(entry):
            written += self._result.write(memoryview(entry)[written:])
        self._shared[_HAS_REPORTED] = 1

    def _set_up_for_calls(self) -> None:
        signal.signal(signal.SIGALRM, self._on_alarm)
        for name, descriptor in _STREAMS.items():
            os.dup2(self._printed[name].fileno(), descriptor)

    def _take_back_the_report(self) -> None:
        self._result.seek(self._shared[_START])
        self._result.truncate()

    def _rewind(self) -> None:
        for descriptor, position in self._positions.items():
            os.lseek(descriptor, position or 0, os.SEEK_SET)

    def _notice_writing(self, event: str, facts: tuple[Any, ...]) -> None:
        if event not in _FILE_EVENTS or (event == "open" and not facts[2] & _WRITES):
            return
        if isinstance(facts[0], (str, bytes, os.PathLike)) and facts[0] != ":memory:":
            path = os.path.abspath(os.fsdecode(facts[0]))
            self._shared[_HAS_WRITTEN] |= path.startswith(self._folder)

    def _look_at_the_fork(self, *_: object) -> None:
        fork, began = self._shared[_FORK], self._began[self._shared[_CALL]]
        seconds = time.monotonic() - began
        if not fork or seconds < _LOOK_SECONDS:
            return
        with contextlib.suppress(OSError):
            if (self._is_guarded and seconds > self._slow) or _memory_of(fork) > self._most_bytes:
                os.kill(fork, signal.SIGKILL)

    def _note_crash(self, index: int, status: int) -> None:
        if not os.WIFSIGNALED(status):
            self._note(index, ending="crashed", summary=f"exit code {os.WEXITSTATUS(status)}")
        elif os.WTERMSIG(status) != signal.SIGKILL:
            summary = f"signal {os.WTERMSIG(status)}, {signal.strsignal(os.WTERMSIG(status))}"
            self._note(index, ending="crashed", summary=summary)
        else:
            # By us, or by the kernel for its memory.
            self._shared[_STOPPED] += 1
            self._note(index, ending=ALONE)

    def _note(self, index: int, **facts: object) -> None:
        self._result.write(json.dumps({"call": index, "size": 0, **facts}).encode() + b"\n")


def _can_be_guarded(descriptors: set[int], most_bytes: float) -> bool:
    """A file that is mapped into memory changes with no system call."""
    if any(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR for descriptor in descriptors):
        return False
    try:
        # Some nodes count shared memory once for each process, and there are three then.
        has_room = 3 * _memory_of(os.getpid()) < most_bytes
        return has_room and not re.search(rb"(?m)^\S+ .w.s ", Path("/proc/self/maps").read_bytes())
    except OSError:
        return False


def _nameless_file(name: str) -> IO[bytes]:
    """Importing `tempfile` would load six libraries, which each fork has to map."""
    file = open(name, "w+b", buffering=0)  # noqa: SIM115
    os.unlink(name)
    return file


def _empty(file: IO[bytes]) -> None:
    file.seek(0)
    file.truncate()


def _memory_of(process: int) -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * mmap.PAGESIZE


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:  # noqa: SIM105 - `suppress` touches more pages
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass


def _memory_of_the_slot() -> float:
    with contextlib.suppress(KeyError, OSError):
        ad = Path(os.environ["_CONDOR_MACHINE_AD"]).read_text(errors="replace")
        if found := re.search(r"(?m)^Memory = (\d+)$", ad):
            return int(found[1]) << 20
    return float("inf")
