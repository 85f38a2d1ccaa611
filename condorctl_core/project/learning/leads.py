"""Learns from what a job has really read which other files it, and its rule, have earned."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import LaptopFile, StandIn, View
from condorctl_core.project import names
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.learning.clues import Clues
from condorctl_core.project.learning.needs import (
    Lead,
    as_pattern,
    expand,
    filled,
    has_wildcards,
    pattern_of,
)
from condorctl_core.project.learning.sheets import LARGEST_SHEET, Sheet, read_sheet
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.texts.mentions import ParamText, named_paths
from condorctl_core.software.texts import credentials
from condorctl_core.text import starting_with
from condorctl_core.units import MB

_MOST_SHEET_BYTES = 2 * LARGEST_SHEET
_MOST_SHEETS = 50
_READS_OF_A_SERIES = 5
_ENDING = re.compile(r"(\.[^./]+)?(\.(gz|bgz|bz2|xz|zst))?$")


def kind_of(path: str) -> str:
    """Its ending, as in `.fq.gz`. Numbered parts are of one kind."""
    ending = _ENDING.search(os.path.basename(path))
    return re.sub(r"\d+", "0", ending[0].lower()) if ending else ""


@dataclass
class Lessons:
    """`narrow` leads give each job its own counterparts. `wide` ones give all jobs the same files,
    and `spare` are such leads for reads that have a narrower explanation.

    `with_counterparts` are the reads that a narrow lead covers, and `covered` those that any does.
    """

    narrow: list[Lead] = field(default_factory=list)
    wide: list[Lead] = field(default_factory=list)
    spare: list[Lead] = field(default_factory=list)
    with_counterparts: set[str] = field(default_factory=set)
    covered: set[str] = field(default_factory=set)


class Reads:
    """Explains the reads of one job.

    `known` are all undeclared files that it is known to read, and `of_rule` those of its rule.
    """

    def __init__(
        self,
        project: Project,
        clues: Clues,
        outcome: Outcome,
        known: Collection[str],
        of_rule: Collection[str] = (),
    ) -> None:
        self._project = project
        self._clues = clues
        self._outcome = outcome
        self._known = known
        self._listed = clues.listed(outcome, project.roots)
        # A job that went on after a stand-in has shown all that it reads there.
        stopped_at = known if len(outcome.traces.needed) == 1 else ()
        self._counts = Counter((os.path.dirname(path), kind_of(path)) for path in stopped_at)
        self._kinds = Counter(map(kind_of, {*known, *of_rule}))
        self._values = {value for own in clues.wildcards for value in own.values()}

    def lessons(self, paths: Iterable[str]) -> Lessons:
        lessons = Lessons()
        for path in paths:
            sheets = list(self._sheets_naming(path))
            narrow = [*self._params.get(path, ()), *self._own_rows(path, sheets)]
            wide = [
                Lead("sheet", self._pattern(file), self._pattern(base)) for file, _, base in sheets
            ]
            wide += self._around(path)
            if self._is_the_only_one(path):
                wide = []
            is_own = has_wildcards(self._pattern(path))
            if narrow:
                lessons.with_counterparts.add(path)
            if narrow or (wide and not is_own):
                lessons.covered.add(path)
            lessons.narrow += narrow
            (lessons.spare if narrow or is_own else lessons.wide).extend(wide)
        return lessons

    def _is_the_only_one(self, path: str) -> bool:
        """A job that has gone on to its end has shown that it reads no other file of this kind."""
        return self._outcome.failed_command is None and self._kinds[kind_of(path)] == 1

    def _pattern(self, path: str) -> str:
        return pattern_of(self._project.shown(path), self._clues.wildcards)

    @cached_property
    def _params(self) -> dict[str, list[Lead]]:
        found: dict[str, list[Lead]] = {}
        wildcards = {key: value for own in self._clues.wildcards for key, value in own.items()}
        for one in self._clues.params:
            for path in _files_in(one, self._project.cwd):
                found.setdefault(path, []).append(Lead("param", as_pattern(one.place, wildcards)))
        return found

    @cached_property
    def _sheets(self) -> list[tuple[str, Sheet]]:
        """The smallest inputs, but not those that it had on a guess and may never have opened."""
        task = self._outcome.task
        guessed = task.view.guessed if task.view else frozenset()
        paths = (
            slashed.of(source.path)
            for place, source in task.inputs.items()
            if isinstance(source, LaptopFile) and not names.is_code(place)
            if place not in guessed or path_of(place) in self._known
        )
        sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
        # What it read last is the most likely to name what it reads next.
        ordered = sorted(sizes, key=lambda path: (path not in self._known, sizes[path]))
        found, bytes_left = [], _MOST_SHEET_BYTES
        for path in ordered[:_MOST_SHEETS]:
            if sizes[path] <= bytes_left and (sheet := read_sheet(path)):
                bytes_left -= sizes[path]
                found.append((path, sheet))
        return found

    def _sheets_naming(self, path: str) -> Iterator[tuple[str, Sheet, str]]:
        for file, sheet in self._sheets:
            if base := sheet.base_of(path, (self._project.cwd, os.path.dirname(file))):
                yield file, sheet, base

    def _own_rows(self, path: str, sheets: list[tuple[str, Sheet, str]]) -> Iterator[Lead]:
        for file, sheet, base in sheets:
            if path in sheet.files_in_rows_of(self._values, base):
                yield Lead("rows", self._pattern(file), self._pattern(base))

    def _around(self, path: str) -> Iterator[Lead]:
        """Python modules are left out, since the imports of each tell which others it needs."""
        folder, kind, clues = os.path.dirname(path), kind_of(path), self._clues
        if kind == ".py":
            return
        is_gone_through = folder in self._listed or self._counts[folder, kind] >= _READS_OF_A_SERIES
        if is_gone_through and not names.holds_the_home_folder(folder):
            yield Lead("folder", self._pattern(folder), kind)
        for top in clues.read_below:
            if is_below(path, top) and not names.is_too_general(top, self._project):
                yield Lead("tree", self._pattern(top), kind)
        for prefix in clues.prefixes:
            if path.startswith(f"{prefix}."):
                yield Lead("prefix", self._pattern(prefix))


def earned(
    leads: Iterable[Lead],
    clues: Clues,
    view: View,
    known: Collection[str],
    project: Project,
    surroundings: Surroundings,
) -> list[str]:
    """The files to which they lead this job. One that leads to more than the limit gives none."""
    # Tokens are also what language models read.
    is_wary = not any(credentials.might_be_private(os.path.basename(path)) for path in known)
    found: list[str] = []
    for lead in leads:
        paths = sorted(
            {
                path
                for own in clues.wildcards
                for path in _follow(lead, own, clues, view, project.cwd)
            }
        )
        is_a_guess = lead.way not in ("param", "rows")
        if is_a_guess and is_wary:
            paths = [
                one for one in paths if not credentials.might_be_private(os.path.basename(one))
            ]
        if is_a_guess:
            paths = _no_more_private_than(known, paths, surroundings)
        if sum(_size(view, path) for path in paths) <= project.config.undeclared_limit * MB:
            found += paths
    return found


def _no_more_private_than(
    known: Collection[str], paths: list[str], surroundings: Surroundings
) -> list[str]:
    """Only the read of a file that git ignores earns others that it ignores."""
    ignored = surroundings.sharing.ignored_among(paths)
    read = set(known).intersection(paths) or known
    if not ignored or surroundings.sharing.ignored_among(read):
        return paths
    return [path for path in paths if path not in ignored or surroundings.is_no_secret(path)]


def _follow(
    lead: Lead, wildcards: Mapping[str, str], clues: Clues, view: View, cwd: str
) -> Iterable[str]:
    if lead.way == "param":
        place = filled(lead.where, wildcards)
        return (path for one in clues.params if one.place == place for path in _files_in(one, cwd))
    [where] = expand([lead.where], [wildcards], cwd)
    if lead.way == "prefix":
        return stand_ins_from(view, f"{where}.")
    if lead.way in ("folder", "tree"):
        paths = (one for one in stand_ins_from(view, f"{where}/") if kind_of(one) == lead.detail)
        return (one for one in paths if lead.way == "tree" or os.path.dirname(one) == where)
    [base] = expand([lead.detail], [wildcards], cwd)
    if (sheet := read_sheet(where)) is None:
        return ()
    if lead.way == "rows":
        return sheet.files_in_rows_of(wildcards.values(), base)
    return sheet.files(base)


def stand_ins_from(view: View, start: str) -> Iterator[str]:
    """The laptop's paths of the files whose own start that way."""
    for outline in view.outlines:
        for path in starting_with(outline.paths, place_of(start)):
            entry = outline.entries[path]
            if isinstance(entry, StandIn) and not entry.is_folder:
                yield path_of(path)


def _files_in(param: ParamText, cwd: str) -> Sequence[str]:
    texts = map(slashed.expanduser, {param.text, *named_paths(param.text)})
    paths = (slashed.join(cwd, text) for text in texts)
    return [slashed.realpath(path) for path in paths if os.path.isfile(path)]


def _size(view: View, path: str) -> int:
    entry = view.find(place_of(path))
    return entry.size if isinstance(entry, StandIn) else 0
