"""Which files of a result are wanted on the laptop, and in which folders."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from condorctl_core.commands.description import job_path
from condorctl_core.errors import TaskError
from condorctl_core.model.job import Job
from condorctl_core.text import in_both_forms, printable

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")


@dataclass
class Wishes:
    """`names` choose files, and with none all are wanted. `routes` send some to other folders.

    `metrics` names the file that each row of a sweep leaves for the table.
    """

    names: list[str] = field(default_factory=list)
    routes: list[tuple[str, Path]] = field(default_factory=list)
    metrics: str | None = None
    _met: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, outputs: Iterable[str], metrics: str | None = None) -> "Wishes":
        wishes = cls(metrics=metrics and job_path(metrics, "--metrics"))
        for output in outputs:
            pattern, has_folder, folder = output.partition("=")
            if has_folder and not (pattern and folder):
                raise TaskError(f"--output {printable(output)} lacks a part. Write it as GLOB=DIR.")
            if has_folder:
                wishes.routes.append((job_path(pattern, "--output"), Path(folder).expanduser()))
            else:
                wishes.names.append(job_path(pattern, "--output"))
        if wishes.names and wishes.metrics:
            wishes.names.append(wishes.metrics)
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
    name, pattern = in_both_forms(name)[0], in_both_forms(pattern)[0]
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
