"""Puts the files that a job's text could mean into its tree, each with how sure that is.

The view takes out again all that are not sure (view/choosing.py). They are gathered all the same,
since their links and folders stay, and since the key of a job from 300347a has counted them.
"""

import os
import re
from collections.abc import Callable, Iterable

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.task_paths import top_of
from condorctl_core.node.side_files import SideFiles
from condorctl_core.project import names
from condorctl_core.project.part import Part
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.texts.mentions import Use
from condorctl_core.project.tree import Tree
from condorctl_core.text import starting_with
from condorctl_core.units import MB

MOST_NAMED_FILES = 2000

_INDEX = re.compile(
    r"\.(fai|gzi|bai|crai|csi|tbi|idx|dict|amb|ann|bwt|pac|sa|alt|0123|bwt\.2bit\.\d+|mmi"
    r"|(rev\.)?\d\.(bt2l?|ht2l?|ebwt)|[np](hr|in|sq|db|ot|tf|to|js)|h3[fimp])"
)
# These are looked for only beside a name in the command.
_RARER_INDEX = re.compile(
    r"\.((\w+\.)?(\w*index|\w*idx|dbtype|lookup)|pbi|bgi|ssi|i1[fimp]|dmnd|bwameth\..+"
    r"|(\d+\.)?[np](hr|in|sq|al|og|os|nd|ni|hd|hi))"
)


def is_index(path: str, of: str) -> bool:
    return path.startswith(of) and bool(_INDEX.fullmatch(path[len(of) :]))


class Candidates:
    """By real paths of the laptop: the `uses` of all that were offered, the sizes of those that are
    `added` to the tree, and the `wishes`, which only the view can grant.

    `outside` are the paths beyond the project that the job names.
    """

    def __init__(
        self,
        surroundings: Surroundings,
        tree: Tree,
        part: Part,
        own_files: Iterable[str],
        is_left_out: Callable[[str], bool],
    ) -> None:
        self._part = part
        self._project = tree.project
        self._surroundings = surroundings
        self._tree = tree
        self._own = sorted(map(tree.project.absolute, own_files))
        self._own_side_files = SideFiles(self._own)
        self._count = 0
        self.is_left_out = is_left_out
        self.bytes_left = tree.project.config.undeclared_limit * MB
        self.is_enabled = self.bytes_left > 0 and part.sees_the_project
        self.outside: set[str] = set()
        self.uses: dict[str, Use] = {}
        self.added: dict[str, int] = {}
        self.wishes: list[str] = []

    def note(self, path: str, use: Use) -> None:
        real = self._tree.real_path(path)
        self.uses[real] = max(use, self.uses.get(real, use))

    def wish(self, path: str, use: Use) -> None:
        self.note(path, use)
        self.wishes.append(self._tree.real_path(path))

    def file(self, name: str, use: Use) -> None:
        path = self._project.absolute(name)
        if is_file := os.path.isfile(path) and not self._tree.is_old_output(path):
            self.note(name, use)
        if not self.is_enabled or self._tree.has(path) or self._own_side_files.owner(path):
            return
        if self.is_left_out(path) or self._count >= MOST_NAMED_FILES:
            return
        if path not in self._surroundings.ledger.by_products and self._send(name, self.may_send):
            self._count += 1
        elif is_file:
            self.wish(path, use)

    def prefixed(self, prefix: str, is_likely: bool, use: Use) -> bool:
        """A bare word such as `sort` is taken as a prefix only of index files.

        Gives whether it is no file itself, and others start with it.
        """
        if starting_with(self._own, f"{prefix}."):
            return False
        is_file, found = os.path.isfile(prefix), self._surroundings.with_prefix(f"{prefix}.")
        for path in found:
            # Whether a later step's `a.bam.stats` exists yet must not change this job.
            is_other_output = is_file and self._surroundings.makers.is_output(path)
            if not (is_index(path, prefix) or (is_likely and not is_other_output)):
                continue
            if prefix in self.outside:
                self.outside.add(path)
            if use and (is_index(path, prefix) or _RARER_INDEX.fullmatch(path[len(prefix) :])):
                self.file(path, Use.SURE)
            else:
                self.file(path, Use.NONE if is_file else min(use, Use.LIKELY))
        return bool(found) and not is_file

    def folder(self, path: str, use: Use) -> None:
        found = self.files_in(path)
        if use:
            for file in found:
                self.note(file, Use.LIKELY)
        files = list(filter(self._is_sendable, found))
        if files and sum(sizes := list(map(os.path.getsize, files))) <= self.bytes_left:
            self._count += 1
            for file, size in zip(files, sizes, strict=True):
                self._add(self._project.relative(file), size)

    def files_in(self, folder: str) -> list[str]:
        """None, if there are too many."""
        found = self._surroundings.sources_in(folder, MOST_NAMED_FILES + 1)
        return found if len(found) <= MOST_NAMED_FILES else []

    def part_of_package(self, path: str, use: Use) -> None:
        """These do not count towards the limit."""
        self.note(path, use)
        if not self._tree.has(path):
            self._add(path, size=0)

    def guess(self, path: str) -> None:
        """Send a file that the job has a stand-in for, if the limit allows."""
        # Even a minimal shadow reaches what lies outside the project.
        is_outside = self.bytes_left > 0 and not self._project.contains(path)
        if (self.is_enabled or is_outside) and not self._tree.has(path):
            self._send(path, self._surroundings.may_send)

    def may_send(self, path: str) -> bool:
        """Where a link leads is the view's business."""
        is_named = all(
            self._tree.project.contains(one) or top_of(one, self.outside)
            for one in {path, self._tree.real_path(path)}
        )
        return is_named and self._surroundings.may_send(path)

    def may_leave_for(self, path: str) -> bool:
        project = self._tree.project
        return not (
            project.contains(path)
            or project.is_in_place(path)
            or names.is_too_general(path, project)
            or names.is_hidden(path, project)
            or names.belongs_to_the_machine(path)
            or self.is_left_out(path)
        )

    def _is_sendable(self, path: str) -> bool:
        is_own = self._tree.has(path) or self._own_side_files.owner(path)
        return (
            os.path.isfile(path) and not (is_own or self.is_left_out(path)) and self.may_send(path)
        )

    def _send(self, name: str, is_allowed: Callable[[str], bool]) -> bool:
        path = self._project.absolute(name)
        source = self._surroundings.makers.elsewhere(path, self._part)
        if source is None and not (os.path.isfile(path) and is_allowed(path)):
            return False
        size = os.path.getsize(path) if source is None else getattr(source, "size", 0)
        if size > self.bytes_left:
            return False
        name = self._project.relative(name) if slashed.isabs(name) else name
        if source is None:
            self._add(name, size)
        else:
            self.bytes_left -= size
            self._tree.add_source(name, source)
        return True

    def _add(self, name: str, size: int) -> None:
        self.bytes_left -= size
        if place := self._tree.add_input(name):
            self.added[path_of(place)] = size
