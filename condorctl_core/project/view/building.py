"""Puts a job's view together."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import UnionType

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Folder, LaptopFile, Link, Outline, View
from condorctl_core.model.task_paths import top_of
from condorctl_core.project.layout import is_below
from condorctl_core.project.learning.clues import Clues
from condorctl_core.project.learning.refusals import about_loss
from condorctl_core.project.ledger import stamp
from condorctl_core.project.part import Part
from condorctl_core.project.scan import is_unlisted
from condorctl_core.project.texts.candidates import Candidates
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.texts.search import Search
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.choosing import Choice
from condorctl_core.project.view.earlier_run import EarlierRun
from condorctl_core.project.view.gate import JobGate
from condorctl_core.project.view.known import Known
from condorctl_core.project.view.sizes import with_true_sizes
from condorctl_core.project.view.task_outline import TaskOutline
from condorctl_core.project.view.views import Views
from condorctl_core.project.view.widening import Widening
from condorctl_core.text import frozen
from condorctl_core.units import MB

_MOST_OPEN_FOLDERS = 500


class ViewBuilder:
    """`written` are the job's outputs and logs. `tree` has its declared inputs by now."""

    def __init__(
        self,
        views: Views,
        parts: Sequence[Part],
        identity: tuple[str, str],
        tree: Tree,
        written: Iterable[str],
    ) -> None:
        self._views = views
        self._parts = parts
        self._searches: list[Search] = []
        self._outputs = list(written)
        self._tree = tree
        self._declared = set(tree.inputs)
        self._written = [own[0] for own in map(tree.locate_output, self._outputs) if own]
        self.lineage = views.makers.lineage(parts)
        self.known = Known(views, parts, identity, self.lineage)
        self._refuse_stale(LaptopFile | Link)

    def search_for(self, part: Part) -> Search:
        """To which the front end gives that part's texts."""
        surroundings, tree, known = self._views.surroundings, self._tree, self.known
        candidates = Candidates(surroundings, tree, part, self._outputs, known.is_left_out)
        self._searches.append(Search(surroundings, tree, candidates, known.needed_python()))
        return self._searches[-1]

    def finish(self, absent: Iterable[str]) -> tuple[View, Clues]:
        """Also takes out of the tree what the searches must not send, and adds the guesses."""
        views, tree, known = self._views, self._tree, self.known
        searches = self._searches
        for search in searches:
            search.send_literals()
        outlines = self._outlines(searches)
        shadows = {part.shadow for part in self._parts}
        open_folders = self._open_folders(searches) if shadows == {None} else {}
        own, side_files = self._left_last_time(outlines, open_folders)
        gate = JobGate(
            views.project, views.loaded_folders, {one: stamp(one) for one in own | side_files}
        )
        gone = {*absent, *self._written, *self.lineage.losses.deleted}
        gone |= {path for path in views.sources.vanished if not os.path.lexists(path_of(path))}
        gone |= {place_of(path) for path in (*side_files, *known.scratch_files)}
        gone |= {path for one in outlines for path in known.left_out_of(one)}
        self._take_back(gone | {place_of(path) for path in (*own, *known.probes)})

        choice = Choice(views, known, tree, searches, self._written)
        view = choice.spare(View(outlines, gate, frozenset(gone)), self._declared)
        before, narrow = set(tree.inputs), view
        widening = Widening(views.sources, known, tree, [search.found for search in searches])
        view = widening.of(view) or view
        choice.add_guesses(view)
        # A list that it is now given may name further files.
        while wider := widening.of(view):
            view = wider
            choice.add_guesses(view)
        # The job may add to what it left the last time, or delete it.
        earlier = {place_of(path) for path in own} - gone
        for path in sorted(earlier):
            searches[-1].candidates.guess(path_of(path))
        view = self._with_one_spelling(view, set(view.outlines) - set(narrow.outlines))
        view = replace(view, absent=view.absent | self._folders_listed_twice())
        withheld = [path for search in searches for path in search.found.withheld]
        if self._has_habit(Habit.READS_A_COMPUTED_HIDDEN_FILE):
            withheld += views.sources.settings_files
        if self._has_habit(Habit.MEASURES):
            view = replace(view, outlines=tuple(with_true_sizes(view.outlines)))
        looked_up = [path for search in searches for path in search.found.looked_up]
        outline = TaskOutline(views, tree, view, self.lineage).around(self._written, withheld)
        view = replace(
            view,
            outlines=tuple(one for one in (outline, *view.outlines) if one.entries),
            absent=view.absent | (earlier - tree.inputs.keys()),
            guessed=frozen(tree.inputs.keys() - before),
            renewable=frozen(earlier & tree.inputs.keys()),
            open_folders=open_folders,
            has_shadow=shadows != {None},
            by_product_bytes=views.project.config.undeclared_limit * MB,
            changes=self._changes(searches, view),
            in_values=tuple(path for path in looked_up if tree.rewrite(path) == path),
            home=slashed.on_node(slashed.abspath(slashed.home())),
        )
        return view, choice.clues_for(view, self._declared)

    def incidental(self, view: View) -> frozenset[str]:
        """The undeclared inputs that stay out of the key. Journals depend on this recipe."""
        unkeyed = view.guessed.union(*(search.found.unkeyed for search in self._searches))
        return frozen(
            path
            for path, source in self._tree.inputs.items()
            if path not in self._declared
            if path in unkeyed
            or isinstance(source, Folder)
            or self._views.makers.is_output(path_of(path))
        )

    def _with_one_spelling(self, view: View, named: Iterable[Outline]) -> View:
        """A file has the name that the texts give it. It keeps the disk's if they use that too."""
        respelled, inputs = self._views.sources.respelled, self._tree.inputs
        files = (place for place, source in inputs.items() if isinstance(source, LaptopFile))
        twice = respelled.among([*files, *view.spared]).union(*map(respelled.in_outline, named))
        if not twice:
            return view
        for found in (search.found for search in self._searches):
            twice -= {place_of(path) for path in (*found.mentioned, *found.code)}
        twice -= self._declared
        for place in twice & inputs.keys():
            self._tree.remove(place)
        return replace(view, absent=view.absent | twice)

    @cached_property
    def _respelled_folders(self) -> dict[str, str]:
        """The disk's spelling for each that the job spells otherwise, by paths of the laptop."""
        views, inputs = self._views, self._tree.inputs
        mentioned = (path for search in self._searches for path in search.found.mentioned)
        paths = [path for path in mentioned if "*" in path or place_of(path) in inputs]
        paths += map(path_of, self._declared)
        found: dict[str, str] = {}
        for folder in sorted({path.rpartition("/")[0] for path in paths}):
            found |= views.sources.respelled.on_the_way_to(folder, views.project.cwd)
        return {
            spelled: on_disk
            for spelled, on_disk in found.items()
            if not (views.makers.holds_outputs(spelled) or views.makers.holds_outputs(on_disk))
        }

    def _folders_listed_twice(self) -> set[str]:
        """The disk's spellings, where the job may list the folder above and uses only its own."""
        if not self._respelled_folders:
            return set()
        findings = [search.found for search in self._searches]
        listed = [folder for found in findings for folder in found.mentioned_folders]
        if self._has_habit(Habit.LISTS_ITS_WORKING_FOLDER):
            listed.append(self._views.project.cwd)
        used = [path_of(place) for place in (*self._tree.inputs, *self._written)]
        used += (path for found in findings for path in found.mentioned)
        return {
            place_of(folder)
            for folder in self._respelled_folders.values()
            if any(is_below(folder, top) for top in listed)
            if not any(is_below(path, folder) for path in used)
        }

    def _has_habit(self, habit: Habit) -> bool:
        return any(habit in search.found.habits for search in self._searches)

    def _changes(self, searches: Sequence[Search], view: View) -> dict[str, float]:
        changes, inputs = self._views.sources.changes, self._tree.inputs
        times = changes.of_files(map(path_of, view.spared))
        for part, found in zip(self._parts, (search.found for search in searches), strict=True):
            times |= changes.of_names(found.mentioned)
            times |= changes.of_listings_below(found.whole_folders)
            # Without declared outputs, its own results would count too.
            if Habit.TESTS_NAMES in found.habits and part.outputs:
                texts = [*found.commands, *(source for source, _ in found.sources)]
                values, cwd = part.wildcards.values(), self._views.project.cwd
                for path, time in changes.of_computed_names(values, texts, cwd).items():
                    # The job starts without the laptop's copy of its checkpoint.
                    if not top_of(place_of(path), view.absent):
                        times[path] = time
        # Those that it gets are compared by their contents.
        return {
            path: time
            for path, time in times.items()
            if not isinstance(inputs.get(place_of(path)), LaptopFile)
        }

    def _refuse_stale(self, kind: type | UnionType) -> None:
        for path, loss in self.lineage.losses.by_path.items():
            is_input = isinstance(self._tree.inputs.get(place_of(path)), kind)
            if is_input and stamp(path) == loss.stamp:
                raise TaskError(about_loss(path, loss, self._views.project))

    def _outlines(self, searches: Sequence[Search]) -> tuple[Outline, ...]:
        sources = self._views.sources
        if not all(part.sees_the_project for part in self._parts):
            return ()
        named = dict.fromkeys(
            folder for search in searches for folder in search.found.whole_folders
        )
        lacking = [
            sources.named(folder)
            for folder in (*map(self._views.real_path, named), *self._respelled_folders)
            if not (
                self._tree.has_whole(place_of(folder))
                or _is_whole(sources.outlines, place_of(folder))
            )
        ]
        listed = [sources.listed(tuple(self.known.folders))] if self.known.folders else []
        return (
            *self.lineage.losses.outlines,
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
        for part in self._parts:
            earlier = EarlierRun(views.surroundings, part, outlines)
            own |= earlier.by_products(open_folders)
            side_files |= earlier.side_files(self._tree)
        declared = {path_of(path) for path in self._declared}
        return own - declared, side_files - own - declared

    def _take_back(self, gone: set[str]) -> None:
        inputs, losses = self._tree.inputs, self.lineage.losses.by_path
        self._refuse_stale(Link)
        for path in inputs.keys() - self._declared:
            is_file = isinstance(inputs[path], LaptopFile)
            loss = losses.get(path_of(path))
            if (is_file and (loss or path in gone)) or (loss and loss.how == "deleted"):
                self._tree.remove(path)

    def _open_folders(self, searches: Sequence[Search]) -> dict[str, Path]:
        named = [path_of(os.path.dirname(path)) for path in self._written]
        named += [folder for search in searches for folder in search.found.named_folders]
        named += [path_of(os.path.dirname(path)) for path in sorted(self._declared)]
        some = islice(dict.fromkeys(named), _MOST_OPEN_FOLDERS)
        return dict(filter(None, map(self._views.open_folder, some)))


def _is_whole(outlines: Sequence[Outline], folder: str) -> bool:
    entries = [one.entries[path] for one in outlines for path in one.at_or_below(folder)]
    return bool(entries) and not any(map(is_unlisted, entries))
