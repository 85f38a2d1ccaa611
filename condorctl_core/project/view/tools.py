"""Tells a task which programs the laptop has, and what git would say there."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.files import text_of
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Folder, LaptopPrograms, Outline, StandIn, View
from condorctl_core.node.laptop_tools import Checkout, Git
from condorctl_core.project.checkouts import Checkouts
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.scan import UNLISTED
from condorctl_core.project.texts.git_calls import GitCalls, git_calls_in
from condorctl_core.project.texts.search import Search
from condorctl_core.software import laptop
from condorctl_core.software.texts.commands import (
    in_script,
    is_basic,
    names_in_shell,
    optional_programs,
)
from condorctl_core.text import frozen
from condorctl_core.units import MB

# Scripts call these for their logs. What they print is never the same on a node.
_ONLY_INFORM = frozenset(
    {"clear", "free", "hostname", "lsb_release", "lscpu", "nvidia-smi", "ps", "tput", "uptime"}
)
_MOST_CHECKOUTS = 5
# A program elsewhere has a stand-in, like any file.
_SYSTEM_PROGRAM = re.compile(r"(?<![\w./}-])(?:/usr|/opt|/snap|/s?bin)/[\w./+-]+", re.ASCII)


class _Script(NamedTuple):
    """It may call the programs of `names` and `paths`, and can do without the `optional` ones."""

    git: GitCalls = GitCalls()
    names: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()
    paths: frozenset[str] = frozenset()


class Tools:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._checkouts = Checkouts()
        self._tops_in: WeakKeyDictionary[Outline, set[str]] = WeakKeyDictionary()

    def add_to(
        self,
        view: View,
        texts: Sequence[str],
        searches: Sequence[Search],
        left_out: Iterable[str],
        has_image: bool,
    ) -> View:
        """`texts` are the task's commands, and the code that is in no file.

        In an image that the user has chosen, a local job has none of the laptop's programs either.
        """
        scripts = list(map(_in_file, {path for search in searches for path in search.found.code}))
        names = set[str]().union(*map(names_in_shell, texts), *(script.names for script in scripts))
        left_out = set(left_out)
        if not left_out & {"git", ".git"}:
            params = [param.text for search in searches for param in search.found.params]
            found = [*map(git_calls_in, (*texts, *params)), *(script.git for script in scripts)]
            if "make" in names:
                found.append(_in_makefile(f"{self._project.cwd}/Makefile"))
            view = self._with_git(view, reduce(or_, found, GitCalls()), texts, left_out)
        if has_image:
            return view
        spared = _ONLY_INFORM.union(left_out, *map(optional_programs, texts))
        spared = spared.union(*(script.optional for script in scripts))
        programs = laptop.program_names()
        wanted = (name for name in (names & programs) - spared - {"git"} if not is_basic(name))
        if not view.git:
            spared |= {"git"}
        paths = set[str]().union(*map(_SYSTEM_PROGRAM.findall, texts))
        paths = paths.union(*(script.paths for script in scripts))
        by_path = (path for path in paths - spared if self._must_be_there(path, spared))
        named = tuple(sorted([*filter(laptop.find_program, wanted), *by_path]))
        return replace(view, programs=LaptopPrograms(programs, named, frozen(spared & programs)))

    def _must_be_there(self, path: str, spared: Collection[str]) -> bool:
        name = os.path.basename(path)
        if is_basic(name) or name == "git" or name in spared or is_below(path, self._project.cwd):
            return False
        return os.path.isfile(path) and os.access(path, os.X_OK)

    def _with_git(
        self, view: View, calls: GitCalls, texts: Sequence[str], left_out: set[str]
    ) -> View:
        is_asked = calls.is_called or calls.are_files_read
        cwd = slashed.realpath(self._project.cwd)
        top = self._checkouts.top_of(cwd)
        if not (top or is_asked) and _may_open_a_dialog():
            return view
        others = sorted(set[str]().union(*map(self._tops_among, view.outlines)) - {top})
        tops = [top] if top else []
        if is_asked:
            others.sort(
                key=lambda other: not any(os.path.basename(other) in text for text in texts)
            )
            tops, others = tops + others[:_MOST_CHECKOUTS], others[_MOST_CHECKOUTS:]
        checkouts = [] if top else [Checkout(slashed.on_node(cwd))]
        files: dict[str, str] = {}
        for folder in tops:
            checkout, its_files = self._checkouts.describe(folder, calls.questions, is_asked)
            # A node has the whole of such a repository.
            if not self._project.is_in_place(folder):
                checkouts.append(checkout)
                files |= its_files
        subcommands = sorted(calls.subcommands)
        others = list(map(slashed.on_node, others))
        git = Git(self._checkouts.version, checkouts, others, subcommands, calls.are_files_read)
        git_dirs = [slashed.from_node(one.git_dir) for one in checkouts if one.git_dir]
        paths = {f"{git_dir}/{path}" for git_dir in git_dirs for path in calls.paths}
        if withheld := _withheld(paths - set(map(self._project.absolute, left_out)), files):
            view = replace(view, outlines=(*view.outlines, Outline(withheld)))
        return replace(view, git=git, git_files=files)

    def _tops_among(self, outline: Outline) -> set[str]:
        if outline not in self._tops_in:
            folders = (
                path_of(path)
                for path, entry in outline.entries.items()
                if isinstance(entry, Folder) or (isinstance(entry, StandIn) and entry.is_folder)
            )
            self._tops_in[outline] = set(filter(None, map(self._checkouts.top_of, folders)))
        return self._tops_in[outline]


def _may_open_a_dialog() -> bool:
    """As a call of git does on a Mac without developer tools."""
    return sys.platform == "darwin" and laptop.find_program("git") == "/usr/bin/git"


def _withheld(paths: set[str], given: Collection[str]) -> dict[str, StandIn]:
    """A job that reads more of .git than it gets must not take that for missing."""
    stand_ins = {}
    for path in paths:
        if os.path.isfile(path) and path not in given:
            stand_ins[place_of(path)] = StandIn(os.path.getsize(path), kind="private")
        elif os.path.isdir(path) and not any(is_below(file, path) for file in given):
            stand_ins[place_of(path)] = UNLISTED
    return stand_ins


def _in_makefile(path: str) -> GitCalls:
    return git_calls_in(re.sub(r"(?m)^\t[@-]+", "", text_of(path).replace("$(shell ", "$(")))


def _in_file(path: str) -> _Script:
    try:
        status = system.stat(path)
        return _in_version(path, status.st_ctime_ns) if status.st_size <= MB else _Script()
    except OSError:
        return _Script()


@lru_cache(maxsize=4096)
def _in_version(path: str, _changed: int) -> _Script:
    text = Path(path).read_text("utf-8", "replace")
    uses = in_script(path, text)
    names = uses.words.union(call[0] for call in uses.calls)
    paths = frozenset(_SYSTEM_PROGRAM.findall(text))
    return _Script(git_calls_in(text), names, optional_programs(text), paths)
