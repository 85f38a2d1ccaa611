"""What a command used, from the runner's measurements."""

import re
from dataclasses import astuple, dataclass

_TIMES = re.compile(r"(\d+)m([\d.]+)s (\d+)m([\d.]+)s")


@dataclass(frozen=True)
class Usage:
    """One execution. Memory is the peak of samples in MB, and None if it ended before the first."""

    seconds: float
    cpu_seconds: float
    read_bytes: int
    written_bytes: int
    resident_mb: float | None = None
    virtual_mb: float | None = None
    private_mb: float | None = None
    proportional_mb: float | None = None


def joined(earlier: Usage, later: Usage) -> Usage:
    """Of a command that has gone on from a checkpoint."""
    pairs = list(zip(astuple(earlier), astuple(later), strict=True))
    sums = (first + second for first, second in pairs[:4])
    peaks = (max((one for one in pair if one is not None), default=None) for pair in pairs[4:])
    return Usage(*sums, *peaks)


def parse_measured(text: str) -> Usage:
    """The numbers of node/measuring.py, with memory in KB."""
    if not re.fullmatch(r"(\d{1,12}\.\d{6} ){2}\d{1,20} \d{1,20}(( \d{1,20}){4})?", text):
        raise ValueError(text)
    seconds, cpu_seconds, read, written, *peaks = text.split()
    megabytes = (int(peak) / 1024 for peak in peaks)
    return Usage(float(seconds), float(cpu_seconds), int(read), int(written), *megabytes)


def parse_usage(text: str) -> list[Usage]:
    """From the runner of earlier releases.

    Each execution is a `start` block, memory samples and an `end` block of running totals.
    """
    executions = []
    for execution in re.split(r"^start ", text.replace(",", "."), flags=re.MULTILINE)[1:]:
        before, has_end, after = execution.partition("\nend ")
        if not has_end:
            continue
        seconds, cpu, read, written = (
            end - start for start, end in zip(_totals(before), _totals(after), strict=True)
        )
        samples = re.findall(r"^memory (\d+) (\d+) (\d+) (\d+)$", before, re.MULTILINE)
        peaks = [max(map(int, column)) / 1024 for column in zip(*samples, strict=True)]
        executions.append(Usage(seconds, cpu, int(read), int(written), *peaks))
    return executions


def _totals(block: str) -> tuple[float, float, float, float]:
    # `times` prints the shell's own line, then its children's.
    times = [float(number) for line in _TIMES.findall(block)[1:2] for number in line] or [0] * 4
    cpu = 60 * (times[0] + times[2]) + times[1] + times[3]
    counters = dict(re.findall(r"^(read|write)_bytes: (\d{1,20})$", block, re.MULTILINE))
    clock = float(block.partition("\n")[0])
    return clock, cpu, float(counters.get("read", 0)), float(counters.get("write", 0))
