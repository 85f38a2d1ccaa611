"""Remembers what a look at installed files has found, for as long as none of them changes.

The next process then needs one `stat` for each file and folder, and reads none.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from condorctl_core import audit
from condorctl_core.laptop import system
from condorctl_core.laptop.digests import DigestCache, could_change_unseen
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.units import MB

# Raise the number when the same files would now give another finding.
_FOLDER = "surveys-1"
# An installer changes one of these in a surveyed folder.
_TOP_FOLDERS = ".", "conda-meta"
# For Python's audit events that change a file, the position of its path.
_CHANGING = {"open": 0, "os.remove": 0, "shutil.rmtree": 0, "os.rename": 1, "os.symlink": 1}
_Stamp = tuple[int, int, int, int] | tuple[()]


class Survey:
    """Notes each path that it is asked about. They are relative to `folder`, with slashes."""

    def __init__(self, folder: Path, digests: DigestCache) -> None:
        self.folder = folder
        self.stamps: dict[str, _Stamp] = {}
        self.is_settled = True
        self._digests = digests

    def status(self, path: str) -> os.stat_result | None:
        try:
            status = system.stat(f"{self.folder}/{path}")
        except OSError:
            self.stamps.setdefault(path, ())
            return None
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        self.stamps.setdefault(path, stamp)
        if could_change_unseen(status):
            self.is_settled = False
        return status

    def names_in(self, path: str) -> list[str]:
        self.status(path)
        with suppress(OSError):
            return sorted(os.listdir(self.folder / path))
        return []

    def digest(self, path: str, status: os.stat_result) -> str:
        """Empty if the file cannot be read."""
        with suppress(OSError):
            if status.st_size > MB:
                # So an edit to a package does not have its large libraries read again.
                return self._digests.digest(self.folder / path, status)
            with open(f"{self.folder}/{path}", "rb", buffering=0) as stream:
                return hashlib.sha256(stream.readall()).hexdigest()
        return ""


class Watch:
    """Tells a long-lived process whether what it knows of the installed software still holds.

    A check is put off if it is too costly, but not after an install or the process's own edit.
    """

    # Checks take this share of the time at most, once they have used up their reserve.
    _SHARE, _RESERVE_SECONDS = 0.05, 0.25
    # A script that has waited, for a result or for its user, has the whole reserve again.
    _PAUSE_SECONDS = 0.5

    def __init__(self) -> None:
        self.generation = 0
        self._surveys: dict[str, tuple[Path, Sequence[str], int]] = {}
        self._top_stamps: dict[Path, int] = {}
        self._is_listening = self._is_suspect = False
        self._seconds_left, self._asked = self._RESERVE_SECONDS, time.monotonic()

    def add(self, name: str, folder: Path, paths: Sequence[str], stamp: int) -> None:
        self._surveys.setdefault(name, (folder, paths, stamp))
        if folder not in self._top_stamps:
            self._top_stamps[folder] = _stamp_of(folder, _TOP_FOLDERS)

    def begin_anew(self) -> None:
        self.generation += 1
        self._surveys = {}

    def sees_a_change(self) -> bool:
        began = time.monotonic()
        pause, self._asked = began - self._asked, began
        self._seconds_left += pause * self._SHARE
        if pause > self._PAUSE_SECONDS or self._seconds_left > self._RESERVE_SECONDS:
            self._seconds_left = self._RESERVE_SECONDS
        for folder, earlier in list(self._top_stamps.items()):
            self._top_stamps[folder] = _stamp_of(folder, _TOP_FOLDERS)
            self._is_suspect |= self._top_stamps[folder] != earlier
        if self._seconds_left <= 0 and not self._is_suspect:
            return False
        self._is_suspect = False
        surveys = list(self._surveys.values())
        has_changed = any(_stamp_of(folder, paths) != stamp for folder, paths, stamp in surveys)
        self._asked = time.monotonic()
        self._seconds_left -= self._asked - began
        if self._seconds_left <= 0 and not self._is_listening:
            # Not before it is needed, since a hook stays for good.
            self._is_listening = True
            audit.listen(_CHANGING, self._note_edit)
        return has_changed

    def _note_edit(self, event: str, arguments: tuple[Any, ...]) -> None:
        # An error here would be raised in the user's code.
        with suppress(Exception):
            if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
                path = Path(os.fsdecode(arguments[_CHANGING[event]])).resolve()
                if any(path.is_relative_to(one.resolve()) for one in list(self._top_stamps)):
                    self._is_suspect = True


watch = Watch()


def surveyed(folder: Path, subject: str, find: Callable[[Survey], Any]) -> Any:
    """What `find` gives, as JSON would have it."""
    name = fingerprint_of(str(folder), subject)[:32]
    file = cache_folder() / _FOLDER / name
    with suppress(OSError, ValueError):
        paths, stamp, finding = json.loads(file.read_bytes())
        if _stamp_of(folder, paths) == stamp:
            watch.add(name, folder, paths, stamp)
            return finding
    with closing(DigestCache()) as digests:
        survey = Survey(folder, digests)
        finding = find(survey)
    paths, stamp = list(survey.stamps), hash(tuple(survey.stamps.values()))
    watch.add(name, folder, paths, stamp)
    text = json.dumps([paths, stamp, finding])
    if survey.is_settled:
        with suppress(OSError):
            file.parent.mkdir(exist_ok=True)
            partial = file.with_suffix(f".{uuid4().hex}")
            partial.write_text(text, "ascii")
            partial.replace(file)
    return json.loads(text)[2]


def _stamp_of(folder: Path, paths: Sequence[str]) -> int:
    """The change time catches an edit that restores the modification time."""
    start, stamps = f"{folder}/", list[_Stamp]()
    for path in paths:
        try:
            status = system.stat(start + path)
            stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
        except OSError:
            stamps.append(())
    # Unlike that of a text, the hash of numbers is the same in every process.
    return hash(tuple(stamps))
