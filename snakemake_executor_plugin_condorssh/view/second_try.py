"""Decides whether a job that lacked a file or a program runs again, and with what."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from snakemake_interface_common.exceptions import WorkflowError

from condorctl_core.errors import TaskError
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Outline, StandIn, Task, View
from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh import hints, missing_software
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.paths import is_below
from snakemake_executor_plugin_condorssh.render.task import (
    Renderer,
    Rendering,
    identity,
    members_of,
)
from snakemake_executor_plugin_condorssh.updates import updated_files
from snakemake_executor_plugin_condorssh.view.aftermath import Say
from snakemake_executor_plugin_condorssh.view.clues import Clues
from snakemake_executor_plugin_condorssh.view.leads import Reads
from snakemake_executor_plugin_condorssh.view.needs import RuleNeeds, Tries, joined, pattern_of
from snakemake_executor_plugin_condorssh.view.refusals import (
    about_all,
    about_loss,
    about_withheld,
    some_paths,
)
from snakemake_executor_plugin_condorssh.view.scan import is_cut_off, is_unlisted
from snakemake_executor_plugin_condorssh.view.views import Views

_MOST_TRIES = 30
_MOST_REASONS = 3


@dataclass
class Lack:
    """Paths of the laptop. `replaced` are those files that the job has also overwritten.

    An empty one only asks for the job to run again, with the project as it is now.
    """

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)
    software: RuleNeeds = field(default_factory=RuleNeeds)

    @property
    def paths(self) -> list[str]:
        return [*self.files, *self.folders]


def lack_of(outcome: Outcome, clues: Clues) -> Lack | None:
    """What the job has read of its stand-ins, or has complained that it could not find."""
    task, needed = outcome.task, outcome.traces.needed
    if task.view is None or outcome.exit_code is None:
        return None
    paths = [f"/{path}" for path in needed]
    # On some nodes, the runner of earlier releases made stand-ins unreadable instead.
    if outcome.traces.is_blind:
        paths += _refused(task.view, task, hints.unreadable_names(outcome), clues)
    if outcome.failure and not paths:
        missed = map(os.path.abspath, hints.missed_names(outcome))
        paths = [path for path in map(os.path.realpath, missed) if _is_cut_off(task, path)]
    lack = Lack(replaced={f"/{path}" for path, is_replaced in needed.items() if is_replaced})
    for path in dict.fromkeys(paths):
        (lack.folders if os.path.isdir(path) else lack.files).append(path)
    if not paths:
        lack.software = missing_software.named_by(outcome)
    return lack if lack != Lack() else None


def prepare(
    renderer: Renderer, job: Job, first: Rendering, outcome: Outcome, lack: Lack, say: Say
) -> Rendering | Outcome:
    """The job with what it lacked, or else its failure."""
    views, members = renderer.views, members_of(job)
    if lack == Lack():
        return _once_more(renderer, job, first, outcome)
    if not lack.paths:
        return _with_software(renderer, job, first, outcome, lack.software, say)
    tries = _learn(first, outcome, lack)
    try:
        rendering = _rendered_anew(renderer, job, outcome)
        if overwritten := lack.replaced.intersection(_still_lacking(rendering.task, lack)):
            # Most likely a scratch file, which the job makes by itself.
            tries = replace(tries, overwritten=joined(tries.overwritten, sorted(overwritten)))
            views.needs.note_tries(identity(job), tries)
            scratch_files = patterns(tries.overwritten, members)
            views.needs.add(identity(job), RuleNeeds(overwritten=scratch_files))
            rendering = renderer.render(job)
    except (TaskError, WorkflowError) as error:
        return _failed(outcome, lack.paths, str(error))
    lacking = _still_lacking(rendering.task, lack)
    # With the other files, the job may take another way and not need these.
    if lacking == lack.paths or (lacking and tries.count >= _MOST_TRIES):
        return _refusal(views, members, outcome, lacking)
    if tries.count >= _MOST_TRIES:
        return _given_up(outcome, lack, f"It has run {_MOST_TRIES} times, each with more files.")
    if updated_files(members) and renderer.writes_in_place(job):
        return _given_up(outcome, lack, "It may have updated a shared file, so is not run again.")
    unsent = {*lacking, *overwritten}
    if given := [path for path in lack.paths if path not in unsent]:
        say((outcome.task.name, "needs"), _notice(outcome.task.name, members, given))
    job.attempt += outcome.retries
    return rendering


def _rendered_anew(renderer: Renderer, job: Job, outcome: Outcome) -> Rendering:
    members = members_of(job)
    renderer.refresh()
    renderer.storage.note_outcome(members, outcome)
    renderer.clear_outputs(members)
    renderer.prepare_folders(members)
    return renderer.render(job)


def _once_more(
    renderer: Renderer, job: Job, first: Rendering, outcome: Outcome
) -> Rendering | Outcome:
    if updated_files(first.members) and renderer.writes_in_place(job):
        advice = "It may have updated a shared file, so is not run again."
        return replace(outcome, advice=advice) if outcome.failure else outcome
    try:
        rendering = _rendered_anew(renderer, job, outcome)
    except (TaskError, WorkflowError) as error:
        return replace(outcome, failure="could not run again.", advice=str(error), exit_code=None)
    job.attempt += outcome.retries
    return rendering


def _with_software(
    renderer: Renderer, job: Job, first: Rendering, outcome: Outcome, lacked: RuleNeeds, say: Say
) -> Rendering | Outcome:
    needs, name = renderer.views.needs, outcome.task.name
    may_repeat = not (updated_files(first.members) and renderer.writes_in_place(job))
    try:
        more = missing_software.sendable(renderer.software, first.provisions, lacked)
        if more == RuleNeeds() or not may_repeat:
            return missing_software.without(outcome, lacked, more)
        needs.add(identity(job), more)
        rendering = _rendered_anew(renderer, job, outcome)
    except (TaskError, WorkflowError) as error:
        return replace(outcome, failure=outcome.failure or "lacked a program.", advice=str(error))
    lacking = some_of([*more.programs, *more.modules])
    say(
        (name, "software"),
        printable(
            f"Rule {name} also needs {lacking} from your environment, and runs again. Its other "
            "jobs and later runs get that at once."
        ),
    )
    job.attempt += outcome.retries
    return rendering


def _learn(first: Rendering, outcome: Outcome, lack: Lack) -> Tries:
    needs, job = first.views.needs, (outcome.task.name, outcome.task.label)
    earlier = needs.tries(job)
    files, folders = joined(lack.files, earlier.files), joined(lack.folders, earlier.folders)
    known = {*files, *(f"/{path}" for path in outcome.traces.used)}
    lessons = Reads(first.views.project, first.clues, outcome, known).lessons(lack.files)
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
    needs.add(
        job, RuleNeeds(patterns(shared, first.members), patterns(lack.folders, first.members))
    )
    return tries


def _unlisted_folders(first: Rendering, task: Task, files: list[str]) -> list[str]:
    """Those that the rule names. No lead can find their other files until they are listed."""
    folders = dict.fromkeys(os.path.dirname(path) for path in files if _is_cut_off(task, path))
    return [one for one in folders if any(is_below(one, top) for top in first.clues.read_below)]


def learn_from_success(rendering: Rendering, outcome: Outcome) -> None:
    """Of all that it was given on the way, only what it read counts for the rule's other jobs."""
    needs, job = rendering.views.needs, (outcome.task.name, outcome.task.label)
    if (tries := needs.tries(job)).count:
        known = {*tries.files, *(f"/{path}" for path in outcome.traces.used)}
        used = sorted(known.difference(tries.files))
        lessons = Reads(rendering.views.project, rendering.clues, outcome, known).lessons(used)
        needs.add_leads(job, lessons.narrow + lessons.wide, [])
        others = (path for path in used if path not in lessons.covered)
        needs.add(job, RuleNeeds(patterns(others, rendering.members)))


