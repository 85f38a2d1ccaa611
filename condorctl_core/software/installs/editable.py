"""Packages that are installed with `-e`. Their sources travel with each job, as its files do.

So an edit needs no new build, and code that looks for the project from `__file__` finds it.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.software.texts.imports import package_files

# On the node, this variable has the folder below which the laptop's absolute paths lie.
ROOT_VARIABLE = "CONDORSSH_ROOT"

COMPILED_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|pyx|cu|rs|f|f90|f95)", re.IGNORECASE)

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_BUILT = re.compile(r".*(\.(so|dylib|pyd|o)|\.egg-info/.*)")
_NO_SOURCES = re.compile(r"\..*|build|dist|target|tests?|docs?|examples?|node_modules")
_MOST_FOLDERS = 2000
_ON_NODE = f"__import__('os').environ.get('{ROOT_VARIABLE}', '') + "
_PATH_LINE = re.compile(rf"^{slashed.ROOT_PATTERN}.*\S", re.MULTILINE)
_PATH_LITERAL = re.compile(rf"""(['"])({slashed.ROOT_PATTERN}[^'"\n]+)\1""")


def sources_of(software: Iterable[object]) -> list[Path]:
    """The laptop's files that a job with these recipes needs below ROOT_VARIABLE."""
    return [file for recipe in software for file in getattr(recipe, "sources", ())]


def on_node(path: Path) -> str:
    """A word for bash."""
    return f'"${ROOT_VARIABLE}"{shlex.quote(_on_node(path))}'


def is_pointer(path: str) -> bool:
    """Whether such an install's file is one of those that lead Python to the source."""
    return "/" not in path and path.endswith((".pth", ".py"))


def pointed_to(name: str, text: str) -> list[Path]:
    if name.endswith(".pth"):
        return list(map(Path, _PATH_LINE.findall(text)))
    return [Path(_unescaped(path)) for _, path in _PATH_LITERAL.findall(text)]


def relocated(name: str, text: str) -> str:
    if name.endswith(".pth"):
        line = "import sys; sys.path.append({}{!a})".format
        return _PATH_LINE.sub(lambda at: line(_ON_NODE, _on_node(at[0])), text)
    return _PATH_LITERAL.sub(_literal_on_node, text)


def _literal_on_node(literal: re.Match[str]) -> str:
    quote, path = literal[1], _on_node(_unescaped(literal[2])).replace("\\", "\\\\")
    return f"{_ON_NODE}{quote}{path}{quote}"


def _on_node(path: Path | str) -> str:
    return slashed.on_node(slashed.of(path))


def _unescaped(literal: str) -> str:
    return literal.replace("\\\\", "\\")


def module_files(places: Iterable[Path]) -> Iterator[Path]:
    """A place is a package, a module with or without its ending, or a folder that has some."""
    for place in places:
        if (place / "__init__.py").is_file() or place.name == "src":
            yield from (
                file for file in package_files(place) if not _BUILT.fullmatch(file.as_posix())
            )
        elif place.is_dir():
            yield from (file for file in sorted(place.glob("*.py")) if file.name != "setup.py")
            packages = (file.parent for file in sorted(place.glob("*/__init__.py")))
            yield from module_files(one for one in packages if not _NO_SOURCES.fullmatch(one.name))
        elif (module := place.with_suffix(".py")).is_file():
            yield module


def project_modules(folder: Path) -> list[Path]:
    """For a project that is not built yet, so that only the usual layouts are known."""
    return list(module_files([folder / "src", folder]))


def build_files(folder: Path) -> list[Path]:
    return [folder / name for name in _BUILD_FILES if (folder / name).is_file()]


def compiled_sources(folder: Path) -> list[Path]:
    """With the headers beside them."""
    found = []
    for parent, subfolders, names in islice(os.walk(folder), _MOST_FOLDERS):
        is_deep = len(Path(parent).relative_to(folder).parts) > 3
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        if is_deep or is_environment:
            subfolders.clear()
        subfolders[:] = [name for name in sorted(subfolders) if not _NO_SOURCES.fullmatch(name)]
        if any(map(COMPILED_SOURCE.fullmatch, names)):
            sources = (one for one in names if COMPILED_SOURCE.fullmatch(one) or ".h" in one[-4:])
            found += [Path(parent, name) for name in sorted(sources)]
    return found
