"""A task's way from its job's end to its outcome, or round again."""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import accumulate

from condorctl_core.model import endings
from condorctl_core.model.endings import End, Retry
from condorctl_core.model.holds import Cause
from condorctl_core.model.job import how_to_release, note_usage
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.policy import POLICY, advice_for, is_fault
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.model.results import Position, Report
from condorctl_core.run.machine import (
    adopting,
    closing,
    handing_back,
    learning,
    queuing,
    starting,
)
from condorctl_core.run.machine.actions import (
    Actions,
    Deliver,
    Fetch,
    NoteStart,
    Resolve,
    Say,
    ToDeliver,
    ToFetch,
)
from condorctl_core.run.machine.messages import Delivered, Fetched, JobNews
from condorctl_core.run.machine.state import JobState, RunState, TaskState
from condorctl_core.text import printable

_SETUP_STEPS = "software", "job_setup"


def take_news(state: RunState, news: Sequence[JobNews]) -> Actions:
    jobs = []
    for item in news:
        if job := state.jobs.get(item.job):
            job.progress = item.progress
            job.record.cluster, job.record.proc = item.job_id or (None, None)
            # Once we have removed it, the log has no say in that.
            job.left_the_queue = item.has_left or bool(job.final and job.left_the_queue)
            jobs.append(job)
    yield from look_at(state, jobs)


def look_at(state: RunState, jobs: Sequence[JobState]) -> Actions:
    over: list[ToFetch] = []
    started: dict[int, int] = {}
    for job in jobs:
        state.idle.discard(job)
        if not job.waiting:
            continue
        if _is_over_for_us(job):
            job.final, copy, is_packed = job.final or job.progress, job.copy(), len(job.tasks) > 1
            for position, task in job.waiting.items():
                over.append(ToFetch(task.number, task.task.name, copy, position, is_packed))
            job.waiting = {}
            state.in_queue.discard(job)
        elif job.progress.state is State.IDLE:
            state.idle.add(job)
        elif job.progress.state is State.RUNNING and not (job.is_start_noted or _is_pack(job)):
            job.is_start_noted = True
            started |= {task.number: 1 for task in job.waiting.values()}
        elif job.progress.is_held_by_user and (hold := job.progress.hold):
            yield Say(
                f"{printable(job.tasks[0].name)} is on hold (job {job.shown_id}): "
                f"{hold.reason}\n{advice_for(hold)} {how_to_release(job)}",
                topic=(job.id, hold),
            )
    yield from handing_back.watch(jobs)
    if started:
        yield NoteStart(started)
    if over:
        yield Fetch(over)
        yield from queuing.submit_next(state)


def take_back(state: RunState, name: str, reason: str) -> Actions:
    """Fail the tasks of this name whose jobs wait for a node."""
    jobs = [job for job in state.idle if job.tasks[0].name == name and not job.dagman]
    for job in jobs:
        job.final = replace(job.progress, state=State.REMOVED, reason=reason)
    yield from look_at(state, sorted(jobs, key=lambda job: job.record.created))


def salvage(state: RunState) -> Actions:
    """The run's jobs have been removed. Their tasks go the usual way, as far as they succeeded."""
    copies = {job: job.copy() for job in state.removable() if job.was_submitted}
    over = []
    for task in state.tasks.values():
        if (job := task.job) and job in copies and not (task.has_ended or task.is_cancelled):
            is_packed = len(job.tasks) > 1
            over.append(
                ToFetch(task.number, task.task.name, copies[job], _position(task), is_packed)
            )
            job.waiting = {}
    if over:
        yield Fetch(over)


