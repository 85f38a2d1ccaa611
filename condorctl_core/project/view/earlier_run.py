"""Finds the undeclared files that a job left the last time that it ran, here or on the pool.

A rerun gets them as real files, so that appending and deleting show.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Outline, StandIn
from condorctl_core.node.side_files import INDEX_SUFFIXES, SideFiles
from condorctl_core.project.part import Part
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.tree import Tree
from condorctl_core.text import starting_with

_CLOCK_DOUBT_SECONDS = 1
_MOST_BY_TIME = 200


class EarlierRun:
    """Of a local run, only its start and its end are known."""

    def __init__(self, surroundings: Surroundings, part: Part, outlines: Sequence[Outline]) -> None:
        self._surroundings = surroundings
        self._part = part
        self._outlines = outlines

    def by_products(self, open_folders: Iterable[str]) -> set[str]:
        ledger = self._surroundings.ledger
        if not (entry := ledger.of(self._part.key)).is_empty:
            return entry.untouched()
        start, end = self._span
        if not end:
            return set()
        made_meanwhile = (
            path
            for folder in open_folders
            for path, mtime in self._files(f"{folder}/")
            if start < mtime <= end and path not in ledger.by_products
        )
        maker = self._surroundings.makers.maker
        return {path for path in islice(made_meanwhile, _MOST_BY_TIME) if not maker(path)}

    def side_files(self, tree: Tree) -> set[str]:
        """Not every `data.csv` beside an output `data` is one."""
        found = set()
        for place, _ in filter(None, map(tree.locate_output, self._part.outputs)):
            owners = SideFiles([place])
            for path, mtime in self._files(f"{os.path.splitext(place)[0]}."):
                if owners.owner(place_of(path)) and self._is_side_file(path, mtime):
                    found.add(path)
        return found

    def _is_side_file(self, path: str, mtime: float) -> bool:
        if self._surroundings.makers.is_output(path):
            return False
        start, end = self._span
        is_of_that_time = start - _CLOCK_DOUBT_SECONDS <= mtime <= end + _CLOCK_DOUBT_SECONDS
        return is_of_that_time or path.endswith(INDEX_SUFFIXES)

    @cached_property
    def _span(self) -> tuple[float, float]:
        return self._surroundings.makers.last_run(self._part)

    def _files(self, start: str) -> Iterator[tuple[str, float]]:
        for outline in self._outlines:
            for path in starting_with(outline.paths, start):
                entry = outline.entries[path]
                if isinstance(entry, StandIn) and not entry.is_folder:
                    yield path_of(path), entry.mtime
