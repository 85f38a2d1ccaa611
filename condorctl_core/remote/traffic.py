"""Counts the bytes that cross the link, for summaries and progress bars."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

Direction = Literal["up", "down"]


@dataclass
class Traffic:
    """`saved` counts inputs that the store already had. `observer` gets (direction, done, due)."""

    observer: Callable[[Direction, int, int], None] | None = None
    done: dict[Direction, int] = field(default_factory=lambda: {"up": 0, "down": 0})
    due: dict[Direction, int] = field(default_factory=lambda: {"up": 0, "down": 0})
    saved: int = 0
    _at_rest: dict[Direction, int] = field(default_factory=lambda: {"up": 0, "down": 0})
    _moving: Counter[Direction] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def expecting(self, direction: Direction, count: int) -> Iterator[None]:
        with self._lock:
            # A transfer that resumes, or is repeated, does not add up to what was due.
            if not self._moving[direction]:
                self._at_rest[direction] = self.due[direction] = self.done[direction]
            self.due[direction] += count
            self._moving[direction] += 1
        try:
            yield
        finally:
            with self._lock:
                self._moving[direction] -= 1

    def under_way(self) -> dict[Direction, tuple[int, int]]:
        """For each direction that is busy, the bytes done and due since it was last at rest."""
        with self._lock:
            return {
                way: (min(self.done[way], self.due[way]) - start, self.due[way] - start)
                for way, start in self._at_rest.items()
                if self._moving[way]
            }

    def add(self, direction: Direction, count: int) -> None:
        with self._lock:
            self.done[direction] += count
            if self.observer:
                self.observer(direction, self.done[direction], self.due[direction])

    def spare(self, count: int) -> None:
        with self._lock:
            self.saved += count
