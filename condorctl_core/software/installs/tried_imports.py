"""What an installed package imports only if it is there, as far as its sources show."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from condorctl_core.software.builds.cache import downloads_folder, fingerprint_of
from condorctl_core.software.installs.installed import Installed

_OF_TESTS = re.compile(r"(^|/)(_*test(s|ing)?[/.]|conftest\.py|test_|setup\.py)")
# Some packages ship the sources of their compiled modules, as pyarrow does.
_CYTHON = ".pyx", ".pxi"
# Parsing a package such as torch would take ten times as long.
_STATEMENT = re.compile(
    r"^(?P<indent>[ \t]*)(?:"
    r"(?P<block>try|except|if TYPE_CHECKING|if|elif|else|for|while|with|c?p?def|async|class)\b"
    r"|import (?P<module>[\w.]+)"
    r"|from (?P<origin>[\w.]+) import (?P<names>\([^)]*\)|.*))",
    re.MULTILINE,
)
_LOOK_UP = re.compile(r"""(?:find_spec|import_module)\(\s*['"](\w+)""")
_NOT_ON_LOADING = {"def", "cdef", "cpdef", "async", "if TYPE_CHECKING"}
# Raise it when `_scan` would find something else.
_SCAN = 3


class Tried(NamedTuple):
    """Top modules that it tries when it is loaded, and those that only some of its parts try."""

    at_once: list[str]
    on_demand: list[str]


@cache
def tried_by(one: Installed) -> Tried:
    """Its sources are read once for each version."""
    if one.pointers:
        return Tried([], [])
    file = downloads_folder("imports") / fingerprint_of(_SCAN, one.name, one.version, one.record)
    with suppress(OSError, ValueError, TypeError):
        return Tried(*json.loads(file.read_bytes()))
    tried = _scan(one)
    with suppress(OSError):
        file.write_text(json.dumps(tried), "utf-8")
    return tried


def _scan(one: Installed) -> Tried:
    loads: dict[str, set[str]] = {}
    tries: dict[str, set[str]] = {}
    requires: dict[str, set[str]] = {}
    starts, anywhere = [], set[str]()
    for path, text in _sources(one):
        module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if path.endswith(("/__init__.py", *_CYTHON)) or "/" not in path:
            starts.append(module)
        loads[module], tries[module], requires[module] = set(), set(), set()
        anywhere.update(_LOOK_UP.findall(text))
        for names, blocks in _imports(text, path.split("/")[:-1]):
            top, is_loaded = names[0].partition(".")[0], _NOT_ON_LOADING.isdisjoint(blocks)
            if is_loaded:
                loads[module].update(names)
            if not blocks:
                requires[module].update(names)
            if "try" in blocks:
                anywhere.add(top)
                if is_loaded and blocks[-1] == "try":
                    tries[module].update(names)
    # A module such as tqdm.keras is loaded only by those who ask for it.
    tried = {name for module in _reached(starts, loads) for name in tries.get(module, ())}
    # bs4 tries a module of its own, and that imports lxml.
    at_once = {name.partition(".")[0] for name in _reached(tried, requires)}
    return Tried(sorted(at_once), sorted(anywhere - at_once))


def _reached(starts: Iterable[str], imports: Mapping[str, set[str]]) -> set[str]:
    found = set(starts)
    for module in (waiting := list(found)):
        new = imports.get(module, set()) - found
        waiting += new
        found |= new
    return found


def _sources(one: Installed) -> Iterator[tuple[str, str]]:
    for path, file in one.files.items():
        if path.endswith((".py", *_CYTHON)) and not _OF_TESTS.search(path):
            with suppress(OSError):
                yield path, file.read_text("utf-8", "replace")


def _imports(text: str, package: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """For each import, the modules that it may load, and the blocks that it lies in."""
    blocks: list[tuple[int, str]] = []
    for found in _STATEMENT.finditer(text):
        indent = len(found["indent"])
        while blocks and blocks[-1][0] >= indent:
            blocks.pop()
        if found["block"]:
            blocks.append((indent, found["block"]))
            continue
        origin = found["module"] or found["origin"]
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join([*package[: len(package) + 1 - dots], origin[dots:]]).rstrip(".")
        inside = (f"{origin}.{name}" for name in re.findall(r"\w+", found["names"] or ""))
        yield [origin, *inside], [block for _, block in blocks]
