"""How long a job took and how much memory it used, by its runner and its event log."""

import tarfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from condorctl_core.errors import ResultError
from condorctl_core.model import paths
from condorctl_core.model.job import Job, note_usage
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobChange
from condorctl_core.remote.access_point import in_workdir
from condorctl_core.remote.result_file import MAX_RESULT_BYTES, parse_result
from condorctl_core.remote.ssh.session import Reply
from condorctl_core.remote.store import in_chunks
from condorctl_core.run.pool.context import Context


def measure(context: Context, jobs: Sequence[Job]) -> None:
    """Note what the runners of a command's jobs have measured, so that it outlasts `clean`."""
    ended = (job for job in jobs if job.progress.state is State.EXITED and job.record.is_open)
    tasks = {job.id: job.tasks[0] for job in ended if not job.tasks[0].commands}
    if context.run.kind != "command" or not tasks:
        return

    def receive(reply: Reply) -> None:
        with suppress(tarfile.ReadError), tarfile.open(fileobj=reply, mode="r|") as archive:
            for member in archive:
                match = paths.RETURNED_FILE.fullmatch(member.name)
                if match and member.isreg() and (file := archive.extractfile(member)):
                    with suppress(ResultError):
                        result = parse_result(file.read(MAX_RESULT_BYTES + 1))
                        note_usage(tasks[match[1]], result)

    access_point, journal = context.access_point, context.journal
    for script in in_chunks("send_results", tasks):
        access_point.patiently(partial(access_point.attempt, in_workdir(script), receive))
    # `clean` may have closed one meanwhile.
    journal.save_unless_taken(
        JobChange(job.id, job.record.owner, job.tasks[0]) for job in jobs if job.id in tasks
    )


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
