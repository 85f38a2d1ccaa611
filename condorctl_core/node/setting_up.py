"""Works out a command's variables, and the bash for the part of its set-up that needs a shell."""

import os
from shlex import quote

from condorctl_core.node import programs
from condorctl_core.node.manifest import SETUP_FILE, Command, Step
from condorctl_core.node.state import Work

READY = "ready"


def split_steps(work: Work, command: Command) -> tuple[dict[str, str], list[Step]]:
    """The variables up to the first step that needs a shell, and the steps from there on."""
    variables, steps = _first_variables(work), [*command.steps, *programs.steps(work)]
    for index, step in enumerate(steps):
        if step.kind == "set":
            variables[step.name] = work.with_root(step.value)
        elif step.kind == "extend":
            parts = work.with_root(step.value), variables.get(step.name), work.with_root(step.after)
            # An empty entry would stand for the working folder.
            variables[step.name] = ":".join(filter(None, parts))
        elif step.kind == "alias":
            variables[step.name] = variables.get(step.value, "")
        else:
            return variables, steps[index:]
    return variables, []


def _first_variables(work: Work) -> dict[str, str]:
    sandbox, temporary = work.sandbox, work.seen(".tmp")
    variables = sandbox.tools.environment | {"PWD": work.workdir}
    variables |= dict.fromkeys(("TMPDIR", "TMP", "TEMP", "TEMPDIR"), temporary)
    if sandbox.is_pack and variables.get("_CONDOR_SCRATCH_DIR"):
        variables["_CONDOR_SCRATCH_DIR"] = temporary
    variables["HOME"] = _home(work)
    variables["USER"] = variables.get("USER") or sandbox.job.user
    variables["LOGNAME"] = variables.get("LOGNAME") or variables["USER"]
    return variables


def _home(work: Work) -> str:
    if work.has_shared_workdir:
        return work.sandbox.tools.account_home
    if (view := work.task.view) and view.home:
        for home in work.root + view.home, work.root + view.real_home:
            # Below `shared_paths` it may be missing or closed, and tools want to write caches.
            if os.access(home, os.W_OK):
                return home
    return f"{work.private}/home"


def script_file(work: Work, command: Command) -> str:
    return f"{work.private}/{command.number}"


def program(work: Work, command: Command) -> list[str]:
    shell = work.sandbox.tools.bash if command.shell == "bash" else command.shell
    return [shell, script_file(work, command)]


def command_line(work: Work, command: Command) -> str:
    line = " ".join(map(quote, program(work, command)))
    return f"{line} <{quote(work.seen(command.stdin))}" if command.stdin else line


def wrapper(work: Work, command: Command, steps: list[Step], progress: int) -> str:
    """Takes the steps, and runs the command.

    To `progress` it writes each step that may fail, and then its CPU times and READY.
    """
    lines = []
    for step in steps:
        if step.kind in ("job_setup", "activate"):
            lines.append(f"echo {_title(step)} >&{progress}")
        lines.append(f"{_as_bash(work, step)} || exit")
    lines.append(f"{{ times; echo {READY}; }} >&{progress}; exec {progress}>&-")
    # No `exec`, since job_setup may have set a trap for the end.
    return "\n".join([*lines, command_line(work, command), "exit", ""])


def lenient_lines(work: Work, steps: list[Step]) -> list[str]:
    """For a user's shell, which starts whatever fails."""
    complaint = "echo 'Setting up failed at: {}. The shell starts all the same.' >&2"
    return [f"{_as_bash(work, step)} || {complaint.format(_title(step))}" for step in steps]


def _title(step: Step) -> str:
    return "software" if step.kind == "activate" else step.name or step.kind


def _as_bash(work: Work, step: Step) -> str:
    sandbox, name = work.sandbox, step.name
    value, after = work.with_root(step.value), work.with_root(step.after)
    if step.kind == "job_setup":
        return f". {quote(f'{sandbox.folder}/{SETUP_FILE}')}"
    if step.kind == "activate":
        return _activation(work, quote(f"{sandbox.folder}/{name}"))
    if step.kind == "set":
        return f"export {name}={quote(value)}"
    if step.kind == "alias":
        return f'export {name}="${{{value}-}}"'
    if value:
        end = quote(f":{after}") if after else ""
        return f'export {name}={quote(value)}"${{{name}:+:${name}}}"{end}'
    if after:
        return f'export {name}="${{{name}:+${name}:}}"{quote(after)}'
    return f'export {name}="${{{name}-}}"'


def _activation(work: Work, folder: str) -> str:
    """CONDORSSH_FIRST_PATH is what job_setup and variables have put before the node's folders."""
    nodes_path = quote(work.sandbox.tools.environment.get("PATH", ""))
    return (
        f"_root={quote(work.root)}\n"
        f'export CONDORSSH_SOFTWARE={folder} CONDORSSH_ROOT="${{CONDORSSH_ROOT-$_root}}"\n'
        f"[[ ${{CONDORSSH_FIRST_PATH+set}} || $PATH != *{nodes_path}* ]] ||\n"
        f"  export CONDORSSH_FIRST_PATH=${{PATH%%{nodes_path}*}}\n"
        f". {folder}/.activate"
    )
