"""Counts where a run's tasks are, for the user to watch."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from condorctl_core.condor.suitability import prerequisites_of
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobId
from condorctl_core.model.task import Request
from condorctl_core.run.machine.state import RunState, TaskState

# In the order in which they are shown.
PLACES = (
    *("preparing", "uploading", "waiting for room", "waiting for other jobs"),
    *("waiting for a node", "on hold", "running", "transferring", "downloading"),
)
_PLACE_BY_STATE = {
    State.BLOCKED: "waiting for other jobs",
    State.IDLE: "waiting for a node",
    State.HELD: "on hold",
    State.RUNNING: "running",
}


class Waiter(NamedTuple):
    """A job that has no node, since `queued`. `requeue` says why it lost its last one."""

    name: str
    job_id: JobId
    request: Request
    queued: float
    requeue: str


def count(state: RunState) -> dict[str, int]:
    postponed = set(state.postponed)
    counts = Counter(
        "waiting for room" if task in postponed else _place(task)
        for task in state.tasks.values()
        if not task.has_ended
    )
    return {place: counts[place] for place in PLACES if counts[place]}


def is_running(state: RunState, name: str) -> bool:
    jobs = (job for job in state.in_queue if job.progress.state is State.RUNNING)
    return any(job.tasks[0].name == name for job in jobs)


def count_running(state: RunState) -> int:
    return len(state.in_queue - state.idle)


def longest_waiter(state: RunState) -> Waiter | None:
    idle = [job for job in state.idle if job.waiting and not job.progress.is_receiving]
    job = min(idle, key=lambda job: job.record.created, default=None)
    if job is None or job.record.job_id is None or state.is_stopped:
        return None
    task, granted = next(iter(job.waiting.values())).task, job.record.granted
    snapshots = [member.prepared.snapshot for member in job.waiting.values() if member.prepared]
    machine = task.request.machine and state.config.machine_name(task.request.machine)
    request = replace(
        task.request,
        memory_mb=granted["memory"],
        disk_mb=granted["disk"],
        machine=machine,
        prerequisites=prerequisites_of(snapshots, state.config),
    )
    requeue = job.progress.requeue.reason if job.progress.requeue else ""
    return Waiter(task.name, job.record.job_id, request, job.record.queued or 0, requeue)


def _place(task: TaskState) -> str:
    job = task.job
    if job is None:
        return "waiting for other jobs" if task.waits_for else "preparing"
    if not job.was_submitted:
        return "uploading"
    if job.final:
        return "downloading"
    if job.progress.is_receiving or job.progress.is_sending_back:
        return "transferring"
    return _PLACE_BY_STATE.get(job.progress.state, "downloading")
