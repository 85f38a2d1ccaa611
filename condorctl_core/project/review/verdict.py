"""Decides whether a job's result stands, or the job has to run again."""

import os
from collections.abc import Sequence
from dataclasses import replace

from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.project.learning import appending
from condorctl_core.project.review import git_use, second_try, shared_logs, side_effects
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.wording import Say


def review(draft: Draft, outcome: Outcome, say: Say) -> tuple[Outcome, Lack | None]:
    """What it lacks is for `second_try.prepare`."""
    probes, job = draft.views.probes, draft.identity
    if lack := _after_old_answer(draft, outcome):
        return outcome, lack
    if git_use.was_refused(outcome):
        return git_use.refusal(outcome, draft.views.project.wording), None
    if sheets := _unforeseen_sheets(outcome):
        names = draft.views.project.some_paths(sheets)
        return outcome, Lack(doubt="with the files that {} names", doubted=names)
    lack = second_try.lack_of(draft, outcome)
    if lack and (read := [path for path in probes.of(job) if path in lack.files]):
        updated = [path for path in read if path not in lack.replaced]
        probes.end(job, updated)
        if updated:
            return _with_lost_lines(draft, outcome, updated), None
        # It only reads back what it has written, so this is a scratch file.
        return outcome, Lack(doubt="without {}", doubted=draft.views.project.some_paths(read))
    if outcome.succeeded:
        outcome = side_effects.settle(draft, outcome, say)
        second_try.learn_from_success(draft, outcome)
    lack = lack or _after_old_listing(draft, outcome)
    if lack or not outcome.succeeded:
        return outcome, lack
    return _after_shared_writes(draft, outcome)


def why_outdated(draft: Draft, outcome: Outcome) -> Lack | None:
    """For a result of an earlier run, which has stood its review then."""
    return _after_old_answer(draft, outcome) or _after_old_listing(draft, outcome)


def _after_old_answer(draft: Draft, outcome: Outcome) -> Lack | None:
    if 0 < outcome.created < draft.views.started and git_use.has_old_answer(outcome):
        return Lack(doubt="since git has given it an answer that is no longer true")
    return None


def _unforeseen_sheets(outcome: Outcome) -> list[str]:
    """A declared input is no stand-in, so this is how node/unforeseen.py reports one."""
    task, needed = outcome.task, outcome.traces.needed
    if task.view and all(path in task.inputs and path not in task.incidental for path in needed):
        return [path_of(path) for path in needed if not os.path.isdir(path_of(path))]
    return []


def _after_old_listing(draft: Draft, outcome: Outcome) -> Lack | None:
    """Which folders an adopted job has listed shows only in its result."""
    views = draft.views
    if outcome.exit_code is None or not 0 < outcome.created < views.started:
        return None
    times = views.sources.changes.of_listings(draft.clues.listed(outcome, views.project.roots))
    folders = sorted(folder for folder, time in times.items() if time > outcome.created)
    if not folders:
        return None
    names = views.project.some_paths(folders)
    return Lack(doubt="since files in {} came or went after it was queued", doubted=names)


def _after_shared_writes(draft: Draft, outcome: Outcome) -> tuple[Outcome, Lack | None]:
    views, task, job, clues = draft.views, outcome.task, draft.identity, draft.clues
    losses = views.ledger.of(draft.parts[0].key).losses
    lost = {
        path for path in losses if not (task.checkpoint and task.checkpoint.covers(place_of(path)))
    }
    appended = appending.appended_to(outcome, lost, clues.undeclared)
    views.probes.end(job, appended)
    by_others = views.ledger.lost_by_others({part.key for part in draft.parts}, lost)
    doubtful = list(appending.maybe_appended_to(outcome, clues, lost, by_others))
    appended += (path for path in doubtful if views.probes.is_appended_to(task.name, path))
    if appended:
        return _with_lost_lines(draft, outcome, appended), None
    if paths := views.probes.begin(job, doubtful):
        names = views.project.some_paths(paths)
        return outcome, Lack(doubt="to see whether it adds to {} or replaces it", doubted=names)
    shared_logs.extend(draft, outcome)
    return outcome, None


def _with_lost_lines(draft: Draft, outcome: Outcome, paths: Sequence[str]) -> Outcome:
    project = draft.views.project
    names = project.some_paths(paths)
    failure = f"adds to {names}, which is not its output (job {outcome.job_id})."
    advice = appending.about_appending(paths[0], project)
    return replace(outcome, failure=failure, advice=advice, stderr=None, exit_code=None)
