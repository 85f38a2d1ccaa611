"""Plans a root in which the tree's files have the laptop's paths, and the node's have theirs.

The tree itself is that root. So all its folders are on one disk, and whatever a command writes at
a new absolute path is in the tree. Around them, the node's entries are mounted on stubs.
"""

import os
import re
import stat
from collections.abc import Iterable
from functools import cache, cached_property

from condorctl_core.node import files, kernel
from condorctl_core.node.manifest import SETUP_FILE, Outlined, Placement
from condorctl_core.node.root import ROOT
from condorctl_core.node.stand_ins import FOLDER_KINDS
from condorctl_core.node.state import Mount, Mounts, Work

# The node's programs need its own files there.
_SYSTEM = "bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "sys", "usr"
# The node has its own files in these, whatever the tree knows of the laptop's.
_COMMON = re.compile(r"[^/]+|(private/|var/|dev/|usr/(local/)?)[^/]+")
# Beyond that, a folder such as /tmp is full of other jobs' files.
_MOST_TEMPORARY_ENTRIES = 200
_MOST_LINKS = 40


class ClashError(Exception):
    """The tree and the node both need this absolute path."""


def plan(work: Work, placements: Iterable[Placement], outlined: Iterable[Outlined]) -> Mounts:
    return _Planner(work, placements, outlined).plan()


