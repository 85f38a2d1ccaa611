"""Ends the futures of a batch that has ended, or lets its calls wait for another."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial, reduce
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions import reports
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.futures import OpenCall, Place, Sent, note_fetched
from condorctl_core.functions.on_node import ALONE, pickling
from condorctl_core.functions.on_node.pickling import Paths, Unpickler
from condorctl_core.functions.reports import Report
from condorctl_core.functions.results import Doubt, Reviewer
from condorctl_core.functions.saved import Arrival, Batch
from condorctl_core.functions.scheduling import Scheduler
from condorctl_core.functions.sending import Sender
from condorctl_core.functions.state.packing import Packer
from condorctl_core.functions.state.windows_values import LaptopPaths
from condorctl_core.model.outcome import Outcome
from condorctl_core.project.wording import Say
from condorctl_core.run.run import Run
from condorctl_core.text import titled

# A batch that has failed as a whole is cut into this many.
_PARTS = 8
OUTDATED = (
    "This call has to run again, but its files, variables or software have changed since it was "
    "submitted. Submit it again."
)


class Follower:
    def __init__(
        self,
        run: Run,
        drafter: Drafter,
        packer: Packer,
        sender: Sender,
        scheduler: Scheduler,
        say: Say,
    ) -> None:
        self._run = run
        self._packer = packer
        self._sender = sender
        self._scheduler = scheduler
        self._reviewer = Reviewer(drafter, run.id, say)
        # The futures that have no value, and so need not be asked for one.
        self._empty: list[Place] = []

    def finish(self, sent: Sent) -> None:
        assert sent.outcome
        function = self._scheduler.function_of(sent.lead.call)
        function.under_way.discard(sent)
        del self._sender.under_way[sent]
        if sent.outcome.cancelled():
            self._drop(sent)
            if sent.is_recalled:
                self._run_again(sent.calls.values())
            else:
                for call in sent.calls.values():
                    call.future.cancel()
                    self._close(call)
        elif error := sent.outcome.exception():
            # The run cannot go on, and its jobs stay for the next.
            self._sender.end(sent.calls.values(), error)
        else:
            try:
                self._settle(sent, sent.outcome.result())
            except Exception as error:  # noqa: BLE001 - it fails these calls, and no others
                self._sender.end(sent.calls.values(), error)
            else:
                self._run.release(sent.task)
        # The run keeps it to its end.
        sent.calls = {}

    def _settle(self, sent: Sent, outcome: Outcome) -> None:
        function, calls = self._scheduler.function_of(sent.lead.call), sent.calls.values()
        found = reports.read(sent.batch.result)
        given = self._run.earlier.given_now(sent.task)
        verdict = self._reviewer.settle(sent, outcome, found, given)
        if isinstance(verdict, Arrival):
            sent.batch.note_arrival(verdict)
            function.measured.are_apart |= bool(verdict.written)
            for report in found.values():
                function.measured.note(report)
            self.hand_out(sent, sent.calls, found)
            return
        self._drop(sent)
        if verdict is Doubt.WROTE:
            function.measured.are_apart = True
        elif verdict is Doubt.FAILED:
            for call in calls:
                call.most_in_a_batch = math.ceil(sent.batch.size / _PARTS)
        else:
            sent.lead.draft, sent.lead.released = verdict, None
        self._run_again(calls)

    def hand_out(
        self, sent: Sent, calls: Mapping[int, OpenCall], found: Mapping[int, Report]
    ) -> None:
        """For some calls of a batch that has arrived."""
        batch, arrival, lead = sent.batch, sent.batch.arrival, sent.lead
        assert arrival
        saved = self._sender.saved_calls(lead.call.name)
        scouting = self._scheduler.function_of(lead.call).scouting
        reports.echo_streams(arrival, without=found.get(0, {}).get("traceback", ""))
        paths = lead.released.paths if lead.released else LaptopPaths(lead.draft.in_tree)
        unused = []
        with ExitStack() as stack:
            stream = cache(lambda: stack.enter_context(batch.result.open("rb")))
            classes = cache(partial(self._classes, batch))

            def load(start: int) -> Any:
                stream().seek(start)
                return Unpickler(stream(), paths, classes()).load()

            for number, call in calls.items():
                report = found.get(number, {})
                if call.future.done() or (not arrival.failure and _has_not_ended(report)):
                    call.most_in_a_batch = 1 if report else max(1, batch.size // 2)
                    unused.append(number)
                    continue
                title = titled(call.call.name, call.call.label, {})
                if call.wants_value:
                    received = reports.receive(title, report, arrival, load, batch.result)
                else:
                    received = reports.summary(title, report, arrival)
                if not (received.is_unloaded or arrival.has_saved):
                    call.future.place = Place(saved, batch, number)
                    if received.value is None:
                        self._empty.append(call.future.place)
                scouting.note_end(received.error is None, received.fault)
                self._sender.open_calls.pop(call, None)
                call.future.end(received.value, received.error)
        saved.note_fetched(batch, unused)
        self._run_again([calls[number] for number in unused])

    def _classes(self, batch: Batch) -> dict[bytes, type]:
        """Those of another process's batch are found by their names, or else in its pickles."""
        known = self._packer.classes()
        if not batch.is_earlier:
            return known
        by_name = {kind.__qualname__: kind for kind in known.values()}
        classes: dict[bytes, Any] = {}
        for key, name in batch.plan.classes.items():
            with suppress(AttributeError):
                script = sys.modules["__main__"]
                classes[key.encode()] = by_name.get(name) or reduce(
                    getattr, name.split("."), script
                )
        if len(classes) < len(batch.plan.classes):
            return _classes_in(batch) | classes
        return classes

    def cancel(self, calls: Sequence[OpenCall]) -> None:
        """The others of their batches start again."""
        for call in calls:
            sent = call.sent
            if not (sent and sent in self._sender.under_way):
                self._close(call)
            elif sent.outcome and len(sent.calls) == sent.batch.size - len(sent.batch.fetched):
                sent.is_recalled = True
                sent.outcome.cancel()

    def forget_the_empty(self) -> None:
        """A script that has come to its end is not waiting for None, nor for an exception."""
        note_fetched(self._empty)

    def _run_again(self, calls: Iterable[OpenCall]) -> None:
        for call in calls:
            call.sent = None
            if call.future.done():
                self._close(call)
            elif call.is_outdated:
                self._sender.end([call], TaskError(OUTDATED))
            else:
                self._scheduler.function_of(call.call).waiting[call] = None

    def _close(self, call: OpenCall) -> None:
        function = self._scheduler.function_of(call.call)
        self._sender.open_calls.pop(call, None)
        function.waiting.pop(call, None)
        function.scouting.scouts.discard(call)

    def _drop(self, sent: Sent) -> None:
        saved, batch = self._sender.saved_calls(sent.lead.call.name), sent.batch
        if sent.lead.place:
            # Calls that were loaded have their large pieces only there.
            saved.note_fetched(batch, range(batch.size))
        # A checkpoint is only found by the very task that has left it.
        elif not (sent.task.checkpoint and sent.outcome and sent.outcome.cancelled()):
            saved.drop(batch)


def _has_not_ended(report: Report) -> bool:
    return bool(report.get("ending", ALONE) == ALONE)


def _classes_in(batch: Batch) -> dict[bytes, type]:
    order, classes = batch.plan.order, dict[bytes, type]()
    shared: dict[bytes, Any] = {b"main": {"__name__": "__main__"}}
    for pieces in order["function"], *(arguments for _, arguments in order["calls"]):
        with suppress(Exception):
            classes |= pickling.load(pieces, batch.folder, Paths(), shared)[-1]
    return classes
