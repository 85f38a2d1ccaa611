"""Decides whether a job's end is its task's end. Pure functions."""

import errno
import math
import posixpath
import signal
from dataclasses import dataclass, replace

from condorctl_core.condor.commands import user_command_names
from condorctl_core.condor.holds import ADVICE, Cause, Hold
from condorctl_core.condor.policy import MAX_EVICTIONS
from condorctl_core.condor.progress import Progress, State
from condorctl_core.config import Config
from condorctl_core.files.results import Result
from condorctl_core.task import Request
from condorctl_core.text import some_of

# Without `max_memory` or `max_disk`, a request may grow this many times, or to this many MB.
_DEFAULT_GROWTH = 4
_ALWAYS_ALLOWED = {"memory": 8 * 1024, "disk": 20 * 1024}
_STEP_MB = 128

NO_REASON = "HTCondor gave no reason"


@dataclass(frozen=True)
class Attempt:
    """What earlier jobs of a task have taught. `cause` is why the last one was replaced."""

    memory_mb: int = 0
    disk_mb: int = 0
    avoid: tuple[str, ...] = ()
    node_failures: int = 0
    is_alone: bool = False
    cause: str | None = None


@dataclass(frozen=True)
class Retry:
    attempt: Attempt
    notice: str


@dataclass(frozen=True)
class End:
    """`failure` is None on success."""

    failure: str | None = None
    advice: str = ""


@dataclass(frozen=True)
class Ending:
    """A job's end as one of its tasks sees it.

    `asked` is the task's own request. `granted` has the job's "memory" and "disk" in MB.
    """

    job_id: str
    progress: Progress
    result: Result
    asked: Request
    granted: dict[str, int]
    is_packed: bool = False

    @property
    def node(self) -> str | None:
        return self.progress.node or self.result.host

    @property
    def place(self) -> str:
        return f" on {self.node}" if self.node else ""


def needs_attention(progress: Progress, checkpoints: bool) -> bool:
    """Whether the job is over for us. A new job would lack the checkpoint that this one saved."""
    if (stop := progress.stop) is None:
        return progress.state.is_final
    if progress.state is State.HELD:
        return stop.cause is not Cause.USER
    if checkpoints and progress.saves:
        return progress.evictions - progress.saves[-1] >= MAX_EVICTIONS
    return (stop.is_fault and stop.is_requeue) or progress.evictions >= MAX_EVICTIONS


def ceiling(resource: str, asked: Request, config: Config) -> int:
    """How far "memory" or "disk" may grow, in MB. A request given as an expression cannot."""
    if f"request_{resource}" in user_command_names(asked, config):
        return 0
    limit, first = {
        "memory": (config.max_memory, asked.memory_mb or config.default_memory),
        "disk": (config.max_disk, asked.disk_mb or 0),
    }[resource]
    return limit or max(_DEFAULT_GROWTH * first, _ALWAYS_ALLOWED[resource])


def judge(ending: Ending, attempt: Attempt, config: Config) -> Retry | End:
    progress, result = ending.progress, ending.result
    if progress.state is State.SKIPPED:
        cause = "DAGMan did not start it"
        return Retry(replace(attempt, cause=cause), f"runs now, since {cause}.")
    if result.damaged:
        return retry_elsewhere(ending, attempt, config, "lost an input in transfer", shun=False)
    if result.fault:
        return retry_elsewhere(ending, attempt, config, result.fault)
    # A transfer that fails halfway may have brought the result, but not all its files.
    is_cut_short = progress.stop and progress.stop.is_in_output
    is_complete = result.exit_code is not None and not result.was_stopped and not is_cut_short
    if is_complete and (result.exit_code == 0 or progress.state in (State.EXITED, State.LOST)):
        return _exit(ending)
    if progress.state is State.REMOVED:
        return removal(ending.job_id, progress)
    return _cut_short(ending, attempt, config)


def removal(job_id: str, progress: Progress) -> End:
    """A site may remove jobs that are held, and the hold is then the real cause."""
    end = End(f"was removed from the queue (job {job_id}): {progress.reason or NO_REASON}")
    if (hold := progress.hold) and hold.cause is not Cause.USER:
        return replace(end, advice=f"It had been held: {hold.reason}\n{hold.advice}")
    return end


