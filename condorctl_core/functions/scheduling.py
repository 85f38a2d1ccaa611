"""Decides when the waiting calls of a function go, and with which others."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from condorctl_core.errors import TaskError
from condorctl_core.functions.calls import Call
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.futures import OpenCall, Sent
from condorctl_core.functions.sending import Sender
from condorctl_core.functions.sizing import Measurements
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.model import scouts
from condorctl_core.model.scouts import Pack, Scouting
from condorctl_core.model.task import Request
from condorctl_core.run.run import Run
from condorctl_core.text import printable, titled
from condorctl_core.units import MB

# Until some have succeeded, no more are under way, so that the rest can still be packed.
_MOST_UNMEASURED = 1000
# One success is enough to size batches, but a call may be unusually slow.
_FIRST_SCOUTS = 2
_MOST_ARGUMENT_BYTES = 100 * MB


@dataclass
class Function:
    """The calls of one name and version."""

    scouting: Scouting
    waiting: dict[OpenCall, None] = field(default_factory=dict)
    under_way: set[Sent] = field(default_factory=set)
    measured: Measurements = field(default_factory=Measurements)


class Scheduler:
    """Once it `is_unwatched`, nobody will be there to give handed-back calls other jobs."""

    def __init__(
        self, run: Run, drafter: Drafter, sender: Sender, may_decide: bool, most_jobs: int | None
    ) -> None:
        self.is_unwatched = False
        self._status = run.status
        self._drafter = drafter
        self._sender = sender
        self._may_decide = may_decide
        self._most_jobs = most_jobs
        self._functions: dict[tuple[str, str], Function] = {}

    @property
    def is_holding_back(self) -> bool:
        return any(function.waiting for function in self._functions.values())

    def is_new(self, call: Call) -> bool:
        return self._may_decide and (call.name, call.version) not in self._functions

    def function_of(self, call: Call) -> Function:
        if (kind := (call.name, call.version)) not in self._functions:
            self._functions[kind] = Function(Scouting(0))
        return self._functions[kind]

    def add(self, calls: Iterable[OpenCall]) -> None:
        for call in calls:
            function = self.function_of(call.call)
            # In a notebook, the fault may have been mended since.
            if not (function.waiting or function.under_way) and function.scouting.common_fault:
                function.scouting = Scouting(0)
            function.waiting[call] = None

    def start_calls(self, now: float) -> None:
        for (name, version), function in self._functions.items():
            if not function.waiting:
                continue
            function.scouting.began = function.scouting.began or now
            if self._may_decide and function.scouting.common_fault:
                self._refuse(function)
                continue
            if self._may_decide and function.measured.may_share:
                self._submit(function, self._batches(name, function), Pack(1))
            if function.waiting and (calls := self._admitted(name, function, now)):
                if not function.scouting.is_over:
                    function.scouting.scouts.update(calls)
                tasks = [self._new(function, [call], self._redrafted(call)) for call in calls]
                self._submit(function, tasks, self._pack(name, version, len(calls)))

    def _admitted(self, name: str, function: Function, now: float) -> list[OpenCall]:
        scouting, waiting = function.scouting, function.waiting
        is_a_handful = len(scouting.scouts) + len(waiting) <= scouts.HANDFUL
        if not self._may_decide or is_a_handful:
            return list(waiting)
        calls = scouting.admit(waiting, now, partial(self._status.is_running, name))
        if not scouting.is_over:
            most = scouts.SCOUTS if scouting.successes or scouting.faults else _FIRST_SCOUTS
            # A scout that waits for its turn tells nothing.
            return calls[: max(0, min(most, self._most_jobs or most) - len(function.under_way))]
        if scouting.successes < scouts.ENOUGH_SUCCESSES and not self.is_unwatched:
            return calls[: max(0, _MOST_UNMEASURED - len(function.under_way))]
        return calls

    def _batches(self, name: str, function: Function) -> list[Sent | None]:
        groups = defaultdict[Hashable, list[OpenCall]](list)
        for waiting in function.waiting:
            call = waiting.call
            if waiting.most_in_a_batch > 1 and call.needs.may_share and not waiting.released:
                groups[call.setup, id(waiting.draft), waiting.most_in_a_batch].append(waiting)
        batches = []
        for group in groups.values():
            lead, size = group[0], 1
            if len(group) > scouts.HANDFUL:
                slots = partial(self._slots, name)
                size = function.measured.batch_size(len(group), self._most_jobs, slots)
                size = min(size, lead.most_in_a_batch)
            if size > 1 and (draft := self._redrafted(lead)).is_for_any_arguments:
                batches += [self._new(function, part, draft) for part in _cut(group, size)]
        return batches

    def _slots(self, name: str) -> int:
        known = self._status.experience(name)
        return self._status.slots_for(known.cpus, known.granted_mb) if known else 0

    def _redrafted(self, call: OpenCall) -> CallDraft:
        """It gets what other calls have turned out to need while it waited, if that can be had."""
        with suppress(TaskError, OSError):
            call.draft = self._drafter.draft(call.call, call.draft)
        return call.draft

    def _new(self, function: Function, calls: list[OpenCall], draft: CallDraft) -> Sent | None:
        how: dict[str, object] = {}
        if len(calls) > 1:
            limits = {} if self.is_unwatched else function.measured.limits(len(calls))
            how = {"limits": limits, "imports": function.measured.imported}
        for call in calls:
            del function.waiting[call]
        try:
            return self._sender.new(calls, draft, how)
        except OSError as error:
            function.scouting.scouts.difference_update(calls)
            self._sender.end(calls, TaskError(f"The call cannot be saved: {printable(str(error))}"))
            return None

    def _pack(self, name: str, version: str, ready: int) -> Pack:
        status = self._status
        known = scouts.measured(status.experience(name), version) if self._may_decide else None
        return scouts.pack_for(known, ready, self._most_jobs, status.slots_for)

    def _submit(self, function: Function, made: list[Sent | None], pack: Pack) -> None:
        more_to_come = bool(function.waiting or self._most_jobs) and not self.is_unwatched

        def hinted(request: Request) -> Request:
            request = replace(request, more_to_come=more_to_come)
            if pack.size == 1 or request.gpus.count:
                return request
            seconds = None if self.is_unwatched else pack.seconds
            return replace(request, pack=pack.size, pack_seconds=seconds)

        if batches := [sent for sent in made if sent]:
            function.under_way.update(batches)
            self._sender.submit(batches, hinted)

    def _refuse(self, function: Function) -> None:
        calls, function.waiting = function.waiting, {}
        for call in calls:
            text = (
                f"{printable(titled(call.call.name, call.call.label, {}))} was not queued, since "
                f"the first calls all failed in the same way: {function.scouting.common_fault}"
            )
            self._sender.end([call], TaskError(text))


def _cut(calls: list[OpenCall], size: int) -> list[list[OpenCall]]:
    """An argument that several calls have counts once."""
    parts: list[list[OpenCall]] = [[]]
    pieces, total = set[str](), 0
    for call in calls:
        if len(parts[-1]) == size or total > _MOST_ARGUMENT_BYTES:
            parts.append([])
            pieces, total = set(), 0
        parts[-1].append(call)
        for name, file in call.call.arguments.files.items():
            if name not in pieces and len(parts[-1]) > 1:
                with suppress(OSError):
                    total += file.stat().st_size
            pieces.add(name)
    return parts
