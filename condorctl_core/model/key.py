"""A task's key: equal keys give equal results. Journals store it, so its recipe is a format."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import Awaited, Entry, Snapshot, StoredFile, fingerprint
from condorctl_core.model.task import Command, Link, PoolFile, Software, Task, Text

_MOST_VERSIONS = 500


def task_key(snapshot: Snapshot, config: Config) -> str:
    task = snapshot.task
    inputs = {
        path: entry for path, entry in snapshot.entries.items() if path not in task.incidental
    }
    # An image that was pulled for the task counts by its URL, as if its node had pulled it.
    image = task.image if isinstance(task.image, PoolFile) else snapshot.image
    return fingerprint(
        {
            "stages": [[_command(command) for command in stage] for stage in task.stages],
            "inputs": {path: _contents(entry) for path, entry in inputs.items()},
            "outputs": sorted(output.path for output in task.outputs),
            "patterns": task.patterns,
            "workdir": task.workdir,
            "image": image and _contents(image),
            "environment": config.environment,
            "job_setup": config.job_setup,
        }
    )


def software_fingerprint(task: Task) -> str:
    recipes = (recipe for command in task.commands() for recipe in command.software)
    return fingerprint(software_keys(recipes))[:16]


def software_keys(recipes: Iterable[Software]) -> list[str]:
    """A recipe with parts that cannot change a result has a `key` without them. It may be empty."""
    return list(filter(None, map(_key_of, recipes)))


def _key_of(recipe: Software) -> str:
    if not getattr(recipe, "is_keyed", True):
        return ""
    return getattr(recipe, "key", recipe.fingerprint)


def keys_that_will_do(recipes: Sequence[Software], of_300347a: bool) -> Iterator[list[str]]:
    """What each recipe may have counted as in an earlier job, beginning with today's keys.

    A recipe's `earlier_keys` are those of other choices of packages that give the same result.
    """
    if not recipes:
        yield []
        return
    *others, last = recipes
    for keys in keys_that_will_do(others, of_300347a):
        yield [*keys, _key_of(last)]
        if hasattr(last, "earlier_keys"):
            yield from ([*keys, key] for key in last.earlier_keys(of_300347a))


class _Counted(NamedTuple):
    fingerprint: str


def with_earlier_software(task: Task, of_300347a: bool) -> Iterator[Task]:
    """The task's other versions that will do. They only serve to work out a key."""
    recipes = {one.fingerprint: one for command in task.commands() for one in command.software}
    versions = keys_that_will_do(list(recipes.values()), of_300347a)
    for keys in islice(versions, 1, _MOST_VERSIONS):
        counted = dict(zip(recipes, (cast(Software, _Counted(key)) for key in keys), strict=True))
        stages = tuple(
            tuple(
                replace(
                    command, software=tuple(counted[one.fingerprint] for one in command.software)
                )
                for command in stage
            )
            for stage in task.stages
        )
        yield replace(task, stages=stages)


def entry_fingerprint(entry: Entry) -> str:
    return fingerprint(_contents(entry))


def _command(command: Command) -> object:
    inherited = {
        name: value for name, value in command.inherited.items() if name not in command.from_shell
    }
    parts: list[object] = [
        command.script,
        command.shell,
        dict(command.environment),
        software_keys(command.software),
        command.stdin,
        command.is_service,
        command.touches,
        command.benchmark_repeats,
    ]
    # Only if there are some, as the recipe has always been.
    if inherited:
        parts.append(inherited)
    return parts


def _contents(entry: Entry) -> object:
    match entry:
        case StoredFile():
            return "file", entry.digest, bool(entry.mode & 0o100)
        case Awaited():
            return "output", entry.key, entry.path
        case PoolFile():
            return "pool", entry.location, entry.version
        case Text():
            return "text", entry.fingerprint or entry.text
        case Link():
            return "link", entry.target
        case _:
            return type(entry).__name__.lower()
