"""Lays out the outlines around a task's inputs."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from condorctl_core.node import files, manifest
from condorctl_core.node.manifest import Outlined
from condorctl_core.node.stand_in_format import CACHES, MOST_WRITTEN_BYTES, TEXT
from condorctl_core.node.state import GIVEN, Work

# Less of the text could be the start of a real file.
_SHORTEST_TEXT = 10
_TELLING_END = 4
_TELLING_ZEROS = 64
_LARGEST_BLOCK = 8192
FILE_KINDS = "needed", "private", "optional"
# What programs set up in a home folder that lacks it.
_FIRST_START = (
    r"/(\.(config/)?(matplotlib|ipython|jupyter|fontconfig|astropy|pulse|procps|R)|\.keras/keras\.json"
    r"|\.local/(state|share/(jupyter|Trash))|\.(java|nv|triton|numba|theano|pytensor|cupy|conda|mamba"
    r"|npm|parallel|singularity|apptainer|ncbi|pki|dbus|oracle_jre_usage|wget-hsts|lesshst|viminfo"
    r"|\w+_history|texlive\d*|xonsh)|Library/Caches)(/|$)"
)
FOLDER_KINDS = "folder", "unlisted", "optional folder"

_read_outline = cache(manifest.read_outline)


def is_cache(work: Work, path: str) -> bool:
    """The project itself may lie in a cache folder."""
    pattern = f"{CACHES}|{_FIRST_START}" if work.task.view else r"/(\.snakemake|__pycache__)/"
    return bool(re.search(pattern, "/" + path.removeprefix(f"{work.task.workdir}/")))


def choose(work: Work, inherited: Iterable[Outlined], deleted: Iterable[str]) -> list[Outlined]:
    """For each path the first entry, if that is no input and may be there. Notes them as given."""
    assert work.task.view
    absent = {*work.task.view.absent}
    chosen = []
    for entry in inherited:
        if entry.path not in work.given and entry.path not in absent:
            work.given[entry.path] = entry.kind
            chosen.append(entry)
    # Nothing of an outline can lie below these.
    gone = {path for path in deleted if path not in work.given}
    gone.update(entry.path for entry in chosen if entry.kind != "folder")
    for outline in work.task.view.outlines:
        for entry in _read_outline(outline):
            if entry.path in absent or (gone and files.top_of(entry.path, gone)):
                continue
            if entry.path not in work.given:
                work.given[entry.path] = entry.kind
                chosen.append(entry)
            elif entry.kind == "folder":
                # A folder among the inputs has a time, and can be listed, like any other.
                chosen.append(entry)
    return chosen


def lay_out(work: Work, entries: Iterable[Outlined]) -> None:
    """What is there already stays, such as a folder that an output needs."""
    for entry in entries:
        path = work.path(entry.path)
        try:
            try:
                _make(work, entry, path)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path))
                _make(work, entry, path)
        except (FileExistsError, NotADirectoryError):
            if entry.kind not in FOLDER_KINDS:
                work.given[entry.path] = GIVEN


def _make(work: Work, entry: Outlined, path: str) -> None:
    if entry.kind in FOLDER_KINDS:
        os.mkdir(path)
    elif entry.kind == "link":
        os.symlink(work.with_root(entry.detail), path)
    else:
        # Its owner must be able to read it, or no read would show.
        files.create(path, _contents(entry.size), entry.mode | 0o400, entry.mtime, entry.size)


def date_folders(work: Work, entries: list[Outlined]) -> None:
    """Last of all, since each new entry changes its folder's time. The nearest outline wins."""
    for entry in reversed(entries):
        if entry.kind in FOLDER_KINDS and work.given[entry.path] in (*FOLDER_KINDS, GIVEN):
            with suppress(OSError):
                os.utime(work.path(entry.path), (entry.mtime, entry.mtime), follow_symlinks=False)


def _contents(size: int) -> bytes:
    if size > MOST_WRITTEN_BYTES:
        return TEXT
    return TEXT.ljust(size, b"\n")[:size] if size >= _SHORTEST_TEXT else b"\1" * size


def forget_replaced(work: Work, outlined: Iterable[Outlined]) -> None:
    """A stand-in that the task had overwritten before its checkpoint is a file of its own."""
    for entry in outlined:
        if entry.kind in (*FILE_KINDS, "empty") and work.given.get(entry.path) == entry.kind:
            status = files.status_of(work.path(entry.path))
            if status and status.st_size and not is_intact(work.path(entry.path), entry.size):
                del work.given[entry.path]


def all_but_them(work: Work, top: str) -> list[str]:
    """Few paths that together hold all below `top` that is no stand-in."""
    lacking = {path for path, kind in work.given.items() if kind in FILE_KINDS}
    holders = set()
    for path in lacking:
        while (path := os.path.dirname(path)) and path not in holders:
            holders.add(path)
    found, waiting = [], [top]
    while waiting:
        path = waiting.pop()
        if path in holders and os.path.isdir(work.path(path)):
            waiting += (f"{path}/{name}" for name in os.listdir(work.path(path)))
        elif path not in lacking:
            found.append(path)
    return found


def is_intact(path: str, size: int) -> bool:
    """Whether the file still starts as a stand-in of that size does."""
    start = _contents(size)[:_SHORTEST_TEXT]
    with suppress(OSError):
        if start and os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(len(start)) == start
    return False


def has_remains(path: str, size: int) -> bool:
    """Whether a stand-in of that size was added to, cut short or changed in place."""
    if is_intact(path, size):
        return True
    contents = _contents(size)
    if not (contents and os.path.isfile(path)):
        return False
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(len(contents))
        if len(start) < len(contents):
            return bool(start) and contents.startswith(start)
        if start.endswith(contents[-_TELLING_END:] if size >= _SHORTEST_TEXT else contents[-1:]):
            return True
        if size > MOST_WRITTEN_BYTES:
            file.seek(size - _TELLING_ZEROS)
            # New files end in zeros too, as archives do, but seldom in a hole.
            may_be_a_hole = os.stat(path).st_blocks * 512 < size or size <= _LARGEST_BLOCK
            return may_be_a_hole and file.read(_TELLING_ZEROS) == bytes(_TELLING_ZEROS)
    return False


def starts_as_one(path: str) -> bool:
    """Then it was at most added to."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(_SHORTEST_TEXT).startswith((TEXT[:_SHORTEST_TEXT], b"\1"))
    except OSError:
        return False
