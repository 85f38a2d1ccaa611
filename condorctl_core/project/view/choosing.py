"""Chooses the undeclared files whose contents a job gets.

Each needs a reason that the user would accept: the job's text surely names it, a job has read it,
a read has earned it (leads.py), it came from the pool, or git tracks it and it is small. Only a
job that gets no second try, as in a DAG, also gets what its commands are likely to use.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.snapshot import SMALL_FILE_BYTES
from condorctl_core.model.task import LaptopFile, Outline, StandIn, View
from condorctl_core.project import names
from condorctl_core.project.layout import is_below
from condorctl_core.project.learning import leads
from condorctl_core.project.learning.clues import Clues, Reason
from condorctl_core.project.scan import UNKNOWN_FILE, is_cut_off, scan
from condorctl_core.project.texts import windows_paths
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.texts.mentions import Use
from condorctl_core.project.texts.search import Search
from condorctl_core.project.tree import Tree
from condorctl_core.project.view import guesses
from condorctl_core.project.view.known import Known
from condorctl_core.project.view.views import Views
from condorctl_core.text import frozen


class Choice:
    """Changes the job's `tree`. `written` are its outputs and logs, by their paths there."""

    def __init__(
        self,
        views: Views,
        known: Known,
        tree: Tree,
        searches: Sequence[Search],
        written: Sequence[str],
    ) -> None:
        self._views = views
        self._known = known
        self._tree = tree
        self._searches = searches
        self._written = written
        self._clues = _clues(views, known, searches)
        self._uses: dict[str, Use] = defaultdict(lambda: Use.NONE)
        for search in searches:
            for path, use in search.candidates.uses.items():
                self._uses[path] = max(use, self._uses[path])
        self._spared: list[str] = []
        self._wishes: list[str] = []
        self._files = set(known.files)
        self._reasons: dict[str, Reason] = {}

    def spare(self, view: View, declared: Collection[str]) -> View:
        """Take the files out of the tree that no text surely names. Gives the view with them."""
        # With no outlines, nothing would show that the job lacks one.
        least = Use.SURE if view.outlines else Use.LIKELY
        for candidates in (search.candidates for search in self._searches):
            for path, size in candidates.added.items():
                is_file = isinstance(self._tree.inputs.get(place_of(path)), LaptopFile)
                if is_file and place_of(path) not in declared and self._uses[path] < least:
                    self._tree.remove(place_of(path))
                    candidates.bytes_left += size
                    self._spared.append(path)
        habits, is_output = self._clues.habits, self._views.surroundings.makers.is_output
        measures = Habit.MEASURES in habits
        lacking = [one for one in self._spared if measures or view.find(place_of(one)) is None]
        entries = scan(self._views.project, lacking) if lacking else {}
        entries |= {place_of(path): UNKNOWN_FILE for path in self._known.probes}
        view = replace(
            view,
            outlines=(Outline(entries, has_true_sizes=measures), *view.outlines),
            spared=frozen(place_of(path) for path in self._spared if not is_output(path)),
        )
        # What only a wider view shows is not sent before a job has read it.
        wishes = (path for search in self._searches for path in search.candidates.wishes)
        self._wishes = [path for path in wishes if self._may_guess(view, path)]
        return view

    def add_guesses(self, view: View) -> None:
        for reason, paths in self._guesses(view):
            for path in filter(functools.partial(self._may_guess, view), paths):
                # It would have the job refused, so that waits until a job reads it.
                if reason is not Reason.READ and windows_paths.in_file(path, self._views.project):
                    continue
                self._reasons.setdefault(path, reason)
                self._searches[-1].candidates.guess(path)

    def clues_for(self, view: View, declared: Collection[str]) -> Clues:
        """Once the tree is complete."""
        inputs = self._tree.inputs
        code = {place_of(path) for search in self._searches for path in search.found.code}
        reasons = {}
        for place in inputs.keys() - declared:
            source = inputs[place]
            if not isinstance(source, LaptopFile):
                continue
            if place in code or place.startswith(".sources/"):
                reason = Reason.CODE
            elif place in view.renewable:
                reason = Reason.LEFT
            else:
                reason = self._reasons.get(path_of(place), Reason.NAMED)
            reasons[slashed.of(source.path)] = reason
        return replace(self._clues, reasons=reasons)

    def _guesses(self, view: View) -> Iterator[tuple[Reason, Iterable[str]]]:
        """The most certain first, since they share `undeclared_limit`."""
        views, known, surroundings = self._views, self._known, self._views.surroundings
        earned = leads.earned(
            known.leads, self._clues, view, known.files, views.project, surroundings
        )
        yield Reason.READ, known.files
        yield Reason.NAMED, (path for path in self._wishes if self._uses[path] is Use.SURE)
        yield Reason.EARNED, earned
        for path in known.files:
            yield Reason.EARNED, guesses.companions(view, path, surroundings)
        likely = self._likely([*self._spared, *self._wishes])
        if views.is_unattended:
            yield Reason.UNATTENDED, likely
            for search in self._searches:
                yield Reason.UNATTENDED, search.picked_files()
        else:
            yield Reason.SHARED, filter(surroundings.is_no_secret, likely)
        # Where a lead tells what comes next, nearness has nothing to add.
        led = set(earned)
        unexplained = [path for path in known.for_all if path not in led]
        yield Reason.SHARED, guesses.neighbours(view, unexplained, surroundings)
        if known.tries.gets_all_small_files and not led.issuperset(known.tries.files):
            yield Reason.SHARED, guesses.small_files(view, known.tries.files[0], surroundings)
            yield Reason.EARNED, known.needed_python()

    def _likely(self, named: Iterable[str]) -> Iterator[str]:
        yield from (path for path in named if self._uses[path] is Use.LIKELY)
        folders = (one for search in self._searches for one in search.found.result_folders)
        for folder in dict.fromkeys(folders):
            yield from self._results_in(place_of(self._views.real_path(folder)))

    def _results_in(self, folder: str) -> Iterator[str]:
        """A job of many, or one whose inputs have no size yet, names its own folder to write."""
        if names.is_too_general(path_of(folder), self._views.project):
            return
        is_writing = any(is_below(path, folder) for path in self._written)
        if is_writing and any(self._known.wildcards):
            return
        for outline in self._known.lineage.outlines:
            for path in outline.at_or_below(folder):
                entry = outline.entries[path]
                is_small = isinstance(entry, StandIn) and entry.size <= SMALL_FILE_BYTES
                if is_small and not (
                    is_writing and self._views.surroundings.makers.expected(path_of(path))
                ):
                    yield path_of(path)

    def _may_guess(self, view: View, path: str) -> bool:
        """Only what the job is sure to find, whatever a node or an old record has named."""
        entry, known = view.find(place_of(path)), self._known
        if (
            place_of(path) in view.absent
            or path in known.lineage.losses.by_path
            or path in known.probes
        ):
            return False
        if entry is None:
            is_read = path in self._files and self._views.project.contains(path)
            return is_read or (is_cut_off(view, place_of(path)) and not known.is_left_out(path))
        is_empty = isinstance(entry, StandIn) and not entry.size
        return isinstance(entry, StandIn) and (
            not is_empty or self._views.surroundings.makers.expected(path) is not None
        )


def _clues(views: Views, known: Known, searches: Sequence[Search]) -> Clues:
    found = [search.found for search in searches]
    return Clues(
        wildcards=known.wildcards,
        params=[text for one in found for text in one.params],
        read_below=sorted({views.real_path(top) for one in found for top in one.read_below}),
        prefixes=[views.real_path(prefix) for one in found for prefix in one.prefixes],
        mentioned_folders=[views.real_path(top) for one in found for top in one.mentioned_folders],
        habits=functools.reduce(operator.or_, (one.habits for one in found)),
        is_left_out=known.is_left_out,
    )
