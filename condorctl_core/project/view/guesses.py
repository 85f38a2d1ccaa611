"""The files near one that a job has read, as far as they are no secret. Paths are the laptop's."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.snapshot import SMALL_FILE_BYTES
from condorctl_core.model.task import StandIn, View
from condorctl_core.project import names
from condorctl_core.project.learning.leads import kind_of, stand_ins_from
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.texts.candidates import is_index
from condorctl_core.units import MB

_MOST_NEIGHBOURS = 100
_MOST_SMALL_FILES = 2000
_MOST_SMALL_BYTES = 20 * MB


def companions(view: View, path: str, surroundings: Surroundings) -> Iterator[str]:
    """Those with its name and another ending, as the parts of an index have."""
    stem = os.path.splitext(path)[0]
    for other in stand_ins_from(view, f"{stem}."):
        if is_index(other, path) or is_index(other, stem):
            yield other
        elif os.path.dirname(other) == os.path.dirname(path):
            yield from _worth_a_guess([other], surroundings)


def neighbours(view: View, paths: Sequence[str], surroundings: Surroundings) -> Iterator[str]:
    """The small ones with their folder and kind, unless there are too many to guess among."""
    for folder, kind in dict.fromkeys(map(_place_and_kind, paths)):
        alike = (
            other
            for other in stand_ins_from(view, f"{folder}/")
            if _place_and_kind(other) == (folder, kind) and _is_small(view, other)
        )
        if len(found := list(islice(alike, _MOST_NEIGHBOURS + 1))) <= _MOST_NEIGHBOURS:
            yield from _worth_a_guess(found, surroundings)


def small_files(view: View, near: str, surroundings: Surroundings) -> Iterator[str]:
    """All that are cheap to send, the nearest to that file first."""
    small = (path for path in stand_ins_from(view, "/") if _is_small(view, path))
    found = dict.fromkeys(_worth_a_guess(small, surroundings))
    nearest_first = sorted(found, key=lambda path: -len(slashed.commonpath([near, path])))
    bytes_left = _MOST_SMALL_BYTES
    for path in nearest_first[:_MOST_SMALL_FILES]:
        entry = view.find(place_of(path))
        if isinstance(entry, StandIn) and entry.size <= bytes_left:
            bytes_left -= entry.size
            yield path


def _place_and_kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), kind_of(path)


def _is_small(view: View, path: str) -> bool:
    entry = view.find(place_of(path))
    return isinstance(entry, StandIn) and 0 < entry.size <= SMALL_FILE_BYTES


def _worth_a_guess(paths: Iterable[str], surroundings: Surroundings) -> Iterator[str]:
    """An edit to what a job was given costs it its adoption. A module would lack its packages."""
    data = (path for path in paths if names.is_data(path) and not path.endswith(".py"))
    return filter(surroundings.is_no_secret, data)
