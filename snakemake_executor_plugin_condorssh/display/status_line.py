"""A terminal's last line, which stays below whatever else is written."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rich.cells import set_cell_size

_ERASE = "\r\x1b[K"


class StatusLine:
    """It sets no mode of the terminal, so a process that is killed leaves nothing to reset."""

    def __init__(self, terminal: TextIO, is_in_the_way: Callable[[], bool]) -> None:
        self._is_in_the_way = is_in_the_way
        self._terminal = terminal
        self._lock = threading.RLock()
        self._text = ""
        self._is_drawn = False
        self._is_within_a_line = False

    def show(self, text: str) -> None:
        with self._lock:
            self._text = text
            self._erase()
            self._draw()

    def above(self, stream: TextIO) -> Any:
        """The stream, which leads to this terminal, as one that leaves the line whole."""
        return _Above(self, stream)

    @contextmanager
    def making_room(self, text: str) -> Iterator[None]:
        with self._lock:
            self._erase()
            yield
            self._is_within_a_line = not text.endswith("\n")
            self._draw()

    def _erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._terminal.write(_ERASE)
            self._terminal.flush()

    def _draw(self) -> None:
        if self._text and not (self._is_within_a_line or self._is_in_the_way()):
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            self._terminal.write(set_cell_size(self._text, columns - 1).rstrip())
            self._terminal.flush()
            self._is_drawn = True


class _Above:
    def __init__(self, line: StatusLine, stream: TextIO) -> None:
        self._line = line
        self._stream = stream

    def write(self, text: str) -> int:
        if text:
            with self._line.making_room(text):
                self._stream.write(text)
                self._stream.flush()
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
