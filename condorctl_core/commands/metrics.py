"""The small JSON file that each row of a sweep may leave for the table."""

import json
import logging
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from condorctl_core.commands.placeholders import fill
from condorctl_core.model.job import Job
from condorctl_core.text import printable, some_of
from condorctl_core.units import format_bytes

USUAL_NAME = "metrics.json"
_LARGEST_BYTES = 64 * 1024
_MOST_COLUMNS = 500

_log = logging.getLogger(__name__)


class Metrics:
    """`name` may have a sweep's names in braces. `of_job` has the values, by their columns."""

    def __init__(self, rows: Iterable[Job], name: str | None) -> None:
        self._name = name
        self._files = {job: _file_of(job, name or USUAL_NAME) for job in rows}
        self.of_job: dict[Job, dict[str, object]] = {}
        self._problems: dict[Job, str] = {}

    def take(self, job: Job, name: str, file: Path) -> None:
        """Is shown each result as it arrives, so an older file of that name cannot pass for it."""
        if name != self._files.get(job):
            return
        try:
            self.of_job[job] = _values_in(file)
        except (OSError, ValueError, RecursionError) as error:
            self._problems[job] = str(error)

    def take_pulled(self, job: Job, folder: Path) -> None:
        """For a job that is gone from the pool. Another sweep may have used the folder too."""
        logs = {log.name for log in folder.glob("job-*.out")}
        file = folder / self._files[job]
        if not (file.is_file() and file.resolve().is_relative_to(folder.resolve())):
            return
        if logs == {f"job-{job.record.job_id}.out"}:
            self.take(job, self._files[job], file)
        else:
            self._problems[job] = "the file in its folder may be another job's"

    def columns(self) -> list[str]:
        """In the order of the rows. It also tells the user what the table will lack."""
        names = list(dict.fromkeys(name for values in self.of_job.values() for name in values))
        name = printable(self._name or USUAL_NAME)
        if self._problems:
            first, problem = next(iter(self._problems.items()))
            _log.warning(
                "The table lacks the %s of these jobs: %s. For %s, %s.",
                *(name, some_of([job.shown_id for job in self._problems])),
                *(first.shown_id, printable(problem)),
            )
        elif self._name and not self.of_job:
            _log.warning("No job has brought back %s, so the table has no metrics.", name)
        if len(names) > _MOST_COLUMNS:
            _log.warning(
                "The table has only the first %d metrics, and lacks %s.",
                *(_MOST_COLUMNS, some_of(names[_MOST_COLUMNS:])),
            )
        return names[:_MOST_COLUMNS]


def _file_of(job: Job, name: str) -> str:
    task = job.tasks[0]
    return posixpath.normpath(fill(name, {"index": task.label, **task.parameters}))


def _values_in(file: Path) -> dict[str, object]:
    if file.is_symlink():
        raise ValueError("it is a link. Write the file itself")
    if file.stat().st_size > _LARGEST_BYTES:
        raise ValueError(f"it is over {format_bytes(_LARGEST_BYTES)}. Write a summary")
    try:
        # `pull --json` must stay JSON, which has no NaN.
        content = json.loads(file.read_bytes(), parse_constant=str)
    except ValueError as error:
        raise ValueError(f"it is no JSON ({error})") from None
    if not isinstance(content, dict):
        raise ValueError('it has no names. Write an object, such as {"loss": 0.2}')
    values: dict[str, object] = {}
    for name, value in _flattened(content):
        if name in values:
            raise ValueError(f"two values have the name {name}. Rename one")
        values[name] = value
    return values


def _flattened(content: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
