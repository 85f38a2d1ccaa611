"""How a run went, and the story of each task that did not simply succeed."""

import enum
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.laptop.tails import tail
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.report.history import Fate, History, PastJob
from condorctl_core.report.summary import fates


class Verdict(enum.Enum):
    FAILED = "Failed"
    GOING = "Still going"
    STOPPED = "Stopped early"
    UNKNOWN = "End not known"
    SUCCEEDED = "Succeeded"


_STDERR_BYTES, _STDERR_LINES = 4096, 15
_LAST_TRIES = {
    Fate.SUCCEEDED: "The last try succeeded.",
    Fate.FAILED: "The last try failed.",
    Fate.REMOVED: "The last try was removed.",
}


@dataclass(frozen=True)
class Trouble:
    """`whole_stderr` is the file, if `stderr` is only its end."""

    fate: Fate
    title: str
    story: str
    stderr: str
    advice: str
    whole_stderr: str = ""


def verdict(history: History, is_alive: bool) -> tuple[Verdict, str]:
    """With what the reader must know besides."""
    run, counts = history.run, fates(history)
    is_workflow = run.kind == "workflow"
    if is_alive:
        found = Verdict.GOING, "This run is still going, so some jobs and times are missing."
    elif counts[Fate.UNFINISHED] and is_workflow:
        caveat = (
            "This run stopped before all its jobs were collected, so their times are not known."
        )
        found = Verdict.STOPPED, caveat
    elif counts[Fate.UNFINISHED]:
        caveat = f"Some jobs have no recorded end. `condorctl-core status {run.id}` learns it."
        found = Verdict.UNKNOWN, caveat
    elif counts[Fate.FAILED] or counts[Fate.REMOVED]:
        found = Verdict.STOPPED, ""
    elif is_workflow and (run.was_cut_short or not run.ended):
        found = Verdict.STOPPED, "No job failed on the pool. The workflow's log says why it ended."
    else:
        found = Verdict.SUCCEEDED, ""
    return (Verdict.FAILED, found[1]) if counts[Fate.FAILED] else found


def troubled_tasks(history: History) -> list[tuple[PastJob, TaskRecord]]:
    """Failures come first, and among them the one that ended first, which may be the cause."""
    tasks = [(past, task) for past in history.jobs for task in past.job.tasks]
    tasks.sort(key=lambda one: one[0].spans[-1].end)
    kinds = Fate.FAILED, Fate.RETRIED, Fate.REMOVED
    return [(past, task) for kind in kinds for past, task in tasks if past.fate(task) is kind]


def trouble(past: PastJob, task: TaskRecord) -> Trouble:
    stderr, whole_stderr = "", ""
    # The user may have deleted the logs since.
    with suppress(OSError):
        file = Path(task.stderr) if task.stderr else None
        stderr = tail(file, _STDERR_BYTES, _STDERR_LINES)
        if stderr != tail(file, _STDERR_BYTES + 1, _STDERR_LINES + 1):
            whole_stderr = str(file)
    last_try = past.last_tries.get(task.position, Fate.UNFINISHED)
    return Trouble(
        past.fate(task),
        task.title,
        _story(past, task),
        stderr,
        _LAST_TRIES.get(last_try, task.advice),
        whole_stderr,
    )


def _story(past: PastJob, task: TaskRecord) -> str:
    progress, job_id = past.job.progress, past.job.record.job_id
    where = f"{f' on {progress.node}' if progress.node else ''} (job {job_id})"
    if task.replaced_because:
        return task.notice or f"was replaced{where}: {task.replaced_because}."
    if (successor := past.job.record.replaced_by) and not (progress.exit_code or progress.signal):
        return f"was resubmitted as {successor}{where}."
    if past.fate(task) is Fate.REMOVED:
        return f"was removed{where}. {progress.reason}"
    if progress.hold and progress.state is State.HELD and not task.delivered:
        return f"was stopped{where}: {progress.hold.reason}"
    how = f"signal {progress.signal}" if progress.signal else f"exit code {progress.exit_code}"
    return task.failure or f"failed with {how}{where}. `condorctl-core why {job_id}` says more."
