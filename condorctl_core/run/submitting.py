"""Queues the tasks of one command, and leaves them there."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from condorctl_core.condor.submit import cluster_kind, render
from condorctl_core.condor.suitability import foreseen
from condorctl_core.errors import LinkError, SubmitError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.liveness import SignOfLife
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.key import software_fingerprint, task_key
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.prepared import Predecessor, PreparedJob, PreparedTask, Submission
from condorctl_core.model.prerequisites import Prerequisite
from condorctl_core.model.records import Attempt, JobRecord, TaskRecord
from condorctl_core.model.snapshot import Entry
from condorctl_core.model.task import Task
from condorctl_core.remote import lending
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run.dag import rows
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import messages
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import close_context, open_context
from condorctl_core.run.pool.context import Context, new_id
from condorctl_core.run.pool.submit_record import SUBMIT_RECORD_FILE, SubmitRecord
from condorctl_core.run.prepare.builder import Builder, software_of
from condorctl_core.run.prepare.images import Images
from condorctl_core.run.prepare.job_preparer import add_checkpoints, prepare_job
from condorctl_core.run.prepare.staging import new_job, note_request
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.run import Run
from condorctl_core.run.workers.dispatch import Workers


@dataclass(frozen=True)
class QueuedJobs:
    """Some jobs may be queued even if there are problems."""

    context: Context
    jobs: list[Job]
    problems: list[str]

    def raise_problems(self) -> None:
        if self.problems:
            raise SubmitError("\n".join(list(dict.fromkeys(self.problems))[:5]))


@dataclass(frozen=True)
class Copy:
    """A job that is to run again as on record. For a debug job's settings, see node/visits.py.

    With `fresh` it runs that task, in place of the files in the job's folder. A second try has
    `entries` in place of that task's inputs. `difference` says why the job's checkpoint won't do.
    """

    job: Job
    task: TaskRecord
    submit_record: SubmitRecord
    resumes: bool = True
    debug_settings: bytes = b""
    fresh: Task | None = None
    entries: Mapping[str, Entry] | None = None
    difference: str | None = None


def _queue(
    context: Context, first: messages.Submitted | messages.Planned, tasks: Sequence[PreparedTask]
) -> QueuedJobs:
    """Runs a workflow's state machine, in this thread, until the jobs are in the queue.

    A job that is only copied has none of the `tasks`, and so joins no pack.
    """
    pack = rows.plan(context, [prepared.task for prepared in tasks])
    state = RunState(context.run, context.config)
    loop = Loop(state, context.journal, lambda action: workers.do(action))
    workers = Workers(context, loop.post)
    loop.work_off(first)
    queued: list[Job] = [job for job in state.jobs.values() if job.record.job_id]
    by_label = {prepared.task.label: prepared for prepared in tasks}
    rows.offer_packs(context, queued, by_label, pack)
    return QueuedJobs(context, queued, state.refusals)


@contextmanager
def new_run(
    access_point: AccessPoint, kind: str, traffic: Traffic | None = None, schedd: str | None = None
) -> Iterator[Context]:
    """While it lasts, no other command takes the run's unanswered submissions for lost."""
    if schedd:
        access_point.config = access_point.config.model_copy(update={"schedd": schedd})
    context = open_context(access_point, kind, traffic=traffic)
    sign_of_life = SignOfLife(context.run.id)
    try:
        context.journal.save([context.run])
        yield context
    except LinkError as error:
        raise LinkError(
            f"{error} Before you submit again, `condorctl-core queue` shows whether the job "
            "reached the queue."
        ) from None
    finally:
        close_context(context)
        sign_of_life.end()


def submit(context: Context, tasks: Sequence[Task], options: Sequence[str] = ()) -> QueuedJobs:
    """In a `new_run`. `options` are for condor_submit."""
    context.options = options
    # Its temporary files last as long as it does.
    preparer = _preparer(context, tasks)
    prepared = list(map(preparer.prepare, tasks))
    new = [messages.NewTask(n, ready.task, prepared=ready) for n, ready in enumerate(prepared)]
    return _queue(context, messages.Submitted(new), prepared)


def repeat(context: Context, copies: Sequence[Copy]) -> tuple[QueuedJobs, list[JobRecord]]:
    """Queue the copies. Gives the record of each too."""
    context.options, preparer = (
        copies[0].submit_record.options,
        _preparer(context, [copy.fresh for copy in copies if copy.fresh]),
    )
    jobs, tasks = [], []
    for copy in copies:
        if copy.fresh:
            tasks.append(_with_entries(preparer.prepare(copy.fresh), copy.entries, context.config))
            jobs.append(_fresh_job(context, copy, tasks[-1]))
        else:
            jobs.append(_copied_job(context, copy))
    submitted = _queue(context, messages.Planned(jobs), tasks)
    if len(submitted.jobs) < len(jobs) and not submitted.problems:
        submitted.problems.append("A file changed while it was sent. Resubmit once it is complete.")
    return submitted, [job.record for job in jobs]


