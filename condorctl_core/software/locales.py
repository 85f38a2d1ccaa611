"""The laptop's locale, which decides how lines sort and how numbers and dates are written.

Few nodes have it, so glibc's compiled files travel along. A Mac has none that Linux could read.
"""

import gzip
import mmap
import os
import re
import shlex
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

from condorctl_core.laptop import tars
from condorctl_core.model.task import Bundle, Ingredient
from condorctl_core.software.builds.cache import cached_build
from condorctl_core.software.builds.target import Target

# In the order of glibc's archive.
_CATEGORIES = (
    *("LC_CTYPE", "LC_NUMERIC", "LC_TIME", "LC_COLLATE", "LC_MONETARY", "LC_MESSAGES", "LC_ALL"),
    *("LC_PAPER", "LC_NAME", "LC_ADDRESS", "LC_TELEPHONE", "LC_MEASUREMENT", "LC_IDENTIFICATION"),
)
LOCALE_VARIABLES = frozenset({"LANG", *_CATEGORIES})
_FILES = {name: name for name in _CATEGORIES if name != "LC_ALL"}
_FILES["LC_MESSAGES"] = "LC_MESSAGES/SYS_LC_MESSAGES"
_SYSTEM_FOLDER = Path("/usr/lib/locale")
_ARCHIVE_MAGIC = 0xDE020109
_BUILT_IN = re.compile(r"POSIX|C(\.(?i:utf-?8))?")
_NAME = re.compile(r"\w[\w.@-]*", re.ASCII)

# bash complains at its start if LC_ALL cannot be loaded. LOCPATH would hide the node's other
# locales, so it is set only where it is needed.
_INSTALL = """
loads() {{
  for name in {names}; do [ -z "$(env "$@" LC_ALL="$name" "$BASH" -c : 2>&1)" ] || return; done
}}
if loads; then : >usable
elif tar -xzf locales.tar.gz && loads LOCPATH="$PWD/locales"; then : >usable && : >unpacked
fi
"""
# Messages stay in English, since a failed job's are searched for their cause.
_ACTIVATE = """
[ ! -e "$CONDORSSH_SOFTWARE/unpacked" ] || export LOCPATH="$CONDORSSH_SOFTWARE/locales"
if [ -e "$CONDORSSH_SOFTWARE/usable" ]; then export LANGUAGE=C {settings} 2>/dev/null
else echo "This node cannot load the locale {names}, so lines may sort differently here." >&2
fi
"""


@dataclass(frozen=True, eq=False)
class Locale:
    """`files` are by their paths below LOCPATH."""

    settings: Mapping[str, str]
    files: Mapping[str, bytes]
    # Its variables stand for it.
    is_keyed = False

    @cached_property
    def fingerprint(self) -> str:
        settings = repr(sorted(self.settings.items())).encode()
        return sha256(b"".join([settings, *self.files.values()])).hexdigest()

    def describe(self) -> list[Ingredient]:
        size = sum(map(len, self.files.values()))
        return [Ingredient("your locale", "sorting and formats depend on it", size)]

    def build(self, arch: str) -> Bundle:
        target = Target.of(arch)
        return cached_build("your locale", self.fingerprint, target, self._pack, is_quiet=True)

    def _pack(self, folder: Path) -> Bundle:
        archive = folder / "locales.tar.gz"
        files = {f"locales/{path}": data for path, data in self.files.items()}
        archive.write_bytes(gzip.compress(tars.archive(files), compresslevel=6, mtime=0))
        names = " ".join(sorted({path.partition("/")[0] for path in self.files}))
        settings = shlex.join(f"{name}={value}" for name, value in self.settings.items())
        return Bundle(
            {archive.name: archive},
            _INSTALL.format(names=names),
            _ACTIVATE.format(names=names, settings=settings),
            unpacked_bytes=sum(map(len, self.files.values())),
        )


def laptop_locale() -> tuple[dict[str, str], Locale | None]:
    """The shell's variables for it, and what sets them on a node unless every node knows them.

    Nothing, if the laptop has no such files.
    """
    settings = {name: os.environ[name] for name in sorted(LOCALE_VARIABLES) if os.environ.get(name)}
    if "LC_ALL" in settings:
        settings = {"LC_ALL": settings["LC_ALL"]}
    if all(map(_BUILT_IN.fullmatch, settings.values())):
        return settings, None
    locale = _locale(tuple(settings.items()), os.environ.get("LOCPATH", ""))
    return (settings, locale) if locale else ({}, None)


@cache
def _locale(variables: tuple[tuple[str, str], ...], search_path: str) -> Locale | None:
    settings = dict(variables)
    files: dict[str, bytes] = {}
    for name in sorted({name for name in settings.values() if not _BUILT_IN.fullmatch(name)}):
        found = _NAME.fullmatch(name) and _compiled(name, search_path)
        if not found:
            return None
        files |= {f"{name}/{path}": data for path, data in found.items()}
    return Locale(settings, files)


def _compiled(name: str, search_path: str) -> dict[str, bytes] | None:
    """From where glibc would take it. It knows en_US.UTF-8 as en_US.utf8 too."""
    spellings = name, re.sub(r"\.[^@]*", lambda found: found[0].lower().replace("-", ""), name)
    if not search_path:
        with suppress(OSError, ValueError, struct.error):
            if found := _from_archive(_SYSTEM_FOLDER / "locale-archive", spellings):
                return found
    for folder in (*filter(None, search_path.split(":")), str(_SYSTEM_FOLDER)):
        for spelling in spellings:
            with suppress(OSError):
                return {
                    file_name: Path(folder, spelling, file_name).read_bytes()
                    for file_name in _FILES.values()
                }
    return None


def _from_archive(file: Path, spellings: tuple[str, ...]) -> dict[str, bytes] | None:
    """The format is in glibc's locale/locarchive.h."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        magic, _, table, _, slots = struct.unpack_from("<5I", data)
        if magic != _ARCHIVE_MAGIC:
            return None
        for _, name, record in struct.iter_unpack("<3I", data[table : table + 12 * slots]):
            if record and os.fsdecode(data[name : data.find(b"\0", name)]) in spellings:
                places = struct.iter_unpack(
                    "<2I", data[record + 4 : record + 4 + 8 * len(_CATEGORIES)]
                )
                return {
                    _FILES[category]: data[start : start + size]
                    for category, (start, size) in zip(_CATEGORIES, places, strict=True)
                    if category in _FILES
                }
    return None
