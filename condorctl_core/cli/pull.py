"""`pull`: fetch a job's results and logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.options import IdArgument, JobConfigOption, LocalOutOption
from condorctl_core.cli.output import note, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.status import summary
from condorctl_core.errors import ResultError
from condorctl_core.text import counted, some_of

if TYPE_CHECKING:
    from condorctl_core.jobs.layout import Wishes
    from condorctl_core.jobs.tracking import Tracker


def pull(
    job_id: IdArgument,
    more_outputs: Annotated[
        list[str] | None, typer.Argument(metavar="GLOB", help="More names for --output.")
    ] = None,
    local_out: LocalOutOption = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            metavar="GLOB[=DIR]...",
            help="Only these results; with =DIR, they go there. Repeatable.",
        ),
    ] = None,
    config: JobConfigOption = None,
) -> None:
    """Fetch a job's results, stdout, stderr and event log.

    They stay on the pool until `clean`. A job that has not succeeded gives its last checkpoint and
    its logs so far, also a workflow's. Exits with 2 if a job has not ended yet.

    \b
    Example:
      condorctl-core pull 5000 --local-out results --output '*.pt=models'
    """
    from condorctl_core.jobs.layout import Wishes
    from condorctl_core.jobs.tracking import is_active, track
    from condorctl_core.jobs.verdicts import state_word

    if more_outputs and not outputs:
        raise typer.BadParameter("give one, and names of files after --output.", param_hint="ID")
    wishes = Wishes.parse([*(outputs or ()), *(more_outputs or ())])
    with shown_traffic() as traffic, track(job_id, config, traffic) as tracker:
        pull_jobs(tracker, local_out, wishes)
    if any(state_word(job) != "done" for job in tracker.jobs):
        note(f"{job_id}: {summary(tracker.jobs)}. `condorctl-core status {job_id}` says more.")
    if any(map(is_active, tracker.jobs)):
        raise typer.Exit(ExitCode.GAVE_UP)


def pull_jobs(tracker: "Tracker", folder: Path | None, wishes: "Wishes") -> None:
    from condorctl_core.jobs import pulling
    from condorctl_core.units import format_bytes

    pulled = pulling.pull(tracker, folder, wishes)
    if pulled.has_logs:
        folders = dict.fromkeys(map(str, (pulled.folder, *(to for _, to in wishes.routes))))
        files = f"{counted(pulled.files, 'file')} ({format_bytes(pulled.size)})"
        say(f"Pulled {files} and the logs to {', '.join(folders)}")
    if places := list(map(str, pulled.checkpoints)):
        say(f"Pulled the last checkpoint to {some_of(places)}")
    if pulled.problems:
        raise ResultError("\n".join(pulled.problems[:10]))
