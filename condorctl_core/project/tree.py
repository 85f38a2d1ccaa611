"""A job's tree: a copy of the laptop's filesystem that has only what the job uses.

Every file keeps its absolute path below the tree's root, and links on the way to it stay links.
Relative paths, `../` included, then work unchanged, and an absolute one needs ROOT in front.
laptop/slashed.py turns a path into its place in the tree, and back.
"""

import functools
import os
import re
import stat
from collections.abc import Iterable, Set
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.input_files import too_many_files
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.snapshot import MAX_FILES
from condorctl_core.model.task import ROOT, Folder, LaptopFile, Link, Source
from condorctl_core.model.task_paths import top_of
from condorctl_core.project.layout import Project, is_below
from condorctl_core.text import printable

_MAX_LINKS = 40
# Commands name these folders for the node's own files, so they are not redirected as a whole.
_SYSTEM_FOLDER = re.compile(
    r"([A-Z]:)?/|/(etc|opt|var|home|usr|usr/local|usr/share)"
    r"|/(usr/(local/)?)?(s?bin|lib|lib64|include)"
)
_PATH_START = r"(?:(?<![\w.~/})])|(?<=file://)|(?<=\s-[A-Za-z]))"
_PATH_END = r"(?![\w@+-]|\.\w)"


class Tree:
    """The real paths in each of `outdated` count as missing, with all that is below them."""

    def __init__(self, project: Project, *outdated: Set[str]) -> None:
        self.project = project
        self._outdated = [paths for paths in outdated if paths]
        self.inputs: dict[str, Source] = {}
        self.read_in_place: set[str] = set()
        self.workdir = self.place(project.cwd)
        self._redirected = {root for root in project.roots if not _SYSTEM_FOLDER.fullmatch(root)}
        self._rewriting: tuple[re.Pattern[str], dict[str, str]] | None = None
        self._aliases: dict[str, str] = {}
        self._added: set[str] = set()
        self._real_folders: dict[str, str] = {}
        for root in self._redirected:
            self.add_folder(root)

    def has(self, name: str) -> bool:
        """Whether this file, or this folder with all its contents, is sent."""
        return self.real_path(name) in self._added

    def real_path(self, name: str) -> str:
        """Every word of a command is asked about, and most lie in a few folders."""
        name = self.project.joined(name)
        folder, _, base = name.rpartition("/")
        if base in ("", ".", "..") or os.path.islink(name):
            return slashed.realpath(name)
        if folder not in self._real_folders:
            self._real_folders[folder] = slashed.realpath(f"{folder}/").rstrip("/")
        return f"{self._real_folders[folder]}/{base}"

    def has_whole(self, place: str) -> bool:
        """Like `has`, for a path in the tree."""
        return path_of(place) in self._added

    def is_outdated(self, path: str) -> bool:
        return any(top_of(path, paths) for paths in self._outdated)

    def is_old_output(self, path: str) -> bool:
        """Like `is_outdated`, for an absolute path that may pass through links."""
        if not self._outdated:
            return False
        folder, name = os.path.split(path)
        return self.is_outdated(path) or self.is_outdated(f"{slashed.realpath(folder)}/{name}")

    def remove(self, place: str) -> None:
        del self.inputs[place]
        self._added.discard(path_of(place))

    def redirect(self, path: str, alias: str | None = None) -> None:
        """Have commands find this absolute path in the tree, also if they write it as `alias`."""
        is_new = not any(is_below(path, one) for one in self._redirected)
        if alias or is_new:
            self._redirected.add(path)
            self._aliases |= {alias: ROOT + slashed.on_node(path)} if alias else {}
            self._rewriting = None

    def add_input(self, name: str) -> str | None:
        """Send a file or folder. Gives its path in the tree, unless nodes read it in place."""
        if not self._redirect(name := self.project.plain(name)):
            self.read_in_place.add(name)
            return None
        path = self.resolve(name)
        waiting = [path]
        while waiting:
            waiting += self._add(waiting.pop())
            if len(self.inputs) > MAX_FILES:
                raise TaskError(too_many_files(name))
        return self.place(path)

    def add_copy(self, name: str) -> None:
        """Send a file so that it is no link on the node, even if it is one here."""
        name = self.project.plain(name)
        if (located := self.locate_output(name)) and located[1].is_file():
            self.inputs[located[0]] = LaptopFile(located[1])
            self._added.add(slashed.realpath(located[1]))
        else:
            self.add_input(name)

    def add_source(self, name: str, source: Source) -> None:
        """Fill the place of a file with what is not on the laptop."""
        if located := self.locate_output(name):
            self.inputs[located[0]] = source
            self._added.update([slashed.of(located[1]), slashed.realpath(located[1])])

    def add_link(self, spelling: str, path: str, target: str) -> None:
        """Put a link in place of the laptop's file at `path`, which a command spells that way."""
        is_at_home = spelling.startswith(("~", "$"))
        if is_at_home or slashed.isabs(spelling):
            # The command may put the folder on PATH.
            self.redirect(os.path.dirname(path), os.path.dirname(spelling) if is_at_home else None)
        if located := self.locate_output(path if is_at_home else spelling):
            self.inputs[located[0]] = Link(target)

    def add_folder(self, name: str) -> None:
        """Make a folder exist, without its contents."""
        if not self.project.is_in_place(path := self.resolve(name)):
            self.inputs.setdefault(self.place(path), Folder())

    def substitute(self, path: str, instead: str) -> None:
        """Send what lies at `instead`, if anything, in place of what a real path holds."""
        for place in [place for place in self.inputs if is_below(place, self.place(path))]:
            del self.inputs[place]
        waiting = [(path, instead)]
        while waiting:
            path, instead = waiting.pop()
            if os.path.islink(instead):
                self.inputs[self.place(path)] = self._link(os.readlink(instead))
            elif os.path.isdir(instead):
                self.inputs[self.place(path)] = Folder()
                waiting += [(f"{path}/{one}", f"{instead}/{one}") for one in os.listdir(instead)]
            elif os.path.exists(instead):
                self.inputs[self.place(path)] = LaptopFile(Path(instead).absolute())

    def place(self, path: str) -> str:
        """A real path of the laptop as a path in the tree."""
        for folder, place in self.project.moved.items():
            if is_below(path, folder):
                return place + path[len(folder) :]
        # The tree's root itself has no name.
        return place_of(path).lstrip("/") or "root"

    def locate_output(self, name: str) -> tuple[str, Path] | None:
        """An output's path in the tree and on the laptop, unless nodes write it in place."""
        if not self._redirect(name := self.project.plain(name)):
            return None
        folder, base = os.path.split(name.rstrip("/"))
        path = slashed.normpath(slashed.join(self.resolve(folder), base))
        return self.place(path), Path(path)

    def on_node(self, path: str) -> str:
        """How a job spells an absolute path, whether or not anything there is sent."""
        rewritten = self.rewrite(path)
        return (
            ROOT + slashed.on_node(path)
            if rewritten == path and not self.project.is_in_place(path)
            else rewritten
        )

    def rewrite(self, text: str) -> str:
        """Put ROOT before the absolute paths that lie in the tree."""
        if "/" not in text:
            return text
        text = self.project.plain(text)
        if self._rewriting is None:
            self._rewriting = self._rewriting_rules()
        pattern, targets = self._rewriting
        return pattern.sub(lambda match: targets[match[0]], text)

    def _rewriting_rules(self) -> tuple[re.Pattern[str], dict[str, str]]:
        project = self.project
        shared = (prefix.rstrip("/") for prefix in project.config.shared_paths)
        targets = {
            slashed.on_node(path): ROOT + slashed.on_node(path)
            for path in self._redirected
            if not project.is_in_place(path)
        }
        targets |= {path: path for path in shared if path and not project.contains(path)}
        targets |= {path: f"{ROOT}/{place}" for path, place in project.moved.items()}
        targets |= self._aliases
        return _pattern(frozenset(targets)), targets

    def _redirect(self, name: str) -> bool:
        """Have commands find an absolute name, and its neighbours, in the tree."""
        if not slashed.isabs(name):
            return True
        if self.project.is_in_place(name):
            return False
        path = name.rstrip("/")
        above = {path, *slashed.above(path)}
        if above.isdisjoint(self._redirected) and above.isdisjoint(self.project.moved):
            folder = os.path.dirname(path)
            self._redirected.add(path if _SYSTEM_FOLDER.fullmatch(folder) else folder)
            self._rewriting = None
        return True

    def resolve(self, name: str, start: str | None = None, links: int = 0) -> str:
        """The real path. Links and folders that the node must pass on the way are recorded."""
        for cache in self.project.moved:
            if is_below(name, cache):
                return self.resolve(name[len(cache) :].lstrip("/"), cache)
        root = slashed.root_of(name)
        path = root or start or self.project.cwd
        for part in [part for part in name[len(root) :].split("/") if part not in ("", ".")]:
            if part == "..":
                self.inputs.setdefault(self.place(path), Folder())
                path = os.path.dirname(path)
                continue
            folder, path = path, f"{path.rstrip('/')}/{part}"
            if os.path.islink(path) and not (
                self.project.is_in_place(path) or self.is_outdated(path)
            ):
                target = self._add_link(path)
                if links >= _MAX_LINKS:
                    return path
                path = self.resolve(target, folder, links + 1)
        return path

    def _add_link(self, path: str) -> str:
        target = slashed.of(os.readlink(path))
        self.inputs[self.place(path)] = self._link(target)
        return target

    def _link(self, target: str) -> Link:
        in_tree = slashed.isabs(target) and not self.project.is_in_place(target)
        return Link(ROOT + slashed.on_node(target) if in_tree else target)

    def _add(self, path: str) -> Iterable[str]:
        """Record one real path, and give the real paths of what it holds."""
        if system.is_too_long(path):
            raise TaskError(
                f"Cannot read {printable(path)}, since that path is too long for Windows. Move its "
                "folder nearer to the drive's top, or turn on Windows' setting LongPathsEnabled."
            )
        if path in self._added or not os.path.exists(path) or self.is_outdated(path):
            return ()
        self._added.add(path)
        if self.project.is_in_place(path):
            self.inputs[self.place(path)] = Link(path)
            self.read_in_place.add(path)
            return ()
        try:
            mode = os.stat(path).st_mode
            names = os.listdir(path) if stat.S_ISDIR(mode) else None
        except OSError as error:
            raise TaskError(f"Cannot read {printable(path)}: {error.strerror}.") from None
        if names is None:
            self.inputs[self.place(path)] = LaptopFile(Path(path))
            return ()
        self.inputs[self.place(path)] = Folder()
        return [self.resolve(name, path) for name in names if name != ".snakemake"]


@functools.lru_cache(maxsize=64)
def _pattern(paths: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(paths, key=len, reverse=True)
    return re.compile(f"{_PATH_START}(?:{'|'.join(map(re.escape, longest_first))}){_PATH_END}")
