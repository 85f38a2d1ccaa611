"""Queues a command's jobs again, with their old files or with those that are here now."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from condorctl_core.commands import earlier_files
from condorctl_core.commands.control import read_submit_records, remove, take_policy
from condorctl_core.commands.origin import Origin
from condorctl_core.commands.tracking import Tracker, is_running
from condorctl_core.commands.tries import id_of
from condorctl_core.commands.verdicts import state_word, title
from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model import policy
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.key import software_fingerprint
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobChange, TaskRecord
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Request, Task
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.submit_record import SubmitRecord
from condorctl_core.run.submitting import Copy, QueuedJobs, new_run, repeat
from condorctl_core.text import printable, some_of
from condorctl_core.units import MB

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
        if state_word(job) != "done" and not (is_running(job) or job.record.replaced_by)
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
    """If that is all of them, the error comes when their submit records are read."""
    kept = [job for job in jobs if job.has_folder]
    if 0 < len(kept) < len(jobs):
        cleaned = some_of([title(job) for job in jobs if not job.has_folder])
        _log.warning("`clean` has deleted %s. To repeat that, submit it anew.", cleaned)
    return kept or jobs


def resubmit(
    tracker: Tracker, jobs: Sequence[Job], change: Change, is_fresh: bool, keep_policy: bool
) -> QueuedJobs:
    """Queue new tries of the jobs, each with a `change` to its request, and remove the old ones.

    With `keep_policy`, the site's settings are those of the first submission.
    """
    earlier, access_point = tracker.context, tracker.context.access_point
    submit_records = read_submit_records(earlier, jobs)
    origin = Origin.of(access_point, earlier.run)
    if keep_policy:
        access_point.config = origin.config()
        take_policy(access_point, submit_records[0])
    config = access_point.config
    copies = _copies(jobs, submit_records, change, config)
    changes, problems = "", list[str]()
    if is_fresh:
        copies = _fresh(earlier, origin, copies)
    elif origin.has_its_folder:
        lacking = [copy for copy in copies if copy.task.lacked]
        others = [copy for copy in copies if not copy.task.lacked]
        changes = _changes(earlier, origin, others)
        second_tries, problems = _as_second_tries(tracker, lacking, _tasks(origin, lacking, config))
        copies = [*others, *second_tries]
    else:
        _log.warning("This runs with the files that it had, even if yours have changed since.")
    if table := origin.edited_table():
        _log.warning(
            "%s has changed, but these jobs keep the values of their first submission. For the new "
            "values, submit those rows anew.",
            printable(slashed.relpath(table)),
        )
    submitted = _queue_in_place_of(tracker, copies)
    submitted.problems.extend(problems)
    if changes and submitted.jobs:
        new_id = id_of(submitted.context.run, (job.record for job in submitted.jobs))
        _log.warning(
            "Files have changed since the submission: %s\nOf your local files, the old ones are "
            "used. For the new ones, run `condorctl-core rm %s` and "
            "`condorctl-core resubmit %s --fresh`.",
            *(changes, new_id, new_id),
        )
    return submitted


def try_again(tracker: Tracker, jobs: Sequence[Job]) -> QueuedJobs:
    """For a command that waits. A job that has lacked nothing is replaced only if it gains."""
    context, config = tracker.context, tracker.context.access_point.config
    copies = _copies(jobs, read_submit_records(context, jobs), lambda _, request: request, config)
    origin = Origin.of(context.access_point, context.run)
    tasks = _tasks(origin, copies, config, is_unattended=False)
    wanted = [copy for copy in copies if copy.task.lacked or _gains(copy.task, tasks[copy.job])]
    return _queue_in_place_of(tracker, _as_second_tries(tracker, wanted, tasks)[0])


def _gains(record: TaskRecord, task: Task) -> bool:
    guessed = task.view.guessed if task.view else frozenset()
    has_more_files = not guessed <= (record.unkeyed or {}).keys()
    return has_more_files or record.software != software_fingerprint(task)


def _tasks(
    origin: Origin,
    copies: Sequence[Copy],
    config: Config,
    is_fresh: bool = False,
    is_unattended: bool = True,
) -> dict[Job, Task]:
    """With the files as they are now."""
    if not copies:
        return {}
    requests = {copy.task.label: copy.submit_record.submission.request for copy in copies}
    with origin.drafter(requests, config, is_fresh, is_unattended) as drafter:
        return dict(zip((copy.job for copy in copies), drafter.tasks(requests), strict=True))


def _fresh(context: Context, origin: Origin, copies: Sequence[Copy]) -> list[Copy]:
    tasks = _tasks(origin, copies, context.access_point.config, is_fresh=True)
    with_checkpoint = {job: task for job, task in tasks.items() if task.checkpoint}
    changed = earlier_files.changes(context, with_checkpoint)
    differences = dict.fromkeys(changed, "its files or software have changed")
    return [
        replace(copy, fresh=tasks[copy.job], difference=differences.get(copy.job))
        for copy in copies
    ]


def _changes(context: Context, origin: Origin, copies: Sequence[Copy]) -> str:
    try:
        changed = earlier_files.changes(
            context, _tasks(origin, copies, context.access_point.config)
        )
    except (TaskError, OSError) as error:
        return str(error)
    names = sorted({name for names in changed.values() for name in names})
    return (some_of(names) or "an input, or the software") if changed else ""


def _as_second_tries(
    tracker: Tracker, copies: Sequence[Copy], tasks: Mapping[Job, Task]
) -> tuple[list[Copy], list[str]]:
    """Also gives why some get none."""
    context, second_tries, problems = tracker.context, [], []
    inputs = earlier_files.as_submitted(context, {copy.job: tasks[copy.job] for copy in copies})
    for copy in copies:
        job, record, task, entries = copy.job, copy.task, tasks[copy.job], inputs[copy.job]
        withheld = task.inputs.keys() - entries.keys()
        if changed := [path for path in record.lacked if place_of(path) in withheld]:
            record.lacked = []
            record.advice = printable(
                f"{some_of([slashed.relpath(path) for path in changed])} has changed since the "
                f"submission. `condorctl-core resubmit {tracker.sweep_id()} --fresh` runs the job "
                "with all files as they are now."
            )
            context.journal.save_unless_taken([JobChange(job.id, job.record.owner, record)])
            problems.append(f"{title(job)} {record.failure} {record.advice}")
            continue
        gained = (entries.get(path) for path in task.incidental - (record.unkeyed or {}).keys())
        more_mb = sum(file.size for file in gained if isinstance(file, StoredFile)) // MB
        request = replace(task.request, disk_mb=(task.request.disk_mb or 0) + more_mb)
        second_tries.append(replace(copy, fresh=replace(task, request=request), entries=entries))
    return second_tries, problems


def _queue_in_place_of(tracker: Tracker, copies: Sequence[Copy]) -> QueuedJobs:
    earlier, first = tracker.context, tracker.context.run
    if not copies:
        return QueuedJobs(earlier, [], [])
    with new_run(earlier.access_point, "command", earlier.store.traffic, first.schedd) as context:
        run = context.run
        run.connection, run.folder, run.pack = first.connection, first.folder, first.pack
        run.repeats, run.description = first.repeats or first.id, first.description
        context.journal.save([run])
        submitted, records = repeat(context, copies)
    replaced = []
    for job, record in zip((copy.job for copy in copies), records, strict=True):
        if record.job_id:
            job.record.replaced_by = str(record.job_id)
            replaced.append(job)
    earlier.journal.amend((job.record for job in replaced), "replaced_by")
    remove(earlier, replaced)
    return submitted


def _copies(
    jobs: Sequence[Job], submit_records: Sequence[SubmitRecord], change: Change, config: Config
) -> list[Copy]:
    return [
        _copy(job, submit_record, change, config)
        for job, submit_record in zip(jobs, submit_records, strict=True)
    ]


def _copy(job: Job, submit_record: SubmitRecord, change: Change, config: Config) -> Copy:
    """With the same request, a job that ran out of memory or disk would do so again."""
    before = submit_record.submission.request
    request, shortage = change(job, before), policy.shortage_of(job.progress, job.record.granted)
    if shortage and job.progress.state in (State.HELD, State.REMOVED):
        resource, size = shortage.resource, shortage.allowed_mb(before, config)
        field = f"{resource.name}_mb"
        if getattr(request, field) == getattr(before, field) != size:
            request = replace(request, **{field: size})  # type: ignore[arg-type]
            _log.warning("%s ran out of %s, and now gets %d MB.", title(job), resource.name, size)
    submit_record = replace(
        submit_record, submission=replace(submit_record.submission, request=request)
    )
    return Copy(job, job.tasks[0], submit_record, resumes=state_word(job) != "done")
