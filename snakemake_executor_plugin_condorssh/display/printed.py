"""A local job prints to the terminal, so a job on the pool does too, when it has ended."""

import os
import sys
import textwrap
from pathlib import Path
from typing import TextIO

from condorctl_core.laptop.tails import tail
from condorctl_core.text import printable

_SHOWN_BYTES = 64 * 1024
_SHOWN_LINES = 500


def show_stdout(file: Path | None, title: str) -> None:
    """If the user collects it in a file or a pipe of its own, it stays as it is."""
    if file:
        is_among_messages = sys.stdout.isatty() or _is_same_file(sys.stdout, sys.stderr)
        _show(file, title if is_among_messages else None, sys.stdout)


def show_stderr(file: Path | None, title: str) -> None:
    if file:
        _show(file, title, sys.stderr)


def _show(file: Path, title: str | None, stream: TextIO) -> None:
    text = tail(file, _SHOWN_BYTES, _SHOWN_LINES)
    if file.stat().st_size > _SHOWN_BYTES or text.count("\n") + 1 >= _SHOWN_LINES:
        text = f"[... more is in {printable(os.path.relpath(file))}]\n{text}"
    if title:
        text = textwrap.indent(text, f"[{printable(title)}] ", lambda _: True)
    # In one piece, so that no line of the log lands inside it.
    print(f"{text}\n", end="", file=stream, flush=True)


def _is_same_file(one: TextIO, other: TextIO) -> bool:
    try:
        return os.path.sameopenfile(one.fileno(), other.fileno())
    except (OSError, ValueError):
        # A program that embeds Snakemake may have replaced them.
        return False
