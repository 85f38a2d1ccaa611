"""The laptop's time zone, for nodes that have another one or know none."""

import hashlib
import os
import re
import shlex
import zoneinfo
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, resources
from pathlib import Path

from condorctl_core.laptop import system
from condorctl_core.model.task import Bundle, Ingredient

_SYSTEM_ZONE = "/etc/localtime"
_SYSTEM_FOLDER = "/usr/share/zoneinfo"
_IN_A_FOLDER_OF_ZONES = re.compile(r"/zoneinfo[^/]*/(?:posix/)?(.+)")
_NAME = re.compile(r"[\w+-]+(/[\w+-]+)*", re.ASCII)
_UTC = re.compile(r"(Etc/)?(UTC|UCT|Universal|Zulu)")
_NAMELESS = "laptop"


@dataclass(frozen=True)
class ZoneFile:
    """A node uses it only if it lacks that zone. Otherwise it would silently count in UTC."""

    name: str
    file: Path
    # The variable TZ stands for it.
    is_keyed = False

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.name.encode() + self.file.read_bytes()).hexdigest()

    def describe(self) -> list[Ingredient]:
        size = self.file.stat().st_size
        return [Ingredient(f"the time zone {self.name}", "dates depend on it", size)]

    def build(self, arch: str) -> Bundle:
        name = shlex.quote(self.name)
        by_path = f'export TZ="$CONDORSSH_SOFTWARE"/zoneinfo/{name}'
        # Java and R understand only a name in TZ, and musl does not know TZDIR.
        by_name = (
            f'if [ -f "${{TZDIR:-{_SYSTEM_FOLDER}}}"/{name} ]; then :\n'
            f"elif compgen -G '/lib/ld-musl-*' >/dev/null; then {by_path}\n"
            'else export TZDIR="$CONDORSSH_SOFTWARE"/zoneinfo; fi\n'
        )
        activate = by_path if self.name == _NAMELESS else by_name
        return Bundle({f"zoneinfo/{self.name}": self.file}, ":", activate)


@cache
def zone_for(setting: str | None) -> tuple[str, ZoneFile | None]:
    """What TZ must be on a node to mean what this value, or none, means here."""
    if not system.HAS_ZONE_FILES:
        return _zone_on_windows(setting)
    name = _SYSTEM_ZONE if setting is None else setting.removeprefix(":")
    if os.path.isabs(name):
        return _zone_at(name)
    if name != "UTC" and _NAME.fullmatch(name):
        folders = filter(None, (os.environ.get("TZDIR"), _SYSTEM_FOLDER, *zoneinfo.TZPATH))
        for file in (Path(folder, name) for folder in folders):
            if _is_zone(file):
                return setting or name, ZoneFile(name, file.resolve())
    # A rule such as CET-1CEST needs no file.
    return name, None


def _zone_on_windows(setting: str | None) -> tuple[str, ZoneFile | None]:
    """It has its own names for zones, and no files. These packages are installed only there."""
    name = setting or import_module("tzlocal").get_localzone_name() or "UTC"
    file = Path(str(resources.files("tzdata")), "zoneinfo", name)
    if _UTC.fullmatch(name):
        return "UTC", None
    return name, ZoneFile(name, file) if _NAME.fullmatch(name) and _is_zone(file) else None


def _zone_at(path: str) -> tuple[str, ZoneFile | None]:
    if not _is_zone(Path(path)):
        return "UTC", None
    # The first link has the name that the user chose.
    spellings = os.readlink(path) if os.path.islink(path) else path, os.path.realpath(path)
    names = (name for one in spellings for name in _IN_A_FOLDER_OF_ZONES.findall(one))
    name = next(filter(_NAME.fullmatch, names), _NAMELESS)
    if _UTC.fullmatch(name):
        return "UTC", None
    return name, ZoneFile(name, Path(path).resolve())


def _is_zone(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(4) == b"TZif"
    return False
