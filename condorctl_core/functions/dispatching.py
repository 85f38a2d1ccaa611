"""The thread that hands calls to a run, and ends their futures."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from condorctl_core.errors import TaskError
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.following import Follower
from condorctl_core.functions.futures import CallFuture, OpenCall, Sent
from condorctl_core.functions.gathering import PAUSE_SECONDS, Gathering
from condorctl_core.functions.picking_up import Picker
from condorctl_core.functions.saved import SavedCalls
from condorctl_core.functions.scheduling import Scheduler
from condorctl_core.functions.sending import Sender
from condorctl_core.functions.state.packing import Packer
from condorctl_core.laptop.journal import Journal
from condorctl_core.project.wording import Say
from condorctl_core.run.run import Run
from condorctl_core.run.space import space_notice

_OVERVIEW_SECONDS = 10

_log = logging.getLogger(__name__)


class LeftOnThePoolError(TaskError):
    """The call goes on, but not for this future."""


class Dispatcher:
    """Callbacks of futures run in its thread. Unless it `may_decide`, all calls go as they are.

    `saved_calls` gives those of a name.
    """

    def __init__(
        self,
        run: Run,
        drafter: Drafter,
        packer: Packer,
        saved_calls: Callable[[str], SavedCalls],
        scratch: Path,
        say: Say,
        may_decide: bool,
        most_jobs: int | None,
    ) -> None:
        self._run = run
        # The batches that have ended. None only wakes the thread.
        self._inbox = SimpleQueue[Sent | None]()
        self._new = Gathering[OpenCall]()
        self._cancelled = deque[OpenCall]()
        self._sender = Sender(run, packer, saved_calls, scratch, self._inbox.put)
        self._scheduler = Scheduler(run, drafter, self._sender, may_decide, most_jobs)
        self._follower = Follower(run, drafter, packer, self._sender, self._scheduler, say)
        self._picker = Picker(run, self._sender, self._follower)
        self._open = self._sender.open_calls
        self._is_closing = self._is_leaving = self._waits_for_the_queue = False
        self._overview_due = 0.0
        self._why = ""
        self._thread: threading.Thread | None = None
        # A `join` that Ctrl-C interrupts can take the thread for ended.
        self._has_ended = threading.Event()

    def start(self, at_the_end: Callable[[], None]) -> None:
        self._thread = threading.Thread(
            target=self._work, args=[at_the_end], name="condorssh calls", daemon=True
        )
        self._thread.start()

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """While calls are being pickled, those that wait are not decided on."""
        self._new.begin_submitting()
        try:
            yield
        finally:
            self._new.end_submitting(time.monotonic())

    def add(self, call: OpenCall) -> None:
        call.future.call = call
        self._open[call] = None
        if self._new.add(call, time.monotonic()):
            self._inbox.put(None)

    def cancel(self, call: OpenCall) -> None:
        self._cancelled.append(call)
        self._inbox.put(None)

    def futures(self) -> list[CallFuture]:
        return [call.future for call in list(self._open)]

    def close(self) -> None:
        """Once all calls have ended, so does the run."""
        self._is_closing = True
        self._inbox.put(None)

    def leave(self, once_queued: bool) -> None:
        """Ends the run, and leaves its jobs and results for another."""
        self._waits_for_the_queue = once_queued
        self._is_leaving = self._scheduler.is_unwatched = True
        self._inbox.put(None)

    def remove_jobs(self) -> None:
        self._run.cancel()

    def wait(self) -> None:
        if threading.current_thread() is not self._thread:
            self._has_ended.wait()

    def _work(self, at_the_end: Callable[[], None]) -> None:
        try:
            with self._run:
                while not self._is_done():
                    self._handle_inbox()
                    self._start_calls()
                    self._explain_a_wait()
                    self._sender.note_busy(bool(self._open) or self._is_leaving)
                if self._is_leaving:
                    self._leave_the_rest()
                else:
                    self._follower.forget_the_empty()
            self._tell_of_space()
        except BaseException as error:
            if not self._open:
                raise
            for future in self.futures():
                future.end(None, error)
        finally:
            at_the_end()
            self._has_ended.set()

    def _tell_of_space(self) -> None:
        with Journal() as journal:
            run = journal.run(self._run.id)
        if run and (notice := space_notice(run)):
            _log.warning("%s", notice)

    def _is_done(self) -> bool:
        if not self._is_leaving:
            return self._is_closing and not (self._open or self._cancelled)
        if not self._waits_for_the_queue:
            return True
        if self._new or self._scheduler.is_holding_back:
            return False
        return self._run.status.are_queued([sent.task for sent in self._sender.under_way])

    def _leave_the_rest(self) -> None:
        self._sender.keep_all()
        self._run.close()
        for call in list(self._open):
            name = call.call.name
            text = f"This call was left on the pool. `CondorExecutor.load({name!r})` gets it."
            call.future.end(None, LeftOnThePoolError(text))

    def _handle_inbox(self) -> None:
        is_due = self._new or self._is_leaving or self._scheduler.is_holding_back
        news = [next_within(self._inbox, PAUSE_SECONDS if is_due else _OVERVIEW_SECONDS)]
        news += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for sent in filter(None, news):
            self._follower.finish(sent)

    def _start_calls(self) -> None:
        now, is_last = time.monotonic(), self._is_closing or self._is_leaving
        new = self._new.take(now, lambda first: self._scheduler.is_new(first.call), is_last)
        self._take_in(new or [])
        self._follower.cancel(_drained(self._cancelled))
        if new is not None:
            self._scheduler.start_calls(now)

    def _take_in(self, calls: list[OpenCall]) -> None:
        calls = [call for call in calls if call in self._open]
        self._sender.note_new(calls)
        self._scheduler.add(self._picker.pick_up(calls))

    def _explain_a_wait(self) -> None:
        if self._open and time.monotonic() >= self._overview_due:
            self._overview_due = time.monotonic() + _OVERVIEW_SECONDS
            if (why := self._run.status.overview().why) and why != self._why:
                self._why = why
                _log.warning("Waiting for a node. %s", why)


def next_within(inbox: SimpleQueue[Sent | None], seconds: float) -> Sent | None:
    """Python 3.11 may wait for ever if a thread stalls within `get(timeout)`, unless a plain try
    has come first. A `Queue` would not do, since a finalizer or a signal handler may put."""
    with suppress(Empty):
        return inbox.get_nowait()
    with suppress(Empty):
        return inbox.get(timeout=seconds)
    return None


def _drained(calls: deque[OpenCall]) -> list[OpenCall]:
    """Other threads may add to it meanwhile."""
    found = []
    while calls:
        found.append(calls.popleft())
    return found