def _still_lacking(task: Task, lack: Lack) -> list[str]:
    """What the task, as it is rendered now, would miss again."""
    view = task.view
    assert view

    def is_lacking(path: str) -> bool:
        entry = view.find(path[1:])
        if path[1:] in view.absent:
            return False
        if path in lack.folders:
            return is_unlisted(entry)
        # A stand-in of an earlier run's job may be of a file that is gone, or empty by now.
        is_there = isinstance(entry, StandIn) and entry.size > 0 if entry else os.path.exists(path)
        return is_there and path[1:] not in task.inputs

    return list(filter(is_lacking, lack.paths))


def _refusal(views: Views, members: Sequence[Job], outcome: Outcome, paths: list[str]) -> Outcome:
    losses = views.lineages.before(members).losses.by_path
    reasons = (
        about_loss(path, losses[path])
        if path in losses
        else about_withheld(path, views.project, not views.surroundings.is_settled(path))
        for path in paths[:_MOST_REASONS]
    )
    withheld = [path for path in paths if path not in losses]
    return _failed(outcome, paths, "\n".join([*reasons, *about_all(withheld, views.project)]))


def _given_up(outcome: Outcome, lack: Lack, why: str) -> Outcome:
    advice = f"{why} The next run starts with it. Better, add it to the rule's input."
    return _failed(outcome, lack.paths, advice)


