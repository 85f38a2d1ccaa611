"""Decides how many jobs of a rule go first, when the rest follow, and how many share a job.

It knows no clock and nothing of Snakemake; a front end asks it.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from condorctl_core.model.records import RuleRecord
from condorctl_core.model.task import MOST_PACK_BYTES

_Job = TypeVar("_Job", bound=Hashable)

SCOUTS = 5
# No more ready jobs than this go as they are.
HANDFUL = 10
ENOUGH_SUCCESSES = 3
# A scout that has run this long has not failed at once, and is not short.
ENOUGH_SECONDS = 15
MOST_SECONDS = 120

_AIM_SECONDS = 180
_LARGEST_PACK = 500
# What the runner takes to lay out a task and hand it back.
_SECONDS_AROUND_A_TASK = 0.05
# A busy pool shows no idle slots, and frees some all the time.
_LEAST_SLOTS = 20
# A pack is past its time at this many times what was expected, within these bounds.
_TIMES_EXPECTED, _LEAST_PACK_SECONDS, _MOST_PACK_SECONDS = 5, 15, 2 * _AIM_SECONDS
# Smaller packs of a sweep's rows would not repay DAGMan's start.
_FEWEST_ROWS, _MOST_ROWS = 5, 50


@dataclass
class Scouting:
    """One rule's. `faults` has an entry for each scout that has failed for good: what it lacked, if
    that cannot depend on the job, and otherwise None."""

    began: float
    scouts: set[Hashable] = field(default_factory=set)
    running_since: float | None = None
    successes: int = 0
    faults: list[Hashable] = field(default_factory=list)
    is_over: bool = False

    def admit(
        self, ready: Iterable[_Job], now: float, is_running: Callable[[], bool]
    ) -> list[_Job]:
        """Those that need not wait for the scouts. The caller adds to `scouts` what it starts."""
        if not self.is_over:
            self.running_since = (self.running_since or now) if is_running() else None
            self.end_if_enough(now)
        jobs = list(ready)
        if self.is_over:
            return jobs
        retries = [job for job in jobs if job in self.scouts]
        new = [job for job in jobs if job not in self.scouts]
        return retries + new[: max(0, SCOUTS - len(self.scouts))]

    def note_end(self, has_succeeded: bool, fault: Hashable) -> None:
        if has_succeeded:
            self.successes += 1
        elif len(self.faults) < SCOUTS:
            self.faults.append(fault)

    def end_if_enough(self, now: float) -> None:
        is_long = self.running_since is not None and now - self.running_since >= ENOUGH_SECONDS
        self.is_over |= (
            self.successes >= ENOUGH_SUCCESSES
            or self.successes + len(self.faults) >= SCOUTS
            or is_long
            or now - self.began >= MOST_SECONDS
        )

    @property
    def common_fault(self) -> Hashable:
        """What would fail every job of the rule."""
        is_sure = not self.successes and len(self.faults) >= SCOUTS and len({*self.faults}) == 1
        return self.faults[0] if is_sure else None


class Pack(NamedTuple):
    """After `seconds`, it hands back the tasks that it has not started."""

    size: int
    seconds: int | None = None


def largest_pack(task_seconds: float, task_bytes: float) -> int:
    by_time = _AIM_SECONDS / (task_seconds + _SECONDS_AROUND_A_TASK)
    return max(1, int(min(by_time, MOST_PACK_BYTES / max(1, task_bytes), _LARGEST_PACK)))


def measured(known: RuleRecord | None, version: str) -> RuleRecord | None:
    """The record, if it tells how long the tasks of this version take."""
    if known and known.version == version and known.successes >= ENOUGH_SUCCESSES:
        return known
    return None


def pack_for(
    known: RuleRecord | None,
    ready: int,
    job_limit: int | None,
    slots_for: Callable[[int, int], int],
) -> Pack:
    """The pool is asked for its slots only if the answer can matter."""
    if known is None or plan_pack(known.seconds, known.size, ready, job_limit, 0).size == 1:
        return Pack(1)
    slots = slots_for(known.cpus, known.granted_mb)
    return plan_pack(known.seconds, known.size, ready, job_limit, slots)


def pack_for_rows(count: int) -> Pack:
    """A sweep's packs are made before its scouts have run, so they must suit any short row."""
    size = min(count // _LEAST_SLOTS, _MOST_ROWS)
    return Pack(size, _MOST_PACK_SECONDS) if size >= _FEWEST_ROWS else Pack(1)


def plan_pack(
    task_seconds: float, task_bytes: float, ready: int, job_limit: int | None, pool_slots: int
) -> Pack:
    """As large as it can be, while every slot that the run could use still gets one."""
    slots = min(job_limit or math.inf, max(pool_slots, _LEAST_SLOTS))
    size = min(largest_pack(task_seconds, task_bytes), math.ceil(ready / slots))
    expected = size * (task_seconds + _SECONDS_AROUND_A_TASK)
    seconds = min(max(_TIMES_EXPECTED * expected, _LEAST_PACK_SECONDS), _MOST_PACK_SECONDS)
    return Pack(size, math.ceil(seconds))
