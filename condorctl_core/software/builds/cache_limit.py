"""Keeps the laptop's builds and downloads below a limit. The least recently used go first."""

import json
import os
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from condorctl_core.laptop import folders
from condorctl_core.laptop.files import delete
from condorctl_core.node.files import walk
from condorctl_core.software.builds import cache_users

# Folders, and the names in them that count.
_PLACES = {
    # These are tiny, and without them jobs could get newer software.
    "software": "(?!image-|versions-).*",
    "downloads/conda": ".*",
    "downloads/wheels": ".*",
    "downloads/imports": ".*",
    # Only their makers know how to take these apart.
    "downloads": "uv|repodata|staging",
}
_LAST_COUNT = "size.json"


class Entry(NamedTuple):
    path: Path
    size: int
    last_used: float


def keep_below(limit: int) -> int:
    """Gives the size that is left. It counts again only if something has come or gone."""
    file = folders.cache_folder() / _LAST_COUNT
    with suppress(OSError, ValueError):
        stamp, size = json.loads(file.read_bytes())
        if stamp == _stamp() and size <= limit:
            return int(size)
    entries = list_entries()
    size = sum(entry.size for entry in entries) - sum(one.size for one in trim(entries, limit))
    with suppress(OSError):
        file.write_text(json.dumps([_stamp(), size]), "ascii")
    return size


def list_entries() -> list[Entry]:
    entries = []
    for place in filter(_is_ours, _PLACES):
        for path in _folder(place).glob("*"):
            if re.fullmatch(_PLACES[place], path.name) and (tree := list(walk(str(path)))):
                size = sum(status.st_size for _, status in tree)
                entries.append(Entry(path, size, tree[0][1].st_mtime))
    return entries


def trim(entries: Collection[Entry], limit: int, dry_run: bool = False) -> list[Entry]:
    """Gives those that it has deleted. What a living process has used stays in any case."""
    excess, chosen = sum(entry.size for entry in entries) - limit, list[Entry]()
    if excess <= 0:
        return chosen
    # Deleting takes long, and others wait meanwhile. So it is first only moved away.
    trash = folders.cache_folder() / "software" / f"trash-{secrets.token_hex(8)}"
    with cache_users.names_in_use() as in_use:
        for entry in sorted(entries, key=_order):
            if excess > 0 and not _is_in_use(entry, in_use):
                with suppress(OSError):
                    if not dry_run:
                        trash.mkdir(parents=True, exist_ok=True)
                        entry.path.rename(trash / str(len(chosen)))
                        delete(_folder("downloads/locks") / entry.path.name)
                    chosen.append(entry)
                    excess -= entry.size
    delete(trash)
    return chosen


def _order(entry: Entry) -> tuple[bool, float]:
    """A package's listing is small, and spares every later build its download."""
    return entry.path.name.startswith("listing-"), entry.last_used


def _is_in_use(entry: Entry, names: set[str]) -> bool:
    """A download that is under way has a temporary name."""
    return entry.path.name in names or (entry.path.name.startswith("tmp") and "conda" in names)


def _folder(place: str) -> Path:
    return folders.cache_folder() / place


def _is_ours(place: str) -> bool:
    """A folder that was linked to another disk may be shared with other accounts."""
    return not _folder(place.partition("/")[0]).is_symlink()


def _stamp() -> list[int]:
    stamp = []
    for place in filter(_is_ours, _PLACES):
        with suppress(OSError):
            stamp.append(os.stat(_folder(place)).st_mtime_ns)
    return stamp
