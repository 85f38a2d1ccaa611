"""Decides whether a job that lacked a file, a program or a package runs again, and with what."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import StandIn, Task
from condorctl_core.project.layout import is_below
from condorctl_core.project.learning.leads import Reads
from condorctl_core.project.learning.needs import Needed, Tries, expand, joined, pattern_of
from condorctl_core.project.learning.refusals import (
    about_all,
    about_loss,
    about_withheld,
)
from condorctl_core.project.review import hints, missing_software
from condorctl_core.project.scan import is_cut_off, is_unlisted
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.wording import Say
from condorctl_core.text import printable, some_of

_MOST_TRIES = 30
_MOST_REASONS = 3
_NOT_REPEATED = "It may have updated a shared file, so is not run again."


_Draft = TypeVar("_Draft", bound=Draft)


@dataclass
class Lack:
    """Paths of the laptop. `replaced` are those files that the job has also overwritten.

    A job that lacks nothing may still have to run again, with the project as it is now. `doubt`
    then says why, and goes on from "It runs again, ". A `{}` in it stands for `doubted`.
    """

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)
    software: Needed = field(default_factory=Needed)
    doubt: str = ""
    doubted: str = ""

    @property
    def paths(self) -> list[str]:
        return [*self.files, *self.folders]


def lack_of(draft: Draft, outcome: Outcome) -> Lack | None:
    """What the job has read of its stand-ins, or has complained that it could not find."""
    task, needed = outcome.task, outcome.traces.needed
    if task.view is None or outcome.exit_code is None:
        return None
    # On some nodes, the runner of 300347a made stand-ins unreadable, and saw no reads.
    if outcome.traces.is_blind and hints.could_not_read(outcome):
        return Lack(doubt="since it could not read a file")
    paths = [path_of(path) for path in needed]
    if outcome.failure and not paths:
        missed = map(draft.views.project.absolute, hints.missed_names(outcome))
        paths = [path for path in map(slashed.realpath, missed) if _is_cut_off(task, path)]
    lack = Lack(replaced={path_of(path) for path, is_replaced in needed.items() if is_replaced})
    for path in dict.fromkeys(paths):
        (lack.folders if os.path.isdir(path) else lack.files).append(path)
    if paths:
        lack.software = Needed(packages=outcome.traces.packages)
    else:
        lack.software = missing_software.named_by(outcome)
    return lack if lack != Lack() else None


def prepare(
    first: Draft, outcome: Outcome, lack: Lack, render: Callable[[], _Draft], say: Say
) -> _Draft | Outcome:
    """The job with what it lacked, or else its failure.

    `render` makes its draft anew, from the project as it is now, or raises a `TaskError`.
    """
    if lack.doubt:
        return _once_more(first, outcome, lack, render, say)
    if not lack.paths:
        return _with_software(first, outcome, lack.software, render, say)
    needs, tries = first.views.needs, _learn(first, outcome, lack)
    try:
        draft = render()
        if overwritten := lack.replaced.intersection(_still_lacking(draft.task, lack)):
            # Most likely a scratch file, which the job makes by itself.
            tries = replace(tries, overwritten=joined(tries.overwritten, sorted(overwritten)))
            needs.note_tries(first.identity, tries)
            needs.add(first.identity, Needed(overwritten=_patterns(first, tries.overwritten)))
            draft = render()
    except TaskError as error:
        return _failed(first, outcome, lack.paths, str(error))
    lacking = _still_lacking(draft.task, lack)
    # With the other files, the job may take another way and not need these.
    if lacking == lack.paths or (lacking and tries.count >= _MOST_TRIES):
        return _refusal(first, outcome, lacking)
    if tries.count >= _MOST_TRIES:
        why = f"It has run {_MOST_TRIES} times, each with more files."
        return _given_up(first, outcome, lack, why)
    if not first.may_repeat:
        return _given_up(first, outcome, lack, _NOT_REPEATED)
    unsent = {*lacking, *overwritten}
    if given := [path for path in lack.paths if path not in unsent]:
        say((outcome.task.name, "needs"), _notice(first, given))
    return draft


def _once_more(
    first: Draft, outcome: Outcome, lack: Lack, render: Callable[[], _Draft], say: Say
) -> _Draft | Outcome:
    doubt = lack.doubt.format(lack.doubted)
    failure = printable(f"would have to run again, {doubt} (job {outcome.job_id}).")
    if not first.may_repeat:
        return replace(outcome, failure=outcome.failure or failure, advice=_NOT_REPEATED)
    try:
        draft = render()
    except TaskError as error:
        return replace(outcome, failure=failure, advice=str(error), exit_code=None)
    say((first.task.name, lack.doubt), printable(f"{first.subject} runs again, {doubt}."))
    return draft


def _with_software(
    first: Draft, outcome: Outcome, lacked: Needed, render: Callable[[], _Draft], say: Say
) -> _Draft | Outcome:
    try:
        more = missing_software.sendable(first, outcome, lacked)
        if more == Needed() or not first.may_repeat:
            return missing_software.without(outcome, lacked, first.views.project.wording)
        first.views.needs.add(first.identity, more)
        draft = render()
    except TaskError as error:
        return replace(outcome, failure=outcome.failure or "lacked a program.", advice=str(error))
    lacking = some_of(more.software_names)
    say(
        (first.task.name, "software"),
        printable(
            f"{first.subject} also needs {lacking} from your environment, and runs again. Its "
            "other jobs and later runs get that at once."
        ),
    )
    return draft


def _learn(first: Draft, outcome: Outcome, lack: Lack) -> Tries:
    needs, job = first.views.needs, first.identity
    earlier = needs.tries(job)
    files, folders = joined(lack.files, earlier.files), joined(lack.folders, earlier.folders)
    known = {*files, *map(path_of, outcome.traces.used)}
    of_rule = expand(needs.of(job).files, first.clues.wildcards, first.views.project.cwd)
    lessons = Reads(first.views.project, first.clues, outcome, known, of_rule).lessons(lack.files)
    # A job that comes back for more is not one that reads only its own files.
    needs.add_leads(job, lessons.narrow + lessons.wide, lessons.spare if earlier.count else [])
    if earlier.count:
        folders = joined(folders, _unlisted_folders(first, outcome.task, lack.files))
    tries = replace(earlier, count=earlier.count + 1, files=files, folders=folders)
    needs.note_tries(job, tries)
    # Only a module that is known by its name brings its packages along.
    shared = (
        one for one in lack.files if one not in lessons.with_counterparts or one[-3:] == ".py"
    )
    needs.add(job, Needed(_patterns(first, shared), _patterns(first, lack.folders)) | lack.software)
    return tries


def _unlisted_folders(first: Draft, task: Task, files: list[str]) -> list[str]:
    """Those that the rule names. No lead can find their other files until they are listed."""
    folders = dict.fromkeys(os.path.dirname(path) for path in files if _is_cut_off(task, path))
    return [one for one in folders if any(is_below(one, top) for top in first.clues.read_below)]


def learn_from_success(draft: Draft, outcome: Outcome) -> None:
    """Of all that it was given on the way, only what it read counts for the rule's other jobs."""
    needs, job = draft.views.needs, draft.identity
    if (tries := needs.tries(job)).count:
        known = {*tries.files, *map(path_of, outcome.traces.used)}
        used = sorted(known.difference(tries.files))
        lessons = Reads(draft.views.project, draft.clues, outcome, known).lessons(used)
        needs.add_leads(job, lessons.narrow + lessons.wide, [])
        others = (path for path in used if path not in lessons.covered)
        needs.add(job, Needed(_patterns(draft, others)))