def _notice(name: str, members: Sequence[Job], paths: list[str]) -> str:
    listed = ", ".join(
        f'"{pattern}"' for pattern in list(dict.fromkeys(patterns(paths, members)))[:5]
    )
    return printable(
        f"Rule {name} needs {some_paths(paths)}, which it does not declare, and runs again. Its "
        f"other jobs and later runs get that at once. To declare it, add `input: {listed}`."
    )


def patterns(paths: Iterable[str], members: Sequence[Job]) -> list[str]:
    all_wildcards = [dict(member.wildcards.items()) for member in members]
    return [pattern_of(path, all_wildcards) for path in paths]


def _failed(outcome: Outcome, paths: list[str], advice: str) -> Outcome:
    """What it printed is about the stand-in, and would only mislead."""
    failure = f"needs {some_paths(paths)}, which it does not declare (job {outcome.job_id})."
    return replace(
        outcome, failure=failure, advice=advice, stdout=None, stderr=None, exit_code=None
    )


def _refused(view: View, task: Task, names: list[str], clues: Clues) -> list[str]:
    """The command may have changed its folder, so a name may be only the end of a path."""
    by_last_part: dict[str, list[str]] = {}
    for outline in view.outlines if names else ():
        for path in _guarded(outline):
            is_stand_in = view.find(path) is outline.entries[path] and path not in view.absent
            if is_stand_in and (path not in task.inputs or is_unlisted(view.find(path))):
                by_last_part.setdefault(os.path.basename(path), []).append(f"/{path}")
    found = []
    for name in (os.path.normpath(name) for name in names if "\0" not in name):
        ending = f"/{name.lstrip('/').replace('../', '')}"
        exact = os.path.realpath(name)
        alike = by_last_part.get(os.path.basename(name), [])
        if exact in by_last_part.get(os.path.basename(exact), ()):
            found.append(exact)
        elif candidates := [path for path in alike if path.endswith(ending)]:
            found.append(max(candidates, key=lambda path: _likelihood(path, clues)))
    return found


def _likelihood(path: str, clues: Clues) -> tuple[int, int]:
    """By how much of it the job's wildcards explain, and the folders that it names."""
    depths = (top.count("/") for top in clues.read_below if is_below(path, top))
    return pattern_of(path, clues.wildcards).count("{"), max(depths, default=0)


def _guarded(outline: Outline) -> Iterable[str]:
    for path, entry in outline.entries.items():
        if (
            isinstance(entry, StandIn)
            and entry.kind != "optional"
            and (entry.size or entry.is_folder)
        ):
            yield path


def _is_cut_off(task: Task, path: str) -> bool:
    """Whether it is here, and lies below a folder whose names the job did not get."""
    assert task.view
    if path[1:] in task.inputs or path[1:] in task.view.absent or not os.path.exists(path):
        return False
    return is_cut_off(task.view, path[1:])
