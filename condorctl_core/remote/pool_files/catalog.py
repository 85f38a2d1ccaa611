"""Answers questions about many paths with few requests: it lists whole folders, once."""

import posixpath
import shlex
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from condorctl_core.errors import TaskError
from condorctl_core.model.facts import Facts
from condorctl_core.model.task import PoolFile
from condorctl_core.remote.access_point import AccessPoint, words
from condorctl_core.remote.pool_files.describing import PathListing, describe, records
from condorctl_core.text import printable, starting_with

MAX_LISTED = 100_000
MAX_WALKED = 1_000_000

# After this many folders that differ in one name, as samples' do, all such are listed at once.
_ALIKE_FOLDERS = 3
# /home/* or /staging/* would be every user's.
_FIXED_NAMES = 2
_PATHS_PER_REMOVAL = 500

# A folder's names. None stands for any visible one.
_Pattern = tuple[str | None, ...]


class Catalog:
    """It hears of our own changes. What others change meanwhile is seen by the next run."""

    def __init__(self, access_point: AccessPoint) -> None:
        self.access_point = access_point
        self._lock = threading.RLock()
        self._folders: dict[str, dict[str, Facts]] = {}
        self._sorted: dict[str, list[str]] = {}
        self._skipped: set[str] = set()
        self._singles: dict[str, Facts | None] = {}
        self._stale: set[str] = set()
        # The folders that something known lies in or below.
        self._entered: set[str] = set()
        self._patterns: list[_Pattern] = []
        self._alike: Counter[_Pattern] = Counter()

    def absolute(self, path: str) -> str:
        """A relative path starts at the home folder."""
        return "/" + posixpath.normpath(posixpath.join(self._login[0], path)).lstrip("/")

    def on_laptop_clock(self, mtime: float) -> float:
        return mtime + self._login[1]

    def facts(self, path: str) -> Facts | None:
        folder, name = posixpath.split(path)
        with self._lock:
            if path in self._stale:
                self._describe(set(self._stale))
            if path not in self._singles and (entries := self._entries(folder)) is not None:
                return entries.get(name)
            if path not in self._singles:
                self._describe({path})
            return self._singles[path]

    def as_input(self, path: str) -> PoolFile | None:
        with self._lock:
            if (facts := self.facts(path)) and not facts.version:
                self._describe({path})
                facts = self.facts(path)
        return facts.as_input(path) if facts else None

    def names_in(self, folder: str, start: str) -> list[str]:
        """Those that begin with `start`. A folder that cannot be listed has none."""
        with self._lock:
            entries = self._entries(folder) or {}
            if folder not in self._sorted:
                self._sorted[folder] = sorted(entries)
            return [name for name in starting_with(self._sorted[folder], start) if name in entries]

    def walk(self, folder: str) -> list[str]:
        """The paths of all below a folder, starting at it."""
        reply = self.access_point.call(words("pool_walk", MAX_WALKED + 1, folder))
        paths = [path for _, path in records(reply, "\t", 2)]
        if len(paths) > MAX_WALKED:
            raise TaskError(
                f"{printable(folder)} on the access point holds more than {MAX_WALKED:,} files. "
                "Start the pattern in a folder further down."
            )
        return [path[len(folder) :].lstrip("/") for path in paths if path != folder]

    def note(self, changes: Mapping[str, Facts | None]) -> None:
        with self._lock:
            for path, facts in changes.items():
                folder, name = posixpath.split(path)
                was = self._singles.get(path) or self._folders.get(folder, {}).get(name)
                if any(version and version.is_folder for version in (was, facts)):
                    self._forget_below(path)
                self._stale.discard(path)
                self._singles[path] = facts
                self._enter(folder)
                if facts and (entries := self._known_entries(folder)) is not None:
                    if name not in entries:
                        self._sorted.pop(folder, None)
                    entries[name] = facts
                else:
                    self._folders.get(folder, {}).pop(name, None)

    def forget(self, paths: Iterable[str]) -> None:
        """They have changed. All such are asked for together, when the first is needed."""
        with self._lock:
            self._stale.update(paths)

    def remove(self, paths: Iterable[str]) -> None:
        existing = [path for path in paths if self.facts(path)]
        for path in existing:
            if PurePosixPath(self._login[0]).is_relative_to(path):
                raise TaskError(f"{printable(path)} holds your home. Name another output.")
        for start in range(0, len(existing), _PATHS_PER_REMOVAL):
            some = existing[start : start + _PATHS_PER_REMOVAL]
            self.access_point.call(words("pool_remove", *some))
            self.note(dict.fromkeys(some))

    def rename(self, path: str, free_path: str) -> None:
        # Safe to repeat, as every request must be.
        move = words("mv", "-T", "--", path, free_path)
        self.access_point.call(f"{words('test', '-e', free_path)} || {move}")
        self.note({path: None})

    def apply(self, path: str, *command: str) -> bytes:
        """Run a tool such as touch on a path."""
        self.forget([path])
        return self.access_point.call(words(*command, "--", path))

    @cached_property
    def _login(self) -> tuple[str, float]:
        """The home folder, and how far the laptop's clock is ahead, if that is beyond doubt."""
        self.access_point.call("true")
        before = time.time()
        [now, home] = self.access_point.call("pool_clock").decode().splitlines()
        return home, max(before - float(now), 0) + min(time.time() - float(now), 0)

    def _describe(self, paths: set[str]) -> None:
        self.note(dict.fromkeys(paths) | describe(self.access_point, paths))

    def _entries(self, folder: str) -> dict[str, Facts] | None:
        """None if the folder cannot be listed."""
        self._enter(folder)
        if folder not in self._skipped and self._known_entries(folder) is None:
            names = tuple(folder.split("/")[1:])
            if pattern := self._pattern_for(names):
                self._list(pattern)
            if folder not in self._skipped and self._known_entries(folder) is None:
                self._list(names)
                self._folders.setdefault(folder, {})
        return None if folder in self._skipped else self._folders[folder]

    def _known_entries(self, folder: str) -> dict[str, Facts] | None:
        names = folder.split("/")[1:]
        if folder not in self._folders and any(_fits(names, one) for one in self._patterns):
            self._folders[folder] = {}
        return self._folders.get(folder)

    def _pattern_for(self, names: _Pattern) -> _Pattern | None:
        for position in range(_FIXED_NAMES, len(names)):
            pattern = (*names[:position], None, *names[position + 1 :])
            self._alike[pattern] += 1
            if self._alike[pattern] == _ALIKE_FOLDERS:
                return self._pattern_for(pattern) or pattern
        return None

    def _list(self, pattern: _Pattern) -> None:
        glob = "".join("/*" if name is None else f"/{shlex.quote(name)}" for name in pattern)
        listing = PathListing.parse(self.access_point.call(f"pool_list {MAX_LISTED} {glob}"))
        self._skipped |= listing.skipped
        self._sorted.clear()
        for folder in listing.listed:
            self._folders[folder] = {}
            self._enter(folder)
        for path, facts in listing.facts.items():
            folder, name = posixpath.split(path)
            self._folders[folder][name] = facts
        if None in pattern and not listing.is_cut:
            self._patterns.append(pattern)

    def _enter(self, folder: str) -> None:
        while folder not in self._entered:
            self._entered.add(folder)
            folder = posixpath.dirname(folder)

    def _forget_below(self, top: str) -> None:
        names = top.split("/")[1:]
        self._patterns = [one for one in self._patterns if not _fits(names, one[: len(names)])]
        if top in self._entered:
            for known in self._folders, self._singles:
                for path in [path for path in known if f"{path}/".startswith(f"{top}/")]:
                    del known[path]


def _fits(names: list[str], pattern: _Pattern) -> bool:
    return len(names) == len(pattern) and all(
        name == wanted or (wanted is None and not name.startswith("."))
        for name, wanted in zip(names, pattern, strict=True)
    )
