"""The thread that hands calls to a run, and ends their futures."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions.calls import Call
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.released import ReleasedCall
from condorctl_core.functions.results import Received, Receiver
from condorctl_core.functions.tasks import CallDraft, task_of
from condorctl_core.model import scouts
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.scouts import Pack, Scouting
from condorctl_core.model.task import Task
from condorctl_core.run.run import Run
from condorctl_core.text import printable

# Calls that are submitted in a loop are decided on together, unless the loop is slow.
_PAUSE_SECONDS, _LONGEST_GATHERING_SECONDS = 0.1, 5
_OVERVIEW_SECONDS = 10
# Until some have succeeded, no more are under way, so that the rest can still be packed.
_MOST_UNMEASURED = 1000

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
    """A call whose future is not done. It has an `outcome` to wait for while it is with the run."""

    call: Call
    draft: CallDraft
    released: ReleasedCall | None
    future: CallFuture
    outcome: Future[Outcome] | None = None


@dataclass
class _Function:
    """The calls of one name and version, by their numbers."""

    scouting: Scouting
    waiting: dict[int, None] = field(default_factory=dict)
    under_way: int = 0


class Dispatcher:
    """Callbacks of futures run in its thread. Unless it `may_decide`, all calls go as they are."""

    def __init__(
        self,
        run: Run,
        drafter: Drafter,
        receiver: Receiver,
        may_decide: bool,
        most_jobs: int | None,
    ) -> None:
        self._run = run
        self._drafter = drafter
        self._receiver = receiver
        self._may_decide = may_decide
        self._most_jobs = most_jobs
        self._inbox = SimpleQueue[Callable[[], object]]()
        self._open: dict[int, _Open] = {}
        self._functions: dict[tuple[str, str], _Function] = {}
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

    def add(
        self, number: int, call: Call, draft: CallDraft, released: ReleasedCall | None
    ) -> CallFuture:
        future = CallFuture()
        future.add_done_callback(partial(self._note_cancelling, number))
        self._open[number] = _Open(call, draft, released, future)
        self._inbox.put(partial(self._take_in, number, (call.name, call.version)))
        return future

    def futures(self) -> list[CallFuture]:
        return [entry.future for entry in list(self._open.values())]

    def close(self) -> None:
        """Once all calls have ended, so does the run."""
        self._inbox.put(partial(setattr, self, "_is_closing", True))

    def remove_jobs(self) -> None:
        self._run.cancel()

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
        is_holding_back = any(function.waiting for function in self._functions.values())
        seconds = _PAUSE_SECONDS if is_holding_back else _OVERVIEW_SECONDS
        with suppress(Empty):
            self._inbox.get(timeout=seconds)()
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _take_in(self, number: int, kind: tuple[str, str]) -> None:
        now, known = time.monotonic(), self._functions.get(kind)
        # In a notebook, the fault may have been mended since.
        if not known or (known.scouting.common_fault and not (known.waiting or known.under_way)):
            self._functions[kind] = _Function(Scouting(now))
        if number in self._open:
            self._functions[kind].waiting[number] = None
        self._gathering_until = self._gathering_until or now + _LONGEST_GATHERING_SECONDS

    def _start_calls(self) -> None:
        now = time.monotonic()
        if now < min(self._quiet_from, self._gathering_until):
            return
        self._gathering_until = 0
        for (name, version), function in self._functions.items():
            if not function.waiting:
                continue
            if self._may_decide and function.scouting.common_fault:
                self._refuse(function)
            elif numbers := self._admitted(name, function, now):
                self._submit(function, numbers, self._pack(name, version, len(numbers)))

    def _admitted(self, name: str, function: _Function, now: float) -> list[int]:
        scouting, waiting = function.scouting, function.waiting
        is_a_handful = len(scouting.scouts) + len(waiting) <= scouts.HANDFUL
        if not self._may_decide or is_a_handful:
            return list(waiting)
        numbers = scouting.admit(waiting, now, partial(self._run.status.is_running, name))
        if scouting.successes < scouts.ENOUGH_SUCCESSES:
            return numbers[: max(0, _MOST_UNMEASURED - function.under_way)]
        return numbers

    def _pack(self, name: str, version: str, ready: int) -> Pack:
        status = self._run.status
        known = scouts.measured(status.experience(name), version) if self._may_decide else None
        return scouts.pack_for(known, ready, self._most_jobs, status.slots_for)

    def _submit(self, function: _Function, numbers: list[int], pack: Pack) -> None:
        for number in numbers:
            del function.waiting[number]
        function.under_way += len(numbers)
        if not function.scouting.is_over:
            function.scouting.scouts.update(numbers)
        entries = [self._open[number] for number in numbers]
        more_to_come = bool(function.waiting or self._most_jobs)
        tasks = [self._task(entry, pack, more_to_come) for entry in entries]
        outcomes = self._run.submit_all([(task, None) for task in tasks])
        for number, entry, task, outcome in zip(numbers, entries, tasks, outcomes, strict=True):
            entry.outcome = outcome
            entry.future.has_started = partial(self._run.status.has_started, task)
            outcome.add_done_callback(partial(self._post, self._finish, number))

    def _task(self, entry: _Open, pack: Pack, more_to_come: bool) -> Task:
        """It gets what other calls have turned out to need while it waited, if that can be had."""
        with suppress(TaskError, OSError):
            entry.draft = self._drafter.draft(entry.call, entry.draft)
        task = entry.released.task if entry.released else task_of(entry.call, entry.draft)
        request = replace(task.request, more_to_come=more_to_come)
        if pack.size > 1 and not request.gpus.count:
            request = replace(request, pack=pack.size, pack_seconds=pack.seconds)
        return replace(task, request=request)

    def _refuse(self, function: _Function) -> None:
        numbers, function.waiting = function.waiting, {}
        for entry in map(self._open.pop, numbers):
            text = (
                f"{printable(entry.draft.task.title)} was not queued, since the first calls all "
                f"failed in the same way: {function.scouting.common_fault}"
            )
            entry.future.end(None, TaskError(text))

    def _post(self, handle: Callable[[int], None], number: int, _: object = None) -> None:
        self._inbox.put(partial(handle, number))

    def _note_cancelling(self, number: int, future: Future[Any]) -> None:
        if future.cancelled():
            # `wait` does not count a future as done before its executor has noticed.
            future.set_running_or_notify_cancel()
            self._post(self._cancel, number)

    def _cancel(self, number: int) -> None:
        if (entry := self._open.get(number)) and entry.outcome:
            entry.outcome.cancel()
        elif self._open.pop(number, None):
            for function in self._functions.values():
                function.waiting.pop(number, None)
                function.scouting.scouts.discard(number)

    def _finish(self, number: int) -> None:
        entry = self._open[number]
        assert entry.outcome
        function = self._functions[entry.call.name, entry.call.version]
        function.under_way -= 1
        if entry.outcome.cancelled() or entry.future.cancelled():
            entry.future.cancel()
            function.scouting.scouts.discard(number)
        elif isinstance(received := self._receive(entry, entry.outcome), CallDraft):
            entry.draft, entry.released, entry.outcome = received, None, None
            function.waiting[number] = None
            return
        else:
            function.scouting.note_end(received.error is None, received.fault)
            entry.future.end(received.value, received.error)
        del self._open[number]

    def _receive(self, entry: _Open, outcome: Future[Outcome]) -> Received | CallDraft:
        paths = entry.released.paths if entry.released else Paths()
        try:
            return self._receiver.receive(entry.call, entry.draft, outcome.result(), paths)
        except Exception as error:  # noqa: BLE001 - it fails this call, and no other
            return Received(None, error)

    def _explain_a_wait(self) -> None:
        if self._open and time.monotonic() >= self._overview_due:
            self._overview_due = time.monotonic() + _OVERVIEW_SECONDS
            if (why := self._run.status.overview().why) and why != self._why:
                self._why = why
                _log.warning("Waiting for a node. %s", why)
