"""Where start.sh hands over."""

import os
import sys
from contextlib import suppress
from shlex import quote
from typing import NoReturn

from condorctl_core.node import disk, files, inputs, peeking, processes, tasks
from condorctl_core.node.exit_codes import DISK_FULL_EXIT_CODE
from condorctl_core.node.root import NEEDS_NAMESPACE_CODE
from condorctl_core.node.state import Sandbox, Work
from condorctl_core.node.tools import Tools

# Enough for the deepest folder that a path can name.
_MOST_NESTED_CALLS = 10_000
# Put aside by start.sh, since they are meant for the node's own programs.
_HIDDEN_VARIABLES = "LC_ALL", "LD_PRELOAD"


def main() -> NoReturn:
    """The arguments are the runner's file, bash, the hidden variables, and any of a visitor."""
    sys.setrecursionlimit(_MOST_NESTED_CALLS)
    runner, bash, *arguments = sys.argv[1:]
    environment = dict(os.environ)
    environment.pop("OLDPWD", None)
    for name in _HIDDEN_VARIABLES:
        environment.pop(name, None)
        if value := arguments.pop(0):
            environment[name] = value
    sandbox = Sandbox(Tools(os.path.abspath(bash), environment))
    os.umask(sandbox.job.umask)
    if arguments:
        from condorctl_core.node import visits

        # A visitor may have the variables of a command, whose start-up file would read itself.
        if environment.get("BASH_ENV", "").startswith(f"{sandbox.folder}/private"):
            environment["BASH_ENV"] = environment.pop("CONDORSSH_BASH_ENV", "")
        code = visits.be_a_visitor(sandbox, arguments)
    else:
        code = _be_the_job(sandbox, runner)
    # Nothing is buffered, and tidying up takes Python longer than a short task does.
    os._exit(code)


def _be_the_job(sandbox: Sandbox, runner: str) -> int:
    try:
        try:
            _write_enter(sandbox, runner)
            inputs.receive(sandbox)
            code = _run(sandbox)
        except OSError as error:
            disk.raise_if_full(error)
            raise
    except tasks.CheckpointExit as checkpoint:
        return checkpoint.code
    except disk.UnwritableError:
        code = disk.exit_code()
    finally:
        peeking.close(sandbox)
    # This sends visitors away, for whom HTCondor would keep the result waiting.
    if not os.path.exists("visit"):
        with suppress(OSError):
            files.write("ended")
    return code


def _run(sandbox: Sandbox) -> int:
    if os.path.exists("visit"):
        from condorctl_core.node import visits

        return visits.be_a_visit(sandbox)
    if sandbox.is_pack:
        from condorctl_core.node import packs

        code, checkpoint_code = packs.run(sandbox), None
    else:
        work = Work(sandbox, 0)
        code, checkpoint_code = tasks.run(work), work.task.checkpoint_code
        if work.needs_namespace and checkpoint_code != NEEDS_NAMESPACE_CODE:
            return NEEDS_NAMESPACE_CODE
    # HTCondor would act on these. The result has the command's own code.
    if code in (DISK_FULL_EXIT_CODE, NEEDS_NAMESPACE_CODE, checkpoint_code):
        return 2 if checkpoint_code == 1 else 1
    return code


def _write_enter(sandbox: Sandbox, runner: str) -> None:
    """Some versions of HTCondor leave a visitor outside the job's container, where the first mount
    has another number. A checkpoint's files can be read from there too. One who gets in may land
    right in the task's namespace.

    commands/joining.py reads the two words.
    """
    mount = processes.text_of(os.getpid(), "mountinfo").partition(" ")[0]
    files.write(
        "enter.new",
        "read -r mount _ </proc/self/mountinfo\n"
        f'if [ -S .docker_sock ] && [ "$mount" != "{mount}" ] && ! [ / -ef "tree$2" ]; then\n'
        '  [ "$1" = checkpoint ] || exec echo condorssh-is-outside\n'
        f'  echo condorssh-has-arrived && exec /bin/sh {quote(os.path.basename(runner))} "$@"\n'
        "fi\n"
        '[ "$1" = stages ] || echo condorssh-has-arrived\n'
        f'cd {quote(sandbox.folder)} && exec /bin/sh {quote(runner)} "$@"\n',
    )
    os.rename("enter.new", "enter")
