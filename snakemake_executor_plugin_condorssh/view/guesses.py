"""The files that a job is likely to read next, once it has needed one. Paths are the laptop's."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

from condorctl_core.files import credentials
from condorctl_core.files.snapshot import SMALL_FILE_BYTES
from condorctl_core.task import Outlined, StandIn, View
from condorctl_core.text import starting_with
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.view import names

_MOST_NEIGHBOURS = 100
_MOST_SMALL_FILES = 2000
_MOST_SMALL_BYTES = 20 * MB


def companions(view: View, path: str) -> Iterator[str]:
    """Those with its name and another ending, as the parts of an index have."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(name)[0]
    for other, _ in _starting_with(view, f"{folder}/{stem}."):
        if os.path.dirname(other) == folder and _is_worth_a_guess(other):
            yield other


def neighbours(view: View, paths: Sequence[str]) -> Iterator[str]:
    """The small ones with their folder and ending, unless there are too many to guess among."""
    for folder, ending in dict.fromkeys(map(_kind, paths)):
        alike = (
            other
            for other, entry in _starting_with(view, f"{folder}/")
            if other.endswith(ending) and _kind(other) == (folder, ending) and _is_small(entry)
        )
        if len(found := list(islice(alike, _MOST_NEIGHBOURS + 1))) <= _MOST_NEIGHBOURS:
            yield from filter(_is_worth_a_guess, found)


def small_files(view: View, needed: Sequence[str]) -> Iterator[str]:
    """All that are cheap to send, the nearest to the last needed one first."""
    found = {
        path: entry.size
        for path, entry in _starting_with(view, "/")
        if isinstance(entry, StandIn) and _is_small(entry) and _is_worth_a_guess(path)
    }
    near = needed[0] if needed else "/"
    nearest_first = sorted(found, key=lambda path: -len(os.path.commonpath([near, path])))
    bytes_left = _MOST_SMALL_BYTES
    for path in nearest_first[:_MOST_SMALL_FILES]:
        if found[path] <= bytes_left:
            bytes_left -= found[path]
            yield path


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]


def _starting_with(view: View, start: str) -> Iterator[tuple[str, Outlined]]:
    for outline in view.outlines:
        for path in starting_with(outline.paths, start[1:]):
            yield f"/{path}", outline.entries[path]


def _is_small(entry: Outlined) -> bool:
    return isinstance(entry, StandIn) and 0 < entry.size <= SMALL_FILE_BYTES


def _is_worth_a_guess(path: str) -> bool:
    """An edit to what a job was given costs it its adoption. A module would lack its packages."""
    return names.is_data(path) and not (path.endswith(".py") or credentials.might_be_private(path))
