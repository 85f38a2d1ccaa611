"""Repeats and discards the jobs of commands."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from condorctl_core.access_point import AccessPoint, in_workdir, words
from condorctl_core.config import Config
from condorctl_core.errors import TaskError
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.run.attached import AttachedRun
from condorctl_core.run.context import Context
from condorctl_core.run.order import ORDER_FILE, Order
from condorctl_core.run.submitting import Copy, Submitted, new_run, repeat

_ORDER = TypeAdapter(Order)

_log = logging.getLogger(__name__)


def discard(context: Context, jobs: Sequence[Job]) -> None:
    """Let `clean` delete results that were never collected."""
    for job in jobs:
        job.record.is_discarded = True
    context.journal.amend((job.record for job in jobs), "is_discarded")


def read_orders(context: Context, jobs: Sequence[Job]) -> list[Order]:
    requests = (
        words("print_from", "+1", paths.in_job(job.id, ORDER_FILE)) + " && echo" for job in jobs
    )
    lines = context.access_point.call(in_workdir(*requests)).splitlines()
    for job, line in zip(jobs, lines, strict=True):
        if not line:
            raise TaskError(
                f"The folder of job {job.record.job_id} is gone from the access point, as after "
                "`condorctl-core clean`. Submit the job anew."
            )
    return [_ORDER.validate_json(line) for line in lines]


def take_policy(access_point: AccessPoint, order: Order) -> None:
    """Go by the site's attributes of an earlier submission."""
    access_point.config = Config.model_validate(access_point.config.model_dump() | order.policy)


def with_request(order: Order, changes: Mapping[str, int]) -> Order:
    request = replace(order.submission.request, **changes)  # type: ignore[arg-type]
    return replace(order, submission=replace(order.submission, request=request))


def worth_repeating(context: Context, jobs: Sequence[Job], has_new_request: bool) -> list[Job]:
    """A job that is named alone is repeated even if it succeeded."""
    other_ways = {
        "workflow": "This job belongs to a workflow. Run the same `snakemake` command again.",
        "existing": "This job has a submit file of its own. Give that to `submit-existing` again.",
    }
    if context.run.kind in other_ways:
        raise TaskError(other_ways[context.run.kind])
    if len(jobs) == 1:
        job_id, successor = jobs[0].record.job_id, jobs[0].record.replaced_by
        if successor:
            raise TaskError(f"Job {job_id} was resubmitted as {successor}. Go on with that one.")
        if jobs[0].progress.state is State.RUNNING:
            raise TaskError(f"Job {job_id} is running. Remove it first, with `condorctl-core rm`.")
        return list(jobs)
    spared = [State.RUNNING] if has_new_request else [State.RUNNING, State.IDLE]
    chosen = [
        job
        for job in jobs
        if job.progress.state not in spared
        and job.progress.exit_code != 0
        and not job.record.replaced_by
    ]
    if not chosen:
        raise TaskError(
            "Each of these jobs has succeeded, goes on, or was resubmitted already. To repeat "
            f"one all the same, name it, such as {jobs[0].record.job_id}."
        )
    return chosen


def resubmit(
    run: AttachedRun, jobs: Sequence[Job], changes: Mapping[str, int], keep_policy: bool
) -> Submitted:
    """Queue copies of the jobs, with `changes` to their requests, and remove the originals.

    With `keep_policy`, the site's attributes are those of the first submission.
    """
    earlier, access_point = run.context, run.context.access_point
    orders = read_orders(earlier, jobs)
    if keep_policy:
        take_policy(access_point, orders[0])
    if any(job.record.checkpoints and not job.record.can_be_entered for job in jobs):
        _log.warning(
            "An earlier release queued this, so the new job starts without a checkpoint. "
            "`condorctl-core pull` gives the old job's."
        )
    wanted = [
        Copy(job, job.tasks[0], with_request(order, changes), resumes=job.progress.exit_code != 0)
        for job, order in zip(jobs, orders, strict=True)
    ]
    with new_run(access_point, "command", schedd=earlier.run.schedd) as context:
        context.run.connection = earlier.run.connection
        submitted, copies = repeat(context, wanted)
    replaced = []
    for job, copy in zip(jobs, copies, strict=True):
        if copy.job_id:
            job.record.replaced_by = str(copy.job_id)
            replaced.append(job)
    earlier.journal.amend((job.record for job in replaced), "replaced_by")
    run.remove(replaced)
    return submitted
