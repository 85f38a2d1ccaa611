"""The command line. Modules import the core inside their functions, so that --help is quick."""

import atexit
import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from condorctl_core.cli import (
    check,
    clean,
    glidein,
    init,
    logs,
    pull,
    queue,
    release,
    report,
    resubmit,
    rm,
    run,
    shell,
    status,
    submit,
    submit_existing,
    test_connection,
    why,
)
from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.output import note
from condorctl_core.errors import CondorctlError

_WITH_PROGRESS = ("software", "run.prepare.builder", "run.prepare.images", "run.pool.checkpoints")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_CONTEXT: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

app = typer.Typer(
    add_completion=False,
    # Rich's help takes longer to load than all the rest.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("init")(init.init)
app.command("test-connection")(test_connection.test_connection)
app.command("check")(check.check)
app.command("run")(run.run)
app.command("submit")(submit.submit)
app.command("submit-existing")(submit_existing.submit_existing)
app.command("status")(status.status)
app.command("pull")(pull.pull)
app.command("queue")(queue.queue)
app.command("logs")(logs.logs)
app.command("shell", cls=shell.WithCommand)(shell.shell)
app.command("why")(why.why)
app.command("report")(report.report)
app.command("rm")(rm.rm)
app.command("release")(release.release)
app.command("resubmit")(resubmit.resubmit)
app.command("clean")(clean.clean)
app.add_typer(glidein.app, name="glidein")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"condorctl-core {version('snakemake-executor-plugin-condorssh')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run jobs on an HTCondor pool from this machine, over SSH.

    Exit codes: 0 success, 1 a job failed, 2 gave up waiting, 3 a usage, config or connection error.

    \b
    Example:
      condorctl-core init --host ap.example.org --username ada
      condorctl-core check --gpu
      condorctl-core run train.py --input data --gpus 1
    """


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def main() -> None:
    # Searching all modules for garbage, as they load and at the exit, is a fifth of a short call.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    logging.getLogger("condorctl_core").addHandler(_NoteHandler())
    for name in _WITH_PROGRESS:
        logging.getLogger(f"condorctl_core.{name}").setLevel(logging.INFO)
    # Without any handler, Python would print the tracebacks that paramiko logs.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        code = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = ExitCode.CLOSED_PIPE
    except (KeyboardInterrupt, typer.Abort):
        code = ExitCode.INTERRUPTED
    except CondorctlError as error:
        note(f"Error: {error}")
        code = ExitCode.ERROR
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        note(f"Error: {place}{error.strerror or error}")
        code = ExitCode.ERROR
    sys.exit(code)


def _run() -> int:
    """Left to itself, typer ends a usage error with 2 and a closed pipe with 1."""
    command = typer.main.get_command(app)
    names, arguments = [Path(sys.argv[0]).stem], sys.argv[1:] or ["--help"]
    # Going through a group, typer loads pydantic for its options, which triples a --help's time.
    while arguments and arguments[0] in (commands := getattr(command, "commands", {})):
        names.append(arguments.pop(0))
        command = commands[names[-1]]
    try:
        code = command.main(arguments, " ".join(names), standalone_mode=False, **_CONTEXT)
        return int(code or 0)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f"\nSee `{context.command_path} --help`." if context else ""
        note(f"Error: {error.format_message()}{hint}")
        return ExitCode.ERROR
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):
            raise error.__context__ from None
        raise