def submit_text(tasks: Sequence[Task], config: Config) -> str:
    """What `submit` would hand to condor_submit, but for the pin, which needs the pool, and the
    software, whose build would connect to the channels. What that needs is as the laptop tells."""
    digests = DigestCache()
    try:
        preparer = Preparer(config, digests, Builder(config.required_arch or "X86_64"))
        jobs = [
            prepare_job([preparer.prepare(task).snapshot], Attempt(), config)
            for task in map(_without_software, tasks)
        ]
    finally:
        digests.close()
    clusters: dict[object, list[Submission]] = {}
    known: dict[str, tuple[Prerequisite, ...]] = {}
    for task, job in zip(tasks, jobs, strict=True):
        software = software_fingerprint(task)
        if software not in known:
            parts = (part for recipe in software_of(task) for part in recipe.describe())
            known[software] = foreseen(parts, config)
        request = replace(job.submission.request, prerequisites=known[software])
        submission = replace(job.submission, request=request)
        clusters.setdefault(cluster_kind(submission, config), []).append(submission)
    run_id = new_id()
    return "\n".join(render(cluster, config, run_id) for cluster in clusters.values())


def _without_software(task: Task) -> Task:
    stages = (tuple(replace(command, software=()) for command in stage) for stage in task.stages)
    return replace(task, stages=tuple(stages))


def _preparer(context: Context, tasks: Sequence[Task]) -> Preparer:
    """A job that is alone would gain nothing by waiting here for its image."""
    access_point, images = context.access_point, None
    if any(task.label for task in tasks):
        images = Images(context, partial(_make, access_point))
    builder = Builder(context.arch, partial(_run_and_wait, access_point))
    return Preparer(context.config, context.digests, builder, images=images)


def _predecessor(copy: Copy) -> Predecessor:
    earlier = replace(copy.job.record, resumed=copy.job.progress.resumed)
    return Predecessor(earlier, copy.task, copy.difference, is_retry=not copy.debug_settings)


def _files_read(copy: Copy) -> float:
    return copy.task.files_read or copy.job.record.created


def _with_entries(
    task: PreparedTask, entries: Mapping[str, Entry] | None, config: Config
) -> PreparedTask:
    if entries is None:
        return task
    snapshot = replace(task.snapshot, entries=entries)
    return replace(task, snapshot=snapshot, key=task_key(snapshot, config))


def _fresh_job(context: Context, copy: Copy, task: PreparedTask) -> messages.NewJob:
    earlier = _predecessor(copy) if task.task.checkpoint and copy.resumes else None
    prepared = prepare_job(
        [task.snapshot], Attempt(), context.config, predecessor=earlier, python=context.python()
    )
    job = new_job(context, [task], Attempt(), prepared)
    if copy.entries is not None:
        job.tasks[0].files_read, job.tasks[0].commit = _files_read(copy), copy.task.commit
    return messages.NewJob(job.record, job.tasks, prepared)


def _copied_job(context: Context, copy: Copy) -> messages.NewJob:
    job, earlier, submit_record = copy.job, copy.task, copy.submit_record
    files = tuple(dict.fromkeys((*submit_record.submission.files, paths.OWN_RUNNER)))
    submission = replace(submit_record.submission, id=new_id(), pin=None, files=files)
    record = JobRecord(submission.id, context.run.id, context.run.id, created=time.time())
    record.checkpoints, record.is_late = job.record.checkpoints, job.record.is_late
    record.checkpoint_code = submission.checkpoint_exit_code
    note_request(record, submission.request)
    prepared = PreparedJob(
        submission, {}, {}, {}, [*submit_record.publications], repeats=job.record
    )
    if paths.CHECKPOINTS in submission.files:
        add_checkpoints(prepared)
    if paths.CHECKPOINTS in submission.files and copy.resumes:
        prepared.predecessor = _predecessor(copy)
    if copy.debug_settings:
        prepared.folder_files[paths.VISIT] = copy.debug_settings
        record.visits, record.checkpoints, record.is_discarded = job.id, False, True
    prepared.folder_files[SUBMIT_RECORD_FILE] = SubmitRecord.of(
        prepared, context.config, context.options
    ).encode()
    name = f"shell in {earlier.name}" if copy.debug_settings else earlier.name
    task = TaskRecord(record.id, 0, earlier.key, name, earlier.label, files_read=_files_read(copy))
    for kept in "workdir", "parameters", "has_stand_ins", "unkeyed", "software", "commit":
        setattr(task, kept, getattr(earlier, kept))
    return messages.NewJob(record, [task], prepared)


@contextmanager
def _run_beforehand(access_point: AccessPoint) -> Iterator[Run]:
    """For what must be compiled or pulled before the user's job can be queued."""
    was_patient = access_point.is_patient
    with lending.offered(access_point), Run(access_point.config) as run:
        yield run
    if was_patient:
        access_point.be_patient()


def _run_and_wait(access_point: AccessPoint, tasks: Sequence[Task]) -> list[Outcome]:
    with _run_beforehand(access_point) as run:
        futures = run.submit_all([(task, None) for task in tasks])
    return [future.result() for future in futures]


def _make(access_point: AccessPoint, task: Task, path: str) -> tuple[Outcome, object]:
    with _run_beforehand(access_point) as run:
        return run.make(task, path)
