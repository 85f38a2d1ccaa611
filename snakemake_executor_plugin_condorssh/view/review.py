"""Decides whether a job's result stands, or the job has to run again."""

from collections.abc import Iterable
from dataclasses import replace

from condorctl_core.outcome import Outcome
from condorctl_core.text import printable
from snakemake_executor_plugin_condorssh.render.task import Rendering
from snakemake_executor_plugin_condorssh.view import aftermath, appending, names, second_try
from snakemake_executor_plugin_condorssh.view.aftermath import Say
from snakemake_executor_plugin_condorssh.view.refusals import some_paths
from snakemake_executor_plugin_condorssh.view.second_try import Lack


def review(rendering: Rendering, outcome: Outcome, say: Say) -> tuple[Outcome, Lack | None]:
    views, job = rendering.views, (outcome.task.name, outcome.task.label)
    lack, probes = second_try.lack_of(outcome), views.probes.of(job)
    views.probes.end(job)
    if lack and (read := [path for path in probes if path in lack.files]):
        if updated := [path for path in read if path not in lack.replaced]:
            return _with_lost_lines(outcome, updated), None
        # It reads back what it has written, so this is a scratch file.
        return outcome, Lack()
    if outcome.succeeded:
        outcome = aftermath.settle(views, rendering.members, outcome, say)
        second_try.learn_from_success(rendering, outcome)
    lack = lack or _after_old_listing(rendering, outcome, say) or _if_unseen(rendering, outcome)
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
    if clues.may_have_listed_more(outcome):
        # Only a job whose text names no folder to look into may have listed any.
        named = [top for top in clues.read_below if not names.is_too_general(top, views.project)]
        times |= changes.of_listings(clues.read_below) | changes.of_listings_below(named or ["/"])
    folders = sorted(folder for folder, time in times.items() if time > outcome.created)
    if not folders:
        return None
    name = outcome.task.name
    notice = f"runs again, since files in {some_paths(folders)} came or went after it was queued."
    say((name, "listing"), f"Rule {printable(name)} {notice}")
    return Lack()


def _if_unseen(rendering: Rendering, outcome: Outcome) -> Lack | None:
    """Where reads do not show, a job that hides errors may have gone on without what it names."""
    clues = rendering.clues
    is_ours = outcome.created >= rendering.views.started
    if outcome.traces.is_blind and is_ours and clues.habits.hides_errors and clues.likely:
        return Lack(files=list(clues.likely))
    return None


def _after_shared_writes(
    rendering: Rendering, outcome: Outcome, say: Say
) -> tuple[Outcome, Lack | None]:
    views, task = rendering.views, outcome.task
    losses = views.ledger.of(rendering.members[0]).losses
    lost = {path for path in losses if not (task.checkpoint and task.checkpoint.covers(path[1:]))}
    if paths := appending.appended_to(outcome, lost):
        return _with_lost_lines(outcome, paths), None
    by_others = views.ledger.lost_by_others(rendering.members, lost)
    doubtful = list(appending.maybe_appended_to(outcome, rendering.clues, lost, by_others))
    if paths := views.probes.begin((task.name, task.label), doubtful):
        say(
            (task.name, "probe"),
            f"Several jobs write {some_paths(paths)}. One of rule {printable(task.name)} runs "
            "again, to see whether it adds to that or replaces it.",
        )
        return outcome, Lack()
    return outcome, None


def _with_lost_lines(outcome: Outcome, paths: Iterable[str]) -> Outcome:
    paths = list(paths)
    failure = f"adds to {some_paths(paths)}, which is not its output (job {outcome.job_id})."
    advice = appending.about_appending(paths[0])
    return replace(outcome, failure=failure, advice=advice, stderr=None, exit_code=None)
