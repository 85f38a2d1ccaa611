"""Adds to a log on the laptop the lines that a job has added to its own copy.

Many workflows let all their jobs append to one log. Each job's lines stay together, in the order in
which the jobs are collected. No other file is written this way, since its order could matter.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import StandIn
from condorctl_core.project import names
from condorctl_core.project.learning.appending import is_log
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.view.draft import Draft


def to_extend(draft: Draft, outcome: Outcome) -> set[str]:
    logs = (place for place in outcome.traces.kept if is_log(path_of(place), outcome.task))
    paths = (path_of(place) for place in logs if _has_appended(draft, outcome, place))
    return {path for path in paths if _may_be_written(draft, path)}


def extend(draft: Draft, outcome: Outcome) -> None:
    """For a result that stands. A try that is repeated would add its lines twice."""
    for path in to_extend(draft, outcome):
        copy = outcome.traces.kept.pop(place_of(path))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with copy.open("rb") as lines, open(path, "ab") as log:
            shutil.copyfileobj(lines, log)
        copy.unlink()
        with suppress(OSError):
            os.removedirs(copy.parent)


def _has_appended(draft: Draft, outcome: Outcome, place: str) -> bool:
    """If the log was new or empty, only the task's text can tell."""
    task = outcome.task
    assert task.view
    entry = task.view.find(place)
    had_lines = place in task.inputs or (isinstance(entry, StandIn) and entry.size > 0)
    return place in outcome.traces.added if had_lines else Habit.APPENDS in draft.clues.habits


def _may_be_written(draft: Draft, path: str) -> bool:
    project, folder = draft.views.project, os.path.dirname(path)
    if not project.contains(path) or slashed.realpath(path) != path:
        return False
    if os.path.isfile(path) and system.is_executable(Path(path)):
        return False
    nearest = next(filter(os.path.lexists, (Path(path), *Path(path).parents)))
    if not os.access(nearest, os.W_OK) or nearest.is_dir() == (slashed.of(nearest) == path):
        return False
    is_among_code = folder in draft.views.loaded_folders and folder not in project.roots
    return not (is_among_code or names.is_loadable(path) or names.is_hidden(path, project))