def judge(state: RunState, fetched: Fetched) -> Actions:
    deliveries, retries, cut_short = [], [], {}
    for number, report in fetched.reports.items():
        task = state.tasks[number]
        if _is_overtaken(state, task):
            continue
        assert task.job and task.record and task.prepared
        task.report, task.record.fetching, task.job.left_the_queue = report, fetched.time, True
        _note_report(task.record, task.job, report)
        ending = _ending(task)
        verdict = endings.judge(ending, task.attempt, state.config)
        if report.problem:
            verdict = endings.refusal(ending.where, report.problem)
        if task.is_cancelled:
            attempt = replace(task.attempt, cause=endings.CANCELLED)
            verdict = Retry(attempt, "was cancelled, so its result is dropped.", is_routine=True)
        begun = len(task.task.stages) if verdict == End() else _stages_begun(task, report)
        if state.is_salvaging and verdict != End():
            if begun:
                cut_short[number] = begun
            continue
        if isinstance(verdict, Retry):
            retries.append((task, verdict))
            continue
        position, snapshot = Position(task.job.id, task.record.position), task.prepared.snapshot
        wanted = {output.path for output in task.task.outputs if not output.is_expendable}
        expendable = [path for path in task.record.expendable if path not in wanted]
        deliveries.append(
            ToDeliver(number, position, snapshot, report, verdict, ending.where, expendable, begun)
        )
    held_up = _hold_up(retries, [state.tasks[delivery.number] for delivery in deliveries])
    yield from _retry(state, retries, held_up)
    if cut_short:
        yield NoteStart(cut_short)
    if deliveries:
        yield Deliver(deliveries)


def finish(state: RunState, delivered: Delivered) -> Actions:
    task, end = state.tasks[delivered.number], delivered.end
    if _is_overtaken(state, task):
        return
    assert task.job and task.record
    task.job.copies |= delivered.copies
    if delivered.has_lost_an_output and end.failure is None:
        if state.is_salvaging:
            return
        what = "had an output damaged or deleted"
        verdict = endings.retry_elsewhere(
            _ending(task), task.attempt, state.config, what, shun=False
        )
        if isinstance(verdict, Retry):
            yield from _retry(state, [(task, verdict)])
            return
        end = verdict
    record, outcome = task.record, _outcome(task, end, delivered)
    record.failure, record.advice, record.delivered = end.failure, end.advice, delivered.time
    if end.failure is None:
        yield from learning.learn(state, task)
    task.made, task.deleted_temps, task.report = delivered.made, delivered.deleted_temps, None
    yield from adopting.pass_on_delivery(state, task)
    yield from starting.resolve(state, task, Resolve(task.number, outcome, delivered.files))
    if task.awaits_release:
        return
    if all(output.destination or output.pool_path for output in task.task.outputs):
        yield from release(state, task)
    else:
        # An output with no copy on the laptop must stay, since a later task may use it.
        task.job.is_kept = True
        yield from starting.resume(state, 0)


def release(
    state: RunState, task: TaskState, cause: str | None = None, has_failed: bool = False
) -> Actions:
    """A job that stays open makes no room, so no postponed task may go on waiting for it."""
    job, held_up, task.held_up = task.job, task.held_up, []
    yield from closing.release(state, task, cause, has_failed)
    yield from starting.plan(state, held_up)
    if job and not (job.is_closing or state.is_waiting_for_the_queue):
        yield from starting.resume(state, 0)


def _is_pack(job: JobState) -> bool:
    """Only its results tell which of its tasks it has started."""
    return len(job.tasks) > 1 or job.progress.place_in_pack is not None


def _stages_begun(task: TaskState, report: Report) -> int:
    """As far as it is known, for a task that has not succeeded."""
    job, result = task.job, report.result
    assert job
    if result.started or report.problem:
        last = max([result.failed_command or 0, *result.usage])
        firsts = accumulate(map(len, task.task.stages[:-1]), initial=0)
        return sum(first <= last for first in firsts)
    return int("started" in job.progress.moments and not _is_pack(job))


def _is_overtaken(state: RunState, task: TaskState) -> bool:
    """A worker that was slow to stop may speak of a task that has been salvaged meanwhile."""
    return state.ending is not None and (task.has_ended or task.job is None)


def _hold_up(
    retries: Sequence[tuple[TaskState, Retry]], ended: Sequence[TaskState]
) -> set[TaskState]:
    """What a pack has not started waits until the caller has judged the pack's last task."""
    last = {task.job: task for task in sorted(ended, key=_position)}
    held_up = set()
    for task, _ in retries:
        assert task.report
        last_ended = last.get(task.job)
        if (
            last_ended
            and last_ended.task.halts_pack
            and last_ended.awaits_release
            and task.report.result.is_unstarted
        ):
            last_ended.held_up.append(task)
            held_up.add(task)
    return held_up


