"""Queues a command's jobs again, with their old files or with those that are here now."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from condorctl_core.commands.control import read_orders, remove, take_policy
from condorctl_core.commands.layout import is_cache
from condorctl_core.commands.origin import Origin
from condorctl_core.commands.tracking import Tracker, is_running
from condorctl_core.commands.tries import id_of
from condorctl_core.commands.verdicts import title
from condorctl_core.errors import TaskError
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.model import policy
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.key import task_key
from condorctl_core.model.progress import State
from condorctl_core.model.task import Request, Task
from condorctl_core.remote.access_point import in_workdir
from condorctl_core.remote.store import in_chunks
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.submit_record import SubmitRecord
from condorctl_core.run.submitting import Copy, Submitted, new_run, repeat
from condorctl_core.text import printable, some_of

Change = Callable[[Job, Request], Request]

_log = logging.getLogger(__name__)


def worth_repeating(context: Context, jobs: Sequence[Job], is_changed: bool) -> list[Job]:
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
    chosen = [
        job
        for job in jobs
        if job.progress.exit_code != 0 and not (is_running(job) or job.record.replaced_by)
        if is_changed or not (job.progress.state is State.IDLE or job.awaits_release)
    ]
    if not chosen and any(map(is_running, jobs)):
        raise TaskError(
            "None of these jobs has failed, and those that run are left alone. To start them "
            "again, remove them first, with `condorctl-core rm`."
        )
    if not chosen:
        raise TaskError(
            "Each of these jobs has succeeded, goes on, or was resubmitted already. To repeat "
            f"one all the same, name it, such as {jobs[0].record.job_id}."
        )
    return _without_the_cleaned(chosen)


def _without_the_cleaned(jobs: list[Job]) -> list[Job]:
    """If that is all of them, the error comes when their orders are read."""
    kept = [job for job in jobs if job.has_folder]
    if 0 < len(kept) < len(jobs):
        cleaned = some_of([title(job) for job in jobs if not job.has_folder])
        _log.warning("`clean` has deleted %s. To repeat that, submit it anew.", cleaned)
    return kept or jobs


def resubmit(
    tracker: Tracker, jobs: Sequence[Job], change: Change, is_fresh: bool, keep_policy: bool
) -> Submitted:
    """Queue new tries of the jobs, each with a `change` to its request, and remove the old ones.

    With `keep_policy`, the site's settings are those of the first submission.
    """
    earlier, access_point = tracker.context, tracker.context.access_point
    orders = read_orders(earlier, jobs)
    origin = Origin.of(access_point, earlier.run)
    if keep_policy:
        origin.take_config()
        take_policy(access_point, orders[0])
    copies = [
        _copy(job, order, change, access_point.config)
        for job, order in zip(jobs, orders, strict=True)
    ]
    requests = {copy.task.label: copy.order.submission.request for copy in copies}
    changes = ""
    if not (is_fresh or origin.has_its_folder):
        _log.warning("This runs with the files that it had, even if yours have changed since.")
    elif is_fresh:
        pairs = zip(copies, origin.tasks(requests), strict=True)
        copies = [replace(copy, fresh=task) for copy, task in pairs]
    else:
        try:
            changes = _changes(earlier, jobs, origin.tasks(requests))
        except (TaskError, OSError) as error:
            changes = str(error)
    if table := origin.edited_table():
        _log.warning(
            "%s has changed, but these jobs keep the values of their first submission. For the new "
            "values, submit those rows anew.",
            printable(os.path.relpath(table)),
        )
    submitted = _queue_in_place_of(tracker, jobs, copies)
    if changes and submitted.jobs:
        new_id = id_of(submitted.context.run, (job.record for job in submitted.jobs))
        _log.warning(
            "Files have changed since the submission: %s\nOf your local files, the old ones are "
            "used. For the new ones, run `condorctl-core rm %s` and "
            "`condorctl-core resubmit %s --fresh`.",
            *(changes, new_id, new_id),
        )
    return submitted


def _queue_in_place_of(tracker: Tracker, jobs: Sequence[Job], copies: Sequence[Copy]) -> Submitted:
    earlier, first = tracker.context, tracker.context.run
    with new_run(earlier.access_point, "command", earlier.store.traffic, first.schedd) as context:
        run = context.run
        run.connection, run.folder = first.connection, first.folder
        run.repeats, run.description = first.repeats or first.id, first.description
        context.journal.save([run])
        submitted, records = repeat(context, copies)
    replaced = []
    for job, record in zip(jobs, records, strict=True):
        if record.job_id:
            job.record.replaced_by = str(record.job_id)
            replaced.append(job)
    earlier.journal.amend((job.record for job in replaced), "replaced_by")
    remove(earlier, replaced)
    return submitted


def _copy(job: Job, order: SubmitRecord, change: Change, config: Config) -> Copy:
    """With the same request, a job that ran out of memory or disk would do so again."""
    before = order.submission.request
    request, hold = change(job, before), job.progress.hold
    resource = policy.POLICY[hold.cause].resource if hold else None
    if resource and job.progress.state in (State.HELD, State.REMOVED):
        field, had = f"{resource.name}_mb", job.record.granted[resource.name]
        wanted = policy.grown(had, resource.used_mb(job.progress.usage))
        size = max(had, min(wanted, policy.ceiling(resource, before, config)))
        if getattr(request, field) == getattr(before, field) != size:
            request = replace(request, **{field: size})  # type: ignore[arg-type]
            _log.warning("%s ran out of %s, and now gets %d MB.", title(job), resource.name, size)
    order = replace(order, submission=replace(order.submission, request=request))
    return Copy(job, job.tasks[0], order, resumes=job.progress.exit_code != 0)


def _changes(context: Context, jobs: Sequence[Job], tasks: Sequence[Task]) -> str:
    """The keys tell whether anything differs, and the jobs' lists of needed files tell what."""
    differing = []
    origins: dict[str, Path | None] = {}
    for job, task in zip(jobs, tasks, strict=True):
        snapshot = take_snapshot(task, context.digests, {})
        if task_key(snapshot, context.access_point.config) != job.tasks[0].key:
            differing.append(job.id)
            origins |= {file.digest: file.origin for file in snapshot.stored_files()}
    if not differing:
        return ""
    scripts = map(in_workdir, in_chunks("print_needs", differing))
    sent = {name for one in scripts for name in context.access_point.call(one).decode().split()}
    new = [os.path.relpath(path) for name, path in origins.items() if path and name not in sent]
    if new and all(map(is_cache, new)):
        return ""
    return some_of([name for name in new if not is_cache(name)]) or "an input, or the software"
