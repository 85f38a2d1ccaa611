"""The one classifier of endings: whether a job's end is its task's end, and in which words."""

import errno
import posixpath
from dataclasses import dataclass, replace

from condorctl_core.model import policy
from condorctl_core.model.config import Config
from condorctl_core.model.holds import Cause, Hold
from condorctl_core.model.policy import MAX_EVICTIONS, POLICY, advice_for, is_fault
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import Attempt
from condorctl_core.model.results import Result
from condorctl_core.model.task import Request
from condorctl_core.text import some_of

NO_REASON = "HTCondor gave no reason"
# Why a task's job was replaced, where that is no retry. The journal has these words.
CANCELLED = "it was cancelled"
PACK_WAS_LATE, PACK_STOPPED = "its pack was past its time", "its pack did not get to it"
_NO_NAMESPACES = "its nodes allow no namespaces"
_SHORT_TRY_SECONDS = 120
# What a shell on Linux reports for SIGKILL.
_KILLED = 137


@dataclass(frozen=True)
class Retry:
    attempt: Attempt
    notice: str
    is_routine: bool = False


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

    @property
    def where(self) -> str:
        return f"{self.place} (job {self.job_id})"


def refusal(where: str, problem: str) -> End:
    return End(f"had its result refused{where}.", problem)


def needs_attention(progress: Progress, checkpoints: bool) -> bool:
    """Whether the job is over for us. One that saves checkpoints gets on despite its faults."""
    if (stop := progress.stop) is None:
        return progress.state.is_final
    if progress.state is State.HELD:
        return POLICY[stop.cause].remedy is not policy.Remedy.WAIT
    if checkpoints and progress.saves:
        return progress.evictions - progress.saves[-1] >= MAX_EVICTIONS
    return (is_fault(stop) and stop.is_requeue) or progress.evictions >= MAX_EVICTIONS


def judge(ending: Ending, attempt: Attempt, config: Config) -> Retry | End:
    progress, result = ending.progress, ending.result
    if progress.state is State.SKIPPED:
        cause = "DAGMan did not start it"
        return Retry(replace(attempt, cause=cause), f"runs now, since {cause}.")
    if result.is_unstarted:
        return handed_back(attempt, PACK_STOPPED)
    if result.damaged:
        return retry_elsewhere(ending, attempt, config, "lost an input in transfer", shun=False)
    if result.fault:
        return retry_elsewhere(ending, attempt, config, result.fault)
    if result.misplaced and not result.misplaced.obstacle and ending.is_packed:
        # HTCondor takes a single task to another node by itself.
        cause = "its pack's node allows no namespaces"
        retry = replace(attempt, is_alone=True, cause=cause)
        return Retry(retry, f"runs again alone: {cause}.", is_routine=True)
    if config.node_retries and _may_find_namespaces(ending, attempt):
        avoid = (*attempt.avoid, *sorted(progress.nodes))
        retry = replace(attempt, avoid=avoid, cause=_NO_NAMESPACES)
        return Retry(retry, f"waits for other nodes, if there are any: {_NO_NAMESPACES}.")
    # A transfer that fails halfway may have brought the result, but not all its files.
    is_cut_short = progress.stop and progress.stop.is_in_output
    is_complete = result.exit_code is not None and not result.was_stopped and not is_cut_short
    if is_complete and (result.exit_code == 0 or progress.state in (State.EXITED, State.LOST)):
        return _exit(ending)
    if progress.state is State.REMOVED:
        return removal(ending.job_id, progress)
    return _cut_short(ending, attempt, config)


def _may_find_namespaces(ending: Ending, attempt: Attempt) -> bool:
    """The job's own search is short, since it cannot tell whether other nodes are only busy."""
    result = ending.result
    if not result.misplaced or result.misplaced.obstacle or ending.asked.machine:
        return False
    if ending.progress.state is not State.EXITED or attempt.cause == _NO_NAMESPACES:
        return False
    return result.ended - result.started < _SHORT_TRY_SECONDS


def handed_back(attempt: Attempt, cause: str) -> Retry:
    later = replace(attempt, handed_back=attempt.handed_back + 1, cause=cause)
    return Retry(later, f"gets another job: {cause}.", is_routine=True)


def removal(job_id: str, progress: Progress) -> End:
    """A site may remove jobs that are held, and the hold is then the real cause."""
    end = End(f"was removed from the queue (job {job_id}): {progress.reason or NO_REASON}")
    if (hold := progress.hold) and hold.cause is not Cause.USER:
        return replace(end, advice=f"It had been held: {hold.reason}\n{advice_for(hold)}")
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
    story = f"{what}{ending.where}"
    if attempt.node_failures >= config.node_retries:
        return End(f"{story}, on try {attempt.node_failures + 1}.", POLICY[Cause.NODE].advice)
    avoid = attempt.avoid + ((ending.node,) if shun and ending.node else ())
    retry = replace(attempt, avoid=avoid, node_failures=attempt.node_failures + 1, cause=what)
    return Retry(retry, f"{story}. Trying again{', elsewhere if possible' if avoid else ''}.")


def _exit(ending: Ending) -> End:
    code, step = ending.result.exit_code, ending.result.failed_step
    if code == 0:
        return End()
    if misplaced := ending.result.misplaced:
        return End(f"failed{ending.where}: it {misplaced.finding}.", misplaced.advice)
    if ending.result.was_late:
        return End(f"ran past its time limit{ending.where}.", POLICY[Cause.TIME].advice)
    if needed := ending.result.needed_stand_ins or ending.result.traces.packages:
        names = some_of([posixpath.basename(path) for path in needed])
        return End(f"needed {names}{ending.where}, but had only a stand-in.")
    when = {"software": " while its software was set up", "job_setup": " in `job_setup`"}
    advice = ""
    if code == _KILLED:
        advice = "It was killed, which usually means that it ran out of memory. Ask for more."
    return End(
        f"failed{ending.place}{when.get(step or '', '')} with exit code {code} "
        f"(job {ending.job_id}).",
        advice,
    )


def _stopped(ending: Ending, hold: Hold, attempt: Attempt, config: Config) -> Retry | End:
    reason, where = hold.reason or NO_REASON, ending.where
    if ending.progress.state is State.HELD:
        held = End(f"was held{where}: {reason}", advice_for(hold))
    elif is_fault(hold):
        held = End(f"could not run{where}: {reason}", advice_for(hold))
    else:
        count = ending.progress.evictions
        held = End(
            f"was put back in the queue {count} times, last{where}: {reason}", advice_for(hold)
        )
    if is_fault(hold):
        # Only the access point can lack an input, so the node is then not to blame.
        shun = hold.cause is not Cause.INPUT or hold.subcode != errno.ENOENT
        verdict = retry_elsewhere(ending, attempt, config, f"could not run ({reason})", shun)
        return verdict if isinstance(verdict, Retry) else held
    if not (shortage := policy.shortage_of(ending.progress, ending.granted)):
        return held

    resource, had, wanted = shortage
    size = shortage.allowed_mb(ending.asked, config)
    if size == had:
        if not policy.ceiling(resource, ending.asked, config):
            return held
        advice = f"Set `{resource.setting}={wanted}` or more, or raise `max_{resource.name}`."
        return replace(held, advice=f"It had {had} MB. {advice}")
    is_memory = resource is policy.MEMORY
    larger = replace(attempt, memory_mb=size) if is_memory else replace(attempt, disk_mb=size)
    return Retry(
        replace(larger, cause=hold.cause.value),
        f"used more than its {had} MB of {resource.name}{where}. "
        f"Trying again with {size} MB. Set `{resource.setting}={size}` to start there.",
    )
