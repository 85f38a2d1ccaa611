"""Gets a task's checkpoint from one job to the next; remote/kept_folders.sh is the other side.

A checkpoint lies in its job's folder, which is among the job's inputs and outputs. So it comes back
with any orderly stop, and goes out with the next start. The task's next job gets a link to it.

HTCondor's own checkpoints go to its spool, and vanish with the job. So they are copied out before
we remove a job, or by a DAG's POST script. Requeueing at each save would avoid the spool, but cost
the node and all transfers each time. `condor_chirp` could send them while the job runs, but gives
the node access to the user's files on the access point.
"""

import logging
from collections.abc import Iterable, Sequence

from condorctl_core.condor.watcher import constraints
from condorctl_core.model.job import Job
from condorctl_core.model.prepared import Predecessor, PreparedJob
from condorctl_core.model.progress import State
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable

# HTCondor's default for how long a job may take to leave its node.
_SAVING_SECONDS = 600

_log = logging.getLogger(__name__)


def rescue(context: Context, jobs: Iterable[Job]) -> None:
    """Copy what queued jobs have saved by their exit code, before HTCondor can delete it."""
    saving = {job.id: job for job in jobs if job.record.checkpoints and job.is_queued}
    requests = [
        words("rescue_checkpoint", context.schedd.name, job.id, *job.record.job_id)
        for job in saving.values()
        if job.record.job_id and job.progress.state is not State.BLOCKED
    ]
    reply = context.access_point.call(in_workdir(*requests)) if requests else b""
    for job in map(saving.__getitem__, reply.decode().split()):
        if job.progress.saves:
            context.warn_once(
                "spool",
                f"The spool of the schedd {context.schedd.name} cannot be read from this login. "
                f"Of job {job.shown_id}, only a checkpoint that came back as the job left its node "
                "is at hand.",
            )


def gather(context: Context, jobs: Sequence[Job]) -> None:
    """Get the newest checkpoint of each job into its folder."""
    await_last_saves(context, [job for job in jobs if job.progress.state is State.REMOVED])
    rescue(context, jobs)


def await_last_saves(context: Context, jobs: Iterable[Job]) -> None:
    """A job that is removed saves its checkpoint before it leaves the queue."""
    saving = [job for job in jobs if job.record.checkpoints and job.was_submitted]
    for constraint in constraints(saving):
        is_leaving = f"({constraint}) && JobStatus == 3 && LastJobStatus =!= 5"
        context.schedd.await_departure(is_leaving, _SAVING_SECONDS)


def with_checkpoints(access_point: AccessPoint, jobs: Iterable[Job]) -> set[str]:
    """The submission ids of those whose folder has one."""
    names = (job.id for job in jobs if job.record.checkpoints)
    return set(access_point.ask_about("print_those_with_checkpoints", names).split())


def pass_on(context: Context, jobs: Sequence[PreparedJob]) -> set[str]:
    """Give each job, which has its folder, what its predecessor has saved. Gives those that start
    from a checkpoint."""
    predecessors = {job.id: job.predecessor for job in jobs if job.predecessor}
    if not predecessors:
        return set()
    earlier_jobs = [Job(earlier.job, []) for earlier in predecessors.values()]
    await_last_saves(context, earlier_jobs)
    # One that is yet to be closed may still be held.
    rescue(context, (job for job in earlier_jobs if job.record.is_open))
    requests = (_request_to_pass_on(name, earlier) for name, earlier in predecessors.items())
    reply = context.access_point.call(in_workdir(*requests)).decode()
    kinds = {name: kind for kind, name in map(str.split, reply.splitlines())}
    kinds = {name: kind for name, kind in kinds.items() if predecessors[name].job.checkpoints}
    for name, kind in kinds.items():
        earlier = predecessors[name]
        title, job_id = printable(earlier.task.title), earlier.job.job_id or earlier.job.run
        if kind == "resumed" and earlier.is_retry:
            _log.info("%s goes on from its checkpoint.", title)
        elif kind == "afresh":
            _log.warning(
                "%s starts without its checkpoint, since %s. Until it succeeds, `condorctl-core "
                "pull %s` still gives that.",
                *(title, earlier.difference, job_id),
            )
    return {name for name, kind in kinds.items() if kind == "resumed"}


def _request_to_pass_on(job_id: str, earlier: Predecessor) -> str:
    if earlier.difference:
        return words("job_start_afresh", job_id, earlier.job.id)
    if earlier.is_retry:
        return words("job_resume", job_id, earlier.job.id, earlier.task.position)
    return words("job_resume", job_id, earlier.job.id)