class _Planner:
    """It looks only at what lies outside the working folder, of which most tasks have nothing."""

    def __init__(
        self, work: Work, placements: Iterable[Placement], outlined: Iterable[Outlined]
    ) -> None:
        task = work.task
        assert task.view
        self._work = work
        self._home = task.view.real_home[1:]
        self._shared = [path.strip("/") for path in work.sandbox.job.shared_paths]
        self._mounts: Mounts = {}
        inside = f"{task.workdir}/"

        def outside(paths: Iterable[str]) -> set[str]:
            return {path for path in paths if not path.startswith(inside)}

        known = [one for one in placements if not one.path.startswith(inside)]
        self._links = {one.path: one.source for one in known if one.kind == "link"}
        self._contents = {one.path for one in known if one.kind not in ("link", "folder")}
        self._contents |= outside((*task.outputs, *task.logs, *task.transient))
        whole = {one.path for one in known if one.kind == "folder"} | outside(task.folders)
        for entry in (one for one in outlined if not one.path.startswith(inside)):
            if entry.kind in FOLDER_KINDS:
                whole.add(entry.path)
            elif entry.kind == "link":
                self._links[entry.path] = entry.detail
        self._taken = {*outside(work.given), *self._contents, *whole, ".tmp", self._home}
        self._folders = files.with_parents(
            {*whole, self._home, *(path.rpartition("/")[0] for path in self._taken)}
        )
        self._taken |= self._folders | outside((*task.view.absent, *task.checkpoint_paths))
        # A node may have a folder of the same name, or even the very folder, with old outputs.
        above = files.with_parents([task.workdir, self._home])
        self._closed = {path for path in whole - above if not _COMMON.fullmatch(path)}
        self._closed |= {task.workdir, *self._shared}

    def plan(self) -> Mounts:
        self._refuse_clashes()
        self._merge("", "")
        scratch = self._work.sandbox.folder
        # No folder of the tree may hide these.
        for source in sorted({scratch, *(f"/{path}" for path in self._shared)}):
            place = self._resolved(source[1:])
            if not files.top_of(place, self._mounts) and os.path.exists(source):
                self._mounts[place] = Mount("folder" if os.path.isdir(source) else "file", source)
        if (place := self._resolved(scratch[1:])) in self._folders:
            self._put_into_scratch(place)
        return self._mounts

    def _refuse_clashes(self) -> None:
        workdir = self._work.task.workdir
        if workdir in ("opt", "var") or (_is_of_the_system(workdir) and _COMMON.fullmatch(workdir)):
            raise ClashError(f"/{workdir}")
        for path in filter(_is_of_the_system, self._taken - self._folders):
            if os.path.lexists(f"/{path}"):
                raise ClashError(f"/{path}")
        for shared in self._shared:
            is_in_project = not shared or files.is_at_or_below(shared, [workdir])
            covered = (files.is_at_or_below(path, [shared]) for path in (workdir, *self._contents))
            if is_in_project or any(covered):
                raise ClashError(f"/{shared}")

    def _merge(self, source: str, place: str) -> None:
        """Gives a folder of the tree those entries of the node's folder that it lacks."""
        for name, mount in self._entries_of(source, place).items():
            path = f"{place}/{name}" if place else name
            if path not in self._taken:
                self._mounts.setdefault(path, mount)
            elif path in self._folders or path in self._links:
                real = self._resolved(path)
                is_open = not files.top_of(real, self._closed)
                is_folder = real in self._folders or real not in self._taken
                is_scratch = f"{source}/{name}" == self._work.sandbox.folder
                if is_open and is_folder and not is_scratch and os.path.isdir(f"{source}/{name}"):
                    self._merge(f"{source}/{name}", real)

    def _entries_of(self, source: str, place: str) -> dict[str, Mount]:
        entries, is_complete = _listing(source)
        names = []
        if not is_complete:
            names += [
                os.path.basename(one) for one in self._folders if os.path.dirname(one) == place
            ]
        if place and place == self._home:
            # Tools would take the settings and packages of the node's account for the user's.
            entries = {name: one for name, one in entries.items() if not name.startswith(".")}
        elif is_complete:
            return entries
        names += re.findall(rf"(?<![\w/]){re.escape(source)}/([\w.@+-]+)", self._texts)
        named = {name: _mount_of(f"{source}/{name}") for name in sorted({*names} - {".", ".."})}
        return entries | {name: mount for name, mount in named.items() if mount}

    @cached_property
    def _texts(self) -> str:
        """Those that may name the node's own files."""
        work = self._work
        commands = [command for stage in work.task.stages for command in stage]
        texts = [*work.sandbox.tools.environment.values(), *(one.script for one in commands)]
        texts += [step.value for command in commands for step in command.steps]
        if os.path.exists(SETUP_FILE):
            texts.append(os.fsdecode(files.read(SETUP_FILE)))
        return "\n".join(texts)

    def _resolved(self, path: str) -> str:
        """A Mac's /var is a link, and the node's /var must then go where that leads."""
        for _ in range(_MOST_LINKS):
            link = files.top_of(path, self._links)
            if not link or self._links[link] == f"/{link}":
                break
            target = os.path.join("/", os.path.dirname(link), self._links[link].removeprefix(ROOT))
            path = os.path.normpath(target + path[len(link) :])[1:]
        return path

    def _put_into_scratch(self, place: str) -> None:
        """In a container the scratch folder may be /srv, and the project may lie below that."""
        work = self._work
        if files.is_at_or_below(place, [work.task.workdir]):
            return
        for path in sorted(path for path in self._taken if os.path.dirname(path) == place):
            name = os.path.basename(path)
            is_free = not os.path.lexists(name) or (os.path.isdir(name) and not os.listdir(name))
            if path not in self._folders or not is_free:
                raise ClashError(f"/{path}")
            self._mounts[path] = Mount("folder", work.path(path))


def _is_of_the_system(path: str) -> bool:
    return path.partition("/")[0] in _SYSTEM and not path.startswith("dev/shm/")


@cache
def _listing(folder: str) -> tuple[dict[str, Mount], bool]:
    """With whether that is all that a job could find in it."""
    try:
        # Looking at each entry of an automounter's folder would mount them all.
        if kernel.is_an_automounters(f"{folder}/"):
            return {}, False
        names = os.listdir(f"{folder}/")
        if len(names) > _MOST_TEMPORARY_ENTRIES and os.stat(f"{folder}/").st_mode & stat.S_ISVTX:
            return {}, False
    except OSError:
        return {}, False
    found = {name: _mount_of(f"{folder}/{name}") for name in sorted(names)}
    return {name: mount for name, mount in found.items() if mount}, True


def _mount_of(path: str) -> Mount | None:
    if not (status := files.status_of(path)):
        return None
    if stat.S_ISLNK(status.st_mode):
        return Mount("link", os.readlink(path))
    return Mount("folder" if stat.S_ISDIR(status.st_mode) else "file", path)
