"""Decides whether a job's result stands, or the job has to run again."""

from collections.abc import Iterable
from dataclasses import replace

from condorctl_core.model.outcome import Outcome
from condorctl_core.text import printable
from snakemake_executor_plugin_condorssh.render.task import Rendering
from snakemake_executor_plugin_condorssh.view import aftermath, appending, second_try
from snakemake_executor_plugin_condorssh.view.aftermath import Say
from snakemake_executor_plugin_condorssh.view.refusals import some_paths
from snakemake_executor_plugin_condorssh.view.second_try import Lack


def review(rendering: Rendering, outcome: Outcome, say: Say) -> tuple[Outcome, Lack | None]:
    views, job = rendering.views, (outcome.task.name, outcome.task.label)
    lack = second_try.lack_of(outcome, rendering.clues)
    if lack and (read := [path for path in views.probes.of(job) if path in lack.files]):
        updated = [path for path in read if path not in lack.replaced]
        views.probes.end(job, updated)
        # If it only reads back what it has written, this is a scratch file.
        return (_with_lost_lines(outcome, updated), None) if updated else (outcome, Lack())
    if outcome.succeeded:
        outcome = aftermath.settle(views, rendering.members, outcome, say)
        second_try.learn_from_success(rendering, outcome)
    lack = lack or _after_old_listing(rendering, outcome, say)
    if lack or not outcome.succeeded:
        return outcome, lack
    return _after_shared_writes(rendering, outcome, say)


def _after_old_listing(rendering: Rendering, outcome: Outcome, say: Say) -> Lack | None:
    """Which folders an adopted job has listed shows only in its result."""
    views, clues = rendering.views, rendering.clues
    if outcome.exit_code is None or not 0 < outcome.created < views.started:
        return None
    changes = views.sources.changes
    times = changes.of_listings(clues.listed(outcome, views.project.roots))
    folders = sorted(folder for folder, time in times.items() if time > outcome.created)
    if not folders:
        return None
    name = outcome.task.name
    notice = f"runs again, since files in {some_paths(folders)} came or went after it was queued."
    say((name, "listing"), f"Rule {printable(name)} {notice}")
    return Lack()


def _after_shared_writes(
    rendering: Rendering, outcome: Outcome, say: Say
) -> tuple[Outcome, Lack | None]:
    views, task = rendering.views, outcome.task
    losses = views.ledger.of(rendering.members[0]).losses
    lost = {path for path in losses if not (task.checkpoint and task.checkpoint.covers(path[1:]))}
    job, clues = (task.name, task.label), rendering.clues
    appended = appending.appended_to(outcome, lost, clues.undeclared)
    views.probes.end(job, appended)
    by_others = views.ledger.lost_by_others(rendering.members, lost)
    doubtful = list(appending.maybe_appended_to(outcome, clues, lost, by_others))
    appended += (path for path in doubtful if views.probes.is_appended_to(task.name, path))
    if appended:
        return _with_lost_lines(outcome, appended), None
    if paths := views.probes.begin(job, doubtful):
        say(
            (task.name, "probe"),
            f"Rule {printable(task.name)} runs again, to see whether it adds to "
            f"{some_paths(paths)} or replaces it.",
        )
        return outcome, Lack()
    return outcome, None


def _with_lost_lines(outcome: Outcome, paths: Iterable[str]) -> Outcome:
    paths = list(paths)
    failure = f"adds to {some_paths(paths)}, which is not its output (job {outcome.job_id})."
    advice = appending.about_appending(paths[0])
    return replace(outcome, failure=failure, advice=advice, stderr=None, exit_code=None)
