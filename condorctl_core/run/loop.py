"""Feeds the machine its messages, writes the journal, and hands on the other actions.

One thread does that at a time: the loop's own, and before its start or after its stop the caller's.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from condorctl_core.laptop.journal import Journal
from condorctl_core.run.machine.actions import Action, GiveUp, Save, SaveUnlessTaken, TakeOver
from condorctl_core.run.machine.handling import handle
from condorctl_core.run.machine.messages import Failed, Message, TakenOver
from condorctl_core.run.machine.state import RunState

_T = TypeVar("_T")


class Loop:
    def __init__(self, state: RunState, journal: Journal, do: Callable[[Action], None]) -> None:
        self._state = state
        self._journal = journal
        self._do = do
        self._inbox: SimpleQueue[Message | Callable[[], None]] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="condorssh loop", daemon=True)
        self._lock = threading.Lock()
        self._is_running = False

    def post(self, message: Message) -> None:
        self._inbox.put(message)

    def ask(self, question: Callable[[RunState], _T]) -> _T:
        """On the loop's thread, once all that was posted before is handled."""
        answer: Future[_T] = Future()
        with self._lock:
            is_elsewhere = self._is_running and threading.current_thread() is not self._thread
            if is_elsewhere:
                self._inbox.put(partial(self._answer, question, answer))
        return answer.result() if is_elsewhere else question(self._state)

    def start(self) -> None:
        self._is_running = True
        self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._is_running = False
            self._inbox.put(lambda: None)
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join()

    def work_off(self, *messages: Message) -> None:
        """In the caller's thread: these, all that were posted, and all that follow from them."""
        for message in messages:
            self.post(message)
        while not self._inbox.empty():
            self._handle_waiting()

    def _work(self) -> None:
        while self._is_running or not self._inbox.empty():
            try:
                self._handle_waiting()
            except Exception as error:  # noqa: BLE001 - handed on, or the run would wait for ever
                self.post(Failed(error))
                # A write that failed may have taken the first `GiveUp` with it.
                if self._state.error:
                    self._do(GiveUp(self._state.error))

    def _handle_waiting(self) -> None:
        """All messages that have piled up share one write to the journal."""
        actions: list[Action] = []
        item = self._inbox.get()
        for _ in range(self._inbox.qsize()):
            if callable(item):
                break
            actions += handle(self._state, item)
            item = self._inbox.get()
        try:
            self._perform(actions if callable(item) else [*actions, *handle(self._state, item)])
        finally:
            if callable(item):
                item()

    def _perform(self, actions: Sequence[Action]) -> None:
        saves = (action for action in actions if isinstance(action, Save))
        if records := {id(record): record for save in saves for record in save.records}:
            self._journal.save(records.values())
        for action in actions:
            if isinstance(action, TakeOver):
                won = self._journal.save_unless_taken(action.changes)
                self.post(TakenOver([job for job, *_ in action.changes if job in won]))
            elif isinstance(action, SaveUnlessTaken):
                self._journal.save_unless_taken(action.changes)
            elif not isinstance(action, Save):
                self._do(action)

    def _answer(self, question: Callable[[RunState], _T], answer: Future[_T]) -> None:
        try:
            answer.set_result(question(self._state))
        except Exception as error:  # noqa: BLE001 - handed on to whoever asked
            answer.set_exception(error)
