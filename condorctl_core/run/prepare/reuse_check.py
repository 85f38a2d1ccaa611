"""Tells whether an earlier job was given all that a task would be given, and nothing else.

The key covers most of that. Its recipe is a stored format, so the rest lies beside it in the
task's record.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace

from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.config import Config
from condorctl_core.model.dag_inputs import Deliveries
from condorctl_core.model.key import entry_fingerprint, task_key, with_earlier_software
from condorctl_core.model.prepared import PreparedTask
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.reuse import (
    OTHER_COMMIT,
    OTHER_KEY,
    OTHER_REGION,
    OTHER_SETTINGS,
    ReuseCheck,
)
from condorctl_core.model.snapshot import Awaited, Entry, StoredFile, fingerprint
from condorctl_core.model.task import Command, Folder, Request, Task, Text
from condorctl_core.software.locales import LOCALE_VARIABLES
from condorctl_core.text import printable

# Submit commands and attributes that change what a job finds. Others say where and when it runs.
_SEEN_BY_THE_JOB = re.compile(
    r"(\+|my\.)?(env|environment|getenv|input|stdin|transfer_input\w*|universe|(want|desired)_?os"
    r"|\w*(image|container|docker|singularity|apptainer)\w*)",
    re.IGNORECASE,
)
_HINTS = {"more_to_come", "priority", "pack", "pack_seconds"}
_DEFAULTS = asdict(Request())
_SIZELESS_RECIPE = 2
_SOFTWARE_RECIPE = 2
_REGIONAL = LOCALE_VARIABLES | {"TZ"}


def compare(
    job: JobRecord, record: TaskRecord, prepared: PreparedTask, config: Config
) -> ReuseCheck:
    if prepared.task.adopts_any:
        return ReuseCheck(None, asks_the_same=True)
    request = prepared.task.request
    # In a DAG, sizes that follow from the inputs were left to the defaults.
    sizes: list[int | None] = [None] if job.dagman else []
    found = difference(job, record, prepared, config)
    is_resized = (
        found == OTHER_KEY
        and _changed_variables(record, prepared.task) <= _REGIONAL
        and _is_resized(job, record, prepared, config)
    )
    return ReuseCheck(found, _was_asked(record, request, sizes), is_resized)


def _is_resized(job: JobRecord, record: TaskRecord, prepared: PreparedTask, config: Config) -> bool:
    if not prepared.task.checkpoint:
        return False
    versions = _with_software_of(record, prepared, config)
    if record.sizeless_recipe == _SIZELESS_RECIPE:
        return any(
            record.sizeless_key == _key_with(_sizeless_script, version, config)
            for version in versions
        )
    return any(_is_resized_by_first_recipe(job, record, version, config) for version in versions)


def _is_resized_by_first_recipe(
    job: JobRecord, record: TaskRecord, prepared: PreparedTask, config: Config
) -> bool:
    """That key is no proof where a size has changed and the command has its number by chance."""
    request = prepared.task.request
    minutes = request.runtime_seconds and request.runtime_seconds // 60
    sizes = {"memory": request.memory_mb, "disk": request.disk_mb, "time": minutes}
    numbers = {name: rf"(?<![\d.]){size}(?![\d.])" for name, size in sizes.items() if size}
    is_unchanged = {
        "memory": request.memory_mb == job.granted["memory"] and not record.attempt.memory_mb,
        "disk": request.disk_mb == job.granted["disk"] and not record.attempt.disk_mb,
        "time": request.runtime_seconds == job.runtime,
    }
    fixed_text = "\n".join(map(_sizeless_script, prepared.task.commands()))
    if any(re.search(numbers[name], fixed_text) for name in numbers if not is_unchanged[name]):
        return False

    def without_numbers(command: Command) -> str:
        script = command.script
        for name, number in numbers.items():
            script = re.sub(number, f"\0{name}", script)
        return script

    return record.sizeless_key == _key_with(without_numbers, prepared, config)


def _sizeless_script(command: Command) -> str:
    return command.sizeless_script or command.script


def _key_with(script_of: Callable[[Command], str], prepared: PreparedTask, config: Config) -> str:
    stages = tuple(
        tuple(replace(command, script=script_of(command)) for command in stage)
        for stage in prepared.task.stages
    )
    snapshot = replace(prepared.snapshot, task=replace(prepared.snapshot.task, stages=stages))
    return task_key(snapshot, config)


def request_fingerprint(request: Request) -> str:
    """Differs if a waiting job should be replaced. Hints for the scheduler do not count."""
    fields = asdict(request)
    # Journals store this, so a field that a later release adds must not change it.
    changed = {name: value for name, value in fields.items() if value != _DEFAULTS[name]}
    return fingerprint({name: changed[name] for name in changed.keys() - _HINTS})


def note_beside_the_key(record: TaskRecord, prepared: PreparedTask, config: Config) -> None:
    """For a new job. None stands for an input that the DAG is yet to make."""
    record.settings, record.outside = _settings(prepared.task, config), dict(prepared.outside)
    if prepared.task.checkpoint:
        record.sizeless_key = _key_with(_sizeless_script, prepared, config)
        record.sizeless_recipe = _SIZELESS_RECIPE
    record.software_recipe = _SOFTWARE_RECIPE
    record.from_shell = _in_the_shell(_taken_from_shell(prepared.task))
    record.git_answers = _git_answers(prepared.task)
    record.image_version = prepared.image_version
    record.unkeyed = {
        path: None if isinstance(entry, Awaited) else entry_fingerprint(entry)
        for path, entry in _unkeyed(prepared.task, prepared.snapshot.entries)
    }


def difference(
    job: JobRecord, record: TaskRecord, prepared: PreparedTask, config: Config
) -> str | None:
    """Why the job's result may not be the task's, if there is a reason."""
    task = prepared.task
    if record.unkeyed is None:
        return "the release that queued it is too old"
    if prepared.image_version and record.image_version not in ("", prepared.image_version):
        return "its container's tag now stands for another image"
    changes = task.view.changes if task.view else {}
    for path, time in changes.items():
        if time > job.created:
            return f"{printable(_short(place_of(path), task))} has changed"
    deliveries = Deliveries(record, prepared)
    if changed := next(_changed_inputs(record, prepared, deliveries), None):
        return f"{printable(_short(changed, task))} has changed"
    appeared = task.concurrent - record.unkeyed.keys()
    versions = (
        version
        for released in _as_releases_made_it(prepared, config)
        for version in _with_software_of(record, released, config)
    )
    if all(
        record.key != _comparable_key(version, deliveries, appeared, config) for version in versions
    ):
        return OTHER_KEY
    variables = _changed_variables(record, task)
    if others := variables - _REGIONAL:
        return f"the variable {min(others)} has changed"
    if record.settings != _settings(task, config):
        return OTHER_SETTINGS
    if record.git_answers and record.git_answers != _git_answers(task):
        return OTHER_COMMIT
    return OTHER_REGION if variables else None


def _git_answers(task: Task) -> str:
    """What else a job has asked shows in its result; see project/review/git_use.py."""
    git = task.view and task.view.git
    # Its calls may be about a repository that it makes.
    if not git or {"clone", "init"}.intersection(git.subcommands):
        return ""
    answers = {checkout.top: checkout.answers for checkout in git.checkouts if checkout.answers}
    return fingerprint(answers) if answers else ""


def _taken_from_shell(task: Task) -> set[str]:
    return {name for command in task.commands() for name in command.from_shell}


def _in_the_shell(names: Iterable[str]) -> dict[str, str]:
    return {name: fingerprint(os.environ[name])[:16] for name in names if name in os.environ}


def _changed_variables(record: TaskRecord, task: Task) -> set[str]:
    """By the shell's values. So a laptop that has only travelled to another zone keeps its jobs."""
    if record.from_shell is None:
        return set()
    now = _in_the_shell({*record.from_shell, *_taken_from_shell(task)})
    return {name for name, _ in now.items() ^ record.from_shell.items()}


