"""A debug job: a copy of a job that lays out its task, and then does what the user wants."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from condorctl_core.commands.control import erase, read_submit_records, take_policy, with_request
from condorctl_core.commands.tracking import Tracker
from condorctl_core.errors import CondorctlError, TaskError
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.records import TaskRecord
from condorctl_core.run.job_reader import context_of
from condorctl_core.run.pool.submit_record import SubmitRecord
from condorctl_core.run.submitting import Copy, new_run, repeat
from condorctl_core.text import counted, printable

# A limit that suits the task would end a search for its fault too soon.
_LEAST_SECONDS = 2 * 3600


def debug_settings(task: TaskRecord, wish: str) -> bytes:
    settings = f"_visited={task.position} _entered={task.failed_command or 0}"
    return os.fsencode(f"{settings} _wish={shlex.quote(wish)}\n")


def submit_record_for_debugging(tracker: Tracker, job: Job, task: TaskRecord) -> SubmitRecord:
    """Refuses a job that cannot be laid out again."""
    context, title = tracker.context, printable(task.title)
    again = "Run the workflow again" if context.run.kind == "workflow" else "Submit it anew"
    if not job.has_folder:
        raise TaskError(
            f"The folder of {title} (job {job.shown_id}) is gone from the access point, as after "
            f"a success, a later try or `condorctl-core clean`. {again}."
        )
    [submit_record] = read_submit_records(context, [job])
    reply = context.access_point.ask("describe_kept_folder", job.id)
    made_kb, *missing = reply.decode().split()
    if missing := [name for name in missing if name not in job.record.staged]:
        raise TaskError(
            f"The store no longer has {counted(len(missing), 'file')} of {title}, as happens when "
            f"it reaches `store_limit`. {again}, and then this."
        )
    request = submit_record.submission.request
    changes = {"disk_mb": (request.disk_mb or 0) + 2 * int(made_kb) // 1024}
    if request.runtime_seconds:
        changes["runtime_seconds"] = max(request.runtime_seconds, _LEAST_SECONDS)
    files = submit_record.submission.files
    if job.dagman:
        files += ("made",)
    submission = replace(
        with_request(submit_record, changes).submission,
        files=(*files, paths.VISIT),
        returns=(),
        checkpoint_exit_code=None,
        avoid=(),
    )
    return replace(submit_record, submission=submission)


@contextmanager
def debug_job(
    tracker: Tracker, job: Job, task: TaskRecord, wish: str, keep_policy: bool
) -> Iterator[Tracker]:
    """Gives its tracker. With no `wish` it waits for the user's shell. It ends with this block."""
    earlier, access_point = tracker.context, tracker.context.access_point
    submit_record = submit_record_for_debugging(tracker, job, task)
    if keep_policy:
        take_policy(access_point, submit_record)
    with new_run(access_point, "command", schedd=earlier.run.schedd) as context:
        context.run.connection = earlier.run.connection
        submitted, _ = repeat(
            context, [Copy(job, task, submit_record, debug_settings=debug_settings(task, wish))]
        )
    submitted.raise_problems()
    with context_of(access_point, context.run) as context:
        debugging = Tracker(context, submitted.jobs)
        try:
            yield debugging
        finally:
            # Without the link, it ends by itself.
            access_point.interrupt()
            with suppress(CondorctlError):
                erase(context, debugging.jobs)
                context.store.drop(job.record.staged)
