"""The folders of jobs that have not succeeded: which are kept, for whom, and when they go."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from condorctl_core.model.job import Job
from condorctl_core.model.prepared import Predecessor, PreparedTask
from condorctl_core.model.records import TaskRecord
from condorctl_core.model.reuse import OTHER_KEY
from condorctl_core.run.machine.state import RunState


def inherit(state: RunState, jobs: Iterable[Job]) -> None:
    for job in sorted(jobs, key=lambda job: job.record.created):
        for record in (record for record in job.tasks if record.has_remains):
            state.kept_folders.setdefault((record.name, record.label), []).append((job, record))


def keep(state: RunState, job: Job, record: TaskRecord) -> Iterator[TaskRecord]:
    """For a task that is being closed. Gives the earlier records that this changes."""
    has_succeeded = record.delivered and not (record.failure or record.replaced_because)
    if has_succeeded or not job.was_submitted or not (record.failure or job.record.checkpoints):
        return
    # A checkpoint that this job has not taken over stays, in case an edit is undone.
    yield from _drop(
        state,
        record,
        spared={
            other.id
            for other, _ in state.kept_folders.get((record.name, record.label), ())
            if other.record.checkpoints and other.id != job.record.predecessor
        },
    )
    record.has_remains = True
    state.kept_folders.setdefault((record.name, record.label), []).append((job, record))


def drop_all(state: RunState, record: TaskRecord) -> list[TaskRecord]:
    """The task has succeeded. Gives the records that this changes."""
    return list(_drop(state, record, spared=set()))


def predecessor(
    state: RunState, prepared: PreparedTask, differences: Mapping[str, str | None]
) -> Predecessor | None:
    """The latest job whose work the task can go on with, or else one whose work it cannot use.

    `differences` are by the ids of the jobs that the task was compared with.
    """
    task, found = prepared.task, []
    # A task that goes to DAGMan has not closed the jobs that it does not adopt.
    unclosed = state.adoptable.get((task.name, task.label), ())
    earlier = [*state.kept_folders.get((task.name, task.label), ()), *unclosed]
    for job, record in sorted(earlier, key=lambda pair: -pair[0].record.created):
        is_retried = task.is_retry and state.owns(job)
        if task.checkpoint and job.record.checkpoints:
            by_key = None if record.key == prepared.key else OTHER_KEY
            difference = None if is_retried else differences.get(job.id, by_key)
            found.append(Predecessor(replace(job.record), replace(record), difference))
        elif is_retried and record.has_saved:
            found.append(Predecessor(replace(job.record), replace(record)))
    return min(found, key=lambda candidate: bool(candidate.difference), default=None)


def _drop(state: RunState, of: TaskRecord, spared: set[str]) -> Iterator[TaskRecord]:
    for job, record in state.kept_folders.pop((of.name, of.label), ()):
        # Another run may take over a job that is open and not ours.
        if job.id in spared or (job.record.is_open and not state.owns(job)):
            state.kept_folders.setdefault((of.name, of.label), []).append((job, record))
            continue
        record.has_remains = False
        yield record
        if not any(task.is_open or task.has_remains for task in job.tasks):
            state.dropped.add(job.id)
