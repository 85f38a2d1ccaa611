"""Gives up single tasks. Their jobs go, and the other tasks of such a pack get new ones.

A cancelled task stays wherever it is, and ends when it is next to be planned.
"""

from collections import deque
from collections.abc import Iterable

from condorctl_core.model.endings import CANCELLED
from condorctl_core.run.machine import closing
from condorctl_core.run.machine.actions import Actions
from condorctl_core.run.machine.state import JobState, RunState, TaskState

_CAUSE_FOR_THE_OTHERS = "another task of its pack was cancelled"


def cancel(state: RunState, task: TaskState) -> Actions:
    task.is_cancelled = not task.has_ended
    if task.job:
        yield from recall(state, [task.job])


def recall(state: RunState, jobs: Iterable[JobState]) -> Actions:
    """Close those that have a cancelled task, unless a worker is sending or submitting them."""
    unwanted = [
        job
        for job in dict.fromkeys(jobs)
        if any(task.is_cancelled for task in job.waiting.values())
        if job.was_submitted or (job.is_sent and job.record.batch not in state.unanswered)
        # A DAG goes on: it was detached on purpose.
        if not job.dagman
    ]
    if unqueued := {job for job in unwanted if not job.was_submitted}:
        state.sent = [job for job in state.sent if job not in unqueued]
        groups = ([job for job in group if job not in unqueued] for group in state.groups)
        state.groups = deque(filter(None, groups))
    for job in unwanted:
        state.idle.discard(job)
        job.successors += job.waiting.values()
        for record in (record for record in job.tasks if record.is_open):
            task = job.waiting.get(record.position)
            record.replaced_because = (
                CANCELLED if task and task.is_cancelled else _CAUSE_FOR_THE_OTHERS
            )
    yield from closing.withdraw(state, unwanted, is_urgent=True)


def close_the_cancelled(state: RunState) -> Actions:
    """At the run's end, for those that a worker still had."""
    closings: list[closing.Closing] = []
    for task in (task for task in state.tasks.values() if task.is_cancelled):
        job, record = task.job, task.record
        if job and record and not (job.dagman or job.record.batch in state.unanswered):
            record.replaced_because = CANCELLED
            closings.append((job, [record]))
    yield from closing.close(state, closings)
