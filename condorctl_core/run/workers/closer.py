"""Takes jobs out of the queue, and deletes what they have on the access point and the laptop."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from condorctl_core.condor.submit import RUN_ATTRIBUTE
from condorctl_core.condor.watcher import constraints
from condorctl_core.project.delivery import SCRATCH, delete_download
from condorctl_core.remote import partial_transfers
from condorctl_core.remote.access_point import in_chunks, in_workdir
from condorctl_core.run.machine.actions import Close, Remove
from condorctl_core.run.machine.messages import Closed, Post, Removed
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.removing import remove_from_queue
from condorctl_core.run.pool.store_limit import StoreLimit

# How long a pack that was removed may take to hand back what it has finished.
_SENDING_BACK_SECONDS = 120


def close(context: Context, store_limit: StoreLimit, post: Post, actions: Sequence[Close]) -> None:
    jobs = [job for action in actions for job in action.jobs]
    remove_from_queue(context, jobs)
    kept = {name for action in actions for name in action.kept}
    dropped = {name for action in actions for name in action.dropped}
    requests = in_chunks("job_keep", kept)
    requests += in_chunks("job_delete", {job.id for job in jobs} - kept | dropped)
    context.access_point.call(in_workdir(*requests))
    _delete_downloads(context, {job.id for job in jobs})
    context.store.drop({digest for action in actions for digest in action.copies})
    post(Closed([job.id for job in jobs], dropped))
    if any(job.record.job_id for job in jobs):
        store_limit.make_room()


def remove(context: Context, post: Post, action: Remove) -> None:
    checkpoints.rescue(context, action.saving)
    if action.by_tag:
        tagged = f'{RUN_ATTRIBUTE} == "{context.run.id}"'
        context.schedd.remove(tagged)
        context.schedd.await_departure(tagged)
    remove_from_queue(context, action.jobs)
    for constraint in constraints(action.packs):
        context.schedd.await_departure(constraint, _SENDING_BACK_SECONDS)
    post(Removed())


def _delete_downloads(context: Context, jobs: Collection[str]) -> None:
    """No later run could resume them. What resists is left to `clean`."""
    with suppress(OSError):
        for job, path in partial_transfers.downloads(context.folder / SCRATCH):
            if job in jobs:
                delete_download(path)
