"""What the tasks of one name have needed, for those that come later and for later runs."""

from collections.abc import Iterable
from dataclasses import replace

from condorctl_core.model.policy import DISK, MEMORY, ceiling
from condorctl_core.model.records import Attempt, RuleRecord
from condorctl_core.run.machine.actions import Actions, Save, Say
from condorctl_core.run.machine.state import RunState, TaskState
from condorctl_core.task import Request
from condorctl_core.text import printable

# Beyond this many, earlier measurements fade.
_MOST_WEIGHT = 50


def inherit(state: RunState, rules: Iterable[RuleRecord]) -> None:
    state.rules = {rule.name: rule for rule in rules}


def at_least(attempt: Attempt, other: Attempt | None) -> Attempt:
    if other is None:
        return attempt
    memory_mb, disk_mb = (
        max(attempt.memory_mb, other.memory_mb),
        max(attempt.disk_mb, other.disk_mb),
    )
    return replace(attempt, memory_mb=memory_mb, disk_mb=disk_mb)


def size_up(state: RunState, task: TaskState) -> Actions:
    """Give it the memory and disk that another of its name has needed, in this run or before."""
    name, asked = task.task.name, task.task.request
    task.attempt = at_least(task.attempt, state.learned.get(name))
    rule = state.rules.get(name)
    # Whoever has changed the request since has decided.
    if not (rule and state.config.scouts and rule.asked == _sizes(asked)):
        return
    memory_mb = min(rule.memory_mb, ceiling(MEMORY, asked, state.config))
    disk_mb = min(rule.disk_mb, ceiling(DISK, asked, state.config))
    larger = at_least(task.attempt, Attempt(memory_mb, disk_mb))
    if larger != task.attempt:
        task.attempt, sizes = larger, {MEMORY: memory_mb, DISK: disk_mb}
        settings = ", ".join(f"{one.setting}={size}" for one, size in sizes.items() if size)
        notice = f"{name} starts with what it needed last time. To ask for that, set `{settings}`."
        yield Say(printable(notice), topic=(name, "remembered"))


def learn(state: RunState, task: TaskState) -> Actions:
    """From a task that has succeeded, and still has its report."""
    assert task.record and task.report and task.prepared and task.job
    own, project = task.task, state.run.project
    rule = state.rules.setdefault(own.name, RuleRecord(project, own.name))
    if rule.version != own.version:
        rule.version, rule.successes = own.version, 0
    rule.successes += 1
    made = sum(file.size for file in task.report.result.stored_files())
    size, weight = task.prepared.snapshot.input_bytes + made, min(rule.successes, _MOST_WEIGHT)
    rule.seconds += (task.record.command_seconds - rule.seconds) / weight
    rule.size += (size - rule.size) / weight
    rule.cpus, rule.granted_mb = own.request.cpus, task.job.record.granted["memory"]
    if task.attempt.memory_mb or task.attempt.disk_mb:
        rule.asked = _sizes(own.request)
        rule.memory_mb, rule.disk_mb = task.attempt.memory_mb, task.attempt.disk_mb
    if project:
        yield Save([rule])


def _sizes(request: Request) -> list[int | None]:
    return [request.memory_mb, request.disk_mb]
