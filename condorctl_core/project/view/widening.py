"""Widens one job's view by what its texts name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from condorctl_core.model.task import LaptopFile, Outline, View
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.texts.search import Findings
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.known import Known
from condorctl_core.project.view.named import few
from condorctl_core.project.view.sources import Sources


class Widening:
    def __init__(
        self, sources: Sources, known: Known, tree: Tree, findings: Sequence[Findings]
    ) -> None:
        self._sources = sources
        self._known = known
        self._tree = tree
        self._unread_findings = list(findings)
        self._tests_names = any(Habit.TESTS_NAMES in found.habits for found in findings)
        self._read: set[str] = set()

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
            inside = {place for place in outline.entries if project.contains(f"/{place}")}
            if not inside:
                yield outline
            elif outside := outline.entries.keys() - inside:
                yield Outline({place: outline.entries[place] for place in sorted(outside)})

    def _named(self) -> Iterator[Outline]:
        named, tests_names = self._sources.named_by_texts, self._tests_names
        while self._unread_findings:
            found = self._unread_findings.pop(0)
            for command in found.commands:
                yield from named.by_command(command, tests_names)
            for code, folder in found.sources:
                yield from named.by_code(code, folder, tests_names)
            yield from named.by_values(tuple(found.settings), tests_names)
        inputs = self._tree.inputs
        unread = [place for place in inputs if place not in self._read]
        self._read.update(unread)
        paths = (
            str(source.path)
            for place in unread
            if isinstance(source := inputs[place], LaptopFile)
            if not place.startswith(".sources/")
        )
        values = {value for wildcards in self._known.wildcards for value in wildcards.values()}
        yield from named.by_files(paths, sorted(values), tests_names)
