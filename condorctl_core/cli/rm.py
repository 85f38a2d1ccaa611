"""`rm`: take jobs out of the queue."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import JobConfigOption
from condorctl_core.cli.output import note, say
from condorctl_core.cli.status import name_of, summary
from condorctl_core.errors import CondorctlError, UnknownJobError
from condorctl_core.text import counted

if TYPE_CHECKING:
    from condorctl_core.commands.tracking import Tracker


def rm(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WHAT]...",
            help="Clusters, single jobs, run ids or names. Otherwise this folder's latest.",
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="All that this machine has in the queue. Asks first.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    discard: Annotated[
        bool,
        typer.Option(
            "--discard", help="Also give up results and checkpoints, for `clean` to delete."
        ),
    ] = False,
    config: JobConfigOption = None,
) -> None:
    """Remove jobs from the queue.

    \b
    Example:
      condorctl-core rm 5000 5001.3
      condorctl-core rm --all
    """
    from condorctl_core.commands.tracking import track_each

    if everything and names:
        raise typer.BadParameter("give either that or ids.", param_hint="--all")
    if everything:
        _remove_all(config, yes, discard)
        return
    for what, tracker in track_each(names or [None], config):
        for job in tracker.jobs:
            if what and job.is_queued and not all(map(tracker.names, job.tasks)):
                raise UnknownJobError(
                    f"{what} shares job {job.shown_id} with other tasks, so nothing was removed. "
                    f"`condorctl-core rm {job.shown_id}` removes them all."
                )
        name = name_of(tracker, what)
        if what or yes or not _may_be_a_slip(tracker) or _is_confirmed([tracker], discard):
            _remove(tracker, name, discard)
        else:
            say("Nothing was removed.")


def _may_be_a_slip(tracker: "Tracker") -> bool:
    """The latest may be one of a folder above, or an older one, once `clean` has had the last."""
    from condorctl_core.commands.tracking import is_running

    if Path(tracker.context.run.folder) != Path.cwd():
        return any(job.is_queued for job in tracker.jobs)
    return sys.stdin.isatty() and any(map(is_running, tracker.jobs))


def _remove_all(config: Path | None, yes: bool, discard: bool) -> None:
    from condorctl_core.commands.listing import pools, queued_runs
    from condorctl_core.laptop.journal import Journal
    from condorctl_core.remote.access_point import AccessPoint

    with Journal() as journal, ExitStack() as stack:
        points = [stack.enter_context(AccessPoint(one)) for one in pools(journal, config)]
        trackers = [one for point in points for one in queued_runs(point, journal, stack)]
        if not trackers:
            say("No job of this machine is in the queue.")
            return
        if not (yes or _is_confirmed(trackers, discard)):
            say("Nothing was removed.")
            return
        for tracker in trackers:
            _remove(tracker, tracker.first_id, discard)


def _is_confirmed(trackers: list["Tracker"], discard: bool) -> bool:
    count = 0
    for tracker in trackers:
        run, jobs = tracker.context.run, [job for job in tracker.jobs if job.is_queued]
        name = "a workflow" if run.kind == "workflow" else tracker.jobs[0].tasks[0].name
        note(f"{tracker.first_id}  {name}: {summary(jobs)}, on {run.pool}")
        count += len(jobs)
    more = ", and give up all results of these submissions" if discard else ""
    note(f"Remove {counted(count, 'job')}{more}? [y/N]")
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        raise CondorctlError("No answer came, so nothing was removed. Add --yes.") from None


def _discard_calls(tracker: "Tracker") -> None:
    from condorctl_core.functions.saved import PROJECT, SavedCalls

    if (project := tracker.context.run.project).startswith(PROJECT):
        tasks = [task for job in tracker.jobs for task in job.tasks]
        for name in {task.name for task in tasks}:
            labels = {task.label for task in tasks if task.name == name}
            SavedCalls(project.removeprefix(PROJECT), name).discard(labels)


def _remove(tracker: "Tracker", name: str, discard: bool) -> None:
    from condorctl_core.commands import control

    control.withdraw_unstarted(tracker.context, tracker.jobs)
    # DAGMan first, or it would start the others again.
    control.remove(tracker.context, tracker.dagmen)
    removed = control.remove(tracker.context, tracker.jobs)
    if removed:
        say(f"Removed {counted(len(removed), 'job')} of {name}.")
    else:
        say(f"{name} has left the queue already.")
    if not discard and any(job.record.checkpoints for job in removed):
        say(f"Checkpoints are kept, and `condorctl-core pull {name}` gives them.")
    if discard:
        control.discard(tracker.context, tracker.jobs)
        _discard_calls(tracker)
        say(f"The next `condorctl-core clean` deletes the results of {name}.")
