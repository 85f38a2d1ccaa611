"""`pull`: fetch a job's results and logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.options import (
    JobConfigOption,
    JsonOption,
    LocalOutOption,
    MetricsOption,
    WhatArgument,
)
from condorctl_core.cli.output import note, print_json, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.status import MOST_EXPLAINED, job_entry, name_of, summary
from condorctl_core.errors import ResultError
from condorctl_core.text import counted, printable, some_of

if TYPE_CHECKING:
    from condorctl_core.commands.layout import Wishes
    from condorctl_core.commands.pulling import Pulled
    from condorctl_core.commands.tracking import Tracker


def pull(
    what: WhatArgument = None,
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
    metrics: MetricsOption = None,
    config: JobConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch a job's results, stdout, stderr and event log.

    A sweep also gives a table of its rows. A job that has not succeeded gives its last checkpoint
    and its logs so far, also a workflow's. The results stay on the pool until `clean`. Exits with 2
    if a job has not ended yet.

    \b
    Example:
      condorctl-core pull 5000 --local-out results --output '*.pt=models'
    """
    from condorctl_core.commands.layout import Wishes
    from condorctl_core.commands.reviewing import review
    from condorctl_core.commands.tracking import is_active, track
    from condorctl_core.commands.verdicts import state_word, verdict
    from condorctl_core.functions.saved import PROJECT

    if more_outputs and not outputs:
        raise typer.BadParameter("give one, and names of files after --output.", param_hint="WHAT")
    wishes = Wishes.parse([*(outputs or ()), *(more_outputs or ())], metrics)
    with shown_traffic() as traffic, track(what, config, traffic) as tracker:
        name = name_of(tracker, what)
        if tracker.context.run.project.startswith(PROJECT):
            _pull_calls(tracker, local_out, as_json)
            return
        review(tracker)
        pull_jobs(tracker, local_out, wishes, as_json)
        if tracker.context.run.kind == "command":
            for job in [job for job in tracker.jobs if job.tasks[0].failure][:MOST_EXPLAINED]:
                note(verdict(tracker.context, job))
    if any(state_word(job) != "done" for job in tracker.jobs):
        note(f"{name}: {summary(tracker.jobs)}. `condorctl-core status {name}` says more.")
    if any(map(is_active, tracker.jobs)):
        raise typer.Exit(ExitCode.GAVE_UP)


def _pull_calls(tracker: "Tracker", folder: Path | None, as_json: bool) -> None:
    """Their files go where they were submitted, and their values wait for Python."""
    from condorctl_core.commands import salvaging
    from condorctl_core.commands.verdicts import state_word
    from condorctl_core.functions import pulling
    from condorctl_core.functions.saved import PROJECT

    context, tell = tracker.context, note if as_json else say
    saving = [job for job in tracker.jobs if state_word(job) != "done" and job.has_folder]
    folder = folder or Path("runs", f"calls-{tracker.first_id}")
    if places := list(map(str, salvaging.pull_checkpoints(tracker, saving, folder))):
        tell(f"Pulled the last checkpoint to {some_of(places)}")
    top, counts = context.run.project.removeprefix(PROJECT), {}
    for name in sorted({task.name for job in tracker.jobs for task in job.tasks}):
        counts[name] = pulled = pulling.pull(top, name, context.config)
        if any(pulled):
            words = f"{pulled.returned} returned, {pulled.failed} failed, {pulled.unfinished} to go"
            step = (
                f"Their files are in place, and `CondorExecutor.load({name!r})` gives the values."
            )
            tell(printable(f"Calls of {name}: {words}. {step}"))
            if pulled.first_error:
                note(printable(pulled.first_error))
        else:
            tell(printable(f"No call of {name} waits here. To get them, run its script again."))
    if as_json:
        print_json({"calls": {name: pulled._asdict() for name, pulled in counts.items()}})
    if any(pulled.unfinished for pulled in counts.values()):
        raise typer.Exit(ExitCode.GAVE_UP)


def pull_jobs(tracker: "Tracker", folder: Path | None, wishes: "Wishes", as_json: bool) -> None:
    from condorctl_core.commands import pulling
    from condorctl_core.units import format_bytes

    pulled, tell = pulling.pull(tracker, folder, wishes), note if as_json else say
    if pulled.has_logs:
        folders = dict.fromkeys(map(str, (pulled.folder, *(to for _, to in wishes.routes))))
        files = f"{counted(pulled.files, 'file')} ({format_bytes(pulled.size)})"
        tell(f"Pulled {files} and the logs to {', '.join(folders)}")
    if places := list(map(str, pulled.checkpoints)):
        tell(f"Pulled the last checkpoint to {some_of(places)}")
    if pulled.table:
        tell(f"The table of the sweep is {pulled.table}")
    elif pulling.is_sweep(tracker) and not tracker.is_whole:
        note(f"`condorctl-core pull {tracker.sweep_id()}` gives the whole sweep, with its table.")
    if as_json:
        print_json(_entry(tracker, pulled))
    if pulled.problems:
        raise ResultError("\n".join(pulled.problems[:10]))


def _entry(tracker: "Tracker", pulled: "Pulled") -> dict[str, object]:
    from condorctl_core.commands.layout import subfolder

    def existing(folder: Path) -> str | None:
        return str(folder) if folder.is_dir() else None

    is_command = tracker.context.run.kind == "command"
    return {
        "id": tracker.first_id,
        "run": tracker.context.run.id,
        "folder": existing(pulled.folder),
        "table": pulled.table and str(pulled.table),
        "files": pulled.files,
        "bytes": pulled.size,
        "checkpoints": list(map(str, pulled.checkpoints)),
        "problems": pulled.problems,
        "jobs": [
            job_entry(job)
            | {"folder": existing(pulled.folder / (subfolder(job) if is_command else ""))}
            | {"metrics": pulled.metrics.of_job.get(job, {})}
            for job in tracker.jobs
        ],
    }
