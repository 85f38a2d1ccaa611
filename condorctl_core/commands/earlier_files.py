"""The files that a command's job was sent, beside those that its task would get now."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from condorctl_core.commands.layout import is_cache
from condorctl_core.commands.tries import first_run
from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.key import entry_fingerprint, task_key, with_earlier_software
from condorctl_core.model.snapshot import Entry, Snapshot, StoredFile
from condorctl_core.model.task import Task
from condorctl_core.node.manifest import Placement, task_file
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool.context import Context


def changes(context: Context, tasks: Mapping[Job, Task]) -> dict[Job, list[str]]:
    """The jobs whose tasks would be other work now, each with the files that show it, if any do."""
    differing = {}
    for job, task in tasks.items():
        snapshot = take_snapshot(task, context.digests, {})
        if _differs(context, job, snapshot):
            differing[job] = snapshot
    sent = set(context.access_point.ask_about("print_needs", (job.id for job in differing)).split())
    submitted, found = first_run(context.journal, context.run).started, {}
    for job, snapshot in differing.items():
        new = [file.origin for file in _counted(job, snapshot) if file.digest not in sent]
        files = list(filter(None, new))
        names = [slashed.relpath(file) for file in files if not is_cache(slashed.of(file))]
        # The key of a job from 300347a has other paths, and it lacked files that go now.
        if snapshot.task.view and job.tasks[0].workdir == "work" and not job.tasks[0].has_stand_ins:
            if names := [name for name in names if system.stat(name).st_ctime > submitted]:
                found[job] = names
        elif names or not files:
            found[job] = names
    return found


def _differs(context: Context, job: Job, snapshot: Snapshot) -> bool:
    record, entries = job.tasks[0], snapshot.entries
    tasks = chain(
        [snapshot.task], with_earlier_software(snapshot.task, record.software_recipe == 1)
    )
    keys = (task_key(replace(snapshot, task=task), context.access_point.config) for task in tasks)
    return record.key not in keys or any(
        isinstance(entries.get(path), StoredFile) and entry_fingerprint(entries[path]) != earlier
        for path, earlier in (record.unkeyed or {}).items()
    )


def _counted(job: Job, snapshot: Snapshot) -> list[StoredFile]:
    """A file that goes only on a guess does not count, unless the job had it too."""
    guessed = snapshot.task.incidental - (job.tasks[0].unkeyed or {}).keys()
    entries = [
        snapshot.image,
        *(snapshot.entries[path] for path in snapshot.entries.keys() - guessed),
    ]
    return [entry for entry in entries if isinstance(entry, StoredFile)]


def as_submitted(context: Context, tasks: Mapping[Job, Task]) -> dict[Job, dict[str, Entry]]:
    """The tasks' inputs, with each job's own version of all that it had.

    A further file that has changed since the submission is left out, and so stays a stand-in.
    """
    found, sizes = {}, dict[str, int]()
    for (job, task), had in zip(tasks.items(), _placements(context, list(tasks)), strict=True):
        submitted = job.tasks[0].files_read or job.record.created
        found[job] = entries = {
            path: entry
            for path, entry in take_snapshot(task, context.digests, {}).entries.items()
            if not (isinstance(entry, StoredFile) and submitted < entry.mtime <= time.time())
        }
        for file in had:
            if getattr(entries.get(file.path), "digest", None) == file.source:
                continue
            if file.source not in sizes:
                sizes |= stored_sizes(context, job)
            size = sizes.get(file.source, 0)
            entries[file.path] = StoredFile(file.source, size, file.mode, file.mtime)
    return found


def stored_sizes(context: Context, job: Job) -> dict[str, int]:
    """Of the job's files in the store, by their digests."""
    listing = context.access_point.ask("print_inputs", job.id).decode()
    return {name[-64:]: int(size) for size, name in map(str.split, listing.splitlines())}


def _placements(context: Context, jobs: Sequence[Job]) -> list[list[Placement]]:
    """Those of stored files, from each job's manifest."""
    manifests = (paths.in_job(job.id, "manifest.tar") for job in jobs)
    requests = (words("tar", "-xOf", manifest, task_file(0)) + " && echo" for manifest in manifests)
    lines = context.access_point.call(in_workdir(":", *requests)).split(b"\n")[:-1]
    inputs = (map(Placement._make, json.loads(os.fsdecode(line))["inputs"]) for line in lines)
    return [[file for file in files if file.kind in ("copy", "move")] for files in inputs]
