"""Questions on the user's terminal, from any thread, wherever stdin and stdout lead."""

import os
import sys
import threading
from contextlib import suppress

from condorctl_core.errors import LinkError, LoginError
from condorctl_core.laptop import system
from condorctl_core.text import printable

_one_question = threading.Lock()


def has_terminal() -> bool:
    try:
        os.close(os.open(system.CONSOLE_IN, os.O_RDWR))
    except OSError:
        return False
    return not system.is_console_hidden()


def tell(text: str) -> None:
    """Show text, if there is a terminal."""
    with (
        suppress(OSError),
        open(
            system.CONSOLE_OUT, "w", encoding=sys.getfilesystemencoding(), errors="replace"
        ) as terminal,
    ):
        terminal.write(printable(text))


def ask(address: str, question: str, cancelled: threading.Event, *, echo: bool = False) -> str:
    """Wait for one line, for as long as it takes. Unlike `getpass`, this can be cancelled."""
    if not has_terminal():
        raise LoginError(
            f"The login to {address} needs an answer, and there is no terminal to ask on. Run "
            "this in a terminal, or log in with a ControlMaster first and set `transport: "
            f"openssh`. The question was:\n{printable(question).strip()[-2000:]}"
        )

    def is_wanted() -> bool:
        return threading.main_thread().is_alive() and not cancelled.wait(0.05)

    line = ""
    with _one_question, suppress(OSError), system.line_reader(echo) as read_line:
        tell(question)
        try:
            line = read_line(is_wanted)
        finally:
            if not (echo and line):
                tell("\n")
    if cancelled.is_set():
        raise LinkError(f"The login to {address} was interrupted.")
    if not line:
        raise LoginError(f"The login to {address} got no answer. Run this again to log in.")
    return line.rstrip("\r\n")
