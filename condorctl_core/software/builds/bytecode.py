"""Gives Python sources their .pyc files, since compiling them is most of a first import."""

import importlib.util
import marshal
import re
import struct
import sys
from collections.abc import Callable

from condorctl_core.quiet import no_warnings
from condorctl_core.software.builds.tree import File, Tree

# Every file in an archive has this time, which a .pyc must name to count as fresh.
MTIME = 1_600_000_000

_SOURCES = r"lib/python3\.\d+t?/.*\.py"
_SELDOM_IMPORTED = re.compile(r"/(tests?|site-packages/(pip|setuptools|wheel))/")
_BY_TIMESTAMP = bytes(4)
# A process has one object for each of these, and byte code notes whether that is interned. So it
# would depend on what was imported before.
_ONE_LETTER_TEXTS = [sys.intern(chr(code)) for code in range(256)]


def bytecode_path(path: str) -> str:
    """Empty for what is not a module's source."""
    if not (path.endswith(".py") and re.fullmatch(_SOURCES, path)):
        return ""
    folder, _, name = path.rpartition("/")
    return f"{folder}/__pycache__/{name.removesuffix('.py')}.{_tag_of(path)}.pyc"


def add_bytecode(tree: Tree, count_bytes: Callable[[int], None]) -> int:
    """Keep the packages' own .pyc files valid, and make the rest if the laptop's Python can.

    Gives the size of the sources that are left for the node to compile.
    """
    left = 0
    for path, source in tree.files(_SOURCES).items():
        tag, cached = _tag_of(path), bytecode_path(path)
        stamp = _BY_TIMESTAMP + struct.pack("<II", MTIME, source.size)
        shipped = tree.entries.pop(cached, None)
        data = tree.read(shipped) if isinstance(shipped, File) else b""
        if source.placeholder:
            left += source.size
        elif shipped and data[4:8] != _BY_TIMESTAMP:
            tree.entries[cached] = shipped
        elif data[12:16] == stamp[8:]:
            tree.write(cached, data[:4] + stamp + data[16:])
        elif tag != sys.implementation.cache_tag or _SELDOM_IMPORTED.search(path):
            left += source.size
        elif code := _compiled(tree.read(source), path):
            tree.write(cached, importlib.util.MAGIC_NUMBER + stamp + code)
            count_bytes(source.size)
    return left


def _tag_of(path: str) -> str:
    return "cpython-3" + path.split("/")[1].removeprefix("python3.").rstrip("t")


def _compiled(source: bytes, path: str) -> bytes | None:
    try:
        with no_warnings():
            return marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0))
    except (SyntaxError, ValueError, RecursionError):
        return None
