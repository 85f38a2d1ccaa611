"""Outlines what some names lead to, as far as the project's own outline lacks it."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Folder, Link, Outline, Outlined, StandIn
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.outlines import CACHES
from condorctl_core.project.scan import (
    MOST_LISTED,
    MOST_STAND_INS,
    UNLISTED,
    UNLISTED_ABOVE,
    is_unlisted,
    scan,
    stand_in,
)
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.texts.spellings import expanded
from condorctl_core.project.tree import Tree
from condorctl_core.text import starting_with
from condorctl_core.units import MB

_MOST_NEIGHBOURS = 500
_MOST_WITH_A_PREFIX = 200
_MOST_FURTHER_DOWN = 20_000
_COMPUTED_REST = re.compile(r"[$*?%].*", re.DOTALL)
_FROM_A_GLOB_ON = re.compile(r"/[^/]*[*?[].*", re.DOTALL)
# Naming one of these says nothing about which tool's files are meant.
_FOR_ALL_TOOLS = re.compile(r".*/\.(config|local(/share|/state)?|cache(/.*)?|[^/]+/bin)")


@dataclass
class Targets:
    """By paths of the laptop, which may pass through links.

    One of the `open_ended` folders holds names that a text computes. The folders `above` the
    project are by their real paths.
    """

    files: dict[str, None] = field(default_factory=dict)
    folders: dict[str, None] = field(default_factory=dict)
    open_ended: dict[str, None] = field(default_factory=dict)
    above: dict[str, None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.files) + len(self.folders) + len(self.open_ended) + len(self.above)


class Reach:
    """For one reading of the project, which gave the `shared` outlines."""

    def __init__(
        self, project: Project, surroundings: Surroundings, shared: Sequence[Outline]
    ) -> None:
        self._project = project
        self._surroundings = surroundings
        self._shared: dict[str, Outlined] = {}
        for outline in reversed(shared):
            self._shared |= outline.entries
        self.unlisted = sorted(path for path, entry in self._shared.items() if is_unlisted(entry))
        self._is_open: dict[str, bool] = {}
        self._of_folders: dict[tuple[tuple[str, ...], int], Outline] = {}
        self._of_neighbours: dict[tuple[str, ...], Outline] = {}
        self._cut_off_below = cache(self._find_cut_off_below)
        self._rest_of = cache(self._scan_rest_of)
        self._tree = Tree(project)
        self._above = {
            folder: Outline({place_of(folder): UNLISTED_ABOVE})
            for root in project.roots
            for folder in slashed.above(slashed.realpath(root))[:-1]
            if names.is_above(folder, project) and self._may_enter(folder)
            if place_of(folder) not in self._shared
        }

    def has_all_names_in(self, folder: str) -> bool:
        return isinstance(self._shared.get(place_of(folder)), Folder)

    def targets(self, spellings: Iterable[str], bases: Sequence[str]) -> Targets:
        """`bases` are the folders at which a relative name may start."""
        targets = Targets()
        for spelling in dict.fromkeys(spellings):
            name = expanded(spelling, self._project.cwd)
            is_absolute = bool(slashed.root_of(name))
            if is_absolute or name.startswith(".."):
                targets.above |= self.folders_above([spelling], bases)
            if not name.strip("./"):
                continue
            first, slash, _ = name.partition("/")
            for base in bases[:1] if is_absolute else dict.fromkeys(bases):
                # Most words of most texts are no names, and end here.
                if is_absolute or os.path.lexists(f"{base}/{first}") or (slash and "*" in first):
                    self._look_at(slashed.join(base, name), bool(slash), targets)
        return targets

    def folders_above(self, spellings: Iterable[str], bases: Sequence[str]) -> dict[str, None]:
        """Those that these name, or have a glob in. Tools list the others to find a project's top.

        By its full name, a folder such as /tmp is the node's.
        """
        found: dict[str, None] = {}
        for spelling in spellings:
            name = _FROM_A_GLOB_ON.sub("", expanded(spelling, self._project.cwd))
            for folder in (slashed.normpath(slashed.join(base, name)) for base in bases if name):
                if folder in self._above and (".." in name or not names.is_for_all_users(folder)):
                    found[folder] = None
        return found

    def _look_at(self, path: str, may_be_a_start: bool, targets: Targets) -> None:
        plain = slashed.normpath(path)
        known = self._shared.get(place_of(plain))
        is_there = known.kind == "needed" if isinstance(known, StandIn) else known == Folder()
        if is_unlisted(known) or (known and self._cut_off_below(plain)):
            targets.open_ended[plain] = None
        elif is_there or not self._may_enter(os.path.dirname(plain)):
            return
        elif os.path.isdir(path):
            targets.folders[path] = None
        elif os.path.lexists(path):
            targets.files[path] = None
        elif may_be_a_start:
            self._look_for_matches(plain, targets)

    def _look_for_matches(self, path: str, targets: Targets) -> None:
        """It may be a glob, a prefix, or a new name in a folder that exists."""
        fixed = _COMPUTED_REST.sub("", path)
        folder = os.path.dirname(fixed)
        if self.has_all_names_in(folder):
            if not fixed[-1].isalnum() and self._cut_off_below(folder):
                targets.open_ended[folder] = None
            return
        if not os.path.isdir(folder):
            return
        is_general = names.is_too_general(folder, self._project)
        matches: Iterable[str] = []
        if is_general and fixed.endswith("/."):
            return
        if fixed != path and not is_general:
            targets.open_ended[folder] = None
        if "*" in path or "?" in path:
            is_in_every_folder = fixed.endswith("/") and "/" in path[len(fixed) :]
            is_own = folder in self._above and not names.holds_the_home_folder(folder)
            if is_own or not (is_general and is_in_every_folder):
                matches = map(slashed.of, islice(glob.iglob(path), MOST_STAND_INS))
        elif not fixed.endswith("/"):
            longer = self._surroundings.with_prefix(fixed)
            if fixed == path and fixed[-1].isalnum():
                longer = [one for one in longer if one.startswith((".", "_", "-"), len(fixed))]
            matches = longer[:_MOST_WITH_A_PREFIX]
        targets.files |= dict.fromkeys(matches)

    def outlines(self, targets: Targets, tests_names: bool) -> list[Outline]:
        """A job that `tests_names` gets far more of a folder, since no node sees such a test."""
        folders = [*targets.folders, *targets.open_ended]
        outline = self._of_paths([*targets.files, *folders], are_named=True)
        whole = dict.fromkeys(map(self._tree.real_path, folders))
        tops = tuple(folder for folder in whole if self._is_worth_a_scan(folder, tests_names))
        most = MOST_LISTED if tests_names else MOST_STAND_INS + 10 * len(tops)
        if (tops, most) not in self._of_folders:
            self._of_folders[tops, most] = self._scan(tops, most)
        above = (self._above[folder] for folder in targets.above)
        rests = [self._rest_of(folder) for folder in whole if tests_names]
        found = self._of_folders[tops, most], *rests, outline, *above
        return [one for one in found if one.entries]

    def beside(self, targets: Targets) -> list[Outline]:
        """A job may make one name of another, as that of an index or of a second read."""
        folders = tuple(dict.fromkeys(map(os.path.dirname, islice(targets.files, MOST_STAND_INS))))
        if folders not in self._of_neighbours:
            self._of_neighbours[folders] = self._of_paths(self._neighbours(folders), False)
        indexes = (
            path
            for file in targets.files
            for path in self._surroundings.with_prefix(f"{os.path.splitext(file)[0]}.")
            if path not in targets.files and not names.is_hidden(path, self._project)
        )
        shared = self._of_neighbours[folders]
        others = [path for path in indexes if place_of(path) not in shared.entries]
        return [one for one in (shared, self._of_paths(others, False)) if one.entries]

    def _neighbours(self, folders: Iterable[str]) -> list[str]:
        found: list[str] = []
        for folder in map(self._tree.real_path, folders):
            room = _MOST_NEIGHBOURS - len(found)
            if self._is_worth_a_scan(folder, False) and not names.is_hidden(folder, self._project):
                with suppress(OSError), os.scandir(folder) as listing:
                    paths = [slashed.of(entry.path) for entry in islice(listing, room + 1)]
                    if len(paths) <= room:
                        found += paths
        return found

    def _is_worth_a_scan(self, folder: str, tests_names: bool) -> bool:
        if self._surroundings.makers.holds_outputs(folder) or not self._may_show(folder):
            return False
        if known := self._shared.get(place_of(folder)):
            return tests_names and is_unlisted(known)
        is_for_tools = names.is_hidden(folder, self._project) and _FOR_ALL_TOOLS.fullmatch(folder)
        return not (is_for_tools or names.is_too_general(folder, self._project))

    def _find_cut_off_below(self, folder: str) -> list[str]:
        """The folders whose names the project's outline had no room for."""
        below = starting_with(self.unlisted, f"{place_of(folder)}/")
        if not below or names.is_too_general(folder, self._project):
            return []
        visible = (one for one in map(path_of, below) if not names.is_hidden(one, self._project))
        return [one for one in visible if self._is_worth_a_scan(one, tests_names=True)]

    def _scan_rest_of(self, folder: str) -> Outline:
        """Only a part of a huge folder would cost each job time, and settle nothing."""
        outline = self._scan(self._cut_off_below(folder), _MOST_FURTHER_DOWN)
        return Outline({}) if any(map(is_unlisted, outline.entries.values())) else outline

    def _scan(self, tops: Sequence[str], most: int) -> Outline:
        if not tops:
            return Outline({})
        makers = self._surroundings.makers
        entries = scan(
            self._project, tops, lambda one: makers.is_in_flux(one) or self._is_nodes(one), most
        )
        return Outline(entries if self._fits(entries) else {})

    def _of_paths(self, paths: Iterable[str], are_named: bool) -> Outline:
        """Each folder on the way is unlisted, so that it shows if the job wants its other names."""
        entries: dict[str, Outlined] = {}
        # It records the links on the way to a path.
        tree, real_folders = Tree(self._project), dict[str, str]()
        for path in paths:
            real = self._tree.real_path(path)
            if not self._may_show(real):
                continue
            if (folder := os.path.dirname(path)) not in real_folders:
                real_folders[folder] = tree.resolve(folder)
            if real != slashed.join(real_folders[folder], os.path.basename(path)):
                tree.resolve(path)
            if entry := self._entry(real, are_named):
                entries[place_of(real)] = entry
        for place, source in tree.inputs.items():
            if isinstance(source, Link) and place not in self._shared:
                entries[place] = source
        for folder in {os.path.dirname(path_of(place)) for place in entries}:
            entries |= {place_of(above): UNLISTED for above in self._unknown_from(folder)}
        return Outline(entries if self._fits(entries) else {})

    def _entry(self, path: str, is_named: bool) -> Outlined | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        if stat.S_ISDIR(status.st_mode):
            return UNLISTED if any(self._unknown_from(path)) else None
        if not stat.S_ISREG(status.st_mode):
            return None
        entry = stand_in(path, status, self._project)
        if is_named and entry.kind != "needed":
            # What the user has named is no chance find of a tool.
            return replace(entry, kind="needed")
        return None if place_of(path) in self._shared else entry

    def _unknown_from(self, folder: str) -> Iterator[str]:
        """It and those above it. Tools may list hidden folders, and those that all users share."""
        while place_of(folder) not in self._shared and not names.is_too_general(
            folder, self._project
        ):
            if names.is_hidden(folder, self._project) or self._is_nodes(folder):
                return
            if self._surroundings.makers.holds_outputs(folder):
                # A job sees there what its ancestors have left.
                return
            yield folder
            folder = os.path.dirname(folder)

    def _may_show(self, real: str) -> bool:
        if not self._may_enter(os.path.dirname(real)) or self._project.is_in_place(real):
            return False
        if os.path.isdir(real) and not self._may_enter(real):
            return False
        # The project itself may lie in a cache folder.
        if self._project.contains(real) and CACHES.search(real.removeprefix(self._project.cwd)):
            return False
        return self._surroundings.makers.is_settled(real)

    def _is_nodes(self, path: str) -> bool:
        return not self._may_enter(path if os.path.isdir(path) else os.path.dirname(path))

    def _may_enter(self, folder: str) -> bool:
        """Nodes have their own system and software, and reach `shared_paths` by themselves."""
        if folder not in self._is_open:
            if self._project.contains(folder):
                is_open = folder in self._project.roots or (
                    self._may_enter(os.path.dirname(folder)) and not names.is_tooling(folder)
                )
            else:
                is_open = not names.belongs_to_the_machine(folder)
            self._is_open[folder] = is_open and not self._project.is_in_place(folder)
        return self._is_open[folder]

    def _fits(self, entries: dict[str, Outlined]) -> bool:
        """On the access point, what is too large to send may well be shared with the nodes."""
        config = self._project.config
        sizes = (
            entry.size
            for place, entry in entries.items()
            if isinstance(entry, StandIn) and not self._project.contains(path_of(place))
        )
        return config.transport != "local" or sum(sizes) <= config.undeclared_limit * MB
