"""Gives calls the results and the jobs that an earlier process has left for them."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from condorctl_core.errors import CondorctlError, TaskError
from condorctl_core.functions import reports
from condorctl_core.functions.following import OUTDATED, Follower
from condorctl_core.functions.futures import OpenCall, Sent
from condorctl_core.functions.saved import Batch
from condorctl_core.functions.sending import Sender
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.results import Traces
from condorctl_core.model.task import Command, Task
from condorctl_core.project.review.verdict import why_outdated
from condorctl_core.run.earlier_jobs import Given
from condorctl_core.run.run import Run
from condorctl_core.text import counted

_log = logging.getLogger(__name__)


class Picker:
    """What does not fit is left as it is, since it may be another script's."""

    def __init__(self, run: Run, sender: Sender, follower: Follower) -> None:
        self._run = run
        self._sender = sender
        self._follower = follower
        # By the calls' names and ids, the latest first.
        self._left: dict[str, dict[str, list[tuple[Batch, int]]]] = {}
        self._adopted: dict[Batch, tuple[Sent, Given | None]] = {}
        self._reports = lru_cache(maxsize=4)(reports.read)

    def pick_up(self, calls: Sequence[OpenCall]) -> list[OpenCall]:
        """Gives those for which there is nothing."""
        rest, adopted, count = dict.fromkeys(calls), list[Sent](), 0
        claims = defaultdict[tuple[Batch, int], dict[int, OpenCall]](dict)
        for call in calls:
            for batch, number in self._places_of(call):
                claims[batch, id(call.draft)][number] = call
        for (batch, _), claimed in claims.items():
            members = {number: call for number, call in claimed.items() if call in rest}
            if members and self._take(batch, members, adopted):
                count += sum(not call.place for call in members.values())
                for call in members.values():
                    del rest[call]
        if adopted:
            self._sender.submit(adopted, None)
        if count:
            _log.warning("Picked up %s that an earlier run has left.", counted(count, "call"))
        return list(rest)

    def _places_of(self, call: OpenCall) -> list[tuple[Batch, int]]:
        if call.place:
            return [(call.place.batch, call.place.number)]
        if (name := call.call.name) not in self._left:
            self._left[name] = places = defaultdict[str, list[tuple[Batch, int]]](list)
            left = self._sender.saved_calls(name).left
            for batch in sorted(left, key=lambda batch: -batch.plan.about["submitted"]):
                for number, call_id in enumerate(batch.ids):
                    if number not in batch.fetched:
                        places[call_id].append((batch, number))
        return self._left[name].get(call.call.id, [])

    def _take(self, batch: Batch, members: dict[int, OpenCall], adopted: list[Sent]) -> bool:
        lead = next(iter(members.values()))
        if batch.is_used_up:
            return False
        sent = self._sender.describe(batch, lead, lead.draft)
        if batch.arrival and (lead.place or not batch.arrival.has_saved):
            return self._take_result(sent, members)
        first, given = self._adopted.get(batch) or (sent, self._run.earlier.given_to(sent.task))
        if first.outcome and first not in self._sender.under_way:
            return False
        if not self._is_same(given, sent.task):
            if lead.place:
                sent.task = _only_to_adopt(sent.task)
                for call in members.values():
                    call.is_outdated = True
            # The run decides whether the checkpoint of a job that is gone still fits.
            elif given or not sent.task.checkpoint:
                return False
        if first is sent:
            if lead.place and not self._can_adopt(sent.task):
                gone = "This call's job was removed, or never queued. Submit it again."
                self._sender.end(members.values(), TaskError(gone))
                return True
            batch.forget_arrival()
            batch.belong_to(self._run.id)
            self._adopted[batch] = sent, given
            adopted.append(sent)
        self._sender.assign(first, members)
        return True

    def _take_result(self, sent: Sent, members: dict[int, OpenCall]) -> bool:
        batch, arrival = sent.batch, sent.batch.arrival
        assert arrival
        found = self._reports(batch.result)
        is_usable = not (arrival.failure or arrival.clash)
        if not sent.lead.place and not is_usable:
            self._sender.saved_calls(sent.task.name).note_fetched(batch, members)
            return False
        traces = Traces(listed=arrival.listed, told=arrival.told)
        created = arrival.given["created"] if arrival.given else 0
        outcome = Outcome(sent.draft.task, exit_code=0, traces=traces, created=created)
        is_same = (
            all(map(os.path.lexists, arrival.written))
            and self._is_same(arrival.given, sent.task)
            and not why_outdated(sent.draft, outcome)
        )
        if not (is_same or sent.lead.place):
            return False
        for call in members.values():
            call.is_outdated = not is_same
        batch.belong_to(self._run.id)
        self._sender.assign(sent, members)
        self._follower.hand_out(sent, members, found)
        return True

    def _is_same(self, given: Given | None, task: Task) -> bool:
        try:
            return given is not None and self._run.earlier.is_same_work(given, task)
        except CondorctlError:
            return False

    def _can_adopt(self, task: Task) -> bool:
        try:
            return self._run.earlier.can_adopt(task)
        except CondorctlError:
            return False


def _only_to_adopt(task: Task) -> Task:
    """If its job has to be repeated, the next one fails, since it would get today's files."""
    command = Command(f"echo '{OUTDATED}' >&2; exit 1")
    return replace(task, stages=((command,),), adopts_any=True)
