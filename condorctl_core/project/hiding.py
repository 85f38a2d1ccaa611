"""Moves files out of sight for a moment, so that they come back even if this process is killed.

A guard process waits for our end and puts them back. It runs this file as a script, so only the
standard library may be imported. After a power cut, `put_back_all` does it.
"""

import fcntl
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_LIST = ".moves"


@contextmanager
def hidden(files: Iterable[str], folder: Path) -> Iterator[None]:
    """They wait in `folder`, or beside their place if that is on another disk."""
    existing = sorted({os.path.abspath(file) for file in files if os.path.lexists(file)})
    if not existing:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    token, moves = secrets.token_hex(4), []
    for number, file in enumerate(existing):
        above, name = os.path.dirname(file), f".condorssh-old-{token}-{number}"
        places = os.path.abspath(folder / name), os.path.join(above, name)
        moves.append((file, places, os.stat(above).st_mtime_ns))
    listing = (folder / f"{token}{_LIST}").absolute()
    guard = [sys.executable, "-I", __file__, str(listing)]
    with (
        listing.open("w", encoding="utf-8") as stream,
        subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True),
    ):
        try:
            _take_lock(stream)
            json.dump(moves, stream)
            stream.flush()
            os.fsync(stream.fileno())
            for file, places, _ in moves:
                _move(file, *places)
            yield
        finally:
            for file, places, _ in moves:
                _make_way(file, places)
            _put_back(listing)


def put_back_all(folder: Path) -> None:
    """But for what a living process has hidden."""
    for listing in folder.glob(f"*{_LIST}"):
        with suppress(FileNotFoundError), listing.open("r+", encoding="utf-8") as stream:
            if _take_lock(stream):
                _put_back(listing)


def _take_lock(stream: IO[str]) -> bool:
    """False if another process has it. A filesystem may have no locks."""
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _move(file: str, place: str, place_on_its_disk: str) -> None:
    # It may have gone with a folder above it.
    if os.path.lexists(file):
        try:
            os.rename(file, place)
        except OSError:
            os.rename(file, place_on_its_disk)


def _make_way(file: str, places: Iterable[str]) -> None:
    """The user's code may have made something under its name, such as the folder of an output."""
    place = next(filter(os.path.lexists, places), None)
    if place and os.path.lexists(file):
        with suppress(OSError):
            os.rename(file, f"{place}-new")
            os.rmdir(f"{place}-new")


def _put_back(listing: Path) -> None:
    """A newer file in its place stays. The folders above get their times back."""
    try:
        moves = json.loads(listing.read_text("utf-8"))
    except (FileNotFoundError, ValueError):
        # All is back, or nothing has been moved yet.
        moves = []
    for file, places, changed in moves:
        place, above = next(filter(os.path.lexists, places), None), os.path.dirname(file)
        if place and not os.path.lexists(file):
            os.makedirs(above, exist_ok=True)
            # The guard and the next call may be at it together.
            with suppress(FileNotFoundError):
                os.rename(place, file)
            with suppress(OSError):
                os.utime(above, ns=(changed, changed))
    listing.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.stdin.read()
    _put_back(Path(sys.argv[1]))
