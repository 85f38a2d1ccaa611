"""Outlines folders of the laptop, the nearest names first."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.task import Folder, Link, Outlined, StandIn, View
from condorctl_core.model.task_paths import MAX_DEPTH
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.outlines import CACHES, STAND_IN_TEXT
from condorctl_core.project.tree import Tree
from condorctl_core.software.texts import credentials

MOST_STAND_INS = 3000
# For folders that a job is known to list.
MOST_LISTED = 50_000

UNLISTED = StandIn(0, is_folder=True)
# Python lists the working folder for its imports, so that cannot be a reason to fail.
UNLISTED_TOP = StandIn(0, is_folder=True, kind="optional")
# A folder above the project. It is there to show a listing, and opens up nothing below it.
UNLISTED_ABOVE = StandIn(0, 0o755, is_folder=True)
UNKNOWN_FILE = StandIn(len(STAND_IN_TEXT))

# Finding that a folder is too large takes time too.
_READS_FOR_EACH_NAME = 10


def scan(
    project: Project,
    tops: Iterable[str],
    is_left_out: Callable[[str], bool] = lambda _: False,
    most: int = MOST_STAND_INS,
) -> dict[str, Outlined]:
    """By paths in the tree. A folder has all its names, or is an unlisted stand-in."""
    return _Scan(project, is_left_out, most).of(tops)


def scan_above(
    project: Project, folder: str, is_in_flux: Callable[[str], bool]
) -> dict[str, Outlined]:
    """Of a folder above the project, without the project and the home folder's hidden files."""
    if names.is_for_all_users(folder):
        return {place_of(folder): UNLISTED_ABOVE}
    hidden_at_home = slashed.realpath(slashed.home()) + "/."

    def is_left_out(path: str) -> bool:
        is_private = path.startswith(hidden_at_home) and names.is_hidden(path, project)
        is_elsewhere = project.contains(path) or names.belongs_to_the_machine(path)
        return is_private or is_elsewhere or is_in_flux(path)

    found = scan(project, [folder], is_left_out)
    if is_unlisted(found.get(place_of(folder))):
        return scan(project, [folder], is_left_out, MOST_LISTED)
    return found


def is_unlisted(entry: Outlined | None) -> bool:
    return isinstance(entry, StandIn) and entry.is_folder


def cuts_off(entry: Outlined | None) -> bool:
    """Whether the files below it count as the job's to read, although they have no stand-ins."""
    return is_unlisted(entry) and entry != UNLISTED_ABOVE


def is_cut_off(view: View, place: str) -> bool:
    """Whether it lies below a folder whose names the view lacks."""
    folder = place
    while folder and view.find(folder) is None:
        folder = os.path.dirname(folder)
    return folder != place and cuts_off(view.find(folder))


def stand_in(path: str, status: os.stat_result, project: Project) -> StandIn:
    mode, size = system.mode_of(status), status.st_size
    if not size or not (names.is_hidden(path, project) or credentials.has_a_credentials_name(path)):
        return StandIn(size, mode, status.st_mtime)
    if names.is_settings(path):
        # With all of its text, it is a comment to the tool.
        return StandIn(len(STAND_IN_TEXT), mode, status.st_mtime, "optional")
    return StandIn(size, mode, status.st_mtime, "private")


class _Scan:
    def __init__(self, project: Project, is_left_out: Callable[[str], bool], most: int) -> None:
        self._project = project
        self._is_left_out = is_left_out
        self._room = most
        self._reads_left = _READS_FOR_EACH_NAME * most
        self._entries: dict[str, Outlined] = {}
        self._near: deque[str] = deque()
        self._far: deque[str] = deque()
        # It records the links on the way to a path.
        self._tree = Tree(project)

    def of(self, tops: Iterable[str]) -> dict[str, Outlined]:
        for path in tops:
            self._add(path, self._near)
        while waiting := self._near or self._far:
            self._list(waiting.popleft(), waiting)
        links = self._tree.inputs.items()
        return self._entries | {path: link for path, link in links if isinstance(link, Link)}

    def _list(self, folder: str, waiting: deque[str]) -> None:
        most = min(self._room, self._reads_left)
        found: list[str] = []
        with suppress(OSError), os.scandir(folder) as listing:
            found = [slashed.of(entry.path) for entry in islice(listing, most + 1)]
        self._reads_left = max(0, self._reads_left - len(found))
        if len(found) > most or folder.count("/") >= MAX_DEPTH - 1:
            is_top = folder in self._project.roots or names.is_hidden(folder, self._project)
            self._entries[self._tree.place(folder)] = UNLISTED_TOP if is_top else UNLISTED
            return
        self._room -= len(found)
        is_for_all = names.holds_the_home_folder(folder) or names.is_above(folder, self._project)
        for path in sorted(found):
            if CACHES.search(path, len(folder)):
                continue
            if is_for_all and self._is_of_no_project(path):
                self._entries[self._tree.place(path)] = UNLISTED
            else:
                self._add(path, waiting)

    def _is_of_no_project(self, path: str) -> bool:
        """As ~/.mozilla, or a colleague's folder in /tmp. Even the names in there are private."""
        if path in self._project.roots or self._is_left_out(path) or names.is_tooling(path):
            return False
        if names.is_above(path, self._project):
            return False
        with suppress(OSError):
            status = os.lstat(path)
            is_private = names.is_hidden(path, self._project) or status.st_uid != system.user_id()
            return stat.S_ISDIR(status.st_mode) and is_private
        return False

    def _add(self, path: str, waiting: deque[str]) -> None:
        if (place := self._tree.place(path)) in self._entries or self._is_left_out(path):
            return
        try:
            status = os.lstat(path)
        except OSError:
            if system.is_too_long(path):
                # A job that lists its folder must not go on without it.
                self._entries[place] = UNKNOWN_FILE
            return
        if stat.S_ISREG(status.st_mode):
            self._entries[place] = stand_in(path, status, self._project)
        elif stat.S_ISLNK(status.st_mode):
            self._follow(path)
        elif stat.S_ISDIR(status.st_mode) and (
            path in self._project.roots or not names.is_tooling(path)
        ):
            self._entries[place] = Folder(status.st_mtime)
            (self._far if names.is_hidden(path, self._project) else waiting).append(path)

    def _follow(self, link: str) -> None:
        target = self._tree.resolve(link)
        if self._project.is_in_place(target):
            self._tree.add_input(self._project.relative(link))
        elif not os.path.islink(target):
            self._add(target, self._far)
