"""Finds the files that a rule names without declaring them, which saves its jobs a second try."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from condorctl_core.files import credentials
from condorctl_core.files.delivery import top_of
from condorctl_core.files.side_files import SideFiles
from condorctl_core.files.snapshot import SMALL_FILE_BYTES
from condorctl_core.software.commands import CODE
from condorctl_core.task import ROOT
from condorctl_core.text import starting_with
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.paths import Tree, is_below
from snakemake_executor_plugin_condorssh.surroundings import Surroundings
from snakemake_executor_plugin_condorssh.view import names

_MOST_NAMED_FILES = 2000

_INDEX = re.compile(
    r"\.(fai|gzi|bai|crai|csi|tbi|idx|dict|amb|ann|bwt|pac|sa|alt|0123|bwt\.2bit\.\d+|mmi"
    r"|(rev\.)?\d\.(bt2l?|ht2l?|ebwt)|[np](hr|in|sq|db|ot|tf|to|js)|h3[fimp])"
)
_QUOTED = re.compile(r"""(>\s*)?(?:"([^"\n]+)"|'([^'\n]+)')""")
_WORD = re.compile(r"""(>\s*)?([^\s=,:;|&<>(){}\[\]'"`]+)""")
_WRITTEN_TO = re.compile(r"""> *["']?([^\s;|&<>()'"`\0]+)/""")
# Not a lone `*`, which is more often a product or a pattern for `find`.
_GLOB = re.compile(r"[*?].*[./]|[./].*[*?]")
_COMPUTED_REST = re.compile(r"[^/]*[$*?{%].*", re.DOTALL)
_TEXT_SEARCH = re.compile(
    r"""grep\b[^\n|;]*[\s"']-(\w*[rR]|-recursive)"""
    r"|(xargs|-exec)\b[^\n|;]*grep\b|\b(rgrep|rg|ag|ack) "
)
_HOME = re.compile(r"(~|\$HOME)/")
_LONGEST_NAME = 1024
_LARGEST_SCRIPT = MB


def named_paths(text: str) -> Iterator[str]:
    """Every piece of a command or message that could be a path to read."""
    for pattern in (_QUOTED, _WORD):
        for redirection, *found in pattern.findall(text):
            name = "".join(found).removeprefix(ROOT)
            if not redirection and len(name) < _LONGEST_NAME and "\0" not in name:
                yield name


@dataclass
class Findings:
    """Paths as the laptop knows them. Those that are `moved` lie outside the project."""

    added: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)


