"""Widens one job's view by what its texts name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.task import LaptopFile, Outline, View
from condorctl_core.project import names
from condorctl_core.project.scan import UNLISTED_ABOVE
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.texts.search import Findings
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.known import Known
from condorctl_core.project.view.named import Named, few
from condorctl_core.project.view.sources import Sources


class Widening:
    def __init__(
        self, sources: Sources, known: Known, tree: Tree, findings: Sequence[Findings]
    ) -> None:
        self._sources = sources
        self._known = known
        self._tree = tree
        self._findings = findings
        self._unread_findings = list(findings)
        self._tests_names = any(Habit.TESTS_NAMES in found.habits for found in findings)
        self._read: set[str] = set()
        # The folders above the project that its texts lead to.
        self._tops: tuple[str, ...] = ()

    def of(self, view: View) -> View | None:
        """None if the texts that the job has got since the last call name nothing new."""
        shared = self._sources.outlines
        if not shared:
            return None
        if shared[-1] in view.outlines:
            nearer, named = view.outlines[: -len(shared)], self._named()
        else:
            nearer, named, shared = view.outlines, self._named_outside(), ()
        new = few(outline for outline in named if outline not in view.outlines)
        if not new:
            return None
        left_out = {path for outline in new for path in self._known.left_out_of(outline)}
        return replace(view, outlines=(*nearer, *new, *shared), absent=view.absent | left_out)

    def _named_outside(self) -> Iterator[Outline]:
        """A minimal shadow hides only the project. No search has followed its command's names."""
        project = self._tree.project
        commands = [command for found in self._unread_findings for command in found.commands]
        by_code = self._sources.named_by_texts.by_code
        outlines = [by_code(command, project.cwd, self._tests_names) for command in commands]
        for outline in chain(*outlines, self._named()):
            inside = {place for place in outline.entries if project.contains(path_of(place))}
            if not inside:
                yield outline
            elif outside := outline.entries.keys() - inside:
                yield Outline({place: outline.entries[place] for place in sorted(outside)})

    def _named(self) -> Iterator[Outline]:
        named, tests_names = self._sources.named_by_texts, self._tests_names
        findings, self._unread_findings = self._unread_findings, []
        unread = [place for place in self._tree.inputs if place not in self._read]
        self._read.update(unread)
        commands = (command for found in findings for command in found.commands)
        outlines = [one for text in commands for one in named.by_command(text, tests_names)]
        outlines += self._by_texts(named, findings, unread)
        yield from outlines

        # One text may name such a folder, as with `root: ..`, and another the rest of a path.
        tops = tuple(sorted({*self._tops, *_own_folders_above(outlines)}))
        if tops != self._tops:
            self._tops, findings, unread = tops, list(self._findings), list(self._tree.inputs)
        if tops:
            below = named.starting_at(tops)
            for command in (command for found in findings for command in found.commands):
                yield from below.by_code(command, tops[0], tests_names)
            yield from self._by_texts(below, findings, unread)

    def _by_texts(
        self, named: Named, findings: Iterable[Findings], places: Iterable[str]
    ) -> Iterator[Outline]:
        tests_names = self._tests_names
        for found in findings:
            for code, folder in found.sources:
                yield from named.by_code(code, folder, tests_names)
            yield from named.by_values(tuple(found.settings), tests_names)
        paths = (
            slashed.of(source.path)
            for place in places
            if isinstance(source := self._tree.inputs[place], LaptopFile)
            if not place.startswith(".sources/")
        )
        values = {value for wildcards in self._known.wildcards for value in wildcards.values()}
        yield from named.by_files(paths, sorted(values), tests_names)


def _own_folders_above(outlines: Iterable[Outline]) -> Iterator[str]:
    """Each has an outline to itself."""
    for outline in (one for one in outlines if len(one.entries) == 1):
        [(place, entry)] = outline.entries.items()
        if entry == UNLISTED_ABOVE and not names.is_for_all_users(path_of(place)):
            yield path_of(place)
