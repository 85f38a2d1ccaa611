"""Finds the files that a job's texts spell in another case or Unicode form than the disk does.

To a Mac or Windows the two spellings are one file. On a node a glob would count both.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from condorctl_core.laptop.disks import Disk
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Outline, StandIn

_key = Disk().key


class Respelled:
    """For one reading of the project. It gives the disk's spellings, as paths in the tree."""

    def __init__(self) -> None:
        self.in_outline = lru_cache(maxsize=64)(self._in_outline)
        self.on_the_way_to = lru_cache(maxsize=4096)(self._on_the_way_to)
        self._listing = lru_cache(maxsize=1024)(_listing)

    def among(self, files: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for place in files:
            folder, _, name = place.rpartition("/")
            # A bare word may be like a file's name by chance.
            if name.isascii() and not (
                "." in name and os.path.lexists(path_of(f"{folder}/{name.swapcase()}"))
            ):
                continue
            found.update(self._on_disk(folder, name))
        return found

    def _on_the_way_to(self, folder: str, top: str) -> dict[str, str]:
        """The first respelled folder below `top` with the disk's spelling, as laptop's paths."""
        if not folder.startswith(f"{top}/"):
            return {}
        above, _, name = folder.rpartition("/")
        if found := self.on_the_way_to(above, top):
            return found
        if name.isascii() and not os.path.isdir(f"{above}/{name.swapcase()}"):
            return {}
        others = self._on_disk(place_of(above), name)
        return {folder: path_of(others[0])} if others else {}

    def _on_disk(self, folder: str, name: str) -> list[str]:
        names = self._listing(folder).get(_key(name), [])
        if name in names or not os.path.lexists(path_of(f"{folder}/{name}")):
            return []
        return [f"{folder}/{other}" for other in names]

    def _in_outline(self, outline: Outline) -> set[str]:
        return self.among(
            place
            for place, entry in outline.entries.items()
            if isinstance(entry, StandIn) and not entry.is_folder
        )


def _listing(folder: str) -> dict[str, list[str]]:
    by_key: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(path_of(folder)):
            by_key.setdefault(_key(name), []).append(name)
    return by_key
