"""Reads a task's files and builds its software, which gives its snapshot and its key."""

import functools
import os
import stat
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.laptop import system
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.input_files import laptop_files, take_snapshot
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.config import Config
from condorctl_core.model.facts import Facts
from condorctl_core.model.key import task_key
from condorctl_core.model.prepared import Maker, PreparedTask
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.results import MadeFolder
from condorctl_core.model.reuse import ReuseCheck
from condorctl_core.model.snapshot import (
    Awaited,
    Entry,
    Snapshot,
    StoredBundle,
    StoredFile,
    check_task,
)
from condorctl_core.model.task import Folder, LaptopFile, Task, TaskOutput
from condorctl_core.project.outlines import OutlineEncoder
from condorctl_core.run.prepare import reuse_check
from condorctl_core.run.prepare.builder import Builder, software_of
from condorctl_core.run.prepare.images import Images
from condorctl_core.run.prepare.outside import outside_states
from condorctl_core.text import printable


class Preparer:
    def __init__(
        self,
        config: Config,
        digests: DigestCache,
        builder: Builder,
        on_pool: Callable[[str], Facts | None] = lambda _: None,
        images: Images | None = None,
    ) -> None:
        self._on_pool = functools.cache(on_pool)
        self._config = config
        self._digests = digests
        self._builder = builder
        self._images = images
        self._outlines = OutlineEncoder()
        # By fingerprint. Software has many files, and is the same for many tasks.
        self._software: dict[str, StoredBundle] = {}

    def start_builds(self, task: Task) -> list[Future[Any]]:
        """Gives those that `prepare` would have to wait for."""
        futures = *self._builder.start(software_of(task)), self._image_of(task)
        return [future for future in futures if future and not future.done()]

    def unsent(self, task: Task, in_store: set[str]) -> list[tuple[str | None, int]]:
        """The size of each file that may have to be read or uploaded, with its digest if known."""
        paths: list[Path] = [task.image.path] if isinstance(task.image, LaptopFile) else []
        known: list[StoredFile] = []
        for name, bundle in self._builder.build(software_of(task)).items():
            if stored := self._software.get(name):
                known += stored.files.values()
            else:
                paths += bundle.files.values()
        files = [(path, system.stat(path)) for path in paths if path.exists()]
        files += [(path, status) for _, path, status in laptop_files(task)]
        return [(file.digest, file.size) for file in known if file.digest not in in_store] + [
            (digest, status.st_size)
            for path, status in files
            if stat.S_ISREG(status.st_mode)
            if (digest := self._digests.known(path, status)) not in in_store
        ]

    def prepare(self, task: Task, makers: Mapping[Task, Maker] | None = None) -> PreparedTask:
        check_task(task)
        outside = outside_states(task, self._on_pool)
        snapshot = self._snapshot_of(task)
        if pulled := self._image_of(task):
            snapshot = replace(snapshot, image=pulled.result() or snapshot.image)
        entries = {**snapshot.entries, **_made_inputs(task, makers or {})}
        outlines, programs = self._outlines.encode(task), self._outlines.list_programs(task)
        snapshot = replace(snapshot, entries=entries, outlines=outlines, programs=programs)
        version = self._images.version_for(task) if self._images else ""
        return PreparedTask(task, snapshot, task_key(snapshot, self._config), outside, version)

    def compare(self, job: JobRecord, record: TaskRecord, prepared: PreparedTask) -> ReuseCheck:
        """By each recipe that the record's key may have. An equal key proves which one it has."""
        check = self._compare_by_recipe(job, record, prepared, counts_spared=False)
        view = prepared.task.view
        if check.other_work and view and view.spared:
            by_older_recipe = self._compare_by_recipe(job, record, prepared, counts_spared=True)
            if by_older_recipe.other_work is None:
                return by_older_recipe
        return check

    def _compare_by_recipe(
        self, job: JobRecord, record: TaskRecord, prepared: PreparedTask, counts_spared: bool
    ) -> ReuseCheck:
        with suppress(TaskError):
            prepared = self._as_given_before(prepared, record, counts_spared)
        return reuse_check.compare(job, record, prepared, self._config)

    def _as_given_before(
        self, prepared: PreparedTask, record: TaskRecord, counts_spared: bool
    ) -> PreparedTask:
        """For comparing: with the files that the record's job got, and the task would not.

        A DAG's job gets more of them beside its key. The key of one from 300347a `counts_spared`.
        """
        task, unkeyed = prepared.task, (record.unkeyed or {}).keys()
        if task.view is None:
            return prepared
        counted = task.view.spared - unkeyed if counts_spared else frozenset()
        wanted = (counted | unkeyed) - prepared.snapshot.entries.keys() - task.view.absent
        more = {
            path: LaptopFile(Path(path_of(path)))
            for path in wanted
            if os.path.isfile(path_of(path))
        }
        if not (more or counted):
            return prepared
        found = take_snapshot(replace(task, inputs=more, image=None), self._digests, {}).entries
        incidental = (task.incidental | more.keys()) - counted
        task = replace(task, inputs={**task.inputs, **more}, incidental=frozenset(incidental))
        snapshot = replace(
            prepared.snapshot, task=task, entries={**prepared.snapshot.entries, **found}
        )
        return replace(prepared, task=task, snapshot=snapshot, key=task_key(snapshot, self._config))

    def forget(self, files: Sequence[StoredFile]) -> None:
        """They have changed since they were read."""
        for origin in filter(None, (file.origin for file in files)):
            self._software = {}
            self._digests.forget(origin)
        if self._images and files:
            self._images.forget({file.digest for file in files})

    def _snapshot_of(self, task: Task) -> Snapshot:
        bundles, known = self._builder.build(software_of(task)), self._software
        new = {name: bundle for name, bundle in bundles.items() if name not in known}
        snapshot = take_snapshot(task, self._digests, new)
        known.update(snapshot.software)
        return replace(snapshot, software={name: known[name] for name in bundles})

    def _image_of(self, task: Task) -> Future[StoredFile | None] | None:
        return self._images.start(task) if self._images else None


def _made_inputs(task: Task, makers: Mapping[Task, Maker]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, source in task.inputs.items():
        if not isinstance(source, TaskOutput):
            continue
        maker = makers.get(source.task, Maker())
        if maker.problem:
            raise TaskError(maker.problem)
        if maker.key:
            entries[path] = Awaited(maker.key, source.path)
            continue
        if source.path not in maker.made:
            raise TaskError(
                f"Its input {printable(source.path)} was not made by "
                f"{printable(source.task.title)}. Correct that task first."
            )
        entries |= {
            path + name[len(source.path) :]: Folder() if isinstance(entry, MadeFolder) else entry
            for name, entry in maker.made.items()
            if f"{name}/".startswith(f"{source.path}/")
        }
    return entries
