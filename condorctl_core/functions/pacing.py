"""Decides which waiting calls of one function go to the pool now."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field

from condorctl_core.model import scouts
from condorctl_core.model.scouts import Scouting

# Until some have succeeded, no more are under way, so that the rest can still be packed.
_MOST_UNMEASURED = 1000


@dataclass
class Pacing:
    """Calls go by their numbers. `started` and `ended` count those that went to the pool."""

    scouting: Scouting
    waiting: deque[int] = field(default_factory=deque)
    started: int = 0
    ended: int = 0

    def note_end(self, has_succeeded: bool, fault: str | None) -> None:
        """`fault` is what a call has lacked, if any other must lack it too."""
        self.ended += 1
        if has_succeeded:
            self.scouting.successes += 1
        elif len(self.scouting.faults) < scouts.SCOUTS:
            self.scouting.faults.append(fault)

    def allowed(self, now: float, is_running: bool) -> int:
        """How many may go."""
        scouting = self.scouting
        scouting.running_since = (scouting.running_since or now) if is_running else None
        if self.started + len(self.waiting) <= scouts.HANDFUL:
            return len(self.waiting)
        scouting.end_if_enough(now)
        if not scouting.is_over:
            return max(0, scouts.SCOUTS - self.started)
        if scouting.successes < scouts.ENOUGH_SUCCESSES:
            return max(0, _MOST_UNMEASURED - self.started + self.ended)
        return len(self.waiting)

    def take(self, count: int, wanted: Container[int]) -> list[int]:
        """Those that are no longer `wanted` are dropped on the way."""
        numbers: list[int] = []
        while self.waiting and len(numbers) < count:
            number = self.waiting.popleft()
            numbers += [number] if number in wanted else []
        self.started += len(numbers)
        return numbers
