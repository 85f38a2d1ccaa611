"""Puts a job's view together, and picks the undeclared files that it gets for real."""

import fnmatch
import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import UnionType

from condorctl_core.errors import TaskError
from condorctl_core.files.snapshot import SMALL_FILE_BYTES
from condorctl_core.task import Folder, LaptopFile, Link, Outline, Outlined, StandIn, View
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh import internals, resources
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.paths import Project, Tree, is_below
from snakemake_executor_plugin_condorssh.pool_storage import PoolStorage
from snakemake_executor_plugin_condorssh.surroundings import Surroundings
from snakemake_executor_plugin_condorssh.undeclared import Search
from snakemake_executor_plugin_condorssh.view import guesses, names
from snakemake_executor_plugin_condorssh.view.earlier_run import EarlierRun
from snakemake_executor_plugin_condorssh.view.gate import JobGate, loaded_folders, may_be_open
from snakemake_executor_plugin_condorssh.view.ledger import stamp
from snakemake_executor_plugin_condorssh.view.lineage import Lineages
from snakemake_executor_plugin_condorssh.view.needs import Needs, expand, has_wildcards, joined
from snakemake_executor_plugin_condorssh.view.refusals import about_loss
from snakemake_executor_plugin_condorssh.view.scan import UNLISTED, is_unlisted, scan
from snakemake_executor_plugin_condorssh.view.sources import Sources

_MOST_OPEN_FOLDERS = 500