def _was_asked(record: TaskRecord, request: Request, sizes: list[int | None]) -> bool:
    """Whether the record has this request, with its own sizes or any of those."""
    return any(
        record.request == request_fingerprint(replace(request, memory_mb=memory, disk_mb=disk))
        for memory in (request.memory_mb, *sizes)
        for disk in (request.disk_mb, *sizes)
    )


def _unkeyed(task: Task, entries: Mapping[str, Entry]) -> Iterator[tuple[str, Entry]]:
    """But for the folders that come and go with other jobs."""
    for path in sorted((task.incidental | task.concurrent) & entries.keys()):
        if not (path in task.concurrent and isinstance(entries[path], Folder)):
            yield path, entries[path]


def _may_lack(task: Task, path: str) -> bool:
    """A job that needed a guessed input and had a stand-in says so in its result."""
    return path in task.concurrent or bool(task.view and path in task.view.guessed)


def _changed_inputs(
    record: TaskRecord, prepared: PreparedTask, deliveries: Deliveries
) -> Iterator[str]:
    task, entries, given = prepared.task, prepared.snapshot.entries, record.unkeyed or {}
    for path, earlier in given.items():
        if earlier is None:
            # In a DAG, a job also gets what would be too large to send from the laptop.
            is_same = path not in entries or deliveries.is_intact(path)
        else:
            is_same = path in entries and entry_fingerprint(entries[path]) == earlier
        if not is_same:
            yield path
    for path, _ in _unkeyed(task, entries):
        if not (path in given or _may_lack(task, path) or deliveries.accounts_for(path)):
            yield path
    for path, state in record.outside.items():
        if prepared.outside.get(path) != tuple(state):
            yield path


