"""An outline as a piece of a tar: its stand-ins, and a list of them for stand_ins.sh."""

import hashlib
import os
import re
import shlex
import tarfile
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from condorctl_core.files import tars
from condorctl_core.files.snapshot import SMALL_FILE_BYTES, Entry, PackedOutline, StoredFile
from condorctl_core.task import Folder, Link, Outline, Outlined, PoolFile, StandIn, Task, View
from condorctl_core.units import MB

# A comment in most kinds of settings files, and one word that names no file.
STAND_IN_TEXT = b"#condorssh-stand-in\n"
# Less of it could be the start of a real file.
_SHORTEST_TEXT = 10
# What tools leave for their own use, and can do without. bash reads this expression too.
CACHES = re.compile(
    r"/(\.snakemake|__pycache__|\.[^/]*cache|\.ipynb_checkpoints|\.hypothesis|\.coverage"
    r"|\.Rhistory|\.RData|\.Rproj\.user|\.DS_Store|\._[^/]*|\.[^/]*\.sw[op])(/|$)"
)

# Goes before the outlines. The probe's access time shows whether the node's filesystem notes reads.
START = b"".join(
    [
        tars.access_time(1),
        tars.header("./", mode=0o755, mtime=2, kind=tarfile.DIRTYPE),
        tars.header(".outlines/probe", 1, mtime=2) + b"\n" + tars.padding(1),
    ]
)

# One assignment is much quicker than a loop, but bash expands its keys twice.
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
# A stand-in gets its true size from a hole, which costs time, and which HTCondor counts as used.
_MOST_HOLES, _MOST_HOLE_BYTES = 300, 100 * MB
_MOST_IN_MANIFEST = 24
_DISK_BYTES_FOR_EACH = 8192


class OutlinePacker:
    """Large outlines go through the store, so that all their jobs share one upload."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._packed: dict[Outline, PackedOutline] = {}

    def pack(self, task: Task) -> tuple[PackedOutline, ...]:
        return tuple(map(self._once, task.view.outlines if task.view else ()))

    def _once(self, outline: Outline) -> PackedOutline:
        with self._lock:
            if outline not in self._packed:
                packed, is_large = _packed(outline), len(outline.entries) > _MOST_IN_MANIFEST
                self._packed[outline] = self._for_store(packed) if is_large else packed
            return self._packed[outline]

    def _for_store(self, packed: PackedOutline) -> PackedOutline:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="condorssh-")
        digest = hashlib.sha256(packed.data).hexdigest()
        if not (file := Path(self._folder.name, digest)).exists():
            file.write_bytes(packed.data)
        stored = StoredFile(digest, len(packed.data), 0o600, origin=file)
        return replace(packed, data=b"", stored=stored)


def covered(view: View, entries: Mapping[str, Entry]) -> tuple[list[str], list[str]]:
    """The paths that must be absent, and those to delete between the outlines and the inputs.

    tar needs no help to put a small file in a stand-in's place.
    """
    pool_files = [path for path, entry in entries.items() if isinstance(entry, PoolFile)]
    outlined = {
        path
        for top in (*view.absent, *pool_files)
        for outline in view.outlines
        for path in outline.at_or_below(top)
    }
    placed = (path for path, entry in entries.items() if not is_unpacked(entry))
    return sorted((outlined | view.absent) - entries.keys()), sorted(
        outlined | set(filter(view.find, placed))
    )


def is_unpacked(entry: Entry) -> bool:
    is_small = isinstance(entry, StoredFile) and entry.size < SMALL_FILE_BYTES
    return is_small or isinstance(entry, Folder)


def _packed(outline: Outline) -> PackedOutline:
    sizes, listing = _sizes(outline), _listing(outline)
    list_path = f".outlines/{hashlib.sha256(listing).hexdigest()[:16]}"
    members = [_member(path, outline.entries[path], sizes[path]) for path in outline.paths]
    members += [tars.header(list_path, len(listing)), listing, tars.padding(len(listing))]
    disk_bytes = sum(sizes.values()) + _DISK_BYTES_FOR_EACH * len(outline.entries)
    return PackedOutline(b"".join(members), list_path, disk_bytes)


def _sizes(outline: Outline) -> dict[str, int]:
    """True ones for the small files, and for the first of the others."""
    sizes, holes_left, bytes_left = {}, _MOST_HOLES, _MOST_HOLE_BYTES
    for path, entry in outline.entries.items():
        sizes[path] = size = entry.size if isinstance(entry, StandIn) else 0
        if outline.has_true_sizes:
            continue
        if size > tarfile.BLOCKSIZE and holes_left and size <= bytes_left:
            holes_left, bytes_left = holes_left - 1, bytes_left - size
        elif size > tarfile.BLOCKSIZE:
            sizes[path] = len(STAND_IN_TEXT)
    return sizes


def _member(path: str, entry: Outlined, size: int) -> bytes:
    name = f"./{path}"
    if isinstance(entry, Link):
        return tars.link(name, entry.target)
    if isinstance(entry, Folder) or entry.is_folder:
        return tars.header(name, mode=0o755, mtime=int(entry.mtime), kind=tarfile.DIRTYPE)
    # Its owner must be able to read it, or no read would show.
    mode, mtime = entry.mode | 0o400, int(entry.mtime)
    if size > tarfile.BLOCKSIZE:
        return tars.sparse_file(name, STAND_IN_TEXT, size, mode, mtime)
    data = STAND_IN_TEXT.ljust(size, b"\n")[:size] if size >= _SHORTEST_TEXT else b"\1" * size
    return tars.header(name, size, mode, mtime) + data + tars.padding(size)


def _listing(outline: Outline) -> bytes:
    calls: dict[tuple[str, str], list[str]] = {}
    plain = []
    for path in outline.paths:
        for call in _calls(outline.entries[path]):
            if call == ("outlined", "needed") and _PLAIN_PATH.fullmatch(path):
                plain.append(f"[{path}]=1")
            else:
                calls.setdefault(call, []).append(path)
    lines = [shlex.join([*call, *paths]) for call, paths in calls.items()]
    return os.fsencode("\n".join([*lines, f"_needed+=({' '.join(plain)})", ""]))


def _calls(entry: Outlined) -> Iterator[tuple[str, str]]:
    if not isinstance(entry, StandIn):
        yield "outlined", "folder" if isinstance(entry, Folder) else "given"
    elif entry.is_folder:
        yield "outlined", "unlisted" if entry.kind == "needed" else "optional"
    elif entry.size == 0:
        yield "outlined", "empty"
    else:
        yield "outlined", entry.kind
        if entry.kind == "private":
            yield "held_by", entry.holder