def _position(task: TaskState) -> int:
    assert task.record
    return task.record.position


def _is_over_for_us(job: JobState) -> bool:
    if job.dagman:
        # Holds and evictions are left to the DAG's own policy.
        return not job.is_queued
    return bool(job.final) or endings.needs_attention(job.progress, job.record.checkpoints)


def _retry(
    state: RunState, retries: Sequence[tuple[TaskState, Retry]], held_up: Container[TaskState] = ()
) -> Actions:
    closings: list[closing.Closing] = []
    suspects: set[str] = set()
    for task, retry in retries:
        assert task.job and task.record and task.prepared and task.report
        yield Say(
            f"{printable(task.task.title)} {retry.notice}",
            "detail" if retry.is_routine else "warning",
        )
        stop = _ending(task).progress.stop
        if stop and POLICY[stop.cause].resource and _saves_only_when_stopped(task):
            notice = (
                f"HTCondor brings nothing back from a job that it kills, so {task.task.name} lacks "
                "what it saved in that try. With `checkpoint_exit_code`, each checkpoint is safe."
            )
            yield Say(printable(notice), topic=(task.task.name, "killed"))
        if task.report.result.damaged or (stop and is_fault(stop)):
            suspects.update(file.digest for file in task.prepared.snapshot.stored_files())
        task.record.replaced_because, task.record.notice = retry.attempt.cause, retry.notice
        closings.append((task.job, [task.record]))
        task.job = task.record = task.report = None
        task.attempt, task.is_large, name = retry.attempt, False, task.task.name
        state.learned[name] = learning.at_least(retry.attempt, state.learned.get(name))
    # The cause is in the journal before the next job is.
    yield from closing.close(state, closings)
    yield from starting.plan(state, [task for task, _ in retries if task not in held_up], suspects)


def _saves_only_when_stopped(task: TaskState) -> bool:
    return task.task.checkpoint is not None and task.task.checkpoint.exit_code is None


def _ending(task: TaskState) -> endings.Ending:
    job = task.job
    assert job and task.report
    return endings.Ending(
        job_id=job.shown_id,
        progress=job.final or job.progress,
        result=task.report.result,
        asked=task.task.request,
        granted=job.record.granted,
        is_packed=len(job.tasks) > 1,
    )


def _outcome(task: TaskState, end: End, delivered: Delivered) -> Outcome:
    assert task.job and task.report
    ending, result = _ending(task), task.report.result
    return Outcome(
        task=task.task,
        failure=end.failure,
        advice=end.advice,
        job_id=ending.job_id,
        node=ending.node,
        exit_code=result.exit_code,
        failed_command=result.failed_command,
        stdout=task.report.streams.get("stdout"),
        stderr=task.report.streams.get("stderr"),
        undeclared=result.undeclared,
        usage=result.usage,
        node_root=result.root,
        retries=ending.progress.retries,
        placed=delivered.placed,
        traces=result.traces,
        deleted_temps=delivered.deleted_temps,
        has_saved=result.has_saved,
        setup_fault=_setup_fault(ending),
        created=task.job.record.created,
        last_words=delivered.last_words,
    )


def _setup_fault(ending: endings.Ending) -> str | None:
    stop = ending.progress.stop
    if stop and stop.cause is Cause.IMAGE:
        return "image"
    return ending.result.failed_step if ending.result.failed_step in _SETUP_STEPS else None


def _note_report(record: TaskRecord, job: JobState, report: Report) -> None:
    """What a report on the run will need."""
    result, hold = report.result, job.progress.hold
    executions = [usage for command in result.usage.values() for usage in command]
    record.exit_code, record.hold = result.exit_code, hold.cause.value if hold else None
    record.failed_command, record.has_saved = result.failed_command, result.has_saved
    note_usage(record, result)
    record.cpu_seconds = sum(usage.cpu_seconds for usage in executions)
    record.stdout = str(report.streams.get("stdout", ""))
    record.stderr = str(report.streams.get("stderr", ""))
    record.earlier_transcripts = list(map(str, report.earlier_transcripts))
    record.transcript = str(report.last_transcript or "")
