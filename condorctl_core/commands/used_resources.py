"""How long a job took and how much memory it used, by its runner and its event log."""

from condorctl_core.model.job import Job
from condorctl_core.model.progress import State


def times(job: Job) -> dict[str, float | None]:
    """When it was submitted, last started and ended, by this machine's clock."""
    progress, submitted = job.progress, job.record.queued or job.record.created
    # The log has no time zone, so its clock is set against ours at the submission.
    logged = progress.moments.get("handed over", progress.moments.get("submitted"))
    has_happened = {
        "started": progress.state is not State.IDLE,
        "ended": progress.state not in (State.IDLE, State.RUNNING),
    }
    found: dict[str, float | None] = {"submitted": submitted, "started": None, "ended": None}
    for name in filter(has_happened.get, has_happened):
        if logged and name in progress.moments and not job.record.is_late:
            found[name] = submitted + progress.moments[name] - logged
    return found


def seconds(job: Job) -> float | None:
    """Of its last start and of those whose checkpoints it went on from, once it is over."""
    moments = job.progress.moments
    if measured := sum(task.command_seconds for task in job.tasks):
        return round(measured, 1)
    is_over = job.progress.state not in (State.IDLE, State.RUNNING)
    if is_over and {"started", "ended"} <= moments.keys():
        return max(0, moments["ended"] - moments["started"])
    return None


def peak_memory_mb(job: Job) -> int | None:
    """Both the runner and HTCondor take samples, and each may have missed the peak."""
    peaks = *(task.memory_mb for task in job.tasks), job.progress.usage.get("Memory", 0)
    return round(max(peaks)) or None
