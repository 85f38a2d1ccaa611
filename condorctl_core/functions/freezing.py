"""Keeps a call's files as they were when it was submitted, since it may be sent hours later."""

import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from condorctl_core.errors import TaskError
from condorctl_core.laptop.input_files import laptop_files
from condorctl_core.model.task import Folder, LaptopFile, Source, Task
from condorctl_core.text import printable
from condorctl_core.units import MB

# An input with more is not copied.
_MOST_FILES, _MOST_BYTES = 200, 250 * MB
# On some disks, a second write within this time leaves a file's times as they are.
_TICK_SECONDS = 2

Stamps = Mapping[Path, int | None]


class Frozen(NamedTuple):
    """`watched` has files of the inputs that were too large to copy."""

    inputs: dict[str, Source]
    watched: Stamps


class Freezer:
    """For one executor. `folder` gets one copy of each version of a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[object, LaptopFile] = {}

    def inputs(self, task: Task) -> Frozen:
        inputs, watched = dict(task.inputs), []
        for place, source in task.inputs.items():
            alone = replace(task, inputs={place: source})
            found = list(islice(laptop_files(alone), _MOST_FILES + 1))
            if len(found) > _MOST_FILES or sum(own.st_size for *_, own in found) > _MOST_BYTES:
                watched += [file for _, file, _ in found]
            elif found:
                del inputs[place]
                for path, file, status in found:
                    inputs[path] = Folder() if stat.S_ISDIR(status.st_mode) else self.copy(file)
        return Frozen(inputs, stamps(*watched))

    def copy(self, file: Path) -> LaptopFile:
        try:
            status = file.stat()
            version = file, status.st_ino, status.st_ctime_ns, status.st_mtime_ns
            is_settled = time.time() - status.st_ctime > _TICK_SECONDS
            copy = self._copies.get(version) or LaptopFile(self._copied(file))
        except OSError as error:
            raise TaskError(
                f"Cannot copy {printable(str(file))} to {self._folder}: {error.strerror}."
            ) from None
        if is_settled:
            self._copies[version] = copy
        return copy

    def _copied(self, file: Path) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            new = Path(shutil.copy2(file, scratch))
            with new.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            status = new.stat()
            kept = self._folder / f"{digest}-{status.st_mode}-{status.st_mtime_ns}"
            # An earlier call's copy may be on its way.
            return kept if kept.exists() else new.replace(kept)


def stamps(*paths: Path) -> Stamps:
    times = dict[Path, int | None].fromkeys(paths)
    for path in times:
        with suppress(OSError):
            times[path] = os.stat(path).st_mtime_ns
    return times


def first_changed(earlier: Stamps) -> Path | None:
    return next((path for path, now in stamps(*earlier).items() if now != earlier[path]), None)
