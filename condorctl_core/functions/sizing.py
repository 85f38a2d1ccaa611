"""Decides how many calls of a function share a task, from what its earlier calls have shown."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

LARGEST_BATCH = 5000
# A job takes about a second to start, so less work than that is not divided.
_LEAST_SECONDS, _MOST_SECONDS = 1, 60
_FORK_SECONDS = 0.001
_LONGEST_SHARED_SECONDS = 10
# A call or a batch is slow at this many times what was expected.
_TIMES_EXPECTED, _LEAST_SLOW_SECONDS, _LEAST_LATE_SECONDS = 5, 3, 30
# A busy pool shows no idle slots, and frees some all the time.
_LEAST_SLOTS = 20
_MOST_SAMPLES, _MOST_OF_A_BATCH = 50, 10


@dataclass
class Measurements:
    """`imported` are the installed modules that a call has imported.

    Calls that write files, or that need a thread of their modules, `are_apart`: each is a task.
    """

    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_SAMPLES))
    imported: list[str] = field(default_factory=list)
    are_apart: bool = False

    def note(self, report: Mapping[str, Any]) -> None:
        """Most reports of a batch have none of these."""
        if "seconds" in report:
            weight = min(report.get("count", 1), _MOST_OF_A_BATCH)
            self.seconds.extend([report["seconds"]] * weight)
        self.imported = self.imported or report.get("imported", [])
        self.are_apart |= report.get("is_apart", False)

    @property
    def usual_seconds(self) -> float:
        return statistics.median_low(self.seconds) + _FORK_SECONDS

    @property
    def may_share(self) -> bool:
        if self.are_apart or not self.seconds:
            return False
        return self.usual_seconds <= _LONGEST_SHARED_SECONDS

    def batch_size(self, ready: int, most_jobs: int | None, slots: Callable[[], int]) -> int:
        """Every slot gets one, if that is worth a job. The pool is asked only if it can matter."""
        least = math.ceil(_LEAST_SECONDS / self.usual_seconds)
        most = min(LARGEST_BATCH, int(_MOST_SECONDS / self.usual_seconds))
        jobs = min(most_jobs or _LEAST_SLOTS, _LEAST_SLOTS)
        if jobs != most_jobs and ready > jobs * least:
            jobs = min(most_jobs or ready, max(jobs, slots()))
        count = max(min(jobs, ready // least), math.ceil(ready / most), 1)
        return math.ceil(ready / count)

    def limits(self, size: int) -> dict[str, float]:
        """When a call is moved to a task of its own, and when a batch starts no further one."""
        slow = _TIMES_EXPECTED * self.usual_seconds
        late = max(slow * size, _LEAST_LATE_SECONDS)
        return {"slow": max(slow, _LEAST_SLOW_SECONDS), "late": min(late, 3 * _MOST_SECONDS)}
