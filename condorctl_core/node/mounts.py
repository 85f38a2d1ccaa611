"""Plans a root in which the tree's files have the laptop's paths, and the node's have theirs.

The tree itself is that root. So all its folders are on one disk, and whatever a command writes at
a new absolute path is in the tree. Around them, the node's entries are mounted on stubs.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from condorctl_core.node import files, kernel
from condorctl_core.node.manifest import SETUP_FILE, Outlined, Placement
from condorctl_core.node.root import ROOT
from condorctl_core.node.stand_ins import FOLDER_KINDS
from condorctl_core.node.state import Mount, Mounts, Work

# The node's programs need its own files there.
_SYSTEM = "bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "sys", "usr"
# An input may take the place of a node's file there.
_SYSTEMS_DATA = "usr/share/", "usr/local/share/"
_NODES_VARIABLES = "PATH", "LD_LIBRARY_PATH", "X509_USER_PROXY", "BEARER_TOKEN_FILE"
# The node has its own files in these, whatever the tree knows of the laptop's.
_COMMON = re.compile(r"[^/]+|(private/|var/|dev/|usr/(local/)?)[^/]+")
# Beyond that, a folder such as /tmp is full of other jobs' files.
_MOST_TEMPORARY_ENTRIES = 200
_MOST_LINKS = 40


class ClashError(Exception):
    """The tree and the node both need this absolute path."""


def plan(work: Work, placements: Iterable[Placement], outlined: Iterable[Outlined]) -> Mounts:
    return _Planner(work, placements, outlined).plan()


def is_shared(work: Work, path: str) -> bool:
    """Whether this path of the tree is left to the node. The project and the way to it are not."""
    workdir = work.task.workdir
    if files.is_at_or_below(path, [workdir]) or files.is_at_or_below(workdir, [path]):
        return False
    return files.is_at_or_below(
        f"/{path}", [top.rstrip("/") for top in work.sandbox.job.shared_paths]
    )


class _Planner:
    """It looks only at what lies outside the working folder, of which most tasks have nothing."""

    def __init__(
        self, work: Work, placements: Iterable[Placement], outlined: Iterable[Outlined]
    ) -> None:
        task = work.task
        assert task.view
        self._work = work
        self._home = task.view.real_home[1:]
        shared = [path.strip("/") for path in work.sandbox.job.shared_paths]
        self._around = [
            top for top in shared if not top or files.is_at_or_below(task.workdir, [top])
        ]
        self._within = [top for top in shared if files.is_at_or_below(top, [task.workdir])]
        self._shared = [top for top in shared if top not in (*self._around, *self._within)]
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
        self._taken |= outside(_new_places_in_variables(work))
        self._folders = files.with_parents(
            {*whole, self._home, *(path.rpartition("/")[0] for path in self._taken)}
        )
        self._taken |= self._folders | outside((*task.view.absent, *task.checkpoint_paths))
        # A node may have a folder of the same name, or even the very folder, with old outputs.
        above = files.with_parents([task.workdir, self._home])
        self._closed = {path for path in whole - above if not _COMMON.fullmatch(path)}
        self._closed |= {task.workdir, *self._shared}
        if self._around:
            self._taken = {path for path in self._taken if not is_shared(work, path)}
            self._folders &= self._taken

    def plan(self) -> Mounts:
        self._refuse_clashes()
        self._refuse_shared_clashes()
        self._merge("", "")
        self._refuse_to_hide()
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
        if f"/{workdir}" == self._work.sandbox.folder:
            raise ClashError(f"/{workdir}")
        for path in filter(_is_of_the_system, self._taken - self._folders):
            is_data = path in self._contents and path.startswith(_SYSTEMS_DATA)
            if os.path.lexists(f"/{path}") and not is_data:
                raise ClashError(f"/{path}")

    def _refuse_shared_clashes(self) -> None:
        # Commands then use the very project by its absolute paths, and its copy by relative ones.
        if self._work.sandbox.job.is_project_shared and (self._around or self._within):
            raise ClashError(f"/{[*self._around, *self._within][0]}")
        for path in self._contents:
            if is_shared(self._work, path):
                raise ClashError(f"/{path}")
        if self._around:
            for path in self._written_in_place():
                if os.path.dirname(path) in self._folders:
                    raise ClashError(f"/{path}")

    def _written_in_place(self) -> Iterator[str]:
        """Of the shared paths that it names, those that would be new in a folder of the tree."""
        work = self._work
        for command in (command for stage in work.task.stages for command in stage):
            for path in command.written_in_place:
                while not os.path.isdir(folder := os.path.dirname(path.rstrip("/"))):
                    path = folder
                yield path.strip("/")
        for folder in files.with_parents([os.path.dirname(work.task.workdir)]):
            if os.access(f"/{folder}", os.W_OK):
                for path in (f"{folder}/{name}" for name in self._named_in(f"/{folder}")):
                    if is_shared(work, path) and not os.path.lexists(f"/{path}"):
                        yield path

    def _refuse_to_hide(self) -> None:
        """A node may have its software or a token where the laptop has the project."""
        work = self._work
        variables = [work.sandbox.tools.environment.get(name, "") for name in _NODES_VARIABLES]
        for path in re.findall(r"(?<![\w/~}])/[\w./@+-]+", "\n".join([*variables, _job_setup()])):
            top = files.top_of(os.path.dirname(path[1:]), self._closed)
            is_mounted = top in self._shared or files.is_at_or_below(path, [work.sandbox.folder])
            if top and not is_mounted and os.path.exists(path):
                raise ClashError(path)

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
        names += self._named_in(source)
        named = {name: _mount_of(f"{source}/{name}") for name in sorted({*names} - {".", ".."})}
        return entries | {name: mount for name, mount in named.items() if mount}

    def _named_in(self, folder: str) -> list[str]:
        return re.findall(rf"(?<![\w/]){re.escape(folder)}/([\w.@+-]+)", self._texts)

    @cached_property
    def _texts(self) -> str:
        """Those that may name the node's own files."""
        work = self._work
        commands = [command for stage in work.task.stages for command in stage]
        texts = [*work.sandbox.tools.environment.values(), *(one.script for one in commands)]
        texts += [step.value for command in commands for step in command.steps]
        texts += [one.source for one in work.task.inputs if one.kind in ("link", "shared link")]
        return "\n".join([*texts, _job_setup()])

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


def _new_places_in_variables(work: Work) -> Iterator[str]:
    """A tool may make its cache there, which it could not in a folder of the node."""
    for command in (command for stage in work.task.stages for command in stage):
        for value in (step.value for step in command.steps if step.value.startswith(f"{ROOT}/")):
            path = os.path.normpath(value.removeprefix(ROOT))
            if ROOT not in path and not os.path.lexists(path) and not is_shared(work, path[1:]):
                yield path[1:]


@cache
def _job_setup() -> str:
    return os.fsdecode(files.read(SETUP_FILE)) if os.path.exists(SETUP_FILE) else ""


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
