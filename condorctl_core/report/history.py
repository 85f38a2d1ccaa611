"""A run as the journal remembers it, with all times on the laptop's clock."""

import enum
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path

from condorctl_core.commands.lookup import find, load_jobs
from condorctl_core.commands.tries import first_run
from condorctl_core.errors import UnknownJobError
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.endings import CANCELLED
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord


class Phase(enum.Enum):
    WAITING = "waiting"
    TRANSFERRING = "transferring"
    RUNNING = "running"
    UNKNOWN = "not recorded"


class Fate(enum.Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRIED = "retried"
    REMOVED = "removed"
    UNFINISHED = "unfinished"


# Upload, queue, input to the node, the job itself, output and download.
_PHASES = (Phase.TRANSFERRING, Phase.WAITING, Phase.TRANSFERRING, Phase.RUNNING, Phase.TRANSFERRING)


@dataclass(frozen=True)
class Span:
    phase: Phase
    start: float
    end: float


@dataclass(frozen=True)
class PastJob:
    """`last_tries` has, for each task that was tried again, how its last try ended."""

    job: Job
    spans: list[Span]
    last_tries: dict[int, Fate] = field(default_factory=dict)

    @property
    def rule(self) -> str:
        return self.job.tasks[0].name

    def seconds(self, phase: Phase) -> float:
        return sum(span.end - span.start for span in self.spans if span.phase is phase)

    def fate(self, task: TaskRecord) -> Fate:
        """Only a workflow judges its tasks. The end of another job is HTCondor's word."""
        record, progress = self.job.record, self.job.progress
        if task.replaced_because == CANCELLED:
            return Fate.REMOVED
        if task.replaced_because or record.replaced_by or task.position in self.last_tries:
            return Fate.RETRIED
        if task.delivered:
            return Fate.FAILED if task.failure else Fate.SUCCEEDED
        if self.job.left_the_queue and progress.state is State.HELD:
            return Fate.FAILED
        is_judged = record.dagman or record.exit_code is not None or record.signal
        if progress.state is State.EXITED and is_judged:
            return Fate.SUCCEEDED if progress.exit_code == 0 else Fate.FAILED
        return Fate.REMOVED if progress.state.is_final else Fate.UNFINISHED


@dataclass(frozen=True)
class History:
    """`jobs` are those that reached the queue, in the order in which they were made."""

    run: RunRecord
    jobs: list[PastJob]
    start: float
    end: float


def choose_run(journal: Journal, text: str | None, config_file: Path | None = None) -> str:
    """The id of the run that `text` names. Without, of this folder's latest, or else the latest."""
    if text is not None:
        return first_run(journal, find(journal, text, config_file).run).id
    here = os.getcwd()
    runs = journal.runs()
    runs.sort(key=lambda run: (run.folder == here, run.started), reverse=True)
    for run in runs:
        if any(record.job_id for record in _records(journal, run.id)):
            return first_run(journal, run).id
    raise UnknownJobError(
        "This machine has no record of a run. Submit a job or run a workflow first. "
        "`clean` forgets the runs that are over."
    )


def read_history(journal: Journal, run_id: str, now: float = 0) -> History:
    """Jobs with no recorded end last until `now`, or until the last thing that is known."""
    if not (run := journal.run(run_id)):
        raise UnknownJobError(f"The run {run_id} was forgotten by `clean`.")
    return make_history(run, load_jobs(journal, _records(journal, run_id)), now)


def has_open_nodes(journal: Journal, run_id: str) -> bool:
    """Whether some jobs of the run are a DAG's, so that only the access point knows their times."""
    return any(one.is_open and one.dagman for one in _records(journal, run_id))


def _with_packs_joined(jobs: Iterable[Job]) -> Iterable[Job]:
    """In a DAG, each task of a pack is on record as a job of its own."""
    joined: dict[object, Job] = {}
    for job in jobs:
        name = (job.dagman, job.record.job_id, job.progress.exit_code) if job.dagman else job.id
        joined.setdefault(name, replace(job, tasks=[])).tasks += job.tasks
    return joined.values()


def make_history(run: RunRecord, jobs: Iterable[Job], now: float = 0) -> History:
    jobs = [job for job in jobs if job.record.job_id and job.tasks and not job.is_dagman]
    jobs = sorted(_with_packs_joined(jobs), key=lambda job: job.record.created)
    # With late materialization, only a batch's first job is logged when it is submitted.
    submitted: dict[str, float] = {}
    for job in jobs:
        if (moment := job.progress.moments.get("submitted")) is not None:
            submitted[job.record.batch] = min(moment, submitted.get(job.record.batch, moment))
    past = [PastJob(job, _spans(job, submitted.get(job.record.batch))) for job in jobs]
    if run.kind != "existing":
        _note_last_tries(past)
    start = min([run.started, *(one.spans[0].start for one in past)])
    end = max([run.ended or run.started, now, *(one.spans[-1].end for one in past)])
    for one in past:
        if Fate.UNFINISHED in map(one.fate, one.job.tasks) and not one.job.progress.moments:
            one.spans.append(Span(Phase.UNKNOWN, one.spans[-1].end, end))
    return History(run, past, start, end)


def grouped(jobs: Sequence[PastJob], key: Callable[[PastJob], str]) -> dict[str, list[PastJob]]:
    groups: dict[str, list[PastJob]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def _note_last_tries(jobs: Sequence[PastJob]) -> None:
    """Under `--retries` a task fails, and then comes again with the same name and label."""
    latest: dict[tuple[str, str], tuple[float, Fate]] = {}
    for past in reversed(jobs):
        for task in past.job.tasks:
            fate, identity = past.fate(task), (task.name, task.label)
            if identity not in latest:
                latest[identity] = past.job.record.created, fate
                continue
            created, last_fate = latest[identity]
            if fate is Fate.RETRIED or (task.failure and task.delivered <= created):
                past.last_tries[task.position] = last_fate


def _records(journal: Journal, run_id: str) -> list[JobRecord]:
    return [*journal.jobs_of(run_id), *journal.later_tries(run_id)]


def _spans(job: Job, submitted: float | None) -> list[Span]:
    """The event log has whole seconds, by a clock that is set against ours at the submission."""
    moments, created = job.progress.moments, job.record.created
    queued = max(created, job.record.queued or 0)
    if "handed over" in moments:
        # Until DAGMan submitted it, it waited for other jobs and not for the pool.
        submitted = moments["submitted"]
        created = queued = queued + submitted - moments["handed over"]
    upload = Span(Phase.TRANSFERRING, created, queued)
    delivered = max(task.delivered for task in job.tasks)
    if submitted is None or not moments:
        return [upload, Span(Phase.UNKNOWN, queued, max(queued, delivered))]

    ended = max(moments.values())
    started = moments.get("started", ended)
    stopped = moments.get("stopped", ended)
    # An earlier try of an evicted job may have left its moment.
    stopped = stopped if stopped >= started else ended
    if "started" in moments:
        stopped = max(stopped, started + sum(task.seconds for task in job.tasks))
    marks = [moments.get("matched", started), started, stopped, max(stopped, ended)]
    shift = queued - submitted
    if delivered:
        shift = min(shift, delivered - marks[-1])
    times = [created, queued, *(mark + shift for mark in marks)]
    # A result that waited, for its batch or for a later run, was not on its way meanwhile.
    if job.record.owner == job.record.run:
        fetching = max(task.fetching for task in job.tasks)
        times[-1] += max(0, delivered - max(times[-1], fetching))
    bounds = pairwise(accumulate(times, max))
    return [Span(phase, *pair) for phase, pair in zip(_PHASES, bounds, strict=True)]