def _cut_short(ending: Ending, attempt: Attempt, config: Config) -> Retry | End:
    progress = ending.progress
    if ending.is_packed:
        cause = "its pack ended early"
        why = f" ({progress.stop.reason})" if progress.stop and progress.stop.reason else ""
        notice = f"runs again alone: {cause}{why}."
        return Retry(replace(attempt, is_alone=True, cause=cause), notice)
    if progress.stop:
        return _stopped(ending, progress.stop, attempt, config)
    if progress.state is State.EXITED:
        how = f"signal {progress.signal}" if progress.signal else f"exit code {progress.exit_code}"
        return retry_elsewhere(ending, attempt, config, f"ended with {how} and no result")
    return retry_elsewhere(ending, attempt, config, "vanished from the queue", shun=False)


def retry_elsewhere(
    ending: Ending, attempt: Attempt, config: Config, what: str, shun: bool = True
) -> Retry | End:
    """For faults that are not the task's own. `shun` keeps the next job off this node."""
    story = f"{what}{ending.place} (job {ending.job_id})"
    if attempt.node_failures >= config.node_retries:
        return End(f"{story}, on try {attempt.node_failures + 1}.", ADVICE[Cause.NODE])
    avoid = attempt.avoid + ((ending.node,) if shun and ending.node else ())
    retry = replace(attempt, avoid=avoid, node_failures=attempt.node_failures + 1, cause=what)
    return Retry(retry, f"{story}. Trying again{', elsewhere if possible' if avoid else ''}.")


def _exit(ending: Ending) -> End:
    code, step = ending.result.exit_code, ending.result.failed_step
    if code == 0:
        return End()
    if needed := ending.result.traces.needed:
        names = some_of([posixpath.basename(path) for path in needed])
        return End(f"needed {names}{ending.place} (job {ending.job_id}), but had only a stand-in.")
    when = {"software": " while its software was set up", "job_setup": " in `job_setup`"}
    advice = ""
    if code == 128 + signal.SIGKILL:
        advice = "It was killed, which usually means that it ran out of memory. Ask for more."
    return End(
        f"failed{ending.place}{when.get(step or '', '')} with exit code {code} "
        f"(job {ending.job_id}).",
        advice,
    )


def _stopped(ending: Ending, hold: Hold, attempt: Attempt, config: Config) -> Retry | End:
    reason, where = hold.reason or NO_REASON, f"{ending.place} (job {ending.job_id})"
    if ending.progress.state is State.HELD:
        held = End(f"was held{where}: {reason}", hold.advice)
    elif hold.is_fault:
        held = End(f"could not run{where}: {reason}", hold.advice)
    else:
        count = ending.progress.evictions
        held = End(f"was put back in the queue {count} times, last{where}: {reason}", hold.advice)
    if hold.is_fault:
        # Only the access point can lack an input, so the node is then not to blame.
        shun = hold.cause is not Cause.INPUT or hold.subcode != errno.ENOENT
        verdict = retry_elsewhere(ending, attempt, config, f"could not run ({reason})", shun)
        return verdict if isinstance(verdict, Retry) else held
    if hold.cause not in (Cause.MEMORY, Cause.DISK):
        return held

    resource, name = ("memory", "mem_mb") if hold.cause is Cause.MEMORY else ("disk", "disk_mb")
    usage = ending.progress.usage
    used = usage.get("Memory", 0) if resource == "memory" else usage.get("Disk", 0) / 1024
    had, limit = ending.granted[resource], ceiling(resource, ending.asked, config)
    wanted = math.ceil(max(2 * had, 1.5 * used) / _STEP_MB) * _STEP_MB
    if had >= limit:
        advice = f"It had {had} MB. Set `{name}={wanted}` or more, or raise `max_{resource}`."
        return replace(held, advice=advice if limit else hold.advice)
    grown = min(wanted, limit)
    larger = (
        replace(attempt, memory_mb=grown)
        if resource == "memory"
        else replace(attempt, disk_mb=grown)
    )
    return Retry(
        replace(larger, cause=hold.cause.value),
        f"used more than its {had} MB of {resource}{ending.place} (job {ending.job_id}). "
        f"Trying again with {grown} MB. Set `{name}={grown}` to start there.",
    )
