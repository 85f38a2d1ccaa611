"""Gets into a running job, through condor_ssh_to_job on the access point."""

import logging
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from condorctl_core.errors import LinkError, NoEntryError
from condorctl_core.laptop import system
from condorctl_core.model.job import Job
from condorctl_core.remote.access_point import words
from condorctl_core.remote.ssh.session import Reply
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable

# The access point hangs up after 45 s of silence; see `pass_keys` in running_jobs.sh.
_SIGN_OF_LIFE_SECONDS = 5
_ARRIVED = b"condorssh-has-arrived"
_PROMPTS = b"$ ", b"# ", b"> ", b"% "
# HTCondor drops the exit code of a shell in a container. So it is printed, as a sequence that
# terminals ignore. When the shell ends, HTCondor also drops the output that it has not passed on
# yet, so the shell waits until we have seen the code and pressed Enter.
_WITH_ITS_CODE = (
    r"""sh -c 'trap : INT; sh "$@"; printf "\033]777;condorssh;%d\007" $?; """
    """bash -c "read -t 10"' sh"""
)
_PRINTED_CODE = re.compile(rb"\x1b\]777;condorssh;(\d+)\a")
_OUTSIDE = "condorssh-is-outside"
_TOO_EARLY = re.compile(r"-auto-retry|not yet|Retrying", re.IGNORECASE)
# A node tells where the job is only some seconds after its start.
_MOST_TRIES = 20
_NO_HOME = re.compile(r"Could not chdir to home directory.*\n?")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnterCall:
    """One run of the job's `enter`. `write` gets its output, and `keyboard` gives its input.

    If it `is_typed`, it starts from a shell. HTCondor gives that a proper terminal in a job's
    container, whereas a command gets none there or, in older versions, stays outside.
    """

    arguments: Sequence[str]
    write: Callable[[bytes], object]
    keyboard: int | None = None
    is_terminal: bool = False
    is_typed: bool = False


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and system.HAS_RAW_KEYS


def shell_arguments(position: int, command: int, wish: str) -> list[str]:
    """For the job's `enter`; see node/visits.py. They pass shells that we cannot quote for."""
    columns, rows = os.get_terminal_size() if has_terminal() else (0, 0)
    kind = re.sub(r"[^\w.+-]", "", os.environ.get("TERM", "")) or "dumb"
    hexed = f"x{os.fsencode(wish).hex()}"
    return ["shell", *map(str, (position, command, kind, rows, columns)), hexed]


def join(context: Context, job: Job, arguments: Sequence[str]) -> int:
    """Connect this process's stdin and stdout to `enter`, and give its exit code."""

    def show(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    keyboard = sys.stdin.fileno() if sys.stdin else None
    call = EnterCall(arguments, show, keyboard, is_terminal=has_terminal())
    try:
        return run_in(context, job, call)
    except NoEntryError as error:
        # An sshd without root may be unable to make a terminal.
        if not (call.is_terminal and "closed by remote host" in str(error)):
            raise
    _log.warning("The node gives no terminal. Lines are sent whole, and Ctrl-C leaves the job.")
    return run_in(context, job, replace(call, is_terminal=False))


def run_in(context: Context, job: Job, call: EnterCall) -> int:
    for _ in range(_MOST_TRIES):
        code, said = _converse(context, job, call)
        if code is not None:
            return code
        if _OUTSIDE in said and call.is_terminal and not call.is_typed:
            call = replace(call, is_typed=True)
        # A container that is still starting lets nobody in.
        elif (call.is_typed or _TOO_EARLY.search(said)) and "is not running" not in said:
            time.sleep(1)
        else:
            break
    reason = " ".join(printable(said).split())[-300:] or "no reason given"
    if _OUTSIDE in said:
        reason = "this HTCondor lets only a terminal into a container"
    raise NoEntryError(
        f"`condor_ssh_to_job` did not get into job {job.shown_id}; the site may not allow that "
        f"({reason})."
    )


def _converse(context: Context, job: Job, call: EnterCall) -> tuple[int | None, str]:
    """Gives the exit code or, if the job was never reached, all that was printed instead."""
    # The runner may be yet to write that file.
    entering = f"{_WITH_ITS_CODE if call.is_typed else 'sh'} enter {shlex.join(call.arguments)}"
    line, printed_code = f"until test -e enter; do sleep 1; done; exec {entering}", None
    if call.is_terminal and not call.is_typed:
        line = f"test ! -S .docker_sock || exec echo {_OUTSIDE}; {line}"
    options = "-ssh", f"ssh -e none {'-tt' if call.is_terminal else '-T'} -o LogLevel=ERROR"
    script = words("join_job", context.schedd.name, *options, job.id_on_node)
    script += "" if call.is_typed else f" {shlex.quote(line)}"
    with context.access_point.conversation(script) as (send, reply):
        type_line = partial(send, _escaped(f"{line}\n".encode())) if call.is_typed else None
        said, has_arrived = _await_arrival(reply, type_line)
        if has_arrived:
            mode = system.raw_keys(call.keyboard or 0) if call.is_terminal else nullcontext()
            with mode, _typing(call.keyboard, send):
                printed_code = _pass_output(reply, call, partial(send, _escaped(b"\n")))
        code, complaints = reply.finish()
    complaints = _NO_HOME.sub("", complaints)
    if not has_arrived:
        return None, f"{said.decode(errors='replace')} {complaints}"
    if complaints:
        print(complaints, file=sys.stderr)
    return code if printed_code is None else printed_code, ""


def _pass_output(reply: Reply, call: EnterCall, press_enter: Callable[[], None]) -> int | None:
    """Gives the exit code, if it was printed. What follows that is HTCondor's chatter."""
    code, end = None, b""
    while data := reply.read(1 << 16):
        if code is not None:
            continue
        call.write(data)
        end = (end + data)[-200:]
        if call.is_typed and (printed := _PRINTED_CODE.search(end)):
            code = int(printed[1])
            with suppress(LinkError):
                press_enter()
    return code


def _await_arrival(reply: Reply, at_a_prompt: Callable[[], None] | None) -> tuple[bytes, bool]:
    """Gives what was printed before. What is typed before a shell's prompt would be lost."""
    said = b""
    while byte := reply.read(1):
        said += byte
        if byte == b"\n" and said.rstrip().endswith(_ARRIVED):
            return said, True
        if at_a_prompt and said.endswith(_PROMPTS):
            at_a_prompt()
            at_a_prompt = None
    return said, False


def _escaped(keys: bytes) -> bytes:
    return b"".join(b"\\0%03o" % key for key in keys) + b"\n"


@contextmanager
def _typing(keyboard: int | None, send: Callable[[bytes], None]) -> Iterator[None]:
    is_over = threading.Event()

    def pass_keys() -> None:
        source = keyboard
        with suppress(LinkError):
            send(b"end\n" if source is None else b"\n")
            while not is_over.is_set():
                keys = b""
                if source is None:
                    is_over.wait(_SIGN_OF_LIFE_SECONDS)
                elif system.has_input(source, _SIGN_OF_LIFE_SECONDS) and not is_over.is_set():
                    keys = os.read(source, 4096)
                    if not keys:
                        source = None
                        send(b"end\n")
                if not is_over.is_set():
                    send(_escaped(keys))

    threading.Thread(target=pass_keys, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
