"""Removes, releases and discards jobs, and reads the records by which they are queued again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from condorctl_core.condor.watcher import constraints
from condorctl_core.errors import TaskError
from condorctl_core.laptop import withdrawn
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.removing import remove_from_queue
from condorctl_core.run.pool.submit_record import SUBMIT_RECORD_FILE, SubmitRecord

_SUBMIT_RECORD = TypeAdapter(SubmitRecord)


def remove(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """Gives those that were still in the queue."""
    queued = [job for job in jobs if job.is_queued]
    checkpoints.rescue(context, queued)
    for constraint in constraints(queued):
        context.schedd.remove(constraint)
    return queued


def release(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """Gives those that were held."""
    held = [job for job in jobs if job.progress.state is State.HELD]
    for constraint in constraints(held):
        context.schedd.release(constraint)
    return held


def erase(context: Context, jobs: Sequence[Job]) -> None:
    """Remove all the jobs of a run that nobody will ask for, and every trace of it."""
    remove_from_queue(context, jobs)
    folders = *(paths.job_folder(job.id) for job in jobs), paths.run_folder(context.run.id)
    context.access_point.ask("rm", "-rf", "--", *folders)
    context.journal.delete_run(context.run.id)


def discard(context: Context, jobs: Sequence[Job]) -> None:
    """Let `clean` delete results that were never collected."""
    for job in jobs:
        job.record.is_discarded = True
    context.journal.amend((job.record for job in jobs), "is_discarded")


def withdraw_unstarted(context: Context, jobs: Sequence[Job]) -> None:
    """The next call of their workflow is not to ask for them only because they were forced."""
    unstarted = State.IDLE, State.HELD, State.BLOCKED, State.SKIPPED
    tasks = [task for job in jobs if job.progress.state in unstarted for task in job.tasks]
    if tasks and context.run.kind == "workflow":
        withdrawn.note(Path(context.run.files), [(task.name, task.label) for task in tasks])


def read_submit_records(context: Context, jobs: Sequence[Job]) -> list[SubmitRecord]:
    requests = (
        words("print_from", "+1", paths.in_job(job.id, SUBMIT_RECORD_FILE)) + " && echo"
        for job in jobs
    )
    lines = context.access_point.call(in_workdir(*requests)).splitlines()
    for job, line in zip(jobs, lines, strict=True):
        if not line:
            raise TaskError(
                f"The folder of job {job.record.job_id} is gone from the access point, as after "
                "`condorctl-core clean`. Submit the job anew."
            )
    return [_SUBMIT_RECORD.validate_json(line) for line in lines]


def take_policy(access_point: AccessPoint, submit_record: SubmitRecord) -> None:
    """Go by the site's attributes of an earlier submission."""
    access_point.config = Config.model_validate(
        access_point.config.model_dump() | submit_record.policy
    )


def with_request(submit_record: SubmitRecord, changes: Mapping[str, int]) -> SubmitRecord:
    request = replace(submit_record.submission.request, **changes)  # type: ignore[arg-type]
    return replace(submit_record, submission=replace(submit_record.submission, request=request))
