"""The thread that hands calls to a run, and ends their futures."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions.pacing import Pacing
from condorctl_core.functions.results import Received, Receiver
from condorctl_core.functions.tasks import Call
from condorctl_core.model import scouts
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.scouts import Pack, Scouting
from condorctl_core.model.task import Task
from condorctl_core.run.run import Run
from condorctl_core.text import printable

# Calls that are submitted in a loop are decided on together, unless the loop is slow.
_PAUSE_SECONDS, _LONGEST_GATHERING_SECONDS = 0.1, 5
_OVERVIEW_SECONDS = 10

_log = logging.getLogger(__name__)


class CallFuture(Future[Any]):
    """Unlike a thread's, it can be cancelled while it is running."""

    has_started: Callable[[], bool] = staticmethod(bool)

    def running(self) -> bool:
        return not self.done() and self.has_started()

    def end(self, value: object, error: BaseException | None) -> None:
        try:
            self.set_result(value) if error is None else self.set_exception(error)
        except InvalidStateError:
            pass
        except BaseException:  # noqa: BLE001 - `Future` lets a callback's `SystemExit` through
            _log.exception("A callback of %r has failed.", self)


@dataclass
class _Open:
    """A call whose future is not done. It has an `outcome` to wait for once it is with the run."""

    call: Call
    task: Task
    future: CallFuture
    outcome: Future[Outcome] | None = None


