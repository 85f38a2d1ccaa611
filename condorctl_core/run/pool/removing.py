"""Takes jobs out of the queue."""

from collections.abc import Iterable

from condorctl_core.condor.watcher import constraints
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context


def remove_from_queue(context: Context, jobs: Iterable[Job]) -> None:
    queued = [job for job in jobs if job.is_queued]
    checkpoints.rescue(context, queued)
    # DAGMan would retry a node that is only removed.
    context.access_point.ask_about("job_withdraw", (job.id for job in queued if job.dagman))
    for constraint in constraints(queued):
        context.schedd.remove(constraint)
        if any(job.progress.state is not State.HELD for job in queued):
            context.schedd.await_departure(constraint)
