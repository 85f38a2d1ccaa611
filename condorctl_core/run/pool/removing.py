"""Takes jobs out of the queue, and deletes their folders."""

from collections.abc import Iterable, Sequence

from condorctl_core.condor.watcher import constraints
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.remote.access_point import in_workdir
from condorctl_core.remote.store import in_chunks
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context


def remove_from_queue(context: Context, jobs: Iterable[Job]) -> None:
    queued = [job for job in jobs if job.is_queued]
    checkpoints.rescue(context, queued)
    # DAGMan would retry a node that is only removed.
    for request in in_chunks("job_withdraw", (job.id for job in queued if job.dagman)):
        context.access_point.call(in_workdir(request))
    for constraint in constraints(queued):
        context.schedd.remove(constraint)
        if any(job.progress.state is not State.HELD for job in queued):
            context.schedd.await_departure(constraint)


def delete_folders(context: Context, jobs: Sequence[Job]) -> None:
    if jobs:
        context.access_point.call(in_workdir(*in_chunks("job_delete", (job.id for job in jobs))))
