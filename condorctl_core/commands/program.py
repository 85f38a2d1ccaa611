"""How the SCRIPT of a command gets to the node, and how it is started there."""

import codecs
import logging
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from condorctl_core.errors import TaskError
from condorctl_core.laptop import line_ends, system
from condorctl_core.model.config import Config
from condorctl_core.model.task import ROOT, LaptopFile, PoolFile
from condorctl_core.remote.access_point import AccessPoint, words
from condorctl_core.software import laptop
from condorctl_core.text import printable

_BY_EXTENSION = {".py": "python3", ".r": "Rscript", ".jl": "julia", ".pl": "perl", ".rb": "ruby"}
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/")
_SHELL = re.compile(r"\b(ba|da|k|z|t?c)?sh\b")
_HEAD_BYTES = 4096

_log = logging.getLogger(__name__)


class Probe(NamedTuple):
    """What the access point says of a path."""

    home: str
    is_file: bool = False


@dataclass(frozen=True)
class Program:
    """`start` turns the place of `source` on the node into the words before the arguments."""

    start: Callable[[str], str]
    source: LaptopFile | PoolFile | None = None


def find_program(script: str, config: Config, probe: Callable[[str], Probe]) -> Program:
    file = Path(os.path.abspath(os.path.expanduser(script)))
    if file.is_file():
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        # The laptop's /bin/echo may be built for another system, and the node has its own.
        if not (b"\0" in head and script.startswith(_SYSTEM_FOLDERS)):
            return _local(file, head)
    return _on_the_pool(script, config, probe)


def _local(file: Path, head: bytes) -> Program:
    name = printable(str(file))
    if head.startswith(b"\x7fELF"):
        return Program(lambda path: f"chmod +x {path} && exec {path}", LaptopFile(file))
    first_line = head.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]
    if first_line.startswith(b"#!") and b"\0" not in first_line and first_line[2:].strip():
        # As for the kernel, all that follows the interpreter is one argument.
        interpreter = system.decoded(first_line[2:]).strip().split(maxsplit=1)
    elif b"\0" in head:
        raise TaskError(f"{name} is neither UTF-8 text nor a program for Linux. Send one of those.")
    else:
        interpreter = [_BY_EXTENSION.get(file.suffix.lower(), "bash")]
    is_from_windows = first_line.endswith(b"\r") or head.startswith(codecs.BOM_UTF8)
    is_mended = system.SAVES_WITH_CRLF and line_ends.is_script(file.name, head)
    if is_from_windows and not is_mended and _SHELL.search(" ".join(interpreter)):
        raise TaskError(
            f"{name} has Windows line ends (CRLF) or a byte-order mark, which a shell cannot "
            "read. Save it as plain UTF-8 with LF line ends, for example with `dos2unix`."
        )
    return Program(lambda path: f"exec {shlex.join(interpreter)} {path}", LaptopFile(file))


def _on_the_pool(script: str, config: Config, probe: Callable[[str], Probe]) -> Program:
    as_typed = Program(lambda _: f"exec -- {shlex.quote(script)}")
    if script.startswith(_SYSTEM_FOLDERS) or config.is_shared(script):
        return as_typed
    relative = script.removeprefix("~/")
    found = probe(relative)
    if not found.is_file:
        if not (laptop.is_wanted(config) and laptop.find_program(script)):
            shown = printable(script)
            _log.warning("%s is no file here, so it is taken to exist on the nodes.", shown)
        return as_typed
    location = posixpath.join(found.home, relative)
    own = shlex.quote(location)
    # In its own place, a script finds the files beside it.
    return Program(
        lambda path: f'p={own}; [ -x "$p" ] || {{ p={path}; chmod +x "$p"; }}; exec "$p"',
        PoolFile(location),
    )


def in_tree(path: str) -> str:
    """A word for the shell that names a path of the task."""
    return shlex.quote(f"{ROOT}/{path}")


def probe_path(access_point: AccessPoint, path: str) -> Probe:
    reply = access_point.call(words("probe_path", path)).decode(errors="surrogateescape")
    home, _, kind = reply.partition("\n")
    return Probe(home, bool(kind))
