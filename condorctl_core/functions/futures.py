"""A call from its submission until its future is done."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from condorctl_core.functions.calls import Call
from condorctl_core.functions.released import ReleasedCall
from condorctl_core.functions.saved import Batch, SavedCalls
from condorctl_core.functions.sizing import LARGEST_BATCH
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Task

_log = logging.getLogger(__name__)


class Place(NamedTuple):
    """Where a call's result is saved."""

    saved: SavedCalls
    batch: Batch
    number: int


def note_fetched(places: Iterable[Place]) -> None:
    numbers = defaultdict[tuple[SavedCalls, Batch], list[int]](list)
    for saved, batch, number in places:
        numbers[saved, batch].append(number)
    for (saved, batch), fetched in numbers.items():
        saved.note_fetched(batch, fetched)


class CallFuture(Future[Any]):
    """Unlike a thread's, it can be cancelled while it is running.

    Its result stays in its `place` until someone has asked for it.
    """

    call: "OpenCall | None" = None
    place: Place | None = None

    def running(self) -> bool:
        sent = self.call and self.call.sent
        return bool(sent and not self.done() and sent.has_started())

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        with self._condition:
            call, self.call = self.call, None if is_cancelled else self.call
        if is_cancelled and call:
            # `wait` does not count a future as done before its executor has noticed.
            self.set_running_or_notify_cancel()
            call.on_cancel(call)
        return is_cancelled

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if place := self.place:
            self.place = None
            place.saved.note_fetched(place.batch, [place.number])
        return error

    def end(self, value: object, error: BaseException | None) -> None:
        try:
            self.set_result(value) if error is None else self.set_exception(error)
        except InvalidStateError:
            return
        except BaseException:  # noqa: BLE001 - `Future` lets a callback's `SystemExit` through
            _log.exception("A callback of %r has failed.", self)
        self.call = None


@dataclass(slots=True, eq=False)
class OpenCall:
    """One that is loaded by name has its `place`, and `is_outdated` if the project has changed."""

    call: Call
    draft: CallDraft
    future: CallFuture
    on_cancel: Callable[["OpenCall"], None]
    released: ReleasedCall | None = None
    most_in_a_batch: int = LARGEST_BATCH
    sent: "Sent | None" = None
    place: Place | None = None
    is_outdated: bool = False
    # Otherwise nothing is unpickled, and its future has only None or a summary.
    wants_value: bool = True


@dataclass(eq=False)
class Sent:
    """A batch that is with the run. Its `draft` is that of its `lead`, and files come to `folder`.

    `calls` are by their numbers in it. One that an earlier run has sent may have further ones.
    """

    batch: Batch
    lead: OpenCall
    draft: CallDraft
    task: Task
    folder: Path
    calls: dict[int, OpenCall] = field(default_factory=dict)
    outcome: Future[Outcome] | None = None
    has_started: Callable[[], bool] = bool
    # We have cancelled its task, for the sake of one call.
    is_recalled: bool = False
