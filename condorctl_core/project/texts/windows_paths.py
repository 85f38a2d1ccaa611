"""Refuses code that names a file in a way that only Windows understands.

Arguments and values are respelled for the nodes, and code cannot be. There, such a path would be
missing, a glob would find nothing, and a result would get a backslash in its name.
"""

import os
import re

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.files import text_of
from condorctl_core.project.texts import mentions
from condorctl_core.project.texts.search import Search
from condorctl_core.text import printable

_LITERAL = re.compile(r"""(\b[fb]?r[fb]?)?(["'])((?:(?!\2)[^\n])+)\2""", re.IGNORECASE)
_ESCAPE = re.compile(r"""\\[abfnrtv'"]""")
_NAMED_FOLDER = re.compile(r"(\.\.?\\)*\w")
_KNOWS_THE_SYSTEM = re.compile(
    r"\b(os\.name|sys\.platform|platform\.system|PureWindowsPath|OS\.type|Sys\.iswindows)\b"
)


def refuse_in_code(search: Search, with_modules: bool) -> None:
    """A call's modules need no check, since their values travel."""
    if not system.IS_WINDOWS:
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
                    "with forward slashes and from the working folder, or pass it as an argument."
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
