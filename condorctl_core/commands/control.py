"""Removes, releases and discards jobs, and reads the records by which they are queued again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from condorctl_core.condor.submit import JOB_ATTRIBUTE
from condorctl_core.condor.watcher import constraints, selection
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
    _take_out_of_packs(context, [job for job in queued if job.record.pack])
    return queued


def _take_out_of_packs(context: Context, rows: Sequence[Job]) -> None:
    """A pack that runs can only be stopped. Its other rows keep their results, or run alone."""
    places: dict[str, list[int]] = {}
    for job in rows:
        places.setdefault(job.record.pack, []).append(job.record.place_in_pack)
    if not places:
        return
    requests = (words("leave_out_of_pack", pack, *some) for pack, some in places.items())
    # A pack's folder may go meanwhile, and a full disk must not keep the pack from being removed.
    script = in_workdir(*(f"{{ {request} || true; }}" for request in requests))
    empty = context.access_point.call(script).decode().split()
    claiming = [job.record.pack for job in rows if job.progress.pack]
    is_unwanted = f"{_is_one_of(empty)} || JobStatus == 2 && {_is_one_of(claiming)}"
    context.schedd.remove(f"({selection(rows)}) && ({is_unwanted})")


def _is_one_of(packs: Sequence[str]) -> str:
    names = ",".join(f'"{pack}"' for pack in sorted({*packs}))
    return f"member({JOB_ATTRIBUTE}, {{{names}}})"


def release(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """Gives those that were held."""
    held = [job for job in jobs if job.progress.state is State.HELD]
    for constraint in constraints(held):
        context.schedd.release(constraint)
    # Whoever has held all their jobs has held a sweep's packs and their DAGMan too.
    if rows := [job for job in held if job.record.pack]:
        is_helper = "JobUniverse == 7 || DAGManJobId =!= undefined"
        context.schedd.release(f"({selection(rows)}) && JobStatus == 5 && ({is_helper})")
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
