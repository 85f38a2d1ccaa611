"""Saves batches, gives their tasks to the run, and knows which calls and batches are open."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from condorctl_core.functions import calls, tasks
from condorctl_core.functions.futures import OpenCall, Sent
from condorctl_core.functions.saved import Batch, Plan, SavedCalls
from condorctl_core.functions.state.packing import Packer
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.model.task import Request
from condorctl_core.run.run import Run


class Sender:
    """Files come to folders in `scratch`. Any thread may call `on_end`."""

    def __init__(
        self,
        run: Run,
        packer: Packer,
        saved_calls: Callable[[str], SavedCalls],
        scratch: Path,
        on_end: Callable[[Sent], None],
    ) -> None:
        self.open_calls: dict[OpenCall, None] = {}
        self.under_way: dict[Sent, None] = {}
        self.saved_calls = saved_calls
        self._run = run
        self._packer = packer
        self._folders = (scratch / str(number) for number in itertools.count())
        self._on_end = on_end
        self._batches = defaultdict[str, set[Batch]](set)
        self._earlier_labels = run.earlier.labels()

    def note_new(self, new: Sequence[OpenCall]) -> None:
        """A listing must show how many there are, though some may never be sent."""
        last = {call.call.name: call.call.label for call in new if not call.place}
        for name, label in last.items():
            self.saved_calls(name).note_places([(label, None, 0)])

    def new(self, members: Sequence[OpenCall], draft: CallDraft, how: Mapping[str, object]) -> Sent:
        """`how` goes into the node's order."""
        lead = members[0].call
        # A checkpoint is found by its task's label, which so must not depend on a position.
        label = lead.id if lead.needs.checkpoint else lead.label
        label += f"-{members[-1].call.label}" if len(members) > 1 else ""
        batch_calls = [member.call for member in members]
        files = calls.files_of(batch_calls)
        classes = {
            name.decode(): kind.__qualname__ for name, kind in self._packer.classes().items()
        }
        order = {**calls.order_of(batch_calls), **how}
        plan = Plan(label, order, sorted(files), classes, calls.about(batch_calls))
        if loaded_from := members[0].place:
            plan.classes = loaded_from.batch.plan.classes
        batch = self.saved_calls(lead.name).add(
            plan, files, self._run.id, lambda label: (lead.name, label) in self._earlier_labels
        )
        if loaded_from:
            batch.is_earlier = True
            loaded_from.saved.keep([batch])
        sent = self.describe(batch, members[0], draft)
        self.assign(sent, dict(enumerate(members)))
        return sent

    def describe(self, batch: Batch, lead: OpenCall, draft: CallDraft) -> Sent:
        draft, folder = draft.for_call(lead.call), next(self._folders)
        if batch.size > 1:
            wildcards = batch.plan.about["wildcards"]
            draft = replace(draft, clues=replace(draft.clues, wildcards=wildcards))
        task = lead.released.task if lead.released else tasks.task_of(batch, lead.call, draft)
        return Sent(batch, lead, draft, tasks.with_results(task, batch.result, folder), folder)

    def assign(self, sent: Sent, members: Mapping[int, OpenCall]) -> None:
        name = sent.lead.call.name
        sent.calls |= members
        for member in members.values():
            member.sent = sent
        self._batches[name].add(sent.batch)
        places = ((member.call.label, sent.batch, number) for number, member in members.items())
        self.saved_calls(name).note_places(places)

    def submit(self, batches: Sequence[Sent], hint: Callable[[Request], Request] | None) -> None:
        for sent in batches:
            if hint:
                sent.task = replace(sent.task, request=hint(sent.task.request))
            sent.has_started = partial(self._run.status.has_started, sent.task)
            self.under_way[sent] = None
        outcomes = self._run.submit_all([(sent.task, None) for sent in batches])
        for sent, outcome in zip(batches, outcomes, strict=True):
            sent.outcome = outcome
            outcome.add_done_callback(partial(self._note_end, sent))

    def _note_end(self, sent: Sent, _: object) -> None:
        self._on_end(sent)

    def end(self, ended: Iterable[OpenCall], error: BaseException) -> None:
        for call in ended:
            self.open_calls.pop(call, None)
            call.future.end(None, error)

    def note_busy(self, is_busy: bool) -> None:
        for name in self._batches:
            self.saved_calls(name).note_busy(is_busy)

    def keep_all(self) -> None:
        for name, batches in self._batches.items():
            self.saved_calls(name).keep(batches)
