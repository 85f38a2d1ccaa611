"""What the tasks of one name have needed, for those that come later and for later runs.

The record is apart from the runs, so `clean` does not make a rule unknown.
"""

from dataclasses import replace

from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.policy import DISK, MEMORY, ceiling, shortage_of
from condorctl_core.model.records import Attempt, RuleRecord
from condorctl_core.model.task import Request, Task
from condorctl_core.run.machine.actions import Actions, Save, Say
from condorctl_core.run.machine.state import RunState, TaskState
from condorctl_core.text import printable

# Beyond this many, earlier measurements fade.
_MOST_WEIGHT = 50


def at_least(attempt: Attempt, other: Attempt | None) -> Attempt:
    if other is None:
        return attempt
    memory_mb, disk_mb = (
        max(attempt.memory_mb, other.memory_mb),
        max(attempt.disk_mb, other.disk_mb),
    )
    return replace(attempt, memory_mb=memory_mb, disk_mb=disk_mb)


def remembered(rule: RuleRecord | None, task: Task, config: Config) -> Attempt:
    """The memory and disk that a task of its name has had to be given."""
    asked = task.request
    # Whoever has changed the request since has decided.
    if not (rule and config.scouts and _was_asked(rule, asked)):
        return Attempt()
    return Attempt(
        memory_mb=min(rule.memory_mb, ceiling(MEMORY, asked, config)),
        disk_mb=min(rule.disk_mb, ceiling(DISK, asked, config)),
    )


def notice(task: Task, attempt: Attempt) -> str:
    sizes = {MEMORY: attempt.memory_mb, DISK: attempt.disk_mb}
    settings = ", ".join(f"{resource.setting}={size}" for resource, size in sizes.items() if size)
    return printable(
        f"{task.name} starts with what it needed last time. To ask for that, set `{settings}`."
    )


def size_up(state: RunState, task: TaskState) -> Actions:
    """Give it the memory and disk that another of its name has needed, in this run or before."""
    name = task.task.name
    task.attempt = at_least(task.attempt, state.learned.get(name))
    earlier = remembered(state.rules.get(name), task.task, state.config)
    if (larger := at_least(task.attempt, earlier)) != task.attempt:
        task.attempt = larger
        yield Say(notice(task.task, earlier), topic=(name, "remembered"))


def learn(state: RunState, task: TaskState) -> Actions:
    """From a task that has succeeded, and still has its report."""
    assert task.record and task.report and task.prepared and task.job
    written, project = task.task, state.run.project
    rule = state.rules.setdefault(written.name, RuleRecord(project, written.name))
    if rule.version != written.version:
        rule.version, rule.successes = written.version, 0
    rule.successes += 1
    made = sum(file.size for file in task.report.result.stored_files())
    size, weight = task.prepared.snapshot.input_bytes + made, min(rule.successes, _MOST_WEIGHT)
    rule.seconds += (task.record.command_seconds - rule.seconds) / weight
    rule.size += (size - rule.size) / weight
    rule.cpus, rule.granted_mb = written.request.cpus, task.job.record.granted["memory"]
    needed = at_least(task.attempt, _grown_in_the_queue(task.job))
    if needed.memory_mb or needed.disk_mb:
        is_same_request = written.name in state.grown_rules or _was_asked(rule, written.request)
        state.grown_rules.add(written.name)
        note_need(rule, written.request, needed, is_same_request)
    if project:
        yield Save([rule])


def _grown_in_the_queue(job: Job) -> Attempt | None:
    """Under DAGMan a job gets more by itself, and only its hold tells of that."""
    if not (job.dagman and (shortage := shortage_of(job.progress, job.record.granted))):
        return None
    size = shortage.wanted_mb
    return Attempt(memory_mb=size) if shortage.resource is MEMORY else Attempt(disk_mb=size)


def note_need(rule: RuleRecord, asked: Request, needed: Attempt, is_same_request: bool) -> None:
    """A rule may work out each job's request from its input. Requests within a factor of two count
    as one. Of two that are further apart, the one with the greater need is kept."""
    least = most = [asked.memory_mb or 0, asked.disk_mb or 0]
    if is_same_request:
        lower = [min(size, other or 0) for size, other in zip(least, rule.asked, strict=True)]
        ends = zip(most, rule.asked_up_to or rule.asked, strict=True)
        upper = [max(size, other or 0) for size, other in ends]
        if all(high <= 2 * low for low, high in zip(lower, upper, strict=True)):
            least, most = lower, upper
            needed = at_least(needed, Attempt(memory_mb=rule.memory_mb, disk_mb=rule.disk_mb))
        elif needed.memory_mb <= rule.memory_mb and needed.disk_mb <= rule.disk_mb:
            return
    rule.asked, rule.asked_up_to = [*least], [*most]
    rule.memory_mb, rule.disk_mb = needed.memory_mb, needed.disk_mb


def _was_asked(rule: RuleRecord, request: Request) -> bool:
    sizes = request.memory_mb, request.disk_mb
    ranges = zip(rule.asked, sizes, rule.asked_up_to or rule.asked, strict=False)
    return bool(rule.asked) and all(
        (least or 0) <= (size or 0) <= (most or 0) for least, size, most in ranges
    )
