"""Refuses code and sample sheets that name a file in a way that only Windows understands.

Arguments and values are respelled for the nodes, and files are not. There, such a path would be
missing, a glob would find nothing, and a result would get a backslash in its name.
"""

import codecs
import locale
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.laptop.files import text_of
from condorctl_core.model.task import LaptopFile
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.ledger import stamp
from condorctl_core.project.texts import mentions
from condorctl_core.project.texts.search import Search
from condorctl_core.project.texts.spellings import names_in_line
from condorctl_core.project.tree import Tree
from condorctl_core.text import printable
from condorctl_core.units import MB

_LITERAL = re.compile(r"""(\b[fb]?r[fb]?)?(["'])((?:(?!\2)[^\n])+)\2""", re.IGNORECASE)
_ESCAPE = re.compile(r"""\\[abfnrtv'"]""")
_NAMED_FOLDER = re.compile(r"(\.\.?\\)*\w")
_KNOWS_THE_SYSTEM = re.compile(
    r"\b(os\.name|sys\.platform|platform\.system|PureWindowsPath|OS\.type|Sys\.iswindows)\b"
)

_FROM_A_DRIVE = re.compile(r"""\b[A-Za-z]:[\\/][^\t,;"'<>|]*""")
_ON_A_SHARE = re.compile(r"\\\\[\w.-]+\\[^\\]+\\.*\.\w+")
# Its last part is a name or a glob, and not only dots.
_RELATIVE = re.compile(r"(?=(\.\.?[\\/])*\w).*[\w*][\\/]*")
_ESCAPED_QUOTE = re.compile(r"""(?<!\\)\\(?=["'])""")
_REPORTS = ".ipynb", ".html", ".out", ".err"
_MOST_OF_A_KIND = 200
_MOST_BASES = 50
_MOST_LINES = 2000
_IF_UNUSED = "If the job converts it or has no use for it, set `check_windows_paths: false`."


def _is_checked(project: Project) -> bool:
    return not slashed.ARE_AS_ON_NODES and project.config.check_windows_paths


def refuse_in_code(search: Search, with_modules: bool) -> None:
    """A call's modules need no check, since their values travel."""
    if not _is_checked(search.tree.project):
        return
    found = search.found
    texts = {text: "The function" for text, _ in found.sources}
    paths = found.code if with_modules else found.scripts
    texts |= {text_of(path): search.tree.project.shown(path) for path in paths}
    for text, owner in texts.items():
        if path := _windows_path_in(text):
            raise TaskError(
                printable(
                    f"{owner} has the path {path}, which means nothing on a Linux node. Write it "
                    "with forward slashes and from the working folder, or pass it as an argument. "
                    + _IF_UNUSED
                )
            )


def _windows_path_in(text: str) -> str | None:
    if _KNOWS_THE_SYSTEM.search(text):
        return None
    for line in mentions.without_remarks(text).splitlines():
        # An argument may take the place of a default.
        for is_raw, _, literal in _LITERAL.findall(line.partition("default")[0]):
            if not is_raw and _ESCAPE.search(literal.replace("\\\\", "")):
                continue
            path = literal if is_raw else literal.replace("\\\\", "\\")
            if re.match(r"[A-Za-z]:[\\/]", path):
                if os.path.exists(path[:3]):
                    return str(literal)
            elif _NAMED_FOLDER.match(path) and slashed.for_node(path) != path:
                return str(literal)
    return None


def refuse_in_inputs(tree: Tree) -> None:
    project = tree.project
    if not _is_checked(project):
        return
    # A data set's many files are alike, and its sheet lies above them.
    kinds = Counter[str]()
    for file in sorted(_files_of(tree), key=lambda file: (file.count("/"), file)):
        kinds[kind := os.path.splitext(file)[1]] += 1
        if kinds[kind] <= _MOST_OF_A_KIND and (path := in_file(file, project)):
            raise TaskError(
                printable(
                    f"{project.shown(file)} has the path {path}, which means nothing on a Linux "
                    f"node. Write its paths with forward slashes and no drive. {_IF_UNUSED}"
                )
            )


def _files_of(tree: Tree) -> Iterator[str]:
    for source in tree.inputs.values():
        if isinstance(source, LaptopFile):
            yield slashed.of(source.path)
            yield from map(slashed.of, source.path.rglob("*") if source.path.is_dir() else ())


def in_file(file: str, project: Project) -> str | None:
    """A name in a sheet, a list or settings that leads somewhere on Windows, and only there."""
    if not _is_checked(project) or file.endswith(_REPORTS):
        return None
    if names.is_code(file) or not names.is_data(file):
        return None
    if names.is_hidden(os.path.dirname(file), project):
        return None
    return _in_version(file, project.cwd, stamp(file))


@lru_cache(maxsize=4096)
def _in_version(file: str, cwd: str, _version: str) -> str | None:
    lines = _text_at_start(file).splitlines()
    suspects = [line for line in lines if "\\" in line or _FROM_A_DRIVE.search(line)]
    if not suspects or names.belongs_to_the_machine(file):
        return None
    # The job may put a folder in front.
    bases = [cwd, os.path.dirname(file)]
    bases += [folder for base in set(bases) for folder in islice(_folders_in(base), _MOST_BASES)]

    @cache
    def bases_of(first: str) -> list[str]:
        return [base for base in bases if os.path.isdir(f"{base}/{first}")]

    for name in (name for line in suspects[:_MOST_LINES] for name in _names_in(line)):
        # To look there, Windows would log in to whichever host a text names.
        if _ON_A_SHARE.fullmatch(name):
            return name
        path = slashed.of(name)
        if _FROM_A_DRIVE.fullmatch(name):
            if _leads_somewhere(path, may_be_new=True):
                return name
        elif "\\" in name and _RELATIVE.fullmatch(name):
            places = (f"{base}/{path}" for base in bases_of(path.partition("/")[0]))
            if any(_leads_somewhere(place, may_be_new="*" in name) for place in places):
                return name
    return None


def _text_at_start(file: str) -> str:
    """Empty if it is none. PowerShell saves UTF-16, and Excel the user's code page."""
    with suppress(OSError), open(file, "rb") as stream:
        start = stream.read(1024)
        if start.startswith(codecs.BOM_UTF16_LE):
            return (start + stream.read(MB)).decode("utf-16", "replace")
        if b"\0" not in start and not start.startswith(b"#!"):
            return "\n".join(map(_decoded, (start + stream.read(MB)).splitlines()))
    return ""


def _decoded(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode(locale.getencoding(), "replace")


def _folders_in(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        yield from (slashed.of(entry.path) for entry in listing if entry.is_dir())


def _names_in(line: str) -> Iterator[str]:
    """JSON doubles each backslash."""
    if line.lstrip().startswith("#"):
        return
    line = _ESCAPED_QUOTE.sub("", line)
    for name in (*names_in_line(line), *_FROM_A_DRIVE.findall(line)):
        if len(name) < mentions.LONGEST_NAME:
            is_doubled = "\\" not in name.replace("\\\\", "")
            yield name.replace("\\\\", "\\") if is_doubled else name


def _leads_somewhere(path: str, may_be_new: bool) -> bool:
    """To the user's files. A text may say which program has written it."""
    path = slashed.normpath(path)
    place = path if os.path.exists(path) or not may_be_new else os.path.dirname(path)
    if place == slashed.root_of(path) or not os.path.exists(place):
        return False
    return not names.belongs_to_the_machine(place)
