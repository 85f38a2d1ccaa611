"""Where the files of a result go on the laptop. A node's word is never taken for a safe path."""

import fnmatch
import logging
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from condorctl_core.commands.description import job_path
from condorctl_core.errors import TaskError
from condorctl_core.model.job import Job
from condorctl_core.text import printable

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")

_log = logging.getLogger(__name__)


@dataclass
class Wishes:
    """`names` choose files, and with none all are wanted. `routes` send some to other folders."""

    names: list[str] = field(default_factory=list)
    routes: list[tuple[str, Path]] = field(default_factory=list)
    _met: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, outputs: Iterable[str]) -> "Wishes":
        wishes = cls()
        for output in outputs:
            pattern, has_folder, folder = output.partition("=")
            if has_folder and not (pattern and folder):
                raise TaskError(f"--output {printable(output)} lacks a part. Write it as GLOB=DIR.")
            if has_folder:
                wishes.routes.append((job_path(pattern, "--output"), Path(folder).expanduser()))
            else:
                wishes.names.append(job_path(pattern, "--output"))
        return wishes

    @property
    def patterns(self) -> list[str]:
        return [*self.names, *(pattern for pattern, _ in self.routes)]

    def folder_for(self, name: str, default: Path) -> Path | None:
        matching = {pattern for pattern in self.patterns if _matches(name, pattern)}
        self._met |= matching
        routed = (folder for pattern, folder in self.routes if pattern in matching)
        return next(routed, default if matching or not self.names else None)

    def unmet(self) -> list[str]:
        return [pattern for pattern in self.patterns if pattern not in self._met]


def _matches(name: str, pattern: str) -> bool:
    """A pattern that matches a folder takes all in it. A sweep's `{column}` may be anything."""
    wild = _PLACEHOLDER.sub("*", pattern)
    paths = [name, *map(str, PurePosixPath(name).parents[:-1])]
    return any(path == pattern or fnmatch.fnmatchcase(path, wild) for path in paths)


def is_cache(name: str) -> bool:
    """Python leaves these wherever it imports from."""
    return "__pycache__" in PurePosixPath(name).parts


def subfolder(job: Job) -> str:
    """Each job of a sweep has its own."""
    return f"{for_its_try(job.tasks[0].label, job)}/" if job.tasks[0].label else ""


def for_its_try(folder: str, job: Job) -> str:
    """The plain name belongs to the latest try."""
    return f"{folder}.job-{job.record.job_id}" if job.record.replaced_by else folder


def free_place(top: Path, name: str) -> Path | None:
    """The path of `name` below `top`. None, with a warning, if something is in the way."""
    parts = name.split("/")
    path, obstacle = top, None
    for depth, part in enumerate(parts, 1):
        path = path / part
        if path.name != part:
            obstacle = "no file name on this system"
        elif depth == len(parts):
            obstacle = "a folder" if path.is_dir() and not path.is_symlink() else None
        elif path.is_symlink():
            obstacle = "a link"
        elif path.exists() and not path.is_dir():
            obstacle = "a file"
        if obstacle:
            _log.warning(
                "Skipped %s, because %s is %s. Move that away, or pull to another folder.",
                *(printable(name), printable(str(path)), obstacle),
            )
            return None
    return path


def place_link(top: Path, name: str, target: str) -> None:
    """Make a link only if it stays below `top`, whatever other links are made later."""
    if _stays_inside(top, name, target.split("/")):
        if path := free_place(top, name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(target)
        return
    _log.warning(
        "Skipped %s: it is a link to %s, outside the results.", printable(name), printable(target)
    )


def _stays_inside(top: Path, name: str, steps: Sequence[str]) -> bool:
    # After a step that may be a link, `..` could lead anywhere.
    ups = steps.count("..")
    is_plain = bool(steps[0]) and all(step == ".." for step in steps[:ups])
    real = Path(os.path.realpath(top.joinpath(posixpath.dirname(name), *steps)))
    return is_plain and ups <= name.count("/") and real.is_relative_to(os.path.realpath(top))
