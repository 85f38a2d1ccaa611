"""The ways in which sheets, settings and code spell a path. Only text is looked at here."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from condorctl_core.laptop import slashed
from condorctl_core.project.texts.mentions import LONGEST_NAME, named_paths, without_remarks

_CELL = re.compile(r"""[^\t,;"'\[\]{}|]+""")
_WORD = re.compile(r"[^\s=:()<>]+")
_KEY = re.compile(r"(-\s+|[\w.-]+\s*(=|:\s)\s*)+")
_JSON_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_BRACED_VARIABLE = re.compile(r"\$\{(?:(?:oc\.)?env:)?(\w+)\}")
_VARIABLE = re.compile(r"\$(\w+)")

_FINDS_THE_HOME = re.compile(r"""\b(home|homedir|path_home)\(|["'{]HOME["'}]|["']~/?["']""")
_LITERAL = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_JOINED_LITERALS = re.compile(rf"{_LITERAL}(?:\s*[/,+]\s*{_LITERAL})*")
_AFTER_A_FIELD = re.compile(r"""(?:\}|\$(?!HOME/)\w+"?)/([^\s"'{;)|]+)""")
_UPWARDS_FROM_A_VALUE = re.compile(r"""(?:[)}"]|\$\w+)/(\.\./[^\s"'{;)|]+)""")
_ABSOLUTE_FOLDER = re.compile(r"""["'=]((?:/[\w-][\w.-]*)*/[\w-]+)/?(?=["';\s])""")
_SHELL_GOES_UP = re.compile(r"\b(cd|pushd) [^\n;&|]*\.\.")
_STEP_UP = re.compile(
    r"""(?<=["'/= ])\.\.(?=["'/;)\s])|\bpardir\b|\.parent\b(?!\.mkdir)"""
    r"|(?<!makedirs\(os\.path\.)\bdirname\b"
)
_STEPS_UP = re.compile(r"\.parents\[(\d)\]")
_FINDS_ITSELF = re.compile(r"__file__|\$0|BASH_SOURCE")
_MAY_LEAD_UP = re.compile(
    r"(?<![\w./)}~])(?:\.\.(?!\.)|~(?=/)|\$HOME\b|\$PWD(?=/\.\.)|/[\w.-]+)(?:/[\w.*?-]*)*"
)
_SHELL_GOES_HOME = re.compile(r"\b(cd|ls|find|du|tree)( +-\S+)* +~(?![\w/])")
_MOST_STARTS = 5
_MOST_STEPS_UP = 3


def names_in_line(line: str) -> Iterator[str]:
    """Of a table, a list, YAML, JSON and their like."""
    if line.lstrip().startswith("#"):
        return
    if "\\" in line:
        line = _JSON_ESCAPE.sub(_unescaped, line.replace("\\/", "/"))
    if "$" in line:
        line = _BRACED_VARIABLE.sub(r"$\1", line)
    for cell in map(str.strip, _CELL.findall(line)):
        if cell:
            yield cell
            yield from _WORD.findall(cell)
        if " " in cell and (key := _KEY.match(cell)):
            yield cell[key.end() :]
    yield line.strip()


def _unescaped(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if character.isprintable() else escape[0]


def names_in_code(source: str) -> Iterator[str]:
    yield from plain_names(source)
    yield from joined_names(source)


def plain_names(source: str) -> tuple[str, ...]:
    return named_paths(_code_in(source))


def joined_names(source: str) -> Iterator[str]:
    """Code that finds a folder beyond the project may put any of its strings behind that."""
    code = _code_in(source)
    yield from _UPWARDS_FROM_A_VALUE.findall(code)
    starts = [*dict.fromkeys(_ABSOLUTE_FOLDER.findall(code))][:_MOST_STARTS]
    starts += computed_folders(source)
    if starts:
        rests = dict.fromkeys(rests_of_paths(source))
        yield from (f"{start}/{rest}" for start in starts for rest in rests)


def computed_folders(source: str) -> list[str]:
    """Those beyond the project that it may find, as by `.parent` or `Path.home()`."""
    code = _code_in(source)
    folders = ["/".join([".."] * (steps + 1)) for steps in range(_steps_up(code))]
    if _FINDS_THE_HOME.search(code):
        folders.append("~")
    return folders


def names_leading_up(source: str) -> Iterator[str]:
    """Those that may be of a folder above the project, or a glob in one."""
    code = _code_in(source)
    yield from (f"{name}/" for name in _MAY_LEAD_UP.findall(code))
    if _SHELL_GOES_HOME.search(code):
        yield "~/"


@lru_cache(maxsize=1)
def _code_in(source: str) -> str:
    return _BRACED_VARIABLE.sub(r"$\1", without_remarks(source))


def _steps_up(code: str) -> int:
    """The most that it may take from the working folder, or from its own."""
    steps = len(_STEP_UP.findall(code)) + max(map(int, _STEPS_UP.findall(code)), default=0)
    if _FINDS_ITSELF.search(code) and not _STEPS_UP.search(code):
        # The first only leads to its folder.
        steps -= 1
    return min(steps, _MOST_STEPS_UP)


def rests_of_paths(source: str) -> Iterator[str]:
    code = _code_in(source)
    yield from _AFTER_A_FIELD.findall(code)
    for joined in _JOINED_LITERALS.findall(code):
        parts = [literal[1:-1].strip("/") for literal in re.findall(_LITERAL, joined)]
        parts = [part for part in parts if part not in ("", "~", "HOME", ".", "..")]
        yield from (*parts, *accumulate(parts, slashed.join))
    if moved := _SHELL_GOES_UP.search(code):
        yield from (name for name in named_paths(code[moved.end() :]) if name.strip("./"))


def expanded(name: str, cwd: str) -> str:
    """As a shell would take it. Empty if it cannot be a file's name."""
    # With two slashes, it is the rest of a URL.
    if len(name) >= LONGEST_NAME or "\0" in name or re.match(r"//\w", name):
        return ""
    if not slashed.means_the_same(name):
        return ""
    if name.startswith("~/"):
        return slashed.expanduser(name)
    if variable := _VARIABLE.match(name):
        value = cwd if variable[1] == "PWD" else os.environ.get(variable[1])
        if value and name.startswith("/", variable.end()):
            return slashed.of(value) + name[variable.end() :]
    return slashed.from_node(name)
