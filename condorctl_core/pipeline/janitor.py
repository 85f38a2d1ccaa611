"""Closes tasks and jobs, in the journal and on the access point."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from condorctl_core.access_point import in_workdir
from condorctl_core.files import leftovers
from condorctl_core.files.delivery import SCRATCH, delete_download
from condorctl_core.files.store import in_chunks
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.job import Job
from condorctl_core.pipeline.watcher import constraints

Closing = tuple[Job, Sequence[TaskRecord]]


def remove_from_queue(context: Context, jobs: Iterable[Job]) -> None:
    queued = [job for job in jobs if job.is_queued]
    # DAGMan gives up a node whose folder is gone. It would retry one that is only removed.
    _delete_folders(context, [job for job in queued if job.dagman])
    for constraint in constraints(queued):
        context.schedd.remove(constraint)
        if any(job.progress.state is not State.HELD for job in queued):
            context.schedd.await_departure(constraint)
    for job in queued:
        job.left_the_queue = True


def close_tasks(context: Context, closings: Collection[Closing]) -> list[Job]:
    """Give the jobs that have no open task left. They are gone from the access point by then."""
    tasks = [task for _, own in closings for task in own]
    for task in tasks:
        task.is_open = False
    # First, so that a crash cannot leave a task to be adopted whose folder is gone.
    context.journal.save(tasks)
    jobs = dict.fromkeys(job for job, _ in closings)
    done = [job for job in jobs if job.record.is_open and not any(t.is_open for t in job.tasks)]
    if not done:
        return []
    remove_from_queue(context, done)
    _delete_folders(context, done)
    _delete_downloads(context, {job.id for job in done})
    placed = {digest for job in done for digest in job.placed}
    context.store.drop(placed)
    context.expendable.update(placed, *(job.record.staged for job in done))
    for job in done:
        record, progress = job.record, job.progress
        record.is_open, record.state, record.node = False, progress.state.value, progress.node
        record.moments, record.usage = progress.moments, progress.usage
    context.journal.save(job.record for job in done)
    return done


def _delete_folders(context: Context, jobs: Sequence[Job]) -> None:
    if jobs:
        context.access_point.call(in_workdir(*in_chunks("job_delete", (job.id for job in jobs))))


def _delete_downloads(context: Context, jobs: Collection[str]) -> None:
    """No later run could resume them. What resists is left to `clean`."""
    with suppress(OSError):
        for job, path in leftovers.downloads(context.folder / SCRATCH):
            if job in jobs:
                delete_download(path)
