"""One command: waits for what it awaits, and runs it as often as its benchmark asks."""

import fcntl
import os
import re
import time

from condorctl_core.node import disk, files, setting_up
from condorctl_core.node.children import Ending
from condorctl_core.node.manifest import Command
from condorctl_core.node.measuring import Meter
from condorctl_core.node.state import Work

# Far from those that job_setup may use.
_FIRST_DESCRIPTOR = 100
_AWAITING_SECONDS = 0.1


class Execution:
    """`status` is None until it is over. `groups` are the negative ids of its process groups.

    While a shell sets it up, `progress` can be read.
    """

    def __init__(self, work: Work, command: Command) -> None:
        self.command = command
        self.status: int | None = None
        self.groups: list[int] = []
        self.progress: int | None = None
        self.wrapper_pid: int | None = None
        self._work = work
        self._meter: Meter | None = None
        self._said = ""

    @property
    def due(self) -> float:
        return self._meter.due if self._meter else time.monotonic() + _AWAITING_SECONDS

    def advance(self, may_start: bool) -> None:
        if self._meter:
            self._follow(self._meter)
        if self._meter or self.status is not None:
            return
        if not may_start:
            self.status = 1
        elif not self.missing_paths():
            self._start()

    def missing_paths(self) -> list[str]:
        return [path for path in self.command.awaits if not os.path.exists(self._work.path(path))]

    def _start(self) -> None:
        work, command = self._work, self.command
        variables, steps = setting_up.split_steps(work, command)
        if command.repeats:
            variables["CONDORSSH_REPEAT"] = str(len(self.groups))
        program, passed = setting_up.program(work, command), []
        try:
            # Opening a named pipe would block us.
            if steps or command.stdin:
                passed.append(self._open_progress())
                file = f"{setting_up.script_file(work, command)}.setup"
                files.write(file, setting_up.wrapper(work, command, steps, passed[0]))
                program = [work.sandbox.tools.bash, file]
            children = work.sandbox.children
            pid = children.start(program, work.workdir, variables, work.streams, passed)
        except OSError as error:
            disk.raise_if_full(error)
            work.say(f"The command cannot start: {error}")
            self.status = 127 if isinstance(error, FileNotFoundError) else 126
            self._close_progress()
            return
        finally:
            for descriptor in passed:
                os.close(descriptor)
        self.groups.append(-pid)
        self.wrapper_pid = pid if passed else None
        self._meter = Meter(pid, is_counted=not passed, is_benchmark=command.repeats > 0)

    def _open_progress(self) -> int:
        """Gives the end to write to."""
        self.progress, low = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._said = ""
        try:
            return fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
        finally:
            os.close(low)

    def _close_progress(self) -> None:
        if self.progress is not None:
            os.close(self.progress)
            self.progress = None

    @property
    def _is_set_up(self) -> bool:
        return self.wrapper_pid is None or self._said.endswith(f"{setting_up.READY}\n")

    def _follow(self, meter: Meter) -> None:
        if self.progress is not None:
            self._read_progress(self.progress, meter)
        if ending := self._work.sandbox.children.take_ending(-self.groups[-1]):
            self._close_progress()
            self._meter = None
            self._end(meter, ending)
        elif time.monotonic() >= meter.due:
            meter.sample(counts_memory=self._is_set_up)

    def _read_progress(self, descriptor: int, meter: Meter) -> None:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return
        self._said += os.fsdecode(data)
        if self._is_set_up:
            times = re.findall(r"(\d+)m([\d.]+)s", self._said.replace(",", "."))
            meter.start(sum(60 * int(minutes) + float(seconds) for minutes, seconds in times))
        if self._is_set_up or not data:
            self._close_progress()

    def _end(self, meter: Meter, ending: Ending) -> None:
        work, command = self._work, self.command
        if not self._is_set_up:
            if self._said and not work.is_stopped:
                work.result.add("failed", self._said.split()[-1])
            self.status = ending.status or 1
            return
        work.result.add("measured", meter.summary(ending), str(command.number))
        if ending.status:
            if meter.has_filled_disk(ending, work.folder):
                raise disk.UnwritableError
            self.status = ending.status
        elif len(self.groups) >= command.repeats:
            self.status = self._touch()

    def _touch(self) -> int:
        try:
            for path in sorted(self.command.touches, key=lambda path: not path.endswith("/")):
                target = self._work.path(path)
                if path.endswith("/"):
                    os.makedirs(target, exist_ok=True)
                elif os.path.exists(target):
                    os.utime(target)
                else:
                    files.write(target)
        except OSError as error:
            disk.raise_if_full(error)
            self._work.say(f"An output cannot be touched: {error}")
            return 1
        return 0
