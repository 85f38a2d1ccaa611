"""The stand-ins that one job needs besides those that it shares with others."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Folder, Outline, Outlined, StandIn, View
from condorctl_core.project.lineage import Lineage
from condorctl_core.project.outlines import CACHES
from condorctl_core.project.scan import UNLISTED, cuts_off, is_unlisted, scan
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.views import Views

_FEW_NAMES = 100


class TaskOutline:
    def __init__(self, views: Views, tree: Tree, view: View, lineage: Lineage) -> None:
        self._views = views
        self._tree = tree
        self._view = view
        self._lineage = lineage

    def around(self, written: Iterable[str], withheld: Iterable[str]) -> Outline:
        """`withheld` are the private files that the rule names."""
        tree, view = self._tree, self._view
        if not any(outline.entries for outline in view.outlines):
            return Outline({})
        temporary = [path for path in self._lineage.temporary if place_of(path) not in tree.inputs]
        entries = scan(self._views.project, temporary) if temporary else {}
        # What the rule itself names is no chance find of a tool.
        for path in withheld:
            if isinstance(entry := view.find(place_of(path)), StandIn):
                entries[place_of(path)] = replace(entry, kind="needed")
        used = [path for path, own in tree.inputs.items() if isinstance(own, Folder)]
        used += map(os.path.dirname, {*tree.inputs, *written, *view.spared})
        for folder, count in sorted(Counter(used).items()):
            entries |= self._on_the_way_to(folder)
            if count > _FEW_NAMES and cuts_off(entries.get(folder) or view.find(folder)):
                entries |= self._completed(folder, count + _FEW_NAMES)
        return Outline(entries)

    def _completed(self, folder: str, most: int) -> dict[str, Outlined]:
        """An unlisted folder and its other names, if nearly all its files are the job's inputs."""
        surroundings, inputs = self._views.surroundings, self._tree.inputs
        here: list[str] = []
        with suppress(FileNotFoundError), os.scandir(path_of(folder)) as listing:
            here = [slashed.of(entry.path) for entry in islice(listing, most + 1)]
        if len(here) > most or surroundings.makers.has_files_elsewhere(path_of(folder), inputs):
            return {}
        others = [
            path
            for path in here
            if place_of(path) not in inputs and not CACHES.search(path, len(folder))
        ]
        found = scan(self._views.project, others, surroundings.makers.is_in_flux)
        lost = self._lineage.losses.by_path
        return {folder: Folder()} | {
            one: own for one, own in found.items() if path_of(one) not in lost
        }

    def _on_the_way_to(self, folder: str) -> dict[str, Outlined]:
        """Below an unlisted folder, one that is made for the job's files lacks its other names."""
        if self._tree.has_whole(folder):
            return {folder: Folder()} if is_unlisted(self._view.find(folder)) else {}
        passed = []
        while folder and (entry := self._view.find(folder)) is None:
            passed.append(folder)
            folder = os.path.dirname(folder)
        is_cut = folder and cuts_off(entry) and "/.snakemake/" not in f"{passed[:1]}/"
        return dict.fromkeys(passed, UNLISTED) if is_cut else {}
