"""Asks the pool why a job has no node yet."""

import enum
from contextlib import suppress
from typing import NamedTuple

from condorctl_core.condor.analysis import Analysis, read_analysis
from condorctl_core.condor.collector import query_machines
from condorctl_core.condor.matching import unmet_prerequisite, unmet_request
from condorctl_core.condor.schedd import Schedd
from condorctl_core.condor.suitability import in_force
from condorctl_core.errors import RemoteError
from condorctl_core.model.prerequisites import in_words
from condorctl_core.model.records import JobId
from condorctl_core.model.task import Request
from condorctl_core.text import printable

_MOST_CONDITIONS = 5


class Kind(enum.Enum):
    NO_SLOTS = enum.auto()
    TOO_MUCH = enum.auto()
    SOFTWARE = enum.auto()
    CONDITIONS = enum.auto()
    REFUSED = enum.auto()
    BUSY = enum.auto()


class Obstacle(NamedTuple):
    kind: Kind
    text: str


def find_obstacle(schedd: Schedd, job_id: JobId, request: Request | None, arch: str) -> Obstacle:
    """`request` is None for a job that has a submit file of its own."""
    machines = query_machines(schedd.access_point)
    if not machines:
        return Obstacle(Kind.NO_SLOTS, "The pool shows no slots.")
    if request and (unmet := unmet_request(machines, request, arch)):
        return Obstacle(Kind.TOO_MUCH, unmet)
    if request and (unmet := unmet_prerequisite(machines, request, arch)):
        return Obstacle(Kind.SOFTWARE, unmet)
    analysis = Analysis()
    with suppress(RemoteError):
        command = schedd.command("condor_q", "-better-analyze", job_id)
        analysis = read_analysis(printable(schedd.run(command)), request is not None)
    if conditions := analysis.unmet or analysis.unmet_together:
        what = "this condition" if analysis.unmet else "these conditions together"
        listed = "; ".join(conditions[:_MOST_CONDITIONS])
        return Obstacle(Kind.CONDITIONS, f"No slot meets {what} at the moment: {listed}")
    if analysis.is_refused_by_machines:
        return Obstacle(Kind.REFUSED, "The machines that fit refuse the job by their own policy.")
    text = "Machines that fit are busy, or it is not your turn yet."
    if request and (prerequisites := in_force(request)):
        text += f" Not every machine fits: {in_words(prerequisites)}."
    return Obstacle(Kind.BUSY, text)