class Views:
    """What the views of one run share."""

    def __init__(
        self, workflow: Workflow, project: Project, surroundings: Surroundings, storage: PoolStorage
    ) -> None:
        self.workflow = workflow
        self.project = project
        self.surroundings = surroundings
        self.ledger = surroundings.ledger
        self.needs = Needs()
        self.sources = Sources(workflow, project, surroundings)
        self.lineages = Lineages(workflow, project, storage, self.ledger)
        self.loaded_folders = loaded_folders(workflow, project)
        self.real_path = functools.lru_cache(maxsize=4096)(os.path.realpath)
        # A rule's jobs mostly name the same folders, and each keeps them while it waits.
        self.open_folder = functools.lru_cache(maxsize=4096)(self._open_folder)

    def _open_folder(self, name: str) -> tuple[str, Path] | None:
        """Its path in a task, and on the laptop."""
        folder = self.real_path(name)
        return (folder[1:], Path(folder)) if may_be_open(folder, self.project) else None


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
        self._tries = views.needs.tries(identity)
        self._written = [own[0] for own in map(tree.locate_output, written) if own]
        self.lineage = views.lineages.before(members)
        self._left_out = [
            os.path.abspath(name)
            for member in members
            for name in resources.named_files(member, "leave_out")
        ]
        needs = views.needs.of(identity)
        wildcards = [dict(member.wildcards.items()) for member in members]
        self._files = joined(self._tries.files, expand(needs.files, wildcards))
        self._for_all = expand([one for one in needs.files if not has_wildcards(one)], [{}])
        self._folders = sorted({*self._tries.folders, *expand(needs.folders, wildcards)})
        lost = self.lineage.losses.by_path
        scratch_files = (path for path in expand(needs.overwritten, wildcards) if path in lost)
        self._scratch_files = joined(self._tries.overwritten, scratch_files)
        self._refuse_stale(LaptopFile | Link)

    def needed_python(self) -> list[str]:
        """Their imports decide which packages the job needs."""
        files = [path for path in self._files if path.endswith(".py")]
        if self._tries.gets_all_small_files:
            folders = sorted(set(map(os.path.dirname, files)))
            files += [str(file) for one in folders for file in sorted(Path(one).glob("*.py"))]
        project = self._views.project
        return [
            path
            for path in dict.fromkeys(files)
            if project.config.undeclared_limit
            and os.path.isfile(path)
            and not (names.is_hidden(path, project) or self.is_left_out(path))
        ]

    def finish(self, searches: Sequence[Search], absent: Iterable[str]) -> View:
        """Also takes out of the tree what the searches must not send, and adds the guesses."""
        views, tree = self._views, self._tree
        outlines = self._outlines(searches)
        shadows = {internals.rules.shadow_depth(member.rule) for member in self._members}
        open_folders = self._open_folders(searches) if shadows == {None} else {}
        own, side_files = self._left_last_time(outlines, open_folders)
        gate = JobGate(
            views.project, views.loaded_folders, {one: stamp(one) for one in own | side_files}
        )
        gone = {*absent, *self._written, *self.lineage.losses.deleted}
        gone |= {path for path in views.sources.vanished if not os.path.lexists(f"/{path}")}
        gone |= {path[1:] for path in (*side_files, *self._scratch_files)}
        gone |= {path for one in outlines for path in self._matches_of_left_out(one)}
        self._take_back(gone | {path[1:] for path in own})
        view = View(outlines, gate, frozenset(gone))

        before = set(tree.inputs)
        for path in self._guesses(view, searches):
            if self._may_guess(view, path):
                searches[-1].guess(path)
        # The job may add to what it left the last time, or delete it.
        earlier = {path[1:] for path in own} - gone
        for path in sorted(earlier):
            searches[-1].guess(f"/{path}")
        return replace(
            view,
            outlines=tuple(
                one for one in (self._own_outline(view, searches), *outlines) if one.entries
            ),
            absent=view.absent | (earlier - tree.inputs.keys()),
            guessed=frozenset(tree.inputs.keys() - before),
            renewable=frozenset(earlier & tree.inputs.keys()),
            open_folders=open_folders,
            by_product_bytes=views.project.config.undeclared_limit * MB,
            is_searching=any(search.has_text_search for search in searches),
        )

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
        named = dict.fromkeys(folder for search in searches for folder in search.whole_folders)
        lacking = [
            sources.named(folder)
            for folder in map(self._views.real_path, named)
            if not (self._tree.has_whole(folder[1:]) or _is_whole(sources.outlines, folder[1:]))
        ]
        listed = [sources.listed(tuple(self._folders))] if self._folders else []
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

    def is_left_out(self, path: str) -> bool:
        return any(is_below(path, one) or fnmatch.fnmatchcase(path, one) for one in self._left_out)

    def _matches_of_left_out(self, outline: Outline) -> list[str]:
        paths = outline.paths if self._left_out else ()
        return [path for path in paths if self.is_left_out(f"/{path}")]

    def _take_back(self, gone: set[str]) -> None:
        inputs, losses = self._tree.inputs, self.lineage.losses.by_path
        self._refuse_stale(Link)
        for path in inputs.keys() - self._declared:
            is_file = isinstance(inputs[path], LaptopFile)
            loss = losses.get(f"/{path}")
            if (is_file and (loss or path in gone)) or (loss and loss.how == "deleted"):
                self._tree.remove(path)

    def _guesses(self, view: View, searches: Sequence[Search]) -> Iterator[str]:
        """The most certain first, since they share `undeclared_limit`."""
        yield from self._files
        yield from (path for search in searches for path in search.wishes)
        for path in self._files:
            yield from guesses.companions(view, path)
        for folder in dict.fromkeys(one for search in searches for one in search.result_folders):
            yield from self._results_in(self._views.real_path(folder)[1:])
        yield from guesses.neighbours(view, self._for_all)
        if self._tries.gets_all_small_files:
            yield from guesses.small_files(view, self._files)
            yield from self.needed_python()

    def _results_in(self, folder: str) -> Iterator[str]:
        """A job of many, or one whose inputs have no size yet, names its own folder to write."""
        if names.is_too_general(f"/{folder}", self._views.project):
            return
        is_writing = any(is_below(path, folder) for path in self._written)
        has_wildcards = any(len(member.wildcards) for member in self._members)
        for outline in () if is_writing and has_wildcards else self.lineage.outlines:
            for path in outline.at_or_below(folder):
                entry = outline.entries[path]
                is_small = isinstance(entry, StandIn) and entry.size <= SMALL_FILE_BYTES
                if is_small and not (is_writing and self._views.surroundings.expected(f"/{path}")):
                    yield f"/{path}"

    def _may_guess(self, view: View, path: str) -> bool:
        """Only what the job is sure to find, whatever a node or an old record has named."""
        entry = view.find(path[1:])
        if path[1:] in view.absent or path in self.lineage.losses.by_path:
            return False
        if entry is None:
            return path in self._files and self._views.project.contains(path)
        is_empty = isinstance(entry, StandIn) and not entry.size
        return isinstance(entry, StandIn) and (
            not is_empty or self._views.surroundings.expected(path) is not None
        )

    def _own_outline(self, view: View, searches: Sequence[Search]) -> Outline:
        tree, project = self._tree, self._views.project
        if not view.outlines:
            return Outline({})
        temporary = [path for path in self.lineage.temporary if path[1:] not in tree.inputs]
        entries = scan(project, temporary) if temporary else {}
        # What the rule itself names is no chance find of a tool.
        for path in (path[1:] for search in searches for path in search.withheld):
            if isinstance(entry := view.find(path), StandIn):
                entries[path] = replace(entry, kind="needed")
        used = [path for path, own in tree.inputs.items() if isinstance(own, Folder)]
        used += map(os.path.dirname, (*tree.inputs, *self._written))
        for folder in dict.fromkeys(used):
            entries |= self._on_the_way_to(view, folder)
        return Outline(entries)

    def _on_the_way_to(self, view: View, folder: str) -> dict[str, Outlined]:
        """Below an unlisted folder, one that is made for the job's files lacks its other names."""
        if self._tree.has_whole(folder):
            return {folder: Folder()} if is_unlisted(view.find(folder)) else {}
        passed = []
        while folder and (entry := view.find(folder)) is None:
            passed.append(folder)
            folder = os.path.dirname(folder)
        is_cut = folder and is_unlisted(entry) and "/.snakemake/" not in f"{passed[:1]}/"
        return dict.fromkeys(passed, UNLISTED) if is_cut else {}

    def _open_folders(self, searches: Sequence[Search]) -> dict[str, Path]:
        named = [f"/{os.path.dirname(path)}" for path in self._written]
        named += [folder for search in searches for folder in search.named_folders]
        named += [f"/{os.path.dirname(path)}" for path in sorted(self._declared)]
        some = islice(dict.fromkeys(named), _MOST_OPEN_FOLDERS)
        return dict(filter(None, map(self._views.open_folder, some)))


def _is_whole(outlines: Sequence[Outline], folder: str) -> bool:
    entries = [one.entries[path] for one in outlines for path in one.at_or_below(folder)]
    return bool(entries) and not any(map(is_unlisted, entries))
