"""Puts a job's view together."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import UnionType

from condorctl_core.errors import TaskError
from condorctl_core.model.task import LaptopFile, Link, Outline, View
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.paths import Tree
from snakemake_executor_plugin_condorssh.undeclared import Search
from snakemake_executor_plugin_condorssh.view.choosing import Choice
from snakemake_executor_plugin_condorssh.view.clues import Clues
from snakemake_executor_plugin_condorssh.view.earlier_run import EarlierRun
from snakemake_executor_plugin_condorssh.view.gate import JobGate
from snakemake_executor_plugin_condorssh.view.known import Known
from snakemake_executor_plugin_condorssh.view.ledger import stamp
from snakemake_executor_plugin_condorssh.view.own_outline import OwnOutline
from snakemake_executor_plugin_condorssh.view.refusals import about_loss
from snakemake_executor_plugin_condorssh.view.scan import (
    is_unlisted,
)
from snakemake_executor_plugin_condorssh.view.views import Views

_MOST_OPEN_FOLDERS = 500


class ViewBuilder:
    """`written` are the job's outputs and logs. `tree` has its declared inputs by now."""

    def __init__(
        self,
        views: Views,
        members: Sequence[Job],
        identity: tuple[str, str],
        tree: Tree,
        written: Iterable[str],
    ) -> None:
        self._views = views
        self._members = members
        self._tree = tree
        self._declared = set(tree.inputs)
        self._written = [own[0] for own in map(tree.locate_output, written) if own]
        self.lineage = views.lineages.before(members)
        self.known = Known(views, members, identity, self.lineage)
        self._refuse_stale(LaptopFile | Link)

    def finish(self, searches: Sequence[Search], absent: Iterable[str]) -> tuple[View, Clues]:
        """Also takes out of the tree what the searches must not send, and adds the guesses."""
        views, tree, known = self._views, self._tree, self.known
        outlines = self._outlines(searches)
        shadows = {internals.rules.shadow_depth(member.rule) for member in self._members}
        open_folders = self._open_folders(searches) if shadows == {None} else {}
        own, side_files = self._left_last_time(outlines, open_folders)
        gate = JobGate(
            views.project, views.loaded_folders, {one: stamp(one) for one in own | side_files}
        )
        gone = {*absent, *self._written, *self.lineage.losses.deleted}
        gone |= {path for path in views.sources.vanished if not os.path.lexists(f"/{path}")}
        gone |= {path[1:] for path in (*side_files, *known.scratch_files)}
        gone |= {path for one in outlines for path in self._matches_of_left_out(one)}
        self._take_back(gone | {path[1:] for path in (*own, *known.probes)})

        choice = Choice(views, known, tree, searches, self._written)
        view = choice.spare(View(outlines, gate, frozenset(gone)), self._declared)
        before = set(tree.inputs)
        choice.add_guesses(view)
        # The job may add to what it left the last time, or delete it.
        earlier = {path[1:] for path in own} - gone
        for path in sorted(earlier):
            searches[-1].offers.guess(f"/{path}")
        withheld = [path for search in searches for path in search.found.withheld]
        outline = OwnOutline(views, tree, view, self.lineage).around(self._written, withheld)
        view = replace(
            view,
            outlines=tuple(one for one in (outline, *view.outlines) if one.entries),
            absent=view.absent | (earlier - tree.inputs.keys()),
            guessed=frozenset(tree.inputs.keys() - before),
            renewable=frozenset(earlier & tree.inputs.keys()),
            open_folders=open_folders,
            by_product_bytes=views.project.config.undeclared_limit * MB,
            is_searching=any(search.found.has_text_search for search in searches),
            changes=self._changes(searches, view),
        )
        return view, choice.clues_for(view, self._declared)

    def _changes(self, searches: Sequence[Search], view: View) -> dict[str, float]:
        changes, inputs = self._views.sources.changes, self._tree.inputs
        times = changes.of_files(f"/{path}" for path in view.spared)
        for found in (search.found for search in searches):
            times |= changes.of_names(found.mentioned)
            times |= changes.of_listings_below(found.whole_folders)
        # Those that it gets are compared by their contents.
        return {
            path: time
            for path, time in times.items()
            if not isinstance(inputs.get(path[1:]), LaptopFile)
        }

    def _refuse_stale(self, kind: type | UnionType) -> None:
        for path, loss in self.lineage.losses.by_path.items():
            is_input = isinstance(self._tree.inputs.get(path[1:]), kind)
            if is_input and stamp(path) == loss.stamp:
                raise TaskError(about_loss(path, loss))

    def _outlines(self, searches: Sequence[Search]) -> tuple[Outline, ...]:
        sources = self._views.sources
        if any(
            "minimal" in (internals.rules.shadow_depth(one.rule) or "") for one in self._members
        ):
            return ()
        named = dict.fromkeys(
            folder for search in searches for folder in search.found.whole_folders
        )
        lacking = [
            sources.named(folder)
            for folder in map(self._views.real_path, named)
            if not (self._tree.has_whole(folder[1:]) or _is_whole(sources.outlines, folder[1:]))
        ]
        listed = [sources.listed(tuple(self.known.folders))] if self.known.folders else []
        return (
            self.lineage.losses.outline,
            *listed,
            *self.lineage.outlines,
            *lacking,
            *sources.outlines,
        )

    def _left_last_time(
        self, outlines: Sequence[Outline], open_folders: Collection[str]
    ) -> tuple[set[str], set[str]]:
        """The job's own undeclared files, and the side files among which it starts afresh."""
        views, own, side_files = self._views, set[str](), set[str]()
        for member in self._members:
            earlier = EarlierRun(views.workflow, views.surroundings, member, outlines)
            own |= earlier.by_products(open_folders)
            side_files |= earlier.side_files(self._tree)
        declared = {f"/{path}" for path in self._declared}
        return own - declared, side_files - own - declared

    def _matches_of_left_out(self, outline: Outline) -> list[str]:
        paths = outline.paths if self.known.left_out else ()
        return [path for path in paths if self.known.is_left_out(f"/{path}")]

    def _take_back(self, gone: set[str]) -> None:
        inputs, losses = self._tree.inputs, self.lineage.losses.by_path
        self._refuse_stale(Link)
        for path in inputs.keys() - self._declared:
            is_file = isinstance(inputs[path], LaptopFile)
            loss = losses.get(f"/{path}")
            if (is_file and (loss or path in gone)) or (loss and loss.how == "deleted"):
                self._tree.remove(path)

    def _open_folders(self, searches: Sequence[Search]) -> dict[str, Path]:
        named = [f"/{os.path.dirname(path)}" for path in self._written]
        named += [folder for search in searches for folder in search.found.named_folders]
        named += [f"/{os.path.dirname(path)}" for path in sorted(self._declared)]
        some = islice(dict.fromkeys(named), _MOST_OPEN_FOLDERS)
        return dict(filter(None, map(self._views.open_folder, some)))


def _is_whole(outlines: Sequence[Outline], folder: str) -> bool:
    entries = [one.entries[path] for one in outlines for path in one.at_or_below(folder)]
    return bool(entries) and not any(map(is_unlisted, entries))
