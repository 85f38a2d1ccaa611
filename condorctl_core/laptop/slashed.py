"""The laptop's paths as text with forward slashes, and the way from them to a task's tree and back.

Use these functions in place of those of `os.path`, which on Windows give backslashes. There, the
path C:/Users/ada has the place c/Users/ada in a tree, so that a node spells it /c/Users/ada.
A share is \\\\server\\share/folder, with the place unc/server/share/folder.
"""

import ntpath
import os
import posixpath
import re
import sys
from pathlib import PureWindowsPath

from condorctl_core.model.task_paths import follow_links

AnyPath = str | os.PathLike[str]


def on_node(path: str) -> str:
    """How a node that has the laptop's paths spells an absolute one."""
    return f"/{place_of(path)}"


def above(path: str) -> list[str]:
    """The folders that hold it, from the nearest on."""
    folders = []
    while (folder := os.path.dirname(path)) not in (path, ""):
        folders.append(path := folder)
    return folders


def home() -> str:
    return expanduser("~")


if sys.platform != "win32":
    from os import getcwd as getcwd
    from os.path import abspath as abspath
    from os.path import commonpath as commonpath
    from os.path import expanduser as expanduser
    from os.path import isabs as isabs
    from os.path import join as join
    from os.path import normpath as normpath
    from os.path import realpath as realpath
    from os.path import relpath as relpath

    ARE_AS_ON_NODES = True
    # How an absolute path starts in a text or in one of Python's literals.
    ROOT_PATTERN = "/"

    def of(path: AnyPath) -> str:
        """A `Path`, or what the system or the user has given as a path."""
        return os.fspath(path)

    def root_of(path: str) -> str:
        """Empty if the path is relative."""
        return "/" if path.startswith("/") else ""

    def place_of(path: str) -> str:
        """An absolute path's place in a task's tree."""
        return path[1:]

    def path_of(place: str) -> str:
        return f"/{place}"

    def from_node(name: str) -> str:
        """What a name in a job's text means on the laptop."""
        return name

    def native(name: str) -> str:
        """Likewise, and spelled as the system does."""
        return name

    def means_the_same(name: str) -> bool:
        """Whether the laptop parts it into the same folders as a node does."""
        return True

    def path_for_node(text: str) -> str:
        """As a node spells it, if it is a path of the laptop."""
        return text

    def for_node(text: str) -> str:
        """Likewise for the paths in an argument or a variable's value, such as `--in=a,b`."""
        return text

else:
    ARE_AS_ON_NODES = False
    ROOT_PATTERN = r"(?:[A-Za-z]:[\\/]|\\{2,4}(?=\w))"

    # A path with no drive is a node's, or else on the current drive.
    _ROOT = re.compile(r"[A-Za-z]:/|\\\\[\w.-]+\\[^\\/]+/|/|")
    _DRIVE_PLACE = re.compile(r"([a-z])(?:/|$)")
    _SHARE_PLACE = re.compile(r"unc/([^/]+)/([^/]+)/?")
    _BEFORE_A_PATH = re.compile(r"[\w.+-]+=|")
    _RELATIVE = re.compile(r"""(?:(?:\.\.?\\)+|([^\\/:*?"<>|\s][^\\/:*?"<>|]*)[\\/])[^:"<>|]*""")
    _OF_A_PATTERN = re.compile(r"[+^$(\[]|\\[dws](?![\w.])|\\\.\w")

    def of(path: AnyPath) -> str:
        text = os.fspath(path).replace("\\\\?\\UNC", "\\").removeprefix("\\\\?\\")
        drive, rest = ntpath.splitdrive(text)
        rest = rest.replace("\\", "/")
        if drive.startswith("\\\\"):
            return drive + (rest or "/")
        return drive.upper() + rest if drive.endswith(":") else text.replace("\\", "/")

    def root_of(path: str) -> str:
        found = _ROOT.match(path)
        return found[0] if found else ""

    def place_of(path: str) -> str:
        root = root_of(path)
        top = root.replace("\\\\", "unc/").replace("\\", "/") if len(root) > 3 else root.lower()
        if path == root:
            top = top.rstrip("/")
        return top.replace(":", "").lstrip("/") + path[len(root) :]

    def path_of(place: str) -> str:
        if drive := _DRIVE_PLACE.match(place):
            return f"{drive[1].upper()}:/{place[drive.end() :]}"
        if share := _SHARE_PLACE.match(place):
            return f"\\\\{share[1]}\\{share[2]}/{place[share.end() :]}"
        return f"/{place}"

    def from_node(name: str) -> str:
        # With its two slashes, the rest of a URL would make Windows call on that host.
        return path_of(name.lstrip("/")) if name.startswith("/") else name

    def native(name: str) -> str:
        return str(PureWindowsPath(from_node(name)))

    def means_the_same(name: str) -> bool:
        return "\\" not in name[len(root_of(name)) :]

    def path_for_node(text: str) -> str:
        if "\\" not in text and text[1:2] != ":":
            return text
        absolute = expanduser(text)
        if len(root := root_of(absolute)) > 1:
            return on_node(absolute) if os.path.exists(root) else text
        # Any other backslash may be a pattern's or a formula's.
        relative = _RELATIVE.fullmatch(text)
        if not (relative and os.path.isdir(relative[1] or ".")):
            return text
        return text if _OF_A_PATTERN.search(text) and not os.path.exists(text) else of(text)

    def for_node(text: str) -> str:
        start = found[0] if (found := _BEFORE_A_PATH.match(text)) else ""
        rest = text[len(start) :]
        paths = [rest] if os.path.exists(rest.lstrip("/\\")) else rest.split(",")
        return start + ",".join(map(path_for_node, paths))

    def getcwd() -> str:
        return of(os.getcwd())

    def expanduser(path: AnyPath) -> str:
        return of(ntpath.expanduser(path))

    def isabs(path: AnyPath) -> bool:
        return bool(root_of(of(path)))

    def join(*parts: AnyPath) -> str:
        path = ""
        for part in map(of, parts):
            path = from_node(part) if root_of(part) else posixpath.join(path, part)
        return path

    def normpath(path: AnyPath) -> str:
        root = root_of(path := of(path))
        if not root:
            return posixpath.normpath(path)
        return root + posixpath.normpath("/" + path[len(root) :].lstrip("/"))[1:]

    def abspath(path: AnyPath) -> str:
        return normpath(join(os.getcwd(), path))

    def relpath(path: AnyPath, start: AnyPath = ".") -> str:
        """Absolute, if it is on another drive."""
        path, start = abspath(path), abspath(start)
        if root_of(path) != root_of(start):
            return path
        return posixpath.relpath(on_node(path), on_node(start))

    def commonpath(paths: list[str]) -> str:
        return from_node(posixpath.commonpath(list(map(on_node, paths))))

    def realpath(path: AnyPath) -> str:
        """Junctions, mapped drives and letter case stay, as a walk through the folders has them."""
        real, rest = follow_links(on_node(join(os.getcwd(), path)), _target_of)
        return from_node(real + rest)

    def _target_of(step: str) -> str | None:
        if not os.path.islink(link := from_node(step)):
            return None
        target = of(os.readlink(link))
        return on_node(target) if root_of(target) else target
