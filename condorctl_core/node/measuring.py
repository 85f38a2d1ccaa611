"""Samples a running command's memory, and the disk."""

import time

from condorctl_core.node import disk, files, processes
from condorctl_core.node.children import Ending

_PAUSES = 0.2, 0.3, 0.5, 0.5, 1, 1, 1, 1, 2, 2, 2, 2, 2, 5, 5, 5, 10
_FIRST_PAUSES_OF_A_BENCHMARK = 0.05, 0.1
_LONGEST_PAUSE = 15
# These follow each other so closely that a command's way out can last for several.
_EARLY_SAMPLES = 8


class Meter:
    """For one execution. A process that only wraps the command is not `is_counted` itself."""

    def __init__(self, pid: int, is_counted: bool, is_benchmark: bool) -> None:
        self._pid = pid
        self._is_counted = is_counted
        self._is_benchmark = is_benchmark
        # In KB: resident, virtual, private and proportional.
        self._peaks: list[int] = []
        # At the last samples: how much it could have written in all before the disk was full.
        self._most_written: list[int] = []
        self._samples = 0
        self.start(0)

    def start(self, cpu_seconds: float) -> None:
        """What came before was set-up, and has taken these."""
        self._began, self._set_up_seconds = time.monotonic(), cpu_seconds
        first = _FIRST_PAUSES_OF_A_BENCHMARK if self._is_benchmark else ()
        self._pauses = iter((*first, *_PAUSES))
        self.due = self._began + next(self._pauses)

    def sample(self, counts_memory: bool) -> None:
        descendants = processes.descendants(self._pid)
        everyone = [self._pid, *descendants]
        if counts_memory:
            each = map(self._memory_of, everyone if self._is_counted else descendants)
            totals = [sum(column) for column in zip([0] * 4, *each, strict=True)]
            self._peaks = list(map(max, totals, self._peaks or totals))
        disk.check()
        counters = (processes.text_of(pid, "io") for pid in everyone)
        written = sum(int(processes.field(text, "write_bytes")) for text in counters)
        if (spare := disk.spare_bytes()) is not None:
            self._samples += 1
            self._most_written.append(written + spare)
            if self._samples > _EARLY_SAMPLES:
                # The very last one may see the room that it has freed on its way out.
                del self._most_written[:-2]
        self.due = time.monotonic() + next(self._pauses, _LONGEST_PAUSE)

    def _memory_of(self, pid: int) -> list[int]:
        text = processes.text_of(pid, "status")
        # This file is slow to read.
        if self._is_benchmark:
            text += processes.text_of(pid, "smaps_rollup")
        names = "VmRSS", "VmSize", "Private_Clean", "Private_Dirty", "Pss"
        resident, virtual, clean, dirty, share = (int(processes.field(text, one)) for one in names)
        return [resident, virtual, clean + dirty, share]

    def summary(self, ending: Ending) -> str:
        """For model/usage.py."""
        seconds = time.monotonic() - self._began
        cpu_seconds = max(0, ending.cpu_seconds - self._set_up_seconds)
        numbers = ending.read_bytes, ending.written_bytes, *self._peaks
        return " ".join([f"{seconds:.6f} {cpu_seconds:.6f}", *map(str, numbers)])

    def has_filled_disk(self, ending: Ending, tree: str) -> bool:
        """A program such as sort deletes its temporary files when it fails, and so leaves room."""
        if any(ending.written_bytes >= most for most in self._most_written):
            return True
        spare = disk.spare_bytes()
        if self._samples > _EARLY_SAMPLES or spare is None or ending.written_bytes < spare:
            return False
        # No sample may have come in time. What it has left took some of the room that it had.
        return ending.written_bytes >= spare + files.disk_bytes(tree)
