"""Notices the lines that a job has added to a file which does not come back.

A file that jobs only overwrite ends as one of them left it, as it would locally. One that they
append to would lack lines. Only a stand-in tells the two apart, so a job that had none at a file
which another job writes too is run once more, with one.
"""

import os
import re
from collections.abc import Collection, Iterator

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import StandIn, Task
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.clues import Clues
from condorctl_core.project.outlines import STAND_IN_TEXT
from condorctl_core.project.texts.habits import Habit
from condorctl_core.text import printable

# Many workflows let all their jobs add to one log, which is no result.
_LOG = re.compile(r"(^|[/._-])(logs?|err(ors?)?|std(err|out)|warnings)([/._-]|$)", re.IGNORECASE)
_TABLE = re.compile(r"\.([ct]sv|jsonl?|bed|vcf|db|sqlite)$", re.IGNORECASE)


class Probes:
    """The first answer for a file holds for the other jobs of the rule, in this run."""

    def __init__(self) -> None:
        self._appends: dict[tuple[str, str], bool] = {}
        self._of_jobs: dict[tuple[str, str], list[str]] = {}

    def of(self, job: tuple[str, str]) -> list[str]:
        return self._of_jobs.get(job, [])

    def begin(self, job: tuple[str, str], paths: Collection[str]) -> list[str]:
        """Gives those that have no answer yet."""
        if new := [path for path in paths if (job[0], path) not in self._appends]:
            self._of_jobs[job] = new
        return new

    def end(self, job: tuple[str, str], appended: Collection[str]) -> None:
        for path in self._of_jobs.pop(job, ()):
            self._appends[job[0], path] = path in appended or self.is_appended_to(job[0], path)

    def is_replaced(self, rule: str, path: str) -> bool:
        return self._appends.get((rule, path)) is False

    def is_appended_to(self, rule: str, path: str) -> bool:
        return self._appends.get((rule, path), False)


def appended_to(outcome: Outcome, lost: Collection[str], undeclared: Collection[str]) -> list[str]:
    """Among the files whose changes are `lost`. Of the real ones, only inputs are sure."""
    view, found = outcome.task.view, []
    for place in outcome.traces.extended:
        entry = view.find(place) if view and place not in outcome.task.inputs else None
        _, size = outcome.traces.shapes.get(place, (0, 0))
        is_only_touched = isinstance(entry, StandIn) and size in (entry.size, len(STAND_IN_TEXT))
        path = path_of(place)
        if path in lost and not (
            is_only_touched or path in undeclared or is_log(path, outcome.task)
        ):
            found.append(path)
    return found


def maybe_appended_to(
    outcome: Outcome, clues: Clues, lost: Collection[str], lost_by_others: Collection[str]
) -> Iterator[str]:
    """The real files that have grown, as they also would if they were written anew and longer.

    Then those that it has made anew, and another job has too.
    """
    task, traces = outcome.task, outcome.traces
    for path in map(path_of, traces.extended):
        if path in lost and path in clues.undeclared and not is_log(path, outcome.task):
            yield path
    appends = Habit.APPENDS in clues.habits
    for place in (*traces.changed, *traces.stayed):
        path, entry = path_of(place), task.view.find(place) if task.view else None
        had_contents = isinstance(entry, StandIn) and entry.size > 0
        if had_contents or is_log(path, outcome.task) or clues.is_left_out(path):
            continue
        is_here = os.path.isfile(path) and os.path.getsize(path) > 0
        if is_here and place not in task.inputs:
            if path in lost or appends:
                yield path
        elif not is_here and appends and path in lost and path in lost_by_others:
            yield path


def about_appending(path: str, project: Project) -> str:
    name, wording = project.shown(path), project.wording
    return printable(
        f"A job has only its own copy of {name}, so what it adds there would be lost. Let each job "
        "write an output of its own, and join those afterwards. If this is the only job that adds "
        f"to it, {wording.to_keep_change(name)}. If you do not need what it adds, "
        f"{wording.to_leave_out(name)}."
    )


def is_log(path: str, task: Task) -> bool:
    return bool(_LOG.search(slashed.relpath(path, path_of(task.workdir)))) and not _TABLE.search(
        path
    )
