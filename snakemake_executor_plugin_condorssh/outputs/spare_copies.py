"""Keeps a version of a file that would otherwise be lost, and that may be the user's."""

import os
import posixpath
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from snakemake.logging import logger

from condorctl_core.laptop.files import delete
from condorctl_core.project.layout import Project
from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.outputs.merging import read_version
from snakemake_executor_plugin_condorssh.outputs.pending import PendingJobs
from snakemake_executor_plugin_condorssh.storage.pool_storage import PoolStorage
from snakemake_storage_plugin_condorssh import StorageObject

FOLDER = Path(".snakemake/condorssh/kept")

_MOMENT = "%Y-%m-%d-%H%M%S-"
_CLOCK_DOUBT_SECONDS = 1
_NOTICE = (
    "The job for {} was interrupted or detached, and what was there is no finished result. "
    "In case it is your work, it is kept in {}"
)


def keep(path: Path, name: str) -> Path:
    """Move a file or folder to a new place below FOLDER, where it has that name."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime(_MOMENT), dir=FOLDER)
    return Path(shutil.move(path, FOLDER / os.path.basename(folder) / name))


class InterruptedOutputs:
    """Snakemake would stop at an incomplete output. We go on, so we must not delete it."""

    def __init__(
        self, workflow: Workflow, project: Project, storage: PoolStorage, pending: PendingJobs
    ) -> None:
        self._pending = pending
        self._workflow = workflow
        self._project = project
        self._storage = storage
        self._kept: dict[str, Path] = {}

    def set_aside(self, members: Iterable[Job]) -> None:
        """Those that have changed since Snakemake last recorded them, if they are marked as
        incomplete or their job was on the pool by then."""
        edited, others = list[str](), list[str]()
        for member in members:
            since = self._pending.since(member)
            for file in member.output:
                if self._is_at_risk(file) and self._has_changed(file):
                    is_edited = since is not None and self._is_newer(file, since)
                    (edited if is_edited else others).append(file)
        moved = []
        # This comes last, since Snakemake lists all its marks for each such question.
        for file in edited + internals.files.marked_incomplete(self._workflow, others):
            if stored := self._storage.stored(file):
                _keep_on_pool(stored)
            else:
                self._kept[file] = keep(Path(file), Path(file).name)
                moved.append(file)
        if moved:
            place = printable(str(self._kept[moved[0]] if len(moved) == 1 else FOLDER))
            ending = ", unless the job's result turns out to be equal."
            logger.warning(_NOTICE.format(some_of(moved), place) + ending)

    def drop_duplicates(self, members: Iterable[Job]) -> None:
        for file in (file for member in members for file in member.output):
            if kept := self._kept.pop(file, None):
                with suppress(OSError):
                    if read_version(kept) == read_version(Path(file)):
                        delete(kept.parent)

    def are_as_recorded(self, member: Job) -> bool:
        """Whether each of its outputs is missing, or unchanged since Snakemake recorded it."""
        for stored in filter(None, map(self._storage.stored, member.output)):
            stored.catalog.forget([stored.pool_path])
        return not any(map(self._has_changed, filter(self._storage.exists, member.output)))

    def _has_changed(self, file: str) -> bool:
        _, recorded = internals.files.recorded_span(self._workflow, file)
        return self._is_newer(file, recorded)

    def _is_newer(self, file: str, moment: float) -> bool:
        if stored := self._storage.stored(file):
            return stored.mtime() > moment + _CLOCK_DOUBT_SECONDS
        return _last_change(file) > moment

    def _is_at_risk(self, file: str) -> bool:
        """Whether it is there, would be deleted, and cannot be a node's half-written file."""
        if internals.files.is_flagged(file, "update"):
            return False
        if stored := self._storage.stored(file):
            facts = stored.catalog.facts(stored.pool_path)
            mode = (
                facts.mode if facts and not self._project.config.is_shared(stored.pool_path) else 0
            )
        elif internals.storage.storage_object(file) or self._project.is_in_place(file):
            return False
        else:
            mode = os.lstat(file).st_mode if os.path.lexists(file) else 0
        is_folder = stat.S_ISDIR(mode) and internals.files.is_flagged(file, "directory")
        # Snakemake refuses to replace what is write-protected.
        return bool(mode & stat.S_IWUSR) and (stat.S_ISREG(mode) or is_folder)


def _keep_on_pool(stored: StorageObject) -> None:
    folder, name = posixpath.split(stored.pool_path)
    place = f"{folder}/.kept-{time.strftime(_MOMENT)}{name[-200:]}"
    stored.catalog.rename(stored.pool_path, place)
    logger.warning(printable(_NOTICE.format(stored.query, place) + " on the access point."))


def _last_change(top: str) -> float:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
    return max(os.lstat(path).st_mtime for path in files or [top])
