"""The jobs that earlier runs of a project left behind, and which of them a new task can adopt."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from condorctl_core.dag.recognition import note_delivery
from condorctl_core.journal import Journal
from condorctl_core.liveness import is_alive
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.janitor import Closing
from condorctl_core.pipeline.job import Job, Ticket
from condorctl_core.pipeline.likeness import difference
from condorctl_core.pipeline.queuer import resolve_receipt
from condorctl_core.pipeline.staging import request_fingerprint
from condorctl_core.task import Request
from condorctl_core.text import counted, printable

_log = logging.getLogger(__name__)


def abandoned_runs(journal: Journal, pool: str, project: str) -> list[RunRecord]:
    """The project's runs whose process is gone and that still have open jobs, oldest first."""
    runs = journal.find(RunRecord, kind="workflow", pool=pool, project=project) if project else []
    left = [run for run in runs if journal.find(JobRecord, owner=run.id, is_open=True)]
    return sorted((run for run in left if not is_alive(run.id)), key=lambda run: run.started)


class Orphans:
    """Those with this run's goal become its own at once, and others when a task asks for them.

    So two new runs never both adopt a job, and an unrelated run keeps none from its real heir.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.jobs: list[Job] = []
        self._by_identity: dict[tuple[str, str], list[tuple[Job, TaskRecord]]] = {}
        journal, run = context.journal, context.run
        with journal.transaction():
            for earlier in abandoned_runs(journal, run.pool, run.project):
                if earlier.schedd != run.schedd:
                    continue
                for record in journal.find(JobRecord, owner=earlier.id, is_open=True):
                    record.goal = earlier.goal if record.goal is None else record.goal
                    if record.goal == run.goal:
                        record.owner = run.id
                    tasks = journal.find(TaskRecord, job=record.id)
                    self.jobs.append(Job(record, sorted(tasks, key=lambda task: task.position)))
            journal.save(job.record for job in self.jobs)
        self._children: dict[str, list[Job]] = {}
        for job in self.jobs:
            for parent in job.record.parents:
                self._children.setdefault(parent, []).append(job)
            for task in job.tasks:
                if task.is_open:
                    self._by_identity.setdefault((task.name, task.label), []).append((job, task))

    def settle(self) -> None:
        """Learn what became of submissions whose answer was never recorded."""
        batches: dict[str, list[JobRecord]] = {}
        for job in self.jobs:
            if job.record.batch and job.record.job_id is None:
                batches.setdefault(job.record.batch, []).append(job.record)
        schedd = self._context.schedd
        for batch, records in batches.items():
            resolve_receipt(schedd, schedd.settle(batch), records)
            self._context.journal.save(records)

    def has_job_for(self, name: str, label: str) -> bool:
        return (name, label) in self._by_identity

    def would_adopt(self, ticket: Ticket, only_ended: bool) -> bool:
        candidates = self._by_identity.get((ticket.task.name, ticket.task.label), [])
        if only_ended:
            candidates = [(job, record) for job, record in candidates if not job.is_queued]
        return any(not self._objection(job, record, ticket) for job, record in candidates)

    def claim(self, ticket: Ticket) -> tuple[bool, list[Closing]]:
        """Attach the ticket to its earlier job if that will do. Also give what it outdates."""
        task = ticket.task
        is_adopted = False
        outdated: list[Closing] = []
        for job, record in self._by_identity.pop((task.name, task.label), []):
            if not record.is_open or not self._take_over(job):
                continue
            cause = "the task has two jobs" if is_adopted else self._objection(job, record, ticket)
            if cause is None:
                is_adopted = True
                ticket.attempt = record.attempt
                ticket.attach(job, record)
                job.waiting[record.position] = ticket
                continue
            if job.record.job_id:
                title = printable(task.title)
                _log.warning("%s does not adopt job %s: %s.", title, job.record.job_id, cause)
            record.replaced_because = cause
            outdated += [(job, [record]), *self._outdate_descendants(job)]
        return is_adopted, outdated

    def note_delivery(self, ticket: Ticket) -> None:
        """Let the later jobs of a DAG be recognised by what this one has delivered."""
        if ticket.job and ticket.made and (children := self._children.get(ticket.job.id)):
            takers = [child.tasks[0] for child in children]
            note_delivery(takers, ticket.job.id, ticket)
            self._context.journal.save(takers)

    def _outdate_descendants(self, job: Job) -> list[Closing]:
        outdated: list[Closing] = []
        waiting = self._children.pop(job.id, [])
        while waiting:
            child = waiting.pop()
            waiting += self._children.pop(child.id, [])
            if (record := child.tasks[0]).is_open and not child.waiting and self._take_over(child):
                record.is_open, record.replaced_because = False, "an input is made anew"
                outdated.append((child, [record]))
        return outdated

    def _take_over(self, job: Job) -> bool:
        journal, run_id = self._context.journal, self._context.run.id
        if job.record.owner == run_id:
            return True
        with journal.transaction():
            if not journal.find(JobRecord, id=job.id, owner=job.record.owner, is_open=True):
                return False
            job.record.owner, job.record.goal = run_id, self._context.run.goal
            journal.save([job.record])
        return True

    def spent(self) -> list[Closing]:
        """Jobs whose results were used, but that were not tidied away."""
        is_open = {job: any(task.is_open for task in job.tasks) for job in self.jobs}
        needed = {job.dagman for job in self.jobs if is_open[job] and job.is_queued}
        return [(job, []) for job in self.jobs if not is_open[job] and job.id not in needed]

    def give_up_unclaimed(self, closing: Sequence[Closing]) -> list[Closing]:
        """When a run is complete: what no task has asked for, from runs with this run's goal."""
        self.settle()
        left = [one for own in self._by_identity.values() for one in own if one[1].is_open]
        own = [(job, [task]) for job, task in left if job.record.owner == self._context.run.id]
        if started := sum(job.record.job_id is not None for job, _ in own):
            _log.warning("Dropping %s that this run no longer needed.", counted(started, "task"))
        if others := len(left) - len(own):
            _log.warning(
                "%s of an earlier run with other targets or settings were left alone. "
                "`condorctl-core queue` lists them.",
                counted(others, "task"),
            )
        # DAGMan's own job is spent once all its nodes are.
        for task in (task for _, tasks in (*closing, *own) for task in tasks):
            task.is_open = False
        return [*own, *self.spent()]

    def _objection(self, job: Job, record: TaskRecord, ticket: Ticket) -> str | None:
        state = job.progress.state
        if not job.was_submitted or state is State.SKIPPED or not record.is_open:
            return "it was never submitted"
        request, granted = ticket.task.request, job.record.granted
        is_alike = _was_asked(record, request, [None, granted["memory"]], [None, granted["disk"]])
        if cause := difference(job, record, ticket, self._context.config, is_alike):
            return cause
        if state is State.REMOVED:
            return "it was removed"
        # In a DAG, sizes that follow from the inputs were left to the defaults.
        sizes: list[int | None] = [None] if job.dagman else []
        is_waiting = state in (State.IDLE, State.HELD, State.BLOCKED)
        if is_waiting and not _was_asked(record, request, sizes, sizes):
            return "it still waits, and the request has changed"
        return None


def _was_asked(
    record: TaskRecord, request: Request, memories: list[int | None], disks: list[int | None]
) -> bool:
    """Whether the record has this request, with its own sizes or any of those."""
    return any(
        record.request == request_fingerprint(replace(request, memory_mb=memory, disk_mb=disk))
        for memory in (request.memory_mb, *memories)
        for disk in (request.disk_mb, *disks)
    )
