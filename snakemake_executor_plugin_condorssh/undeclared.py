"""Finds the project files that a rule uses without declaring them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from condorctl_core.files.results import SideFiles
from condorctl_core.task import ROOT
from condorctl_core.text import starting_with
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.paths import Tree, is_below
from snakemake_executor_plugin_condorssh.surroundings import Surroundings

MAX_UNDECLARED_FILES = 2000

CODE = re.compile(r".*\.(py|sh|bash|r|rmd|jl|pl|awk)", re.IGNORECASE | re.DOTALL)
_INDEX = re.compile(
    r"\.(fai|gzi|bai|crai|csi|tbi|idx|dict|amb|ann|bwt|pac|sa|alt|0123|bwt\.2bit\.\d+|mmi"
    r"|(rev\.)?\d\.(bt2l?|ht2l?|ebwt)|[np](hr|in|sq|db|ot|tf|to|js)|h3[fimp])"
)
_QUOTED = re.compile(r"""(>\s*)?(?:"([^"\n]+)"|'([^'\n]+)')""")
_WORD = re.compile(r"""(>\s*)?([^\s=,:;|&<>(){}\[\]'"`]+)""")
_WRITTEN_TO = re.compile(r"""> *["']?([^\s;|&<>()'"`\0]+)/""")
# Not a lone `*`, which is more often a product or a pattern for `find`.
_GLOB = re.compile(r"[*?].*[./]|[./].*[*?]")
_LONGEST_NAME = 1024
_LARGEST_SCRIPT = MB


def named_paths(text: str) -> Iterator[str]:
    """Every piece of a command or message that could be a path to read."""
    for pattern in (_QUOTED, _WORD):
        for redirection, *names in pattern.findall(text):
            name = "".join(names).removeprefix(ROOT)
            if not redirection and len(name) < _LONGEST_NAME and "\0" not in name:
                yield name


@dataclass
class Findings:
    """Paths as the laptop knows them. `too_large` were found, but would pass the limit."""

    added: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)


class Search:
    """Adds to one job's tree. With `is_enabled` off, only what the job cannot do without."""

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
        self._own = sorted(map(surroundings.absolute, own_files))
        self._own_side_files = SideFiles(self._own)
        self._bytes_left = tree.project.config.undeclared_limit * MB
        self._is_enabled = is_enabled and self._bytes_left > 0
        self._seen: set[str] = set()
        self._variables: Mapping[str, str] = {}
        self._search_folders: Mapping[str, list[str]] = {}
        self.findings = Findings()
        self.scripts: list[str] = []

    def beside_inputs(self, inputs: Iterable[str]) -> None:
        for path in map(self._surroundings.absolute, inputs):
            stem = os.path.splitext(path.removesuffix(".gz"))[0]
            for sibling in self._surroundings.with_prefix(f"{stem}."):
                if _is_index(sibling, path) or sibling[len(stem) :] in (".bai", ".crai", ".dict"):
                    self._offer(sibling)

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
        return list(filter(self._tree.project.contains, entries))

    def in_command(self, text: str) -> None:
        self._through_variables(text)
        for name in dict.fromkeys(named_paths(text)):
            self.named(name)
        for name in _WRITTEN_TO.findall(text):
            self._provide_folder(self._surroundings.absolute(name.removeprefix(ROOT)))

    def in_source(self, text: str, folder: str) -> None:
        """A script's data files cannot be told from its other strings, but its code files can."""
        self._through_variables(text)
        for name in dict.fromkeys(filter(CODE.fullmatch, named_paths(text))):
            for path in (
                name,
                os.path.join(folder, name),
                os.path.join(folder, name.split("/")[-1]),
            ):
                if self._is_cached_source(path) or os.path.isfile(path):
                    self.named(path)
                    break

    def named(self, name: str, may_be_prefix: bool = False) -> None:
        path = self._surroundings.absolute(name)
        if path in self._seen or not name.strip("./"):
            return
        self._seen.add(path)
        if self._is_cached_source(path):
            self._tree.add_input(name)
        elif os.path.isdir(path):
            self._offer_folder(name, path)
        elif _GLOB.search(name) and self._surroundings.may_send(path):
            for match in sorted(islice(glob.iglob(name), MAX_UNDECLARED_FILES + 1)):
                self._offer(match)
        else:
            self._offer(name)
            self._offer_prefixed(path, is_likely=may_be_prefix or "/" in name or "." in name)
            if "/" in name:
                self._provide_folder(os.path.dirname(path))
        if os.path.isfile(path) and self._tree.has(path):
            self._read_if_script(path)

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

    def _provide_folder(self, path: str) -> None:
        """Empty, as the place for a scratch file."""
        if self._is_enabled and os.path.isdir(path) and self._surroundings.may_send(path):
            self._tree.add_folder(path)

    def _is_cached_source(self, path: str) -> bool:
        return any(is_below(path, cache) for cache in self._tree.project.moved) and os.path.isfile(
            path
        )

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
                self._offer(path)

    def _offer_folder(self, name: str, path: str) -> None:
        surroundings = self._surroundings
        if not self._is_enabled or not surroundings.may_send(path) or self._tree.has(path):
            return
        self._tree.add_folder(name)
        # A folder of results is named as a place to write, and its contents come and go.
        if surroundings.holds_outputs(path) or path in self._tree.project.roots:
            return
        files, size = [], 0
        for file in _visible_files(path, self._is_sendable):
            files.append(file)
            size += os.path.getsize(file)
            if size > self._bytes_left or len(files) > MAX_UNDECLARED_FILES:
                self.findings.too_large.append(path)
                return
        self._bytes_left -= size
        for file in files:
            self._tree.add_input(os.path.relpath(file))
        self.findings.added += [path] * bool(files)

    def _is_sendable(self, path: str) -> bool:
        return (
            os.path.isfile(path)
            and self._surroundings.may_send(path)
            and not self._tree.has(path)
            and not self._own_side_files.owner(path)
        )

    def _offer(self, name: str) -> None:
        path = self._surroundings.absolute(name)
        if not self._is_enabled or self._tree.has(path) or self._own_side_files.owner(path):
            return
        source = self._surroundings.elsewhere(path, self._job)
        if source is None and not self._is_sendable(path):
            return
        size = os.path.getsize(path) if source is None else getattr(source, "size", 0)
        if size > self._bytes_left or len(self.findings.added) >= MAX_UNDECLARED_FILES:
            self.findings.too_large.append(path)
            return
        self._bytes_left -= size
        name = os.path.relpath(name) if os.path.isabs(name) else name
        if source is None:
            self._tree.add_input(name)
        else:
            self._tree.add_source(name, source)
        self.findings.added.append(path)


def _is_index(path: str, of: str) -> bool:
    return path.startswith(of) and bool(_INDEX.fullmatch(path[len(of) :]))


def _visible_files(top: str, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "__pycache__")
        yield from filter(is_wanted, (os.path.join(folder, name) for name in sorted(names)))
