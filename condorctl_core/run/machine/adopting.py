"""The jobs that earlier runs of a project left behind, and which of them a task adopts.

Those with this run's goal are its own from the start, and others once a task asks for them. So two
new runs never both adopt a job, and an unrelated run keeps none from its real heir.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain

from condorctl_core.model.dag_inputs import note_delivery
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobChange, JobRecord, TaskRecord
from condorctl_core.model.results import Position
from condorctl_core.model.reuse import ReuseCheck
from condorctl_core.model.task import Task
from condorctl_core.run.machine.actions import Actions, LookBack, SaveUnlessTaken, Say, Settle
from condorctl_core.run.machine.closing import Closing, close
from condorctl_core.run.machine.state import JobState, RunState, TaskState
from condorctl_core.text import counted, printable

ReuseChecks = Mapping[Position, ReuseCheck]


def inherit(state: RunState, jobs: Iterable[Job]) -> None:
    for job in (JobState(left.record, left.tasks, left.progress) for left in jobs):
        state.jobs[job.id], state.has_looked_back = job, False
        state.earlier.append(job)
        if job.record.is_open and job.record.batch and job.record.job_id is None:
            state.unanswered.setdefault(job.record.batch, []).append(job)
        for parent in job.record.parents:
            state.children.setdefault(parent, []).append(job)
        for task in (task for task in job.tasks if task.is_open):
            state.adoptable.setdefault((task.name, task.label), []).append((job, task))


def settle(state: RunState) -> Actions:
    for batch, jobs in state.unanswered.items():
        yield Settle(batch, [job.copy().record for job in jobs])


def begin_to_look_back(state: RunState) -> Actions:
    if not (state.has_looked_back or state.is_looking_back):
        state.is_looking_back = True
        yield from settle(state)
        yield from look_back_once_settled(state)


def look_back_once_settled(state: RunState) -> Actions:
    if state.is_looking_back and not state.unanswered:
        yield LookBack([job.copy() for job in state.earlier if job.is_queued])


def running_dags(state: RunState) -> list[str]:
    return sorted({job.record.run for job in state.earlier if job.dagman and job.is_queued})


def has_failed_job(state: RunState, name: str, label: str) -> bool:
    """Whether the one task of a job that an earlier run left is known to have failed."""
    jobs = (job for job, _ in state.adoptable.get((name, label), ()))
    return any(len(job.tasks) == 1 and job.progress.exit_code for job in jobs)


def leaves_work(state: RunState) -> bool:
    """Whether the next run could pick up a result, or a job that may yet have one."""
    return any(
        job.is_queued or job.progress.state in (State.EXITED, State.LOST)
        for job in state.jobs.values()
        if (job.dagman or state.owns(job)) and any(task.is_open for task in job.tasks)
    )


def candidates(state: RunState, task: Task) -> list[tuple[JobState, TaskRecord]]:
    return state.adoptable.get((task.name, task.label), [])


def to_compare_with(state: RunState, task: Task) -> list[tuple[JobRecord, TaskRecord]]:
    kept_folders = state.kept_folders.get((task.name, task.label), []) if task.checkpoint else []
    return [
        deepcopy((job.record, record)) for job, record in (*candidates(state, task), *kept_folders)
    ]


def would_adopt(state: RunState, task: Task, checks: ReuseChecks) -> bool:
    return any(not _objection(job, record, checks) for job, record in candidates(state, task))


def claim(
    state: RunState, task: TaskState, checks: ReuseChecks, outdated: list[Closing]
) -> Actions:
    """Give the task its earlier job, if that will do. Adds to `outdated` what it does not adopt."""
    title = printable(task.task.title)
    earlier = state.adoptable.pop((task.task.name, task.task.label), [])
    for job, record in sorted(earlier, key=lambda pair: _preference(pair[0])):
        if not (record.is_open and state.owns(job)):
            continue
        cause = "the task has two jobs" if task.job else _objection(job, record, checks)
        if cause is None:
            task.job, task.record, task.attempt = job, record, record.attempt
            job.waiting[record.position] = task
            yield Say(f"{title} adopts job {job.shown_id}.", "detail")
            continue
        if job.record.job_id:
            yield Say(f"{title} does not adopt job {job.record.job_id}: {cause}.")
        record.replaced_because = cause
        outdated += [(job, [record]), *_descendants(state, job)]


def pass_on_delivery(state: RunState, task: TaskState) -> Actions:
    """Let the later jobs of a DAG be recognised by what this one has delivered."""
    children = state.children.get(task.job.id, []) if task.job else []
    if task.job and task.prepared and task.made and children:
        takers = [child.tasks[0] for child in children]
        note_delivery(takers, task.job.id, task.prepared, task.made)
        changes = [JobChange(child.id, child.record.owner, child.tasks[0]) for child in children]
        yield SaveUnlessTaken(changes)


def close_the_used(state: RunState) -> Actions:
    """Jobs whose results were used, but that were not tidied away. DAGMan's goes with its nodes."""
    is_open = {job: any(task.is_open for task in job.tasks) for job in state.earlier}
    needed = {job.dagman for job in state.earlier if is_open[job] and job.is_queued}
    needed |= state.shared_dags
    used = (job for job in state.earlier if not is_open[job] and job.id not in needed)
    yield from close(state, [(job, []) for job in used])


def drop_the_unclaimed(state: RunState) -> Actions:
    """When a run is complete: what no task has asked for, from runs with this run's goal."""
    left = [(job, task) for job, task in chain(*state.adoptable.values()) if task.is_open]
    owned: Sequence[Closing] = [
        (job, [task]) for job, task in left if state.owns(job) and not state.keeps_unclaimed
    ]
    if started := sum(job.record.job_id is not None for job, _ in owned):
        yield Say(f"Dropping {counted(started, 'task')} that this run no longer needed.")
    if others := len(left) - len(owned):
        yield Say(
            f"{counted(others, 'task')} of an earlier run with other targets or settings were "
            "left alone. `condorctl-core queue` lists them."
        )
    yield from close(state, owned)
    yield from close_the_used(state)


def _preference(job: JobState) -> float:
    """The latest DAG's job comes first, since the jobs after it would go with it."""
    return -job.record.created if job.dagman else 0


def _descendants(state: RunState, job: JobState) -> Iterator[Closing]:
    waiting = state.children.pop(job.id, [])
    while waiting:
        child = waiting.pop()
        waiting += state.children.pop(child.id, [])
        if (record := child.tasks[0]).is_open and not child.waiting:
            record.replaced_because = "an input is made anew"
            yield child, [record]


def _objection(job: JobState, record: TaskRecord, checks: ReuseChecks) -> str | None:
    state, check = job.progress.state, checks[Position(job.id, record.position)]
    if not job.was_submitted or state is State.SKIPPED or not record.is_open:
        return "it was never submitted"
    if cause := record.replaced_because or check.difference:
        return cause
    if state is State.REMOVED:
        return "it was removed"
    if state in (State.IDLE, State.HELD, State.BLOCKED) and not check.asks_the_same:
        return "it still waits, and the request has changed"
    return None
