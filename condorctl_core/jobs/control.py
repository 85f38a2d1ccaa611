"""Removes, releases and repeats jobs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from condorctl_core.access_point import in_workdir, words
from condorctl_core.config import Config
from condorctl_core.errors import TaskError
from condorctl_core.jobs.submitting import Submitted, new_run, queue
from condorctl_core.jobs.tracking import amend
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobRecord
from condorctl_core.run.context import Context, new_id
from condorctl_core.run.machine.messages import NewJob, Planned
from condorctl_core.run.order import ORDER_FILE, Order
from condorctl_core.run.prepared_job import PreparedJob
from condorctl_core.run.staging import note_request
from condorctl_core.run.watcher import constraints

_ORDER = TypeAdapter(Order)


def remove(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """Give those that were still in the queue."""
    queued = [job for job in jobs if job.is_queued]
    for constraint in constraints(queued):
        context.schedd.remove(constraint)
    return queued


def discard(context: Context, jobs: Sequence[Job]) -> None:
    """Let `clean` delete results that were never collected."""
    for job in jobs:
        job.record.is_discarded = True
    amend(context.journal, jobs, "is_discarded")


def release(context: Context, jobs: Sequence[Job]) -> list[Job]:
    held = [job for job in jobs if job.progress.state is State.HELD]
    for constraint in constraints(held):
        context.schedd.release(constraint)
    return held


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
    earlier: Context, jobs: Sequence[Job], changes: Mapping[str, int], keep_policy: bool
) -> Submitted:
    """Queue copies of the jobs, with `changes` to their requests, and remove the originals.

    With `keep_policy`, the site's attributes are those of the first submission.
    """
    access_point = earlier.access_point
    orders = read_orders(earlier, jobs)
    if keep_policy:
        settings = access_point.config.model_dump() | orders[0].policy
        access_point.config = Config.model_validate(settings)
    with new_run(access_point, "command", schedd=earlier.run.schedd) as context:
        context.run.connection = earlier.run.connection
        context.options = orders[0].options
        copies = [_copy(context, *pair, changes) for pair in zip(jobs, orders, strict=True)]
        submitted = queue(context, Planned(copies))
    replaced = []
    for job, copy in zip(jobs, copies, strict=True):
        if copy.record.job_id:
            job.record.replaced_by = str(copy.record.job_id)
            replaced.append(job)
    amend(earlier.journal, replaced, "replaced_by")
    remove(earlier, replaced)
    return submitted


def _copy(context: Context, job: Job, order: Order, changes: Mapping[str, int]) -> NewJob:
    request = replace(order.submission.request, **changes)  # type: ignore[arg-type]
    submission = replace(order.submission, id=new_id(), request=request, pin=None)
    record = JobRecord(submission.id, context.run.id, context.run.id, created=time.time())
    record.checkpoints, record.is_late = job.record.checkpoints, job.record.is_late
    note_request(record, request)
    tasks = [replace(task, job=record.id, is_open=True) for task in job.tasks]
    files = {ORDER_FILE: Order.of(submission, context.config, context.options).encode()}
    return NewJob(record, tasks, PreparedJob(submission, {}, files, {}, repeats=job.record))
