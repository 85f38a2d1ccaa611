"""Where an environment keeps its packages and programs, which on Windows is not as on a node."""

import os
import posixpath
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.laptop import system

# From an environment's folder, on any system.
SITE = r"(?:lib/python[\d.]+t?|[Ll]ib)/site-packages"
ANY_SITE = "Lib/site-packages" if system.IS_WINDOWS else "lib/python*/site-packages"
# What else an environment has on Windows is of use only there.
NOT_FOR_NODES = r"(?!([Ll]ib|share|etc)(/|$)).+" if system.IS_WINDOWS else "(?!)"

_PROGRAM_ENDING = r"(?i:\.(?:exe|bat|cmd|com))"
_WINDOWS_PROGRAM = re.compile(rf"(?:Scripts/|Library/(?:[\w-]+/)?bin/)?([^/]+){_PROGRAM_ENDING}")


def site_of(version: Sequence[int]) -> str:
    if system.IS_WINDOWS:
        return "Lib/site-packages"
    return "lib/python{}.{}/site-packages".format(*version)


def top_above(site: Path) -> Path:
    return site.parent.parent if system.IS_WINDOWS else site.parent.parent.parent


def python_in(virtual_environment: Path) -> Path:
    return virtual_environment / ("Scripts/python.exe" if system.IS_WINDOWS else "bin/python")


def tops_around(program: Path) -> list[Path]:
    """The folders that may be its environment."""
    if system.IS_WINDOWS:
        is_below = program.parent.name in ("Scripts", "bin")
        return list(program.parents)[1:4] if is_below else [program.parent]
    return [program.parent.parent] if program.parent.name == "bin" else []


def standard_folders() -> list[str]:
    """Those of `sys.path` that hold the standard library."""
    if system.IS_WINDOWS:
        return [os.path.dirname(os.__file__), sys.base_prefix]
    return [os.path.dirname(os.__file__)]


def has_foreign_programs(folder: str) -> bool:
    """Windows' own `find` or `sort` is not that of a node."""
    return system.IS_WINDOWS and Path(folder).is_relative_to(os.environ["SYSTEMROOT"])


def name_on_laptop(program: str) -> str:
    """On Windows, no environment has a `python3`. That name leads to Microsoft's store."""
    return "python" if system.IS_WINDOWS and program == "python3" else program


def program_name(file_name: str) -> str | None:
    """By which a shell finds it."""
    if not system.IS_WINDOWS:
        return file_name
    found = re.fullmatch(f"(.+){_PROGRAM_ENDING}", file_name)
    return found[1] if found else None


def as_on_linux(path: str, version: Sequence[int]) -> str:
    """A path below an environment's folder. `version` is its Python's."""
    if not system.IS_WINDOWS:
        return path
    path = path.replace("\\", "/")
    if program := _WINDOWS_PROGRAM.fullmatch(path):
        return f"bin/{program[1]}"
    library = f"lib/python{'.'.join(map(str, version))}/"
    return re.sub(r"^[Ll]ib/(?!R/|python\d)", library, re.sub(r"^Scripts/", "bin/", path))


def from_site(path: str, nodes_site: str) -> str | None:
    """The place on a node of what a RECORD names. None if it has none."""
    if system.IS_WINDOWS and path.startswith("../../"):
        if is_launcher(path):
            return None
        path = "../../../" + as_on_linux(path.removeprefix("../../"), ())
    place = posixpath.normpath(f"{nodes_site}/{path}")
    return None if place.startswith("../") or path.startswith("/") else place


def is_launcher(path: str) -> bool:
    """What an installer on Windows makes of an entry point."""
    return system.IS_WINDOWS and bool(re.fullmatch(r"(\.\./)*Scripts/[^/]+\.exe", path))
