"""Runs a program on the laptop."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.errors import SoftwareError

_FIRST_LINES, _LAST_LINES = 3, 12


def checked(
    command: Sequence[str], folder: Path | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """If it fails, the error has its first and last words."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise SoftwareError(f"{command[0]} cannot be run: {error.strerror}.") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        if len(lines) > _FIRST_LINES + _LAST_LINES:
            lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
        raise SoftwareError("\n".join(lines))
    return done
