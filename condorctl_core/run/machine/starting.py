"""A task's way from the caller to a job whose files are on the access point."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from condorctl_core.model.outcome import NOT_STARTED, Outcome
from condorctl_core.model.policy import is_last_attempt
from condorctl_core.model.prepared import Maker
from condorctl_core.run.machine import adopting, keeping, learning, remaking
from condorctl_core.run.machine.actions import (
    Actions,
    Plan,
    Prepare,
    Resolve,
    Save,
    Say,
    Send,
    ToPlan,
    ToPrepare,
)
from condorctl_core.run.machine.closing import take_over, withdraw
from condorctl_core.run.machine.messages import NewJob, NewTask
from condorctl_core.run.machine.state import JobState, RunState, TaskState
from condorctl_core.text import counted, printable

_MOST_INPUT_CHANGES = 3
# Streaming loads the access point, so only a few jobs may do it at a time.
_MOST_STREAMING_JOBS = 20


def take_in(state: RunState, tasks: Sequence[NewTask]) -> Actions:
    for new in tasks:
        makers = {task: state.tasks[number] for task, number in new.makers.items()}
        added = TaskState(
            new.number, new.task, new.rebuild, makers, new.awaits_release, new.prepared
        )
        state.tasks[new.number] = added
        for maker in {maker for maker in makers.values() if not maker.has_ended}:
            added.waits_for.add(maker)
            maker.followers.append(added)
    free = [state.tasks[new.number] for new in tasks if not new.mistake]
    yield from start(state, [task for task in free if not task.waits_for])
    for new in tasks:
        if new.mistake:
            yield from fail(state, [state.tasks[new.number]], new.mistake)


def start(state: RunState, tasks: Sequence[TaskState]) -> Actions:
    """For tasks that have no job, and wait for no other task."""
    if not state.has_looked_back:
        state.held_back += tasks
        yield from adopting.begin_to_look_back(state)
        return
    # A run that is ending would adopt no job, and must keep none from its heir.
    if unprepared := [task for task in tasks if not (task.prepared or state.is_stopped)]:
        earlier = (job for task in unprepared for job, _ in adopting.candidates(state, task.task))
        yield from take_over(state, earlier)
        yield Prepare([_to_prepare(state, task) for task in unprepared])
    yield from plan(state, [task for task in tasks if task.prepared])


def plan(state: RunState, tasks: Iterable[TaskState], suspects: Iterable[str] = ()) -> Actions:
    plans, lacking, remakes = [], [], list[TaskState]()
    for task in tasks:
        assert task.prepared
        is_dropped = state.drops(task)
        if task.is_cancelled or is_dropped:
            outcome = Outcome(task.task, NOT_STARTED if is_dropped else "was cancelled.")
            yield from resolve(state, task, Resolve(task.number, outcome))
            continue
        if remaking.makers_of_deleted_temps(task):
            lacking.append(task)
            remakes += remaking.await_remakes(state, task)
            continue
        yield from learning.size_up(state, task)
        earlier = keeping.predecessor(state, task.prepared, task.differences)
        plans.append(ToPlan(task.number, task.prepared, task.attempt, task.rebuild, earlier))
    if plans:
        yield Plan(plans, frozenset(suspects))
    for remake in remakes:
        yield Say(
            f"{printable(remake.task.title)} runs again, for a file that the DAG has deleted."
        )
    if lacking:
        yield from start(state, [task for task in (*remakes, *lacking) if not task.waits_for])


def open_jobs(state: RunState, planned: Sequence[NewJob]) -> Actions:
    jobs = [JobState(new.record, new.records, prepared=new.prepared) for new in planned]
    for job, new in zip(jobs, planned, strict=True):
        state.jobs[job.id] = job
        for record, (number, prepared) in zip(job.tasks, new.tasks.items(), strict=False):
            task = job.waiting[record.position] = state.tasks[number]
            task.job, task.record, task.prepared = job, record, prepared
            task.is_cancelled |= state.drops(task)
        _stream_if_last(state, job)
    yield Save([*(record for job in jobs for record in job.tasks), *(job.record for job in jobs)])
    yield from send(jobs)


def send(jobs: Sequence[JobState], may_exceed_the_limit: bool = False) -> Actions:
    """Small jobs must not wait behind a large upload."""
    for is_large in False, True:
        alike = (
            job for job in jobs if any(task.is_large for task in job.waiting.values()) == is_large
        )
        if prepared := [job.prepared for job in alike if job.prepared]:
            yield Send(prepared, is_large, may_exceed_the_limit)


def refuse(state: RunState, jobs: Sequence[JobState], reason: str) -> Actions:
    tasks = tasks_of(jobs)
    yield from withdraw(state, jobs)
    yield from fail(state, tasks, reason, f"{counted(len(jobs), 'job')} could not be submitted. ")


def fail(state: RunState, tasks: Sequence[TaskState], reason: str, preface: str = "") -> Actions:
    """For tasks that have no job."""
    if not state.follows_its_jobs:
        state.refusals.append(preface + reason)
    for task in tasks:
        task.prepared = None
        outcome = Outcome(task.task, "could not be submitted.", reason)
        yield from resolve(state, task, Resolve(task.number, outcome))


def resolve(state: RunState, task: TaskState, resolution: Resolve) -> Actions:
    """Tell whoever asked for the task, and let its followers go."""
    if task.original:
        yield from remaking.check(state, task, resolution.outcome)
    else:
        yield resolution
    task.has_ended, followers, task.followers = True, task.followers, []
    for follower in followers:
        follower.waits_for.remove(task)
    if free := [follower for follower in followers if not follower.waits_for]:
        yield from start(state, free)


def read_again(state: RunState, jobs: Sequence[JobState], digests: Collection[str]) -> Actions:
    """These files were not what they had been, when their turn came to be uploaded."""
    tasks = tasks_of(jobs)
    yield from withdraw(state, jobs)
    for task in tasks:
        assert task.prepared
        task.stale = [
            file for file in task.prepared.snapshot.stored_files() if file.digest in digests
        ]
        if task.stale:
            task.changed_inputs += 1
        task.prepared = None
        name = printable(str(next((file.origin for file in task.stale if file.origin), "An input")))
        if not state.follows_its_jobs:
            yield from fail(
                state,
                [task],
                f"{name} changed while it was sent. Submit again once it is complete.",
            )
        elif task.changed_inputs >= _MOST_INPUT_CHANGES:
            yield from fail(state, [task], f"{name} keeps changing. Wait until it is complete.")
    yield from start(state, [task for task in tasks if not task.has_ended])


def wait_for_the_store(state: RunState, jobs: Sequence[JobState]) -> Actions:
    if not state.follows_its_jobs:
        advice = "Pull finished jobs, and run `condorctl-core clean`."
        yield Say(f"The store goes beyond `store_limit`. {advice}", topic="beyond the limit")
        yield from send(jobs, may_exceed_the_limit=True)
    elif _will_make_room(state):
        text = "Running jobs need all of `store_limit`. The rest wait until results are collected."
        yield from postpone(state, jobs, text)
    else:
        text = "The files of one job do not fit within `store_limit`. Going beyond it."
        yield Say(text, topic="beyond the limit")
        yield from send(jobs[:1], may_exceed_the_limit=True)
        yield from send(jobs[1:])


def postpone(state: RunState, jobs: Sequence[JobState], notice: str) -> Actions:
    yield Say(notice, topic=notice)
    state.postponed += tasks_of(jobs)
    yield from withdraw(state, jobs)


def resume(state: RunState, count: int) -> Actions:
    """Bring back some postponed tasks, or all if no job is left whose end would do so."""
    if state.postponed and not _will_make_room(state):
        count = len(state.postponed)
    tasks, state.postponed = state.postponed[:count], state.postponed[count:]
    yield from plan(state, tasks)


def tasks_of(jobs: Iterable[JobState]) -> list[TaskState]:
    return [task for job in jobs for task in job.waiting.values()]


def _will_make_room(state: RunState) -> bool:
    """Whether some job of this run is yet to end and be closed."""
    ours = (job for job in state.jobs.values() if job.record.run == state.run.id or job.waiting)
    return any((job.is_sent or job.record.job_id) and not job.is_kept for job in ours)


def _to_prepare(state: RunState, task: TaskState) -> ToPrepare:
    makers = {
        parent: Maker(maker.made, problem=maker.problem) for parent, maker in task.makers.items()
    }
    earlier = adopting.to_compare_with(state, task.task)
    return ToPrepare(task.number, task.task, makers, earlier, task.stale)


def _stream_if_last(state: RunState, job: JobState) -> None:
    """A job that is killed for memory or disk hands nothing back, unless it streams."""
    if not (job.prepared and state.follows_its_jobs and state.config.stream_last_attempt):
        return
    submission, asked = job.prepared.submission, job.waiting[0].task.request
    if is_last_attempt(submission.request, asked, state.config):
        state.streaming = [other for other in state.streaming if other.record.is_open]
        if len(state.streaming) < _MOST_STREAMING_JOBS:
            job.prepared = replace(job.prepared, submission=replace(submission, stream=True))
            state.streaming.append(job)
