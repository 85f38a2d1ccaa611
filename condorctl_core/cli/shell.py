"""`shell`: step into a job."""

import math
import shlex
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from condorctl_core.cli import logs
from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.options import JobConfigOption, WhatArgument
from condorctl_core.cli.output import note
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.errors import NoEntryError, TaskError

if TYPE_CHECKING:
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.model.job import Job
    from condorctl_core.model.records import TaskRecord

_AGAIN = "`again` repeats its command, which is in $CONDORSSH_COMMAND."
_EXPLAIN_AFTER_SECONDS = 30


class WithCommand(TyperCommand):
    """Otherwise, with no WHAT, the first word after `--` would pass for it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def shell(
    context: typer.Context,
    what: WhatArgument = None,
    here: Annotated[
        bool, typer.Option("--here", help="Lay the job out on this machine, if it runs Linux.")
    ] = False,
    config: JobConfigOption = None,
) -> None:
    """Start a shell in a job's working folder, with its files, software and variables.

    A running job is joined. Any other is laid out again in a new job, which ends when you leave.
    Words after `--` are run in place of the shell, and give the exit code.

    \b
    Example:
      condorctl-core shell train
      condorctl-core shell mapped/A.bam -- ls -l
    """
    from condorctl_core.commands.choosing import choose
    from condorctl_core.commands.tracking import is_running, track
    from condorctl_core.laptop import system

    command = context.meta["command"]
    # As for ssh, one word may be a whole command line.
    wish = command[0] if len(command) == 1 else shlex.join(command)
    if not wish:
        system.refuse_on_windows("An interactive shell", "Or give a command after `--`.")
    if here:
        system.refuse_on_windows("--here", "Or leave it out.")
    for hang_up in signal.Signals:
        if hang_up.name in ("SIGHUP", "SIGTERM"):
            signal.signal(hang_up, signal.default_int_handler)
    with shown_traffic() as traffic, track(what, config, traffic) as tracker:
        job, task = choose(tracker, what, prefer=("failed", "running", "held", "removed"))
        if job.record.is_foreign:
            raise TaskError(
                f"Job {job.shown_id} has a submit file of its own. While it runs, try "
                f"`condor_ssh_to_job {job.shown_id}` on the access point."
            )
        if job.record.job_id is None:
            raise TaskError(f"DAGMan has not started {task.title}, so it lacks its inputs.")
        code = _join(tracker, job, task, wish) if is_running(job) and not here else None
        if here:
            code = _debug_here(tracker, job, task, wish)
        elif code is None:
            code = _debug(tracker, job, task, wish, config)
    raise typer.Exit(code)


def _join(tracker: "Tracker", job: "Job", task: "TaskRecord", wish: str) -> int | None:
    """None if a copy of the job must do."""
    from condorctl_core.commands import joining
    from condorctl_core.commands.streams import place_in_pack, running_task

    if running_task(tracker, job) is not task:
        note(f"{task.title} is not the task that its job runs now. You get a copy.")
        return None
    if not wish:
        note(f"Joining {task.title} on {job.progress.node}. It goes on when you leave.")
    if task.has_stand_ins and not wish:
        note(
            "Project files that the job was not given are stand-ins. If you read one, as with "
            "`grep -r`, the job starts again with the real file."
        )
    arguments = joining.shell_arguments(place_in_pack(job, task) or 0, 0, wish)
    try:
        return joining.join(tracker.context, job, arguments)
    except NoEntryError as error:
        if not wish:
            raise NoEntryError(f"{error} {_ways_without_ssh(job)}") from None
        note(f"{error} The command runs in a copy of the job instead.")
        return None


def _debug(
    tracker: "Tracker", job: "Job", task: "TaskRecord", wish: str, config: Path | None
) -> int:
    from condorctl_core.commands import joining, verdicts
    from condorctl_core.commands.debug_job import debug_job

    if joining.has_terminal() or not wish:
        with debug_job(tracker, job, task, "", keep_policy=config is None) as debugging:
            _await_start(debugging, task)
            if not wish:
                note(f"You are in {task.title} on {debugging.jobs[0].progress.node}. {_AGAIN}")
                note("Nothing that you change here comes back, and `exit` ends the job.")
            arguments = joining.shell_arguments(task.position, task.failed_command or 0, wish)
            try:
                return joining.join(debugging.context, debugging.jobs[0], arguments)
            except NoEntryError as error:
                if not wish:
                    raise NoEntryError(f"{error} {_ways_without_ssh(job)}") from None
                note(f"{error} The command runs as a plain job instead.")
    with debug_job(tracker, job, task, wish, keep_policy=config is None) as debugging:
        [copy] = debugging.jobs
        note(f"Queued the command as job {copy.shown_id}, a copy of {task.title}.")
        logs.follow_quietly(debugging, copy)
        if copy.progress.exit_code is None:
            note(verdicts.verdict(debugging.context, copy))
            return ExitCode.JOB_FAILED
        return copy.progress.exit_code


def _await_start(debugging: "Tracker", task: "TaskRecord") -> None:
    from condorctl_core.commands import verdicts
    from condorctl_core.commands.tracking import is_active, is_running

    [copy] = debugging.jobs
    note(f"Queued a copy of {task.title} as job {copy.shown_id}. Waiting for a node.")
    due = time.monotonic() + _EXPLAIN_AFTER_SECONDS
    with debugging.reader.following():
        while is_active(copy) and not is_running(copy):
            debugging.reader.await_news(1)
            if time.monotonic() > due and not is_running(copy):
                note(verdicts.why(debugging.context, copy))
                due = math.inf
    if not is_running(copy):
        raise TaskError(verdicts.verdict(debugging.context, copy))


def _debug_here(tracker: "Tracker", job: "Job", task: "TaskRecord", wish: str) -> int:
    from condorctl_core.commands.debug_here import debug_here, sandbox_of

    folder = sandbox_of(tracker.context, job)
    if not wish:
        state = "is as you left it in" if folder.exists() else "is laid out in"
        note(f"{task.title} {state} {folder}. {_AGAIN}")
    return debug_here(tracker, job, task, wish)


def _ways_without_ssh(job: "Job") -> str:
    start = f"condorctl-core shell {job.shown_id}"
    return f"`{start} -- COMMAND` runs a command in a copy, and `{start} --here` on this machine."
