"""A task's place in a DAG."""

from dataclasses import dataclass

from condorctl_core.model.task import Task, TaskOutput


@dataclass(frozen=True)
class Throttle:
    """Of the tasks whose throttle has this name, at most `limit` run at a time."""

    name: str
    limit: int


@dataclass(frozen=True)
class Step:
    """`retries` has the task for each further try, which may differ in commands and request.

    It starts after the makers of its inputs, and after the tasks in `after`. The outputs with the
    paths `expendable` are deleted once all steps that take them have succeeded.
    """

    task: Task
    retries: tuple[Task, ...] = ()
    after: tuple[Task, ...] = ()
    throttle: Throttle | None = None
    expendable: tuple[str, ...] = ()

    def parents(self) -> list[Task]:
        sources = self.task.inputs.values()
        makers = (source.task for source in sources if isinstance(source, TaskOutput))
        return list(dict.fromkeys([*makers, *self.after]))