class Search:
    """Adds to one job's tree. With `is_enabled` off, only what the job cannot do without.

    For the job's view, it notes what the rule names: all `named_folders`, the `whole_folders` that
    hold no results, the `result_folders` that may, the by-products that it `wishes` for, and the
    files that are `withheld`. `unkeyed` are paths in the tree that the key must leave out.
    """

    def __init__(
        self,
        surroundings: Surroundings,
        tree: Tree,
        job: Job,
        own_files: Iterable[str],
        is_enabled: bool,
    ) -> None:
        self._job = job
        self._surroundings = surroundings
        self._tree = tree
        self._project = tree.project
        self._own = sorted(map(surroundings.absolute, own_files))
        self._own_side_files = SideFiles(self._own)
        self._bytes_left = tree.project.config.undeclared_limit * MB
        self._is_enabled = is_enabled and self._bytes_left > 0
        self._is_left_out: Callable[[str], bool] = lambda _: False
        self._seen: set[str] = set()
        self._outside: set[str] = set()
        self._literals: list[str] = []
        self._variables: Mapping[str, str] = {}
        self._search_folders: Mapping[str, list[str]] = {}
        self.findings = Findings()
        self.scripts: list[str] = []
        self.needed_python: list[str] = []
        self.named_folders: list[str] = []
        self.whole_folders: list[str] = []
        self.result_folders: list[str] = []
        self.wishes: list[str] = []
        self.withheld: list[str] = []
        self.unkeyed: set[str] = set()
        self.has_text_search = False

    @property
    def has_left_the_project(self) -> bool:
        return bool(self._outside)

    def leave_out(self, is_left_out: Callable[[str], bool]) -> None:
        self._is_left_out = is_left_out

    def beside_inputs(self, inputs: Iterable[str]) -> None:
        for path in map(self._surroundings.absolute, inputs):
            stem = os.path.splitext(path.removesuffix(".gz"))[0]
            for sibling in self._surroundings.with_prefix(f"{stem}."):
                if _is_index(sibling, path) or sibling[len(stem) :] in (".bai", ".crai", ".dict"):
                    if self._may_leave_for(sibling):
                        self._outside.add(sibling)
                    self._offer(sibling)

    def beside_script(self, name: str) -> None:
        """A module's scripts belong together as the project's do."""
        folder = os.path.dirname(self._surroundings.absolute(name))
        if self._may_leave_for(folder) and folder not in self._outside:
            self._outside.add(folder)
            self.whole_folders.append(folder)

    def in_variables(self, values: Mapping[str, str], folders: Mapping[str, list[str]]) -> None:
        """`folders` are the entries of PATH and its like. Any other folder may be large, and is
        sent only to a job that names its variable."""
        self._variables, self._search_folders = values, folders
        for name in folders:
            for folder in self.project_folders(name):
                self.named(folder)
        for value in filter(os.path.isfile, values.values()):
            self.named(value)

    def project_folders(self, variable: str) -> list[str]:
        entries = map(self._surroundings.absolute, self._search_folders.get(variable, ()))
        return list(filter(self._project.contains, entries))

    def in_command(self, text: str) -> None:
        self._through_variables(text)
        self.has_text_search |= bool(_TEXT_SEARCH.search(text))
        for name in dict.fromkeys(named_paths(text.replace("${HOME}/", "$HOME/"))):
            self.named(name)
        for name in _WRITTEN_TO.findall(text):
            folder = self._note_folder(name.removeprefix(ROOT) + "/")
            if os.path.isdir(folder):
                self._leave_for(folder)
                self._provide_folder(folder)

    def in_source(self, text: str, folder: str) -> None:
        """Most of a script's words are no paths, so only its code and small files are sent."""
        self._through_variables(text)
        self.has_text_search |= bool(_TEXT_SEARCH.search(text))
        quoted = {"".join(found[1:]) for found in _QUOTED.findall(text)}
        for name in dict.fromkeys(named_paths(text)):
            if CODE.fullmatch(name):
                self._named_code(name, folder)
            elif name.strip("./") and (name in quoted or "/" in name or "." in name):
                self._literals.append(self._surroundings.absolute(name))
                if name in quoted or "/" in name:
                    self._note_folder(name)
        for name in _WRITTEN_TO.findall(text):
            self._note_folder(f"{name}/")

    def send_literals(self) -> None:
        """Last of all, since they are kept out of the key."""
        before = set(self._tree.inputs) if self._literals else set()
        for path in dict.fromkeys(self._literals):
            if os.path.isdir(path) or self._surroundings.holds_outputs(path):
                self.result_folders.append(path)
            elif not os.path.isfile(path) or os.path.getsize(path) <= SMALL_FILE_BYTES:
                self._note_if_withheld(path)
                if names.is_data(path) and not self._surroundings.maker(path):
                    self._offer(path)
        self.unkeyed = self._tree.inputs.keys() - before if self._literals else set()

    def named(self, name: str, may_be_prefix: bool = False) -> None:
        if _HOME.match(name):
            name = self._at_home(name)
        path = self._surroundings.absolute(name)
        if path in self._seen or not name.strip("./") or self._is_left_out(path):
            return
        self._seen.add(path)
        if self._is_cached_source(path):
            self._tree.add_input(name)
        elif os.path.isdir(path):
            self._note_folder(f"{name}/")
            self._leave_for(path)
            self._offer_folder(name, path)
        elif _GLOB.search(name):
            self._leave_for(folder := self._note_folder(name))
            self.result_folders.append(folder)
            matches = glob.iglob(name) if self._may_send(folder) else ()
            for match in sorted(islice(matches, _MOST_NAMED_FILES + 1)):
                self._offer(match)
        else:
            self._named_file(name, path, may_be_prefix or "/" in name or "." in name)
        if os.path.isfile(path) and self._tree.has(path):
            self._read_if_script(path)

    def imported(self, path: str) -> None:
        if not (credentials.is_credential(path) or self._is_left_out(path)):
            self._tree.add_input(path)

    def guess(self, path: str) -> None:
        """Send a file that the job has a stand-in for, if the limit allows."""
        if self._is_enabled and not self._tree.has(path):
            self._send(path, self._surroundings.may_send)

    def _named_file(self, name: str, path: str, may_be_prefix: bool) -> None:
        self._note_folder(name)
        self._note_if_withheld(path)
        # Before a hand-over, a folder of results may not exist yet.
        self.result_folders += [path] * self._surroundings.holds_outputs(path)
        if not self._tree.has(path):
            self._leave_for(path)
        if CODE.fullmatch(path) and os.path.isfile(path):
            self.beside_script(path)
        self._offer(name)
        self._offer_prefixed(path, is_likely=may_be_prefix)
        if "/" in name:
            self._provide_folder(os.path.dirname(path), of=path)

    def _named_code(self, name: str, folder: str) -> None:
        for path in (name, os.path.join(folder, name), os.path.join(folder, name.split("/")[-1])):
            if self._is_cached_source(path) or os.path.isfile(path):
                self.named(path)
                return

    def _note_folder(self, name: str) -> str:
        """The name may be of a folder that the job will make. Gives the folder that it is in."""
        fixed = _COMPUTED_REST.sub("", name)
        folder = self._surroundings.absolute(os.path.dirname(fixed))
        self.named_folders.append(folder)
        if not os.path.isfile(path := self._surroundings.absolute(fixed)):
            self.named_folders.append(path)
        return folder

    def _note_if_withheld(self, path: str) -> None:
        if names.is_hidden(path, self._project) or credentials.has_a_credentials_name(path):
            self.withheld.append(os.path.realpath(path))

    # Outside the project

    def _at_home(self, name: str) -> str:
        """A job has a home folder of its own, so the user's must be spelled out."""
        start, _, rest = name.partition("/")
        fixed = _COMPUTED_REST.sub("", rest).rstrip("/")
        path = os.path.join(os.path.expanduser("~"), fixed)
        is_ours = self._project.contains(path) or self._may_leave_for(path)
        if not (fixed and is_ours and self._is_here(path)):
            return name
        for spelling in (start, "${HOME}"):
            self._tree.redirect(path, alias=f"{spelling}/{fixed}")
        return os.path.expanduser(f"~/{rest}")

    def _is_here(self, path: str) -> bool:
        """Whether it is on the laptop, or is a new name in one of the user's own folders."""
        folder = os.path.dirname(path)
        is_own = folder.count("/") > 1 and not names.is_too_general(folder, self._project)
        return os.path.exists(path) or (is_own and os.path.isdir(folder))

    def _may_leave_for(self, path: str) -> bool:
        project = self._project
        return not (
            project.contains(path)
            or project.is_in_place(path)
            or names.is_too_general(path, project)
            or names.is_hidden(path, project)
            or names.belongs_to_the_machine(path)
            or self._is_left_out(path)
        )

    def _leave_for(self, path: str) -> None:
        if not (self._may_leave_for(path) and self._is_here(path)):
            return
        # On the access point, what is too large to send may well be shared with the nodes.
        if self._project.config.transport == "local" and not self._fits(path):
            return
        self._outside |= {path, os.path.realpath(path)}
        if self._tree.redirect(path):
            self.findings.moved.append(path)
        if os.path.exists(path):
            self.whole_folders.append(path)

    def _fits(self, path: str) -> bool:
        is_folder = os.path.isdir(path)
        files = self._surroundings.sources_in(path, _MOST_NAMED_FILES + 1) if is_folder else [path]
        size = sum(map(os.path.getsize, filter(os.path.isfile, files)))
        return len(files) <= _MOST_NAMED_FILES and size <= self._bytes_left

    # Sending

    def _through_variables(self, text: str) -> None:
        words = (
            set(re.findall(r"[\w.+-]+", text)) if self._variables or self._search_folders else ()
        )
        for name, value in self._variables.items():
            if name in words and len(value) < _LONGEST_NAME:
                self.named(value, may_be_prefix=True)
        for folder in self.project_folders("PATH"):
            programs = (os.path.join(folder, word) for word in sorted(words))
            for program in filter(os.path.isfile, programs):
                self.named(program)

    def _provide_folder(self, path: str, of: str | None = None) -> None:
        """Empty, as the place for a scratch file."""
        if (
            self._is_enabled
            and os.path.isdir(path)
            and (self._may_send(path) or of in self._outside)
        ):
            self._tree.add_folder(path)

    def _is_cached_source(self, path: str) -> bool:
        return any(is_below(path, cache) for cache in self._project.moved) and os.path.isfile(path)

    def _read_if_script(self, path: str) -> None:
        could_be = CODE.fullmatch(path) or os.access(path, os.X_OK)
        if could_be and os.path.getsize(path) <= _LARGEST_SCRIPT and os.access(path, os.R_OK):
            with open(path, errors="replace") as stream:
                text = stream.read()
            if CODE.fullmatch(path) or text.startswith("#!"):
                self.scripts.append(path)
                self.in_source(text, os.path.dirname(path))

    def _offer_prefixed(self, prefix: str, is_likely: bool) -> None:
        """A bare word such as `sort` is taken as a prefix only of index files."""
        if starting_with(self._own, f"{prefix}."):
            return
        is_file = os.path.isfile(prefix)
        for path in self._surroundings.with_prefix(f"{prefix}."):
            # Whether a later step's `a.bam.stats` exists yet must not change this job.
            is_other_output = is_file and self._surroundings.is_output(path)
            if _is_index(path, prefix) or (is_likely and not is_other_output):
                if prefix in self._outside:
                    self._outside.add(path)
                self._offer(path)

    def _offer_folder(self, name: str, path: str) -> None:
        surroundings = self._surroundings
        self.result_folders.append(path)
        if not self._is_enabled or not self._may_send(path) or self._tree.has(path):
            return
        self._tree.add_folder(name)
        # A folder of results is named as a place to write, and its contents come and go.
        if surroundings.holds_outputs(path) or path in self._project.roots:
            return
        self.whole_folders.append(path)
        found = surroundings.sources_in(path, _MOST_NAMED_FILES + 1)
        files = list(filter(self._is_sendable, found)) if len(found) <= _MOST_NAMED_FILES else []
        if files and (size := sum(map(os.path.getsize, files))) <= self._bytes_left:
            self._bytes_left -= size
            for file in files:
                self._tree.add_input(os.path.relpath(file))
            self.findings.added.append(path)

    def _may_send(self, path: str) -> bool:
        """Where a link leads is the view's business."""
        is_named = all(
            self._project.contains(one) or top_of(one, self._outside)
            for one in {path, os.path.realpath(path)}
        )
        return is_named and self._surroundings.may_send(path)

    def _is_sendable(self, path: str) -> bool:
        is_own = self._tree.has(path) or self._own_side_files.owner(path)
        return (
            os.path.isfile(path)
            and not (is_own or self._is_left_out(path))
            and self._may_send(path)
        )

    def _offer(self, name: str) -> None:
        path = self._surroundings.absolute(name)
        if not self._is_enabled or self._tree.has(path) or self._own_side_files.owner(path):
            return
        if self._is_left_out(path) or len(self.findings.added) >= _MOST_NAMED_FILES:
            return
        if path not in self._surroundings.ledger.by_products and self._send(name, self._may_send):
            self.findings.added.append(path)
        elif os.path.isfile(path):
            self.wishes.append(os.path.realpath(path))

    def _send(self, name: str, is_allowed: Callable[[str], bool]) -> bool:
        path = self._surroundings.absolute(name)
        source = self._surroundings.elsewhere(path, self._job)
        if source is None and not (os.path.isfile(path) and is_allowed(path)):
            return False
        size = os.path.getsize(path) if source is None else getattr(source, "size", 0)
        if size > self._bytes_left:
            return False
        self._bytes_left -= size
        name = os.path.relpath(name) if os.path.isabs(name) else name
        if source is None:
            self._tree.add_input(name)
        else:
            self._tree.add_source(name, source)
        return True


def _is_index(path: str, of: str) -> bool:
    return path.startswith(of) and bool(_INDEX.fullmatch(path[len(of) :]))