def _with_software_of(
    record: TaskRecord, prepared: PreparedTask, config: Config
) -> Iterator[PreparedTask]:
    """The task with each choice of packages that the record's job may have had."""
    yield prepared
    tasks = with_earlier_software(prepared.snapshot.task, record.software_recipe < _SOFTWARE_RECIPE)
    for task in tasks:
        snapshot = replace(prepared.snapshot, task=task)
        yield replace(prepared, snapshot=snapshot, key=task_key(snapshot, config))


def _as_releases_made_it(prepared: PreparedTask, config: Config) -> Iterator[PreparedTask]:
    yield prepared
    for path, digest in prepared.task.earlier_digests:
        if isinstance(file := prepared.snapshot.entries[path], StoredFile):
            entries = {**prepared.snapshot.entries, path: replace(file, digest=digest)}
            snapshot = replace(prepared.snapshot, entries=entries)
            yield replace(prepared, snapshot=snapshot, key=task_key(snapshot, config))


def _comparable_key(
    prepared: PreparedTask, deliveries: Deliveries, appeared: frozenset[str], config: Config
) -> str | None:
    """The task's key, by the recipe of the record's. None if they cannot be equal."""
    if not deliveries.are_awaited and appeared <= prepared.task.incidental:
        return prepared.key
    left_out = appeared | prepared.task.incidental
    counted = {
        path: entry for path, entry in prepared.snapshot.entries.items() if path not in left_out
    }
    entries = deliveries.as_awaited(counted) if deliveries.are_awaited else counted
    if entries is None:
        return None
    task = replace(prepared.snapshot.task, incidental=frozenset())
    return task_key(replace(prepared.snapshot, task=task, entries=entries), config)


def _settings(task: Task, config: Config) -> str:
    request = task.request
    layers = config.extra_submit_attributes, config.submit_commands
    seen = [
        {name: value for name, value in layer.items() if _SEEN_BY_THE_JOB.fullmatch(name.strip())}
        for layer in (*layers, request.attributes, request.submit_commands)
    ]
    checkpoint = task.checkpoint and [task.checkpoint.exit_code, sorted(task.checkpoint.paths)]
    return fingerprint(
        {
            "commands": [[command.threads, command.awaits] for command in task.commands()],
            "texts": _further_fingerprints(task),
            "side_files": sorted(output.path for output in task.outputs if output.has_side_files),
            "checkpoint": checkpoint,
            "gpus": request.gpus.count,
            "arch": config.required_arch,
            "submit": seen,
        }
    )


def _further_fingerprints(task: Task) -> dict[str, str]:
    sources = task.inputs.items()
    return {
        path: source.further
        for path, source in sources
        if isinstance(source, Text) and source.further
    }


def _short(path: str, task: Task) -> str:
    return path.removeprefix(f"{task.workdir}/")
