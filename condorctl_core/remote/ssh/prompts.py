"""Questions on the user's terminal, from any thread, wherever stdin and stdout lead."""

import atexit
import os
import termios
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condorctl_core.errors import LinkError, LoginError
from condorctl_core.text import printable

_TERMINAL = "/dev/tty"
_LOCAL_MODES = 3
_one_question = threading.Lock()


def has_terminal() -> bool:
    try:
        os.close(os.open(_TERMINAL, os.O_RDWR))
    except OSError:
        return False
    return True


def tell(text: str) -> None:
    """Show text, if there is a terminal."""
    with suppress(OSError), open(_TERMINAL, "w", errors="replace") as terminal:
        terminal.write(printable(text))


def ask(address: str, question: str, cancelled: threading.Event, *, echo: bool = False) -> str:
    """Wait for one line, for as long as it takes. Unlike `getpass`, this can be cancelled."""
    if not has_terminal():
        raise LoginError(
            f"The login to {address} needs an answer, and there is no terminal to ask on. Run "
            "this in a terminal, or log in with a ControlMaster first and set `transport: "
            f"openssh`. The question was:\n{printable(question).strip()[-2000:]}"
        )
    line = b""
    with _one_question, suppress(OSError, termios.error), _line_input(echo) as terminal:
        tell(question)
        try:
            line = _read_line(terminal, cancelled)
        finally:
            if not (echo and line):
                tell("\n")
    if cancelled.is_set():
        raise LinkError(f"The login to {address} was interrupted.")
    if not line:
        raise LoginError(f"The login to {address} got no answer. Run this again to log in.")
    return os.fsdecode(line.rstrip(b"\r\n"))


def _read_line(terminal: int, cancelled: threading.Event) -> bytes:
    while threading.main_thread().is_alive() and not cancelled.wait(0.05):
        with suppress(BlockingIOError):
            return os.read(terminal, 4096)
    return b""


@contextmanager
def _line_input(echo: bool) -> Iterator[int]:
    with open(os.open(_TERMINAL, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as terminal:
        before, modes = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        modes[_LOCAL_MODES] |= termios.ICANON | termios.ECHO
        if not echo:
            modes[_LOCAL_MODES] &= ~termios.ECHO

        def restore() -> None:
            # Flushing keeps half a password from reaching the shell.
            with suppress(termios.error, ValueError):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, before)

        # A daemon thread is stopped at exit without running its `finally`.
        atexit.register(restore)
        try:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, modes)
            yield terminal.fileno()
        finally:
            restore()
            atexit.unregister(restore)
