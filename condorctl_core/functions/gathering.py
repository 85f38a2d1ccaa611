"""Decides when new calls are passed on, so that those of a map or a loop go together."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from condorctl_core.model import scouts

_Call = TypeVar("_Call")

PAUSE_SECONDS = 0.1
_LONGEST_SECONDS = 5


class Gathering(Generic[_Call]):
    """It knows no clock. Any thread may submit, and each decision sees one moment's state."""

    def __init__(self) -> None:
        # A finalizer or a signal handler may submit a call.
        self._lock = threading.RLock()
        self._calls: list[_Call] = []
        self._submitters = 0
        self._first_came = self._last_ended = 0.0

    def __len__(self) -> int:
        return len(self._calls)

    def begin_submitting(self) -> None:
        with self._lock:
            self._submitters += 1

    def end_submitting(self, now: float) -> None:
        with self._lock:
            self._submitters -= 1
            self._last_ended = now

    def add(self, call: _Call, now: float) -> bool:
        """Whether that may change the next decision."""
        with self._lock:
            if not self._calls:
                self._first_came = now
            self._calls.append(call)
            return len(self._calls) in (1, scouts.HANDFUL + 1)

    def take(
        self, now: float, needs_scouts: Callable[[_Call], bool], is_last: bool
    ) -> list[_Call] | None:
        """All that have come, or None while they wait for more."""
        with self._lock:
            calls = self._calls
            is_more_coming = not is_last and (
                self._submitters or now < self._last_ended + PAUSE_SECONDS
            )
            # Scouts need not wait for the end of a long map.
            may_scout = len(calls) > scouts.HANDFUL and needs_scouts(calls[0])
            has_time = now < self._first_came + _LONGEST_SECONDS
            if calls and is_more_coming and has_time and not may_scout:
                return None
            self._calls = []
            return calls
