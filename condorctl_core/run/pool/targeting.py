"""Asks the balancer about a batch, with as few looks at the pool as will do."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from condorctl_core.condor.backoff import Backoff
from condorctl_core.condor.balancer import PlacedJob, place
from condorctl_core.condor.collector import query_machines
from condorctl_core.condor.matching import Needs, suit_only_undescribed_cards, unmet_condition
from condorctl_core.condor.slots import Machine
from condorctl_core.condor.suitability import in_force
from condorctl_core.errors import RemoteError
from condorctl_core.model.prepared import Submission
from condorctl_core.model.task import Request
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable

# A pool whose listing is slow is asked less often: this share of the time at most.
_QUERY_SHARE = 0.05
_ORDINARY_DISK_MB = 10 * 1024

_log = logging.getLogger(__name__)


class _Listing:
    """The pool's machines, as last seen."""

    def __init__(self, access_point: AccessPoint, asking: Backoff, only_with_gpus: bool) -> None:
        self._access_point = access_point
        self._asking = asking
        self._only_with_gpus = only_with_gpus
        self._machines: list[Machine] = []
        self._earliest = 0.0

    def look(self) -> list[Machine]:
        started = time.monotonic()
        if started >= max(self._asking.due, self._earliest):
            try:
                self._machines = query_machines(self._access_point, self._only_with_gpus)
            except RemoteError as error:
                # Jobs can do without a pin.
                _log.debug("The pool's slots are unknown: %s", error)
                self._machines = []
            now = time.monotonic()
            self._asking.note_question(now)
            self._earliest = now + (now - started) / _QUERY_SHARE
        return self._machines


class Targeting:
    def __init__(self, context: Context) -> None:
        self._context = context
        # What is free changes within a minute. Which machines there are changes slowly.
        self._with_gpus = _Listing(context.access_point, Backoff(5, 60), only_with_gpus=True)
        self._all = _Listing(context.access_point, Backoff(300, 3600), only_with_gpus=False)
        self._checked: set[tuple[Needs, str | None]] = set()
        self._only_undescribed: dict[tuple[object, ...], bool] = {}

    def pin(
        self, batch: Sequence[Submission], placed: Sequence[PlacedJob], finished: Sequence[str]
    ) -> list[Submission]:
        """Pin GPU jobs to the best free machines, and warn of requests that nothing can meet."""
        self._only_undescribed.clear()
        submissions = [self.for_its_software(self._with_somewhere_to_go(job)) for job in batch]
        requests, context = [submission.request for submission in submissions], self._context
        if any(map(_is_targeted, requests)):
            machines = self._with_gpus.look()
            pins = place(machines, requests, context.config, context.arch, placed, finished)
            submissions = [
                replace(submission, pin=pin)
                for submission, pin in zip(submissions, pins, strict=True)
            ]
        for submission in submissions:
            self._check(submission)
        return submissions

    def for_its_software(self, submission: Submission) -> Submission:
        """Choose the kind of node that can run it, or warn that there is none."""
        request = self._with_full_name(submission.request)
        if prerequisites := in_force(request):
            self._check(submission)
        if not (prerequisites and request.gpus.count):
            return submission
        question = prerequisites, request.machine
        if question not in self._only_undescribed:
            self._only_undescribed[question] = suit_only_undescribed_cards(
                *question, self._all.look(), self._context.arch
            )
        return replace(submission, on_undescribed_cards=self._only_undescribed[question])

    def _with_full_name(self, request: Request) -> Request:
        if not request.machine:
            return request
        return replace(request, machine=self._context.config.machine_name(request.machine))

    def _with_somewhere_to_go(self, submission: Submission) -> Submission:
        """If only the nodes that failed a task could run it, avoiding them would be a mere wait."""
        if not submission.avoid or not (machines := self._all.look()):
            return submission
        others = [machine for machine in machines if machine.name not in submission.avoid]
        if others and not unmet_condition(others, submission.request, self._context.arch):
            return submission
        return replace(submission, avoid=(), has_tried_all_nodes=True)

    def _check(self, submission: Submission) -> None:
        request, config = submission.request, self._context.config
        is_ordinary = (
            (request.cpus, request.gpus.count, request.machine) == (1, 0, None)
            and (request.memory_mb or 0) <= config.default_memory
            and (request.disk_mb or 0) <= _ORDINARY_DISK_MB
            and not in_force(request)
        )
        sizes = Needs.of(request), request.machine
        if is_ordinary or sizes in self._checked:
            return
        self._checked.add(sizes)
        named = self._with_full_name(request)
        if condition := unmet_condition(self._all.look(), named, self._context.arch):
            self._context.warn_once(
                (submission.name, "unmet"),
                f"{printable(submission.name)} cannot start now. {condition} "
                "It keeps waiting, because pools can grow.",
            )


def _is_targeted(request: Request) -> bool:
    return bool(request.gpus.count and request.gpus.auto_target and not request.machine)
