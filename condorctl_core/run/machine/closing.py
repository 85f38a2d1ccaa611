"""Ends tasks, and closes them and their jobs."""

from collections.abc import Iterable, Sequence

from condorctl_core.model.records import JobChange, TaskRecord
from condorctl_core.run.machine import keeping
from condorctl_core.run.machine.actions import Actions, Close, Forget, Save, TakeOver
from condorctl_core.run.machine.state import JobState, RunState, TaskState

Closing = tuple[JobState, Sequence[TaskRecord]]


def close(state: RunState, closings: Iterable[Closing], is_urgent: bool = False) -> Actions:
    """Close the tasks, and each job with no open one left. Another run's is taken over first."""
    records: list[TaskRecord] = []
    jobs: dict[JobState, None] = {}
    foreign = []
    for job, tasks in closings:
        if state.owns(job):
            for record in (record for record in tasks if record.is_open):
                records += keeping.keep(state, job, record)
            records += tasks
            jobs[job] = None
        else:
            job.unwanted = [*(job.unwanted or ()), *tasks]
            foreign.append(job)
    yield from take_over(state, foreign)
    for record in records:
        record.is_open = False
    # First, so that a crash cannot leave a task to be adopted whose folder is gone.
    if records:
        yield Save(records)
    done = [job for job in jobs if not (job.is_closing or any(task.is_open for task in job.tasks))]
    for job in done:
        job.is_closing = True
        job.record.evicted, job.record.resumed = job.progress.evicted, job.progress.resumed
    if done and not state.is_stopped:
        yield close_action(state, done, is_urgent)


def close_action(state: RunState, jobs: Sequence[JobState], is_urgent: bool = False) -> Close:
    copies = frozenset(digest for job in jobs for digest in job.copies)
    kept = frozenset(job.id for job in jobs if any(task.has_remains for task in job.tasks))
    return Close([job.copy() for job in jobs], copies, is_urgent, kept, frozenset(state.dropped))


def take_over(state: RunState, jobs: Iterable[JobState]) -> Actions:
    claims = []
    for job in dict.fromkeys(jobs):
        if not state.owns(job):
            record = job.copy().record
            record.owner, record.goal = state.run.id, state.run.goal
            claims.append(JobChange(job.id, job.record.owner, record))
    if claims:
        yield TakeOver(claims)


def release(
    state: RunState, task: TaskState, cause: str | None = None, has_failed: bool = False
) -> Actions:
    """While a deleted temp file's users are not all collected, a later run would miss it, and
    ask for its maker and all after it. So those stay until the run is complete."""
    if not task.has_ended:
        return
    job, record = task.job, task.record
    task.prepared = task.job = task.record = task.rebuild = None
    if not (job and record):
        return
    if has_failed and not record.failure:
        record.failure = "ran to its end, but its result was refused. The workflow's log says why."
    if not (cause or record.failure) and (changed := keeping.drop_all(state, record)):
        yield Save(changed)
    if _may_be_missed(state, task, job) and not (cause or record.failure):
        state.kept_open[job.id], job.is_kept = (job, [record]), True
    else:
        record.replaced_because = cause
        yield from close(state, [(job, [record])])


def _may_be_missed(state: RunState, task: TaskState, job: JobState) -> bool:
    # An earlier run may have collected the parent, and left it open for the same reason.
    parents = (state.jobs[name] for name in job.record.parents if name in state.jobs)
    if task.deleted_temps or any(parent.tasks[0].is_open for parent in parents):
        return True
    # The caller deletes a temporary file once the users that its own targets need have ended.
    has_temporary_files = any(output.is_temporary for output in task.task.outputs)
    return has_temporary_files and bool(_children_of_other_runs(state, job.id))


def _children_of_other_runs(state: RunState, name: str) -> list[JobState]:
    children = state.children.get(name, ())
    return [child for child in children if child.tasks[0].is_open and not state.owns(child)]


def pass_on_jobs_kept_open(state: RunState) -> Actions:
    """A run with other targets has collected only a part of a DAG. The run that collects the rest
    will miss the same files, so their jobs stay open, and get that run's goal."""
    goals = {
        child.dagman: child.record.goal
        for name in state.kept_open
        for child in _children_of_other_runs(state, name)
    }
    jobs = [job for job, _ in state.kept_open.values() if job.dagman in goals]
    for job in jobs:
        job.record.goal = goals[job.dagman]
        del state.kept_open[job.id]
    if jobs:
        yield Save([job.record for job in jobs])


def close_jobs_kept_open(state: RunState) -> Actions:
    closings, state.kept_open = state.kept_open.values(), {}
    yield from close(state, closings)


def withdraw(state: RunState, jobs: Sequence[JobState], is_urgent: bool = False) -> Actions:
    """Give up jobs whose results nobody will fetch. Their tasks have no job again."""
    for job in jobs:
        for task in job.waiting.values():
            task.job = task.record = None
        job.waiting, job.prepared, job.is_sent = {}, None, False
    yield from close(state, [(job, job.tasks) for job in jobs], is_urgent)


def note_closed(state: RunState, jobs: Sequence[JobState]) -> Actions:
    for job in jobs:
        del state.jobs[job.id]
        state.in_queue.discard(job)
        job.left_the_queue = True
        record, progress = job.record, job.progress
        record.is_open, record.state, record.node = False, progress.state.value, progress.node
        record.moments, record.usage = progress.moments, progress.usage
        state.copies.update(job.copies, record.staged)
    yield Save([job.record for job in jobs])
    yield Forget([job.copy() for job in jobs])
