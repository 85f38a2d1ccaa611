"""When the project's names were found changed, so that no job with older ones is taken over.

A stand-in's contents cannot matter to a job that has succeeded. Its name can, and its size.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.task import Folder, Link, Outlined, StandIn
from condorctl_core.project.layout import is_below
from condorctl_core.project.records import Records

# The state of an output that a scan has left out. An old version may lie there, and a call with
# other targets must not take that for a new file.
_OUTPUT = "output"
_WORD = re.compile(r"[^\W_]+")


class Changes:
    """Paths are the laptop's. What `is_result` comes and goes with the jobs, and does not count."""

    def __init__(self, records: Path, is_result: Callable[[str], bool]) -> None:
        self._is_result = is_result
        self._records = Records(records / "seen-1")
        stored = dict(self._records.read()).get("project", {})
        self._listings: dict[str, dict[str, str]] = stored.get("listings", {})
        self._came_or_went: dict[str, float] = stored.get("came_or_went", {})
        self._edited: dict[str, float] = stored.get("edited", {})
        self._relisted: dict[str, float] = stored.get("relisted", {})
        self._by_word: dict[str, set[str]] = {}
        for path in self._came_or_went:
            self._index(path)

    def note(self, entries: Mapping[str, Outlined], outputs: Iterable[str]) -> None:
        """Of a scan, in which each folder has all its names, but for some of the `outputs`."""
        listings: dict[str, dict[str, str]] = {
            path_of(path): {} for path, entry in entries.items() if isinstance(entry, Folder)
        }
        for path, entry in entries.items():
            folder, name = os.path.split(path_of(path))
            if folder in listings:
                listings[folder][name] = _state(entry)
        for folder, name in map(os.path.split, outputs):
            if folder in listings:
                listings[folder].setdefault(name, _OUTPUT)
        if other := {
            path: own for path, own in listings.items() if own != self._listings.get(path)
        }:
            for folder in filter(self._was_seen, other):
                self._compare(folder, self._listings.get(folder, {}), other[folder])
            self._listings |= other
            self._save()

    def of_names(self, paths: Iterable[str]) -> dict[str, float]:
        return {path: self._came_or_went[path] for path in paths if path in self._came_or_went}

    def of_computed_names(
        self, values: Collection[str], texts: Iterable[str], cwd: str
    ) -> dict[str, float]:
        """Those that hold one of a job's wildcard `values`, and otherwise only its texts' words."""
        paths: set[str] = set()
        for value in values:
            holding = (self._by_word.get(word, set()) for word in _WORD.findall(value))
            paths |= min(holding, key=len, default=set[str]())
        words = set(_WORD.findall(" ".join([*values, *texts]))) if paths else set()
        names = {path: slashed.relpath(path, cwd) for path in paths}
        return self.of_names(
            path
            for path, name in names.items()
            if any(value and value in name for value in values)
            if words.issuperset(_WORD.findall(name))
        )

    def of_files(self, paths: Iterable[str]) -> dict[str, float]:
        return {path: self._edited[path] for path in paths if path in self._edited}

    def of_listings(self, folders: Iterable[str]) -> dict[str, float]:
        return {folder: self._relisted[folder] for folder in folders if folder in self._relisted}

    def of_listings_below(self, tops: Iterable[str]) -> dict[str, float]:
        return self.of_listings(
            one for top in tops for one in [*self._relisted] if is_below(one, top)
        )

    def _was_seen(self, folder: str) -> bool:
        """Whether its names are known, or it is known not to have existed."""
        if folder in self._listings:
            return True
        above, name = os.path.split(folder)
        return name != "" and name not in self._listings.get(above, ()) and self._was_seen(above)

    def _compare(self, folder: str, before: dict[str, str], after: dict[str, str]) -> None:
        now = time.time()
        for name in {name for name, _ in before.items() ^ after.items()}:
            path = slashed.join(folder, name)
            if (
                name.startswith(".condorssh")
                or before.get(name) == _OUTPUT
                or self._is_result(path)
            ):
                continue
            self._edited[path] = now
            if (name in before) != (name in after):
                self._came_or_went[path] = self._relisted[folder] = now
                self._index(path)

    def _index(self, path: str) -> None:
        for word in _WORD.findall(path):
            self._by_word.setdefault(word, set()).add(path)

    def _save(self) -> None:
        times = {"came_or_went": self._came_or_went, "edited": self._edited}
        self._records.write(
            "project", {"listings": self._listings, "relisted": self._relisted, **times}
        )


def _state(entry: Outlined) -> str:
    if isinstance(entry, Link):
        return entry.target
    is_file = isinstance(entry, StandIn) and not entry.is_folder
    return f"{getattr(entry, 'size', 0)} {entry.mtime}" if is_file else ""