def _still_lacking(task: Task, lack: Lack) -> list[str]:
    """What the task, as it is rendered now, would miss again."""
    view = task.view
    assert view

    def is_lacking(path: str) -> bool:
        entry = view.find(place_of(path))
        if place_of(path) in view.absent:
            return False
        if path in lack.folders:
            return is_unlisted(entry)
        # A stand-in of an earlier run's job may be of a file that is gone, or empty by now.
        is_there = isinstance(entry, StandIn) and entry.size > 0 if entry else os.path.exists(path)
        return is_there and place_of(path) not in task.inputs

    return list(filter(is_lacking, lack.paths))


def _refusal(draft: Draft, outcome: Outcome, paths: list[str]) -> Outcome:
    project, makers = draft.views.project, draft.views.makers
    losses = makers.lineage(draft.parts).losses.by_path
    reasons = (
        about_loss(path, losses[path], project)
        if path in losses
        else about_withheld(path, project, not makers.is_settled(path))
        for path in paths[:_MOST_REASONS]
    )
    withheld = [path for path in paths if path not in losses]
    return _failed(draft, outcome, paths, "\n".join([*reasons, *about_all(withheld, project)]))


def _given_up(draft: Draft, outcome: Outcome, lack: Lack, why: str) -> Outcome:
    project = draft.views.project
    step = printable(project.wording.to_send(project.shown(lack.paths[0])))
    return _failed(
        draft, outcome, lack.paths, f"{why} The next run starts with it. Better, {step}."
    )


def _notice(draft: Draft, paths: list[str]) -> str:
    project = draft.views.project
    step = project.wording.to_declare(list(dict.fromkeys(_patterns(draft, paths)))[:5])
    return printable(
        f"{draft.subject} needs {project.some_paths(paths)}, which it does not declare, and runs "
        f"again. Its other jobs and later runs get that at once. To declare it, {step}."
    )


def _patterns(draft: Draft, paths: Iterable[str]) -> list[str]:
    names = map(draft.views.project.shown, paths)
    return [pattern_of(name, draft.clues.wildcards) for name in names]


def _failed(draft: Draft, outcome: Outcome, paths: list[str], advice: str) -> Outcome:
    """What it printed is about the stand-in, and would only mislead."""
    names = draft.views.project.some_paths(paths)
    failure = f"needs {names}, which it does not declare (job {outcome.job_id})."
    return replace(
        outcome, failure=failure, advice=advice, stdout=None, stderr=None, exit_code=None
    )


def _is_cut_off(task: Task, path: str) -> bool:
    """Whether it is here, and lies below a folder whose names the job did not get."""
    assert task.view
    if (
        place_of(path) in task.inputs
        or place_of(path) in task.view.absent
        or not os.path.exists(path)
    ):
        return False
    return is_cut_off(task.view, place_of(path))
