"""Lets a user step into a task.

A debug job is a copy with the file `visit`; see commands/debug_job.py. A visitor, to that or
to a running job, starts a second runner by the file `enter`:

    enter shell POSITION COMMAND TERMINAL ROWS COLUMNS WISH     the wish in hex, after an x
    enter stages POSITION
    enter checkpoint POSITION
"""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from typing import NoReturn

from condorctl_core.node import checkpoints, files, namespace, setting_up, tasks
from condorctl_core.node.children import shell_status
from condorctl_core.node.manifest import Command
from condorctl_core.node.stages import Stages
from condorctl_core.node.state import Sandbox, Work

_ARRIVAL_SECONDS = 180
_ABSENCE_SECONDS = 15


def be_a_visit(sandbox: Sandbox) -> int:
    """It runs the `_wish`, or a shell if it `_is_here` on the laptop, or else awaits a visitor."""
    words = shlex.split(os.fsdecode(files.read("visit")))
    settings = dict(word.split("=", 1) for word in words)
    work = Work(sandbox, int(settings["_visited"]))
    tasks.begin(work)
    try:
        if sandbox.damaged:
            raise OSError("A file is damaged.")
        tasks.lay_out(work)
        tasks.equip(work)
    except OSError as error:
        work.say(f"The job's files could not be laid out. {error}")
        return 1
    sandbox.children.disregard(signal.SIGINT)
    files.write(f"{work.private}/equipped")
    if not settings["_wish"] and "_is_here" not in settings:
        _await_visitor(sandbox)
        return 0
    program, variables = _shell(work, int(settings["_entered"]), settings["_wish"], [])
    with subprocess.Popen(program, cwd=work.workdir, env=variables) as shell:
        while shell.poll() is None and not work.is_stopped:
            time.sleep(0.05)
        shell.send_signal(signal.SIGHUP)
    return shell_status(shell.returncode)


def _await_visitor(sandbox: Sandbox) -> None:
    end = time.monotonic() + _ARRIVAL_SECONDS
    while time.monotonic() < end and not sandbox.children.is_stopped:
        sandbox.children.wait(1)
        if os.path.exists("attended"):
            os.unlink("attended")
            end = time.monotonic() + _ABSENCE_SECONDS


def be_a_visitor(sandbox: Sandbox, arguments: list[str]) -> int:
    purpose, work = arguments[0], Work(sandbox, int(arguments[1]))
    if purpose == "shell":
        _enter_shell(work, *arguments[2:])
    if not os.path.exists(f"{work.private}/equipped"):
        return 1
    if purpose == "stages":
        _step_in(work)
        sandbox.children.stop_at(signal.SIGINT)
        Stages(work, None, None).run()
        return work.status
    if not (paths := checkpoints.existing_paths(work)):
        return 1
    archiving = ["tar", "-cf", "-", "-C", work.folder, *(f"./{path}" for path in paths)]
    return int(subprocess.call(archiving, env=sandbox.tools.plain_environment) != 0)


def _step_in(work: Work) -> None:
    """A visitor makes a namespace like the job's, around the same tree."""
    tasks.survey(work)
    namespace.enter(work)


def _enter_shell(
    work: Work, number: str, terminal: str, rows: str, columns: str, hexed_wish: str
) -> NoReturn:
    tools, options = work.sandbox.tools, []
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    visitor = os.getpid()
    if os.fork() == 0:
        _attend(visitor)
    if os.isatty(0):
        tools.environment["TERM"] = terminal
        with suppress(OSError):
            tools.run("stty", "rows", rows, "cols", columns, stdin=0)
    elif int(rows):
        options = ["--noediting", "-i"]
        os.dup2(1, 2)
    if not os.path.exists(equipped := f"{work.private}/equipped"):
        work.say("Waiting for the job's files and software.")
    while not os.path.exists(equipped):
        time.sleep(0.2)
    _step_in(work)
    wish = os.fsdecode(bytes.fromhex(hexed_wish[1:]))
    program, variables = _shell(work, int(number), wish, options)
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    os.chdir(work.workdir)
    os.execve(program[0], program, variables)


def _attend(visitor: int) -> NoReturn:
    """Tells the job that its visitor is there, and the visitor when the job is over."""
    try:
        for number in signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP:
            signal.signal(number, signal.SIG_IGN)
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in 0, 1, 2:
            os.dup2(nothing, descriptor)
        while os.getppid() == visitor and not os.path.exists("ended"):
            with suppress(OSError):
                files.write("attended")
            time.sleep(1)
        if os.getppid() == visitor:
            with suppress(OSError):
                files.write("/dev/tty", "\r\nThe job has ended.\r\n")
            os.kill(visitor, signal.SIGHUP)
            os.kill(0, signal.SIGHUP)
    finally:
        os._exit(0)


def _shell(
    work: Work, number: int, wish: str, options: list[str]
) -> tuple[list[str], dict[str, str]]:
    """A program and its variables, which set all up as for the command of that number."""
    commands = [command for stage in work.task.stages for command in stage]
    command, bash = commands[number], work.sandbox.tools.bash
    variables, steps = setting_up.split_steps(work, command)
    variables["CONDORSSH_COMMAND"] = setting_up.script_file(work, command)
    lines = setting_up.lenient_lines(work, steps)
    if os.path.exists("visit"):
        _write_again(work, command, is_alone=len(commands) == 1)
        lines.append(f"PATH={shlex.quote(f'{work.private}/bin')}:$PATH")
    if wish:
        lines.append(shlex.join(["exec", bash, "-c", wish]))
    else:
        start = shlex.join(["exec", bash, "--noprofile", "--norc", *options])
        lines.append(rf"PROMPT_COMMAND='' PS1='(job) \h:\W\$ ' {start}")
    files.write(file := f"{work.private}/shell-{os.getpid()}", "\n".join([*lines, ""]))
    return [bash, file], variables


def _write_again(work: Work, command: Command, is_alone: bool) -> None:
    """As before a job, the outputs go first."""
    bash = work.sandbox.tools.bash
    lines = [f"#!{bash}", f"cd {shlex.quote(work.workdir)} || exit"]
    outputs = (path for path in work.task.outputs if path not in work.given)
    lines += [shlex.join(["rm", "-rf", work.seen(path)]) for path in outputs]
    if is_alone:
        lines.append(f"exec {setting_up.command_line(work, command)}")
    else:
        enter = f"{work.sandbox.folder}/enter"
        lines.append(shlex.join(["exec", bash, enter, "stages", str(work.position)]))
    files.make_folder(f"{work.private}/bin")
    files.write(file := f"{work.private}/bin/again", "\n".join([*lines, ""]))
    os.chmod(file, 0o755)
