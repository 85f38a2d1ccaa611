"""The end of a log or a stream, for a message."""

import os
from pathlib import Path

from condorctl_core.text import printable

_TAIL_BYTES = 4096
_TAIL_LINES = 15


def tail(file: Path | None, size: int = _TAIL_BYTES, lines: int = _TAIL_LINES) -> str:
    """The last lines of a file, safe to show."""
    if file is None:
        return ""
    with file.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - size))
        return "\n".join(printable(stream.read()).splitlines()[-lines:])
