"""The ways in which sheets, settings and code spell a path. Only text is looked at here."""

import os
import re
from collections.abc import Iterator
from itertools import accumulate

from condorctl_core.project.texts.mentions import LONGEST_NAME, named_paths, without_remarks

_CELL = re.compile(r"""[^\t,;"'\[\]{}|]+""")
_WORD = re.compile(r"[^\s=:()<>]+")
_KEY = re.compile(r"(-\s+|[\w.-]+\s*(=|:\s)\s*)+")
_JSON_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_BRACED_VARIABLE = re.compile(r"\$\{(\w+)\}")
_VARIABLE = re.compile(r"\$(\w+)")

_FINDS_THE_HOME = re.compile(r"""\b(home|homedir|path_home)\(|["'{]HOME["'}]|["']~/?["']""")
_LITERAL = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_JOINED_LITERALS = re.compile(rf"{_LITERAL}(?:\s*[/,+]\s*{_LITERAL})*")
_AFTER_A_FIELD = re.compile(r"""\}(/[^\s"'{]+)""")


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
    """Code that looks up the home folder may put any of its strings behind that."""
    code = _BRACED_VARIABLE.sub(r"$\1", without_remarks(source))
    yield from named_paths(code)
    if not _FINDS_THE_HOME.search(code):
        return
    yield from (f"~{rest}" for rest in _AFTER_A_FIELD.findall(code))
    for joined in _JOINED_LITERALS.findall(code):
        parts = [literal[1:-1].strip("/") for literal in re.findall(_LITERAL, joined)]
        parts = [part for part in parts if part not in ("", "~", "HOME")]
        yield from (f"~/{name}" for name in (*parts, *accumulate(parts, os.path.join)))


def expanded(name: str, cwd: str) -> str:
    """As a shell would take it. Empty if it cannot be a file's name."""
    # With two slashes, it is the rest of a URL.
    if len(name) >= LONGEST_NAME or "\0" in name or re.match(r"//\w", name):
        return ""
    if name.startswith("~/"):
        return os.path.expanduser(name)
    if variable := _VARIABLE.match(name):
        value = cwd if variable[1] == "PWD" else os.environ.get(variable[1])
        if value and name.startswith("/", variable.end()):
            return value + name[variable.end() :]
    return name
