"""Finds the files that a job names without declaring them, which saves it a second try."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.snapshot import SMALL_FILE_BYTES
from condorctl_core.model.task import ROOT, Folder
from condorctl_core.model.task_paths import top_of
from condorctl_core.project import names
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.texts import mentions, packages
from condorctl_core.project.texts.candidates import MOST_NAMED_FILES, Candidates, is_index
from condorctl_core.project.texts.habits import Habit, habits_in
from condorctl_core.project.texts.mentions import GLOB, ParamText, Use, named_paths
from condorctl_core.project.tree import Tree
from condorctl_core.software.texts import credentials
from condorctl_core.software.texts.commands import CODE
from condorctl_core.units import MB

_WRITTEN_TO = re.compile(r"""> *["']?([^\s;|&<>()'"`\0]+)/""")
_COMPUTED_REST = re.compile(r"[^/]*[$*?{%].*", re.DOTALL)
_HOME = re.compile(r"(~|\$HOME)/")
_SHELL_SCRIPT = re.compile(r"#![^\n]*\b(ba|z|da)?sh\b")
_FIXED_ENDING = re.compile(r"\.\w+$")
_LARGEST_SCRIPT = MB


@dataclass
class Findings:
    """What a job's texts name, by paths of the laptop.

    `mentioned` is everything, with how surely it is read.
    `code` are the scripts and modules that it runs, and `scripts` the texts that were searched.
    Of the folders, `named_folders` are all in which it may write, `mentioned_folders` it may list,
    `whole_folders` hold no results, and `result_folders` may. In `read_below` it picks files
    itself, as it does among those with one of its `prefixes`.
    `withheld` are hidden files and credentials. `unkeyed` are paths in the tree.
    The texts themselves are `commands`, `sources` with their folders, and a config's `settings`.
    Of those, `looked_up` are the absolute paths whose keys it names.
    """

    mentioned: dict[str, Use] = field(default_factory=dict)
    code: set[str] = field(default_factory=set)
    scripts: dict[str, str] = field(default_factory=dict)
    named_folders: list[str] = field(default_factory=list)
    mentioned_folders: list[str] = field(default_factory=list)
    whole_folders: list[str] = field(default_factory=list)
    result_folders: list[str] = field(default_factory=list)
    read_below: list[str] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    unkeyed: set[str] = field(default_factory=set)
    params: list[ParamText] = field(default_factory=list)
    habits: Habit = Habit.NONE
    commands: list[str] = field(default_factory=list)
    sources: list[tuple[str, str]] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)


class Search:
    """Reads the texts of one job, and passes what they name on to its `candidates`."""

    def __init__(
        self,
        surroundings: Surroundings,
        tree: Tree,
        candidates: Candidates,
        needed_python: list[str],
    ) -> None:
        self._surroundings = surroundings
        self.tree = tree
        self._project = tree.project
        self._literals: dict[str, Use] = {}
        self._param_texts: set[str] = set()
        self._picked: dict[tuple[str, str], None] = {}
        self._variables: Mapping[str, str] = {}
        self._search_folders: Mapping[str, list[str]] = {}
        self.candidates = candidates
        self.needed_python = needed_python
        self.found = Findings()

    @property
    def has_left_the_project(self) -> bool:
        return bool(self.candidates.outside)

    def beside_inputs(self, inputs: Iterable[str]) -> None:
        for path in map(self._project.absolute, inputs):
            stem = os.path.splitext(path.removesuffix(".gz"))[0]
            for sibling in self._surroundings.with_prefix(f"{stem}."):
                if is_index(sibling, path) or sibling[len(stem) :] in (".bai", ".crai", ".dict"):
                    if self.candidates.may_leave_for(sibling):
                        self.candidates.outside.add(sibling)
                    self.candidates.file(sibling, Use.SURE)

    def add_script(self, name: str) -> None:
        """A script may read itself, or look for its neighbours from where it lies."""
        self.tree.add_input(name)
        self._note_code(name)
        self._beside_script(name)

    def add_started_script(self, name: str) -> None:
        """It is one whatever its name and mode. With neither an ending nor a `#!`, bash runs it."""
        self.add_script(name)
        self._read_if_script(self._project.absolute(name), is_started=True)

    def in_variables(self, values: Mapping[str, str], folders: Mapping[str, list[str]]) -> None:
        """`folders` are the entries of PATH and its like. Any other folder may be large, and is
        sent only to a job that names its variable."""
        self._variables, self._search_folders = values, folders
        for name in folders:
            for folder in self.project_folders(name):
                self.named(folder, Use.LIKELY)
        for value in values.values():
            if os.path.isfile(self._project.absolute(value)):
                self.named(value, Use.LIKELY)

    def project_folders(self, variable: str) -> list[str]:
        entries = map(self._project.absolute, self._search_folders.get(variable, ()))
        return list(filter(self._project.contains, entries))

    def in_params(self, texts: list[ParamText]) -> None:
        """They get their places in the tree. Only a command or a script can show a use."""
        self.found.params, self._param_texts = texts, {one.text for one in texts}
        for one in texts:
            self.in_param(one.text, Use.NONE)

    def reads_below(self, names: Collection[str]) -> None:
        """For the values of a config that a script looks up."""
        self.found.read_below += filter(os.path.isdir, map(self._project.absolute, names))
        self.found.looked_up += filter(slashed.isabs, names)

    def in_command(self, text: str) -> None:
        text = text.replace("${HOME}/", "$HOME/")
        self._in_text(text, mentions.uses_in_shell(text), Use.SURE)

    def in_body(self, source: str, strings: Iterable[str]) -> None:
        """Of a `run:` body, and of the functions that it calls."""
        self.found.habits |= habits_in(source, is_shell=False)
        self.found.commands.append(source)
        for text in strings:
            self._in_string(text, Use.NONE if mentions.is_message(text, source) else Use.SURE)

    def in_source(self, text: str, folder: str, is_shell: bool) -> None:
        """Most of a script's words are no paths, so only its code and small files are sent."""
        self._note_habits(text, is_shell)
        self.found.sources.append((text, folder))
        uses = mentions.uses_in_shell(text) if is_shell else mentions.uses_in_source(text)
        quoted = {"".join(found[1:]) for found in mentions.QUOTED.findall(text)}
        for name in named_paths(text):
            use, path = uses[name], self._project.absolute(name)
            if CODE.fullmatch(name):
                self._named_code(name, folder, use)
            elif name.strip("./") and (name in quoted or "/" in name or "." in name):
                self._literals[path] = max(use, self._literals.get(path, use))
                if name in quoted or "/" in name:
                    above = self._note_folder(name, use)
                    if use and "/" in name and _COMPUTED_REST.search(name):
                        self._picks_from(above, name)
            if (use is Use.SURE or (use and is_shell)) and os.path.isdir(path):
                self.found.read_below.append(path)
                self._picks_from(path, "")
        for name in _WRITTEN_TO.findall(text):
            self._note_folder(f"{name}/", Use.NONE)

    def send_literals(self) -> None:
        """Last of all, since they are kept out of the key."""
        before = set(self.tree.inputs) if self._literals else set()
        for path, use in self._literals.items():
            self.found.mentioned.setdefault(path, use)
            if os.path.isdir(path) or self._surroundings.makers.holds_outputs(path):
                if use:
                    self.found.result_folders.append(path)
                    self.found.read_below.append(path)
            elif not os.path.isfile(path) or os.path.getsize(path) <= SMALL_FILE_BYTES:
                self._note_if_withheld(path)
                if names.is_data(path) and not self._surroundings.makers.maker(path):
                    self.candidates.file(path, use)
        if self._literals:
            self.found.unkeyed = self.tree.inputs.keys() - before

    def picked_files(self) -> Iterator[str]:
        """All that a path such as `data/$name.txt` could mean, or a script's `data/`."""
        for folder, ending in self._picked:
            is_named = os.path.isdir(folder) and not names.is_too_general(folder, self._project)
            if is_named and self._holds_only_sources(folder) and self.candidates.may_send(folder):
                files = (one for one in self.candidates.files_in(folder) if one.endswith(ending))
                yield from map(slashed.realpath, filter(self.candidates.may_send, files))

    def named(self, name: str, use: Use, may_be_prefix: bool = False) -> None:
        if _HOME.match(name):
            name = self._at_home(name)
        name = slashed.from_node(name)
        path = self._project.absolute(name)
        if self.found.mentioned.get(path, -1) >= use or not slashed.means_the_same(name):
            return
        if not name.strip("./") or self.candidates.is_left_out(path):
            return
        self.found.mentioned[path] = use
        is_here = os.path.lexists(path) and not self.tree.is_old_output(path)
        if self._is_cached_source(path):
            self.tree.add_input(name)
        elif is_here and os.path.isdir(path):
            self._named_folder(name, path, use)
        elif GLOB.search(name):
            self._leave_for(folder := self._note_folder(name, use))
            if use:
                self.found.result_folders.append(folder)
            matches = (
                glob.iglob(name, root_dir=self._project.cwd)
                if self.candidates.may_send(folder)
                else ()
            )
            for match in sorted(islice(matches, MOST_NAMED_FILES + 1)):
                self.candidates.file(slashed.of(match), use)
        else:
            self._named_file(name, path, use, may_be_prefix or "/" in name or "." in name)
        if use and is_here and os.path.isfile(path) and self.tree.has(path):
            self._read_if_script(path)

    def imported(self, files: Collection[str], sources: Iterable[str] | None = None) -> None:
        """Modules, with the other files of their packages. `sources` are what imports them."""
        files = [
            path
            for path in files
            if not (credentials.is_credential(path) or self.candidates.is_left_out(path))
        ]
        if not files:
            return
        texts = None if sources is None else tuple(sources)
        uses = packages.uses_of(tuple(files), texts, self._surroundings.sharing)
        self.found.habits |= packages.habits_of(tuple(files))
        for path in files:
            if packages.MODULE.fullmatch(path):
                self.found.code.add(slashed.realpath(path))
            self.candidates.part_of_package(path, uses[path])

    def imported_by_a_guess(self, files: list[str], source: str) -> None:
        """Like the module that imports them, they stay out of the key."""
        uses = packages.uses_of(tuple(files), (source,), self._surroundings.sharing)
        for path, use in uses.items():
            self.candidates.wish(path, use)

    def in_param(self, text: str, use: Use) -> None:
        self.named(text, min(use, mentions.by_its_looks(text)), may_be_prefix=True)
        self._in_string(text, use)

    def _in_string(self, text: str, most: Use) -> None:
        """It may be a name, a part of a command, or all of one."""
        text = text.replace("${HOME}/", "$HOME/")
        is_command = len(text.split()) > 1 and not os.path.exists(self._project.absolute(text))
        self._in_text(text, mentions.uses_in_shell(text) if is_command else {}, most)

    def _in_text(self, text: str, uses: Mapping[str, Use], most: Use) -> None:
        self._note_habits(text, is_shell=True, most=most)
        if most:
            self.found.commands.append(text)
        # A param is one name, whatever characters it has.
        for name in dict.fromkeys([*named_paths(text), *sorted(self._param_texts & uses.keys())]):
            use = min(most, uses.get(name, mentions.by_its_looks(name)))
            self.named(name, use, may_be_prefix=name in self._param_texts)
        for name in _WRITTEN_TO.findall(text):
            folder = self._note_folder(name.removeprefix(ROOT) + "/", Use.NONE)
            if os.path.isdir(folder):
                self._leave_for(folder)
                self._provide_folder(folder)

    def _note_habits(self, text: str, is_shell: bool, most: Use = Use.SURE) -> None:
        self._through_variables(text, most)
        if most:
            self.found.habits |= habits_in(text, is_shell)

    def _named_folder(self, name: str, path: str, use: Use) -> None:
        self._note_folder(f"{name}/", Use.NONE)
        self._leave_for(path)
        self.found.mentioned_folders.append(path)
        if use:
            self.found.result_folders.append(path)
            self.found.read_below.append(path)
        candidates = self.candidates
        if not candidates.is_enabled or not candidates.may_send(path) or self.tree.has(path):
            return
        self.tree.add_folder(name)
        if self._holds_only_sources(path):
            self.found.whole_folders.append(path)
            candidates.folder(path, use)

    def _holds_only_sources(self, folder: str) -> bool:
        """A folder of results is named as a place to write, and its contents come and go."""
        return not (
            self._surroundings.makers.holds_outputs(folder) or folder in self._project.roots
        )

    def _named_file(self, name: str, path: str, use: Use, may_be_prefix: bool) -> None:
        folder = self._note_folder(name, use)
        self._note_if_withheld(path)
        # Before a hand-over, a folder of results may not exist yet.
        if use and self._surroundings.makers.holds_outputs(path):
            self.found.result_folders.append(path)
        if not (self._project.contains(path) or self.tree.has(path)):
            self._leave_for(path)
        if CODE.fullmatch(path) and os.path.isfile(path):
            self._beside_script(path)
        self.candidates.file(name, use)
        if self.candidates.prefixed(path, may_be_prefix, use) and use:
            self.found.prefixes.append(path)
        if "/" in name:
            self._provide_folder(os.path.dirname(path), of=path)
        if use and "/" in name and _COMPUTED_REST.search(name):
            self._picks_from(folder, name)

    def _picks_from(self, folder: str, name: str) -> None:
        self._picked[folder, "".join(_FIXED_ENDING.findall(name.rpartition("/")[2]))] = None

    def _named_code(self, name: str, folder: str, use: Use) -> None:
        for path in (name, slashed.join(folder, name), slashed.join(folder, name.split("/")[-1])):
            if self._is_cached_source(path) or os.path.isfile(self._project.absolute(path)):
                self.named(path, use)
                return

    def _note_folder(self, name: str, use: Use) -> str:
        """The name may be of a folder that the job will make. Gives the folder that it is in."""
        fixed = _COMPUTED_REST.sub("", name)
        folder = self._project.absolute(os.path.dirname(fixed))
        self.found.named_folders.append(folder)
        if not os.path.isfile(path := self._project.absolute(fixed)):
            self.found.named_folders.append(path)
        if GLOB.search(name) and "/" in name:
            self.found.mentioned_folders.append(folder)
        if use and fixed != name:
            self.found.read_below.append(folder)
        return folder

    def _note_if_withheld(self, path: str) -> None:
        if names.is_hidden(path, self._project) or credentials.has_a_credentials_name(path):
            self.found.withheld.append(slashed.realpath(path))

    def _note_code(self, path: str) -> None:
        self.candidates.note(path, Use.SURE)
        self.found.code.add(self.tree.real_path(path))

    def _through_variables(self, text: str, most: Use) -> None:
        if not (self._variables or self._search_folders):
            return
        words = set(re.findall(r"[\w.+-]+", text))
        for name, value in self._variables.items():
            if name in words and len(value) < mentions.LONGEST_NAME:
                self.named(value, min(most, mentions.by_its_looks(value)), may_be_prefix=True)
        for folder in self.project_folders("PATH"):
            programs = (slashed.join(folder, word) for word in sorted(words))
            for program in filter(os.path.isfile, programs):
                self.named(program, most)

    def _provide_folder(self, path: str, of: str | None = None) -> None:
        """Empty, as the place for a scratch file."""
        candidates = self.candidates
        is_new = candidates.is_enabled and not isinstance(
            self.tree.inputs.get(place_of(path)), Folder
        )
        if (
            is_new
            and os.path.isdir(path)
            and (candidates.may_send(path) or of in candidates.outside)
        ):
            self.tree.add_folder(path)

    def _is_cached_source(self, path: str) -> bool:
        return bool(top_of(path, self._project.moved)) and os.path.isfile(path)

    def _read_if_script(self, path: str, is_started: bool = False) -> None:
        could_be = is_started or CODE.fullmatch(path) or os.access(path, os.X_OK)
        if path in self.found.scripts or not (could_be and os.access(path, os.R_OK)):
            return
        if os.path.getsize(path) <= _LARGEST_SCRIPT:
            with open(path, encoding="utf-8", errors="replace") as stream:
                text = stream.read()
            tells_its_kind = CODE.fullmatch(path) or text.startswith("#!")
            if tells_its_kind or (is_started and "\0" not in text):
                self.found.scripts[path] = text
                self._note_code(path)
                is_shell = path.endswith((".sh", ".bash")) or bool(_SHELL_SCRIPT.match(text))
                self.in_source(text, os.path.dirname(path), is_shell or not tells_its_kind)

    # Outside the project

    def _beside_script(self, name: str) -> None:
        """A module's scripts belong together as the project's do."""
        folder = os.path.dirname(self._project.absolute(name))
        if self.candidates.may_leave_for(folder) and folder not in self.candidates.outside:
            self.candidates.outside.add(folder)
            self.found.whole_folders.append(folder)

    def _at_home(self, name: str) -> str:
        """A job has a home folder of its own, so the user's must be spelled out."""
        start, _, rest = name.partition("/")
        fixed = _COMPUTED_REST.sub("", rest).rstrip("/")
        path = slashed.join(slashed.home(), fixed)
        is_ours = self._project.contains(path) or self.candidates.may_leave_for(path)
        if not (fixed and is_ours and self._is_here(path)):
            return name
        for spelling in (start, "${HOME}"):
            self.tree.redirect(path, alias=f"{spelling}/{fixed}")
        return slashed.expanduser(f"~/{rest}")

    def _is_here(self, path: str) -> bool:
        """Whether it is on the laptop, or is a new name in one of the user's own folders."""
        folder = os.path.dirname(path)
        is_own = folder.count("/") > 1 and not names.is_too_general(folder, self._project)
        return os.path.exists(path) or (is_own and os.path.isdir(folder))

    def _leave_for(self, path: str) -> None:
        if path in self.candidates.outside and path in self.found.whole_folders:
            return
        if not (self.candidates.may_leave_for(path) and self._is_here(path)):
            return
        # On the access point, what is too large to send may well be shared with the nodes.
        if self._project.config.transport == "local" and not self._fits(path):
            return
        self.candidates.outside |= {path, slashed.realpath(path)}
        self.tree.redirect(path)
        if os.path.exists(path):
            self.found.whole_folders.append(path)

    def _fits(self, path: str) -> bool:
        is_folder = os.path.isdir(path)
        files = self._surroundings.sources_in(path, MOST_NAMED_FILES + 1) if is_folder else [path]
        size = sum(map(os.path.getsize, filter(os.path.isfile, files)))
        return len(files) <= MOST_NAMED_FILES and size <= self.candidates.bytes_left
