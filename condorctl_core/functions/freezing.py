"""Keeps the project as it was when a call was submitted, since that may be sent hours later."""

import heapq
import itertools
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.digests import could_change_unseen, stamp_of
from condorctl_core.laptop.input_files import PinnedFile, laptop_files
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.key import software_fingerprint
from condorctl_core.model.snapshot import SMALL_FILE_BYTES
from condorctl_core.model.task import Folder, LaptopFile, Source, StandIn, Task
from condorctl_core.project.view.views import Views
from condorctl_core.software import laptop
from condorctl_core.text import printable
from condorctl_core.units import MB

# For all large files of an executor, and for the files of one task. The others are only pinned.
_MOST_LARGE_BYTES, _MOST_COPIES = 500 * MB, 10_000
# A script that rewrites a file for each call may find out only later that calls read it.
_NEWEST_FILES = 200


class Freezer:
    """For one executor. `folder`, if it has one, gets a copy of each version of a file."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._copies: dict[tuple[Path, str], LaptopFile] = {}
        self._numbers = itertools.count()
        self._bytes_left = _MOST_LARGE_BYTES

    def version(self, file: Path, status: os.stat_result, may_copy: bool = True) -> LaptopFile:
        stamp, is_large = stamp_of(status), status.st_size > SMALL_FILE_BYTES
        if known := self._copies.get((file, stamp)):
            return known
        if not (self._folder and may_copy) or (is_large and status.st_size > self._bytes_left):
            return PinnedFile(file, stamp)
        is_settled = not could_change_unseen(status)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            copy = LaptopFile(self._folder / str(next(self._numbers)))
            system.copy_file(file, copy.path)
        except OSError as error:
            raise TaskError(
                f"Cannot copy {printable(str(file))} to {self._folder}: {error.strerror}."
            ) from None
        if is_large:
            self._bytes_left -= status.st_size
        if is_settled:
            self._copies[file, stamp] = copy
        return copy


class Moment:
    """One state of the project, the software and the variables. Calls submitted in it share it.

    `views` were read after `began`.
    """

    def __init__(self, views: Views, freezer: Freezer, began: float) -> None:
        self.views = views
        self._freezer = freezer
        self._began = began
        self._variables = dict(os.environ)
        self._software = laptop.current_state()
        self._stamps: dict[str, str] = {}
        self._versions: dict[Path, LaptopFile] = {}
        self._is_settled = True
        outlines = views.sources.outlines
        entries = {path: one for outline in outlines[::-1] for path, one in outline.entries.items()}
        self._watch(map(path_of, entries))
        # A call may ask git for the commit.
        self._watch(f"{root}/.git/logs/HEAD" for root in views.project.roots)
        small = (
            (entry.mtime, Path(path_of(path)))
            for path, entry in entries.items()
            if isinstance(entry, StandIn) and entry.kind == "needed"
            if 0 < entry.size <= SMALL_FILE_BYTES
        )
        for _, file in heapq.nlargest(_NEWEST_FILES, small):
            with suppress(OSError, TaskError):
                self._versions[file] = freezer.version(file, system.stat(file))

    def is_current(self) -> bool:
        if not self._is_settled or self._variables != os.environ:
            return False
        if self._software != laptop.current_state():
            return False
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def has_changed(self, path: str, submitted: float) -> bool:
        # A call that is loaded by name is older than its moment.
        if path in self._stamps and submitted >= self._began:
            return _stamp(path) != self._stamps[path]
        return os.path.exists(path) and system.stat(path).st_ctime > submitted

    def has_lost(self, path: str, submitted: float) -> bool:
        """Whether a call that was submitted then can no longer get the file as it was."""
        has_copy = Path(path) in self._versions and submitted >= self._began
        return not has_copy and self.has_changed(path, submitted)

    def frozen(self, task: Task) -> dict[str, Source]:
        """Its inputs, which stay as they are."""
        # Its software is what is installed now, and not when the task's turn comes.
        software_fingerprint(task)
        inputs: dict[str, Source] = {
            path: source
            for path, source in task.inputs.items()
            if not isinstance(source, LaptopFile)
        }
        outlines = task.view.outlines if task.view else ()
        self._watch(map(path_of, inputs))
        for outline in set(outlines).difference(self.views.sources.outlines):
            self._watch(map(path_of, outline.entries))
        # Code comes after the user's inputs, and is the most likely to be edited.
        for count, (path, file, status) in enumerate(list(laptop_files(task))[::-1]):
            self._watch(map(slashed.of, [file] if path in task.inputs else [file, file.parent]))
            if stat.S_ISDIR(status.st_mode):
                inputs[path] = Folder()
                continue
            if file not in self._versions:
                self._versions[file] = self._freezer.version(file, status, count < _MOST_COPIES)
            inputs[path] = self._versions[file]
        return inputs

    def _watch(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._stamps:
                continue
            try:
                status = system.stat(path)
            except OSError:
                self._stamps[path] = ""
                continue
            self._stamps[path] = stamp_of(status)
            # It may have changed after the views were read, or may yet change and look the same.
            if self._began < status.st_ctime < time.time() or could_change_unseen(status):
                self._is_settled = False


def _stamp(path: str) -> str:
    try:
        return stamp_of(system.stat(path))
    except OSError:
        return ""
