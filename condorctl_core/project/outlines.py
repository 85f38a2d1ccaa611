"""An outline as it travels: a list of its entries, from which the runner makes the stand-ins."""

import hashlib
import re
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from condorctl_core.model.snapshot import EncodedOutline, Entry, StoredFile
from condorctl_core.model.task import Folder, Link, Outline, Outlined, PoolFile, StandIn, Task, View
from condorctl_core.node import manifest, stand_in_format
from condorctl_core.node.tools import short_digest
from condorctl_core.units import MB

STAND_IN_TEXT = stand_in_format.TEXT
CACHES = re.compile(stand_in_format.CACHES)

# A stand-in gets its true size from a hole, which HTCondor counts as used.
_MOST_HOLES, _MOST_HOLE_BYTES = 300, 100 * MB
_MOST_IN_MANIFEST = 24
_DISK_BYTES_FOR_EACH = 8192


class OutlineEncoder:
    """Large outlines go through the store, so that all their jobs share one upload."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._encoded: dict[Outline, EncodedOutline] = {}
        self._listings: dict[frozenset[str], StoredFile] = {}

    def encode(self, task: Task) -> tuple[EncodedOutline, ...]:
        return tuple(map(self._once, task.view.outlines if task.view else ()))

    def list_programs(self, task: Task) -> StoredFile | None:
        if not (task.view and task.view.programs):
            return None
        with self._lock:
            if (names := task.view.programs.names) not in self._listings:
                listing = "\n".join(sorted(map(short_digest, names)))
                self._listings[names] = self._stored(listing.encode())
            return self._listings[names]

    def _once(self, outline: Outline) -> EncodedOutline:
        with self._lock:
            if outline not in self._encoded:
                encoded = _encoded(outline)
                if len(outline.entries) > _MOST_IN_MANIFEST:
                    encoded = replace(encoded, data=b"", stored=self._stored(encoded.data))
                self._encoded[outline] = encoded
            return self._encoded[outline]

    def _stored(self, data: bytes) -> StoredFile:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="condorssh-")
        digest = hashlib.sha256(data).hexdigest()
        if not (file := Path(self._folder.name, digest)).exists():
            file.write_bytes(data)
        return StoredFile(digest, len(data), 0o600, origin=file)


def absent_paths(view: View, entries: Mapping[str, Entry]) -> list[str]:
    """What the outlines must not bring: the view's absent paths, and all below those and inputs."""
    inputs = [
        path
        for path, entry in entries.items()
        if isinstance(entry, PoolFile) or (view.find(path) and not isinstance(entry, Folder))
    ]
    outlined = {
        path
        for top in (*view.absent, *inputs)
        for outline in view.outlines
        for path in outline.at_or_below(top)
    }
    return sorted((outlined | view.absent) - entries.keys())


def _encoded(outline: Outline) -> EncodedOutline:
    sizes = _sizes(outline)
    entries = [_listed(path, outline.entries[path], sizes[path]) for path in outline.paths]
    disk_bytes = sum(sizes.values()) + _DISK_BYTES_FOR_EACH * len(outline.entries)
    return EncodedOutline(manifest.encode(entries), disk_bytes)


def _sizes(outline: Outline) -> dict[str, int]:
    """True ones for the small files, and for the first of the others."""
    sizes, holes_left, bytes_left = {}, _MOST_HOLES, _MOST_HOLE_BYTES
    for path, entry in outline.entries.items():
        sizes[path] = size = entry.size if isinstance(entry, StandIn) else 0
        if outline.has_true_sizes or size <= stand_in_format.MOST_WRITTEN_BYTES:
            continue
        if holes_left and size <= bytes_left:
            holes_left, bytes_left = holes_left - 1, bytes_left - size
        else:
            sizes[path] = len(STAND_IN_TEXT)
    return sizes


def _listed(path: str, entry: Outlined, size: int) -> manifest.Outlined:
    if isinstance(entry, Link):
        return manifest.Outlined("link", path, detail=entry.target)
    mtime = max(0, entry.mtime)
    if isinstance(entry, Folder):
        return manifest.Outlined("folder", path, mtime=mtime)
    if entry.is_folder:
        is_needed = entry.kind == "needed"
        return manifest.Outlined("unlisted" if is_needed else "optional folder", path, mtime=mtime)
    kind: manifest.OutlineKind = entry.kind if entry.size else "empty"
    return manifest.Outlined(kind, path, size, entry.mode, mtime)
