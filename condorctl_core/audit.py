"""Listens to Python's audit events."""

import atexit
import sys
from collections.abc import Callable, Iterable
from typing import Any


def listen(events: Iterable[str], listener: Callable[[str, tuple[Any, ...]], None]) -> None:
    """For the rest of the process, since Python cannot remove a hook."""
    wanted = set(events)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in wanted:
            listener(event, arguments)

    # Hooks outlive the modules' variables, and an error in one fails the user's own call.
    atexit.register(wanted.clear)
    sys.addaudithook(hook)
