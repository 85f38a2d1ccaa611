"""Gives the stand-ins of a job that measures files their true sizes."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from condorctl_core.model.task import Outline, Outlined, StandIn
from condorctl_core.node.stand_in_format import MOST_WRITTEN_BYTES
from condorctl_core.units import MB

# A stand-in gets its size from a hole, which HTCondor counts as used disk.
_MOST_BYTES = 2000 * MB

_sized: WeakKeyDictionary[Outline, Outline] = WeakKeyDictionary()


def with_true_sizes(outlines: Iterable[Outline]) -> Iterator[Outline]:
    """Before each outline comes one with its files, the smallest first, as far as they fit."""
    for outline in outlines:
        if outline not in _sized:
            _sized[outline] = _of(outline)
        if _sized[outline].entries:
            yield _sized[outline]
        yield outline


def _of(outline: Outline) -> Outline:
    sizes = {
        path: entry.size
        for path, entry in outline.entries.items()
        if isinstance(entry, StandIn) and entry.size > MOST_WRITTEN_BYTES
    }
    entries: dict[str, Outlined] = {}
    bytes_left = _MOST_BYTES
    for path in sorted(sizes, key=sizes.__getitem__):
        bytes_left -= sizes[path]
        if bytes_left >= 0 and not outline.has_true_sizes:
            entries[path] = outline.entries[path]
    return Outline(entries, has_true_sizes=True)
