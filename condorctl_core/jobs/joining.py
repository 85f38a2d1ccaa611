"""Gets into a running job, through condor_ssh_to_job on the access point."""

import logging
import os
import re
import shlex
import shutil
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from select import select

from condorctl_core.access_point import words
from condorctl_core.errors import LinkError, NoEntryError
from condorctl_core.model.job import Job
from condorctl_core.run.context import Context
from condorctl_core.ssh.session import Reply
from condorctl_core.text import printable

# The access point hangs up after 45 s of silence; see `pass_keys` in requests.sh.
_SIGN_OF_LIFE_SECONDS = 5
_ARRIVED = b"condorssh-has-arrived"
_TOO_EARLY = re.compile(r"-auto-retry|not yet|Retrying", re.IGNORECASE)
# A node tells where the job is only some seconds after its start.
_MOST_TRIES = 20
_NO_HOME = re.compile(r"Could not chdir to home directory.*\n?")

_log = logging.getLogger(__name__)


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def shell_arguments(position: int, command: int, wish: str) -> list[str]:
    """For the job's `enter`; see files/visits.sh. They pass shells that we cannot quote for."""
    columns, rows = shutil.get_terminal_size() if has_terminal() else (0, 0)
    kind = re.sub(r"[^\w.+-]", "", os.environ.get("TERM", "")) or "dumb"
    hexed = f"x{os.fsencode(wish).hex()}"
    return ["shell", *map(str, (position, command, kind, rows, columns)), hexed]


def join(context: Context, job: Job, arguments: Sequence[str]) -> int:
    """Connect this process's stdin and stdout to `enter`, and give its exit code."""

    def show(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    try:
        return run_in(context, job, arguments, show, sys.stdin.fileno(), has_terminal())
    except NoEntryError as error:
        # An sshd without root may be unable to make a terminal.
        if not (has_terminal() and "closed by remote host" in str(error)):
            raise
    _log.warning("The node gives no terminal. Lines are sent whole, and Ctrl-C leaves the job.")
    return run_in(context, job, arguments, show, sys.stdin.fileno())


def run_in(
    context: Context,
    job: Job,
    arguments: Sequence[str],
    write: Callable[[bytes], None],
    keyboard: int | None = None,
    is_terminal: bool = False,
) -> int:
    # The runner may be yet to write that file.
    remote = (
        f"echo {_ARRIVED.decode()}; until test -e enter; do sleep 1; done; "
        f"exec sh enter {shlex.join(arguments)}"
    )
    options = "-ssh", f"ssh -e none {'-tt' if is_terminal else '-T'} -o LogLevel=ERROR"
    script = words("join_job", context.schedd.name, *options, job.shown_id, remote)
    for _ in range(_MOST_TRIES):
        with context.access_point.conversation(script) as (send, reply):
            greeting = _await_arrival(reply)
            if greeting is None:
                with _raw(keyboard) if is_terminal else nullcontext(), _typing(keyboard, send):
                    while data := reply.read(1 << 16):
                        write(data)
            code, complaints = reply.finish()
        if greeting is None:
            complaints = _NO_HOME.sub("", complaints)
            sys.stderr.write(complaints + "\n" * bool(complaints))
            return code
        reason = " ".join(printable(f"{greeting} {complaints}").split())[-300:] or "no reason given"
        if "is not running" in reason or not _TOO_EARLY.search(reason):
            break
        time.sleep(1)
    raise NoEntryError(
        f"`condor_ssh_to_job` did not get into job {job.shown_id}; the site may not allow that "
        f"({reason})."
    )


def _await_arrival(reply: Reply) -> str | None:
    """Gives what was printed instead, if the job was never reached."""
    lines = []
    while line := reply.readline():
        if line.strip() == _ARRIVED:
            return None
        lines.append(line.decode(errors="replace"))
    return "".join(lines)


@contextmanager
def _typing(keyboard: int | None, send: Callable[[bytes], None]) -> Iterator[None]:
    is_over = threading.Event()

    def pass_keys() -> None:
        sources = [] if keyboard is None else [keyboard]
        with suppress(LinkError):
            while True:
                ready = select(sources, [], [], _SIGN_OF_LIFE_SECONDS)[0]
                if is_over.is_set():
                    return
                keys = os.read(ready[0], 4096) if ready else b""
                if ready and not keys:
                    sources = []
                    send(b"end\n")
                send(b"".join(b"\\0%03o" % key for key in keys) + b"\n")

    threading.Thread(target=pass_keys, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


@contextmanager
def _raw(keyboard: int | None) -> Iterator[None]:
    assert keyboard is not None
    before = termios.tcgetattr(keyboard)
    tty.setraw(keyboard, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(keyboard, termios.TCSADRAIN, before)
