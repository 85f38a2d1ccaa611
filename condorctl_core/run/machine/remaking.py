"""Makes again what a DAG has used and deleted, if a task needs a new job after all.

Its maker has its outcome already, so a copy of it runs that delivers nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

from condorctl_core.model.contents import Contents
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Task, TaskOutput
from condorctl_core.run.machine.actions import Actions
from condorctl_core.run.machine.closing import close_jobs_kept_open
from condorctl_core.run.machine.state import RunState, TaskState
from condorctl_core.text import printable


def makers_of_deleted_temps(task: TaskState) -> set[Task]:
    if not any(maker.deleted_temps for maker in task.makers.values()):
        return set()
    sources = (source for source in task.task.inputs.values() if isinstance(source, TaskOutput))
    return {
        source.task for source in sources if source.path in task.makers[source.task].deleted_temps
    }


def await_remakes(state: RunState, task: TaskState) -> Iterator[TaskState]:
    """Gives those that are new."""
    makers = dict(task.makers)
    for parent in makers_of_deleted_temps(task):
        maker = makers[parent]
        if not maker.remake:
            maker.remake = state.tasks[~maker.number] = _copy(maker)
            yield maker.remake
        makers[parent] = maker.remake
        if not maker.remake.has_ended:
            task.waits_for.add(maker.remake)
            maker.remake.followers.append(task)
    task.makers, task.prepared = makers, None


def check(state: RunState, remake: TaskState, outcome: Outcome) -> Actions:
    """If it will not do, its followers fail, and the next run adopts no job that lacks a file."""
    original = remake.original
    assert original
    before, after = Contents(original.made), Contents(remake.made)
    is_equal = all(
        before.fingerprint(path) == after.fingerprint(path) for path in original.deleted_temps
    )
    if outcome.failure:
        problem = f"That failed: {outcome.message}"
    elif outcome.traces.needed:
        problem = "It used files that its rule does not declare."
    elif not is_equal:
        problem = "That gave other contents, which do not fit the results made from the first."
    else:
        return
    remake.problem = (
        f"It needs a temporary file that the DAG has deleted, so {printable(remake.task.title)} "
        f"ran again. {problem}\nRun the same command again. It then repeats all that depends on "
        "that file."
    )
    yield from close_jobs_kept_open(state)


def _copy(maker: TaskState) -> TaskState:
    task = maker.task
    outputs = tuple(
        replace(output, destination=None, pool_path=None, is_expendable=False)
        for output in task.outputs
    )
    task = replace(task, outputs=outputs, view=task.view and replace(task.view, open_folders={}))
    return TaskState(~maker.number, task, None, maker.makers, awaits_release=False, original=maker)
