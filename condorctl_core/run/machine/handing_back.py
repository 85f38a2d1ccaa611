"""The tasks that a pack will not start because it is past its time, and their next jobs.

The node names the pack's last task. That goes into the manifest, in case the job restarts, and only
then are the later tasks planned anew.
"""

from collections.abc import Iterable

from condorctl_core.model import endings
from condorctl_core.model.progress import State
from condorctl_core.run.machine import cancelling, closing, starting
from condorctl_core.run.machine.actions import Actions, Say, WatchPack
from condorctl_core.run.machine.state import JobState, RunState, TaskState
from condorctl_core.text import printable


def watch(jobs: Iterable[JobState]) -> Actions:
    """A pack's result would name them too, but only when its slow task has ended."""
    for job in jobs:
        is_running = job.progress.state is State.RUNNING
        if is_running and len(job.waiting) > 1 and not (job.dagman or job.is_watched_as_pack):
            job.is_watched_as_pack = True
            if seconds := next(iter(job.waiting.values())).task.request.pack_seconds:
                yield WatchPack(job.id, job.shown_id, seconds)


def take_over(state: RunState, job: JobState, last: int) -> Actions:
    """The job goes on with its task at position `last`, and starts none after that."""
    later = [position for position in job.waiting if position > last and last in job.waiting]
    tasks, records = [job.waiting.pop(position) for position in later], []
    for task in tasks:
        assert task.record
        retry = endings.handed_back(task.attempt, endings.PACK_WAS_LATE)
        yield Say(f"{printable(task.task.title)} {retry.notice}", "detail")
        task.record.replaced_because, task.record.notice = retry.attempt.cause, retry.notice
        records.append(task.record)
        task.attempt, task.job, task.record = retry.attempt, None, None
    if records:
        yield from closing.close(state, [(job, records)])
    yield from starting.plan(state, tasks)


def wind_down(state: RunState, dispensable: Iterable[TaskState]) -> Actions:
    """Those that have no node yet are given up, and so are all that come later.

    One with no job may yet adopt a finished one, and a DAG has its own way to stop.
    """
    state.is_winding_down = True
    for task in dispensable:
        task.is_dispensable = True
    jobs = []
    for task in filter(state.drops, state.tasks.values()):
        if task.job and not (task.has_ended or task.has_started or task.job.dagman):
            task.is_cancelled = True
            jobs.append(task.job)
    yield from cancelling.recall(state, jobs)
