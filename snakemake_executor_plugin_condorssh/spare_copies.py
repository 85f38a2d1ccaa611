"""Keeps a version of a file that would otherwise be lost, and that may be the user's."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from snakemake.logging import logger

from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.merging import delete, read_version

FOLDER = Path(".snakemake/condorssh/kept")


def keep(path: Path, name: str) -> Path:
    """Move a file or folder to a new place below FOLDER, where it has that name."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=FOLDER)
    return Path(shutil.move(path, FOLDER / os.path.basename(folder) / name))


class InterruptedOutputs:
    """Snakemake would stop at an incomplete output. We go on, so we must not delete it."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._kept: dict[str, Path] = {}

    def set_aside(self, members: Iterable[Job]) -> None:
        present = [file for member in members for file in member.output if _is_deleted_first(file)]
        moved = []
        for file in internals.marked_incomplete(self._workflow, present):
            if _last_change(file) > internals.recorded_end(self._workflow, file):
                self._kept[file] = keep(Path(file), Path(file).name)
                moved.append(file)
        if moved:
            place = self._kept[moved[0]] if len(moved) == 1 else FOLDER
            logger.warning(
                f"The job for {some_of(moved)} was interrupted or detached, and what was there is "
                "no finished result. In case it is your work, it is kept in "
                f"{printable(str(place))}, unless the job's result turns out to be equal."
            )

    def drop_duplicates(self, members: Iterable[Job]) -> None:
        for file in (file for member in members for file in member.output):
            if kept := self._kept.pop(file, None):
                with suppress(OSError):
                    if read_version(kept) == read_version(Path(file)):
                        delete(kept.parent)


def _is_deleted_first(file: str) -> bool:
    if internals.is_flagged(file, "update") or internals.storage_object(file):
        return False
    try:
        mode = os.lstat(file).st_mode
    except OSError:
        return False
    is_folder = stat.S_ISDIR(mode) and internals.is_flagged(file, "directory")
    # Snakemake refuses to replace what is write-protected.
    return bool(mode & stat.S_IWUSR) and (stat.S_ISREG(mode) or is_folder)


def _last_change(top: str) -> float:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names]
    return max(os.lstat(path).st_mtime for path in files or [top])
