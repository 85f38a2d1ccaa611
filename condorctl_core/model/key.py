"""A task's key: equal keys give equal results. Journals store it, so its recipe is a format."""

from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import Awaited, Entry, Snapshot, StoredFile, fingerprint
from condorctl_core.model.task import Command, Link, PoolFile, Software, Task, Text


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
    return fingerprint([recipe.fingerprint for recipe in recipes if _is_keyed(recipe)])[:16]


def _is_keyed(recipe: Software) -> bool:
    return bool(getattr(recipe, "is_keyed", True))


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
        [software.fingerprint for software in command.software if _is_keyed(software)],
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