class Dispatcher:
    """Callbacks of futures run in its thread. Unless it `may_decide`, all calls go as they are."""

    def __init__(
        self, run: Run, receiver: Receiver, may_decide: bool, most_jobs: int | None
    ) -> None:
        self._run = run
        self._receiver = receiver
        self._may_decide = may_decide
        self._most_jobs = most_jobs
        self._inbox = SimpleQueue[Callable[[], object]]()
        self._open: dict[int, _Open] = {}
        self._pacings: dict[tuple[str, str], Pacing] = {}
        self._is_closing = False
        self._quiet_from = self._gathering_until = self._overview_due = 0.0
        self._why = ""
        self._thread: threading.Thread | None = None
        # A `join` that Ctrl-C interrupts can take the thread for ended.
        self._has_ended = threading.Event()

    def start(self, at_the_end: Callable[[], None]) -> None:
        self._thread = threading.Thread(
            target=self._work, args=[at_the_end], name="condorssh calls", daemon=True
        )
        self._thread.start()

    def expect_more(self, is_coming: bool) -> None:
        """Whether a call is being pickled."""
        self._quiet_from = math.inf if is_coming else time.monotonic() + _PAUSE_SECONDS

    def add(self, number: int, call: Call, task: Task) -> CallFuture:
        future = CallFuture()
        future.add_done_callback(partial(self._note_cancelling, number))
        self._open[number] = _Open(call, task, future)
        self._inbox.put(partial(self._take_in, number, (task.name, task.version)))
        return future

    def futures(self) -> list[CallFuture]:
        return [own.future for own in list(self._open.values())]

    def close(self) -> None:
        """Once all calls have ended, so does the run."""
        self._inbox.put(partial(setattr, self, "_is_closing", True))

    def wait(self) -> None:
        if threading.current_thread() is not self._thread:
            self._has_ended.wait()

    def _work(self, at_the_end: Callable[[], None]) -> None:
        try:
            with self._run:
                while self._open or not self._is_closing:
                    self._handle_inbox()
                    self._start_calls()
                    self._explain_a_wait()
        except BaseException as error:
            if not self._open:
                raise
            for future in self.futures():
                future.end(None, error)
        finally:
            at_the_end()
            self._has_ended.set()

    def _handle_inbox(self) -> None:
        is_pacing = any(pacing.waiting for pacing in self._pacings.values())
        seconds = _PAUSE_SECONDS if is_pacing else _OVERVIEW_SECONDS
        with suppress(Empty):
            self._inbox.get(timeout=seconds)()
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _take_in(self, number: int, kind: tuple[str, str]) -> None:
        now = time.monotonic()
        self._pacings.setdefault(kind, Pacing(Scouting(now))).waiting.append(number)
        self._gathering_until = self._gathering_until or now + _LONGEST_GATHERING_SECONDS

    def _start_calls(self) -> None:
        now = time.monotonic()
        if now < min(self._quiet_from, self._gathering_until):
            return
        self._gathering_until = 0
        for (name, version), pacing in self._pacings.items():
            if not pacing.waiting:
                continue
            if self._may_decide and pacing.scouting.common_fault:
                self._refuse(pacing)
                continue
            count = len(pacing.waiting)
            if self._may_decide:
                count = pacing.allowed(now, self._run.status.is_running(name))
            if numbers := pacing.take(count, self._open):
                self._submit(numbers, self._pack(name, version, len(numbers)), bool(pacing.waiting))

    def _pack(self, name: str, version: str, ready: int) -> Pack | None:
        known = self._run.status.experience(name) if self._may_decide else None
        if not known or known.version != version or known.successes < scouts.ENOUGH_SUCCESSES:
            return None
        plan = partial(scouts.plan_pack, known.seconds, known.size, ready, self._most_jobs)
        return (
            None
            if plan(0).size == 1
            else plan(self._run.status.slots_for(known.cpus, known.granted_mb))
        )

    def _submit(self, numbers: list[int], pack: Pack | None, is_holding_back: bool) -> None:
        calls = [self._open[number] for number in numbers]
        for own in calls:
            request = replace(
                own.task.request, more_to_come=is_holding_back or bool(self._most_jobs)
            )
            if pack and not request.gpus.count:
                request = replace(request, pack=pack.size, pack_seconds=pack.seconds)
            own.task = replace(own.task, request=request)
        outcomes = self._run.submit_all([(own.task, None) for own in calls])
        for number, own, outcome in zip(numbers, calls, outcomes, strict=True):
            own.outcome, own.future.has_started = (
                outcome,
                partial(self._run.status.has_started, own.task),
            )
            outcome.add_done_callback(partial(self._post, self._finish, number))

    def _refuse(self, pacing: Pacing) -> None:
        for number in pacing.take(len(pacing.waiting), self._open):
            own = self._open.pop(number)
            text = f"{printable(own.task.title)} was not queued, since the first calls all failed"
            own.future.end(
                None, TaskError(f"{text} in the same way: {pacing.scouting.common_fault}")
            )

    def _post(self, handle: Callable[[int], None], number: int, _: object = None) -> None:
        self._inbox.put(partial(handle, number))

    def _note_cancelling(self, number: int, future: Future[Any]) -> None:
        if future.cancelled():
            # `wait` does not count a future as done before its executor has noticed.
            future.set_running_or_notify_cancel()
            self._post(self._cancel, number)

    def _cancel(self, number: int) -> None:
        if (own := self._open.get(number)) and own.outcome:
            own.outcome.cancel()
        else:
            self._open.pop(number, None)

    def _finish(self, number: int) -> None:
        own = self._open[number]
        assert own.outcome
        pacing = self._pacings[own.task.name, own.task.version]
        if own.outcome.cancelled() or own.future.cancelled():
            own.future.cancel()
            pacing.ended += 1
        else:
            try:
                received = self._receiver.receive(own.call, own.outcome.result())
            except Exception as error:  # noqa: BLE001 - it fails this call, and no other
                received = Received(None, error)
            pacing.note_end(received.error is None, received.fault)
            own.future.end(received.value, received.error)
        del self._open[number]

    def _explain_a_wait(self) -> None:
        if self._open and time.monotonic() >= self._overview_due:
            self._overview_due = time.monotonic() + _OVERVIEW_SECONDS
            if (why := self._run.status.overview().why) and why != self._why:
                self._why = why
                _log.warning("Waiting for a node. %s", why)
