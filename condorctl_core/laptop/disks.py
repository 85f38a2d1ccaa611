"""Which names a disk of the laptop can hold. A node's can hold any, and tells them all apart.

The disk is asked, not the platform, since a Mac may have a case-sensitive volume and a Linux
laptop an exFAT stick.
"""

import hashlib
import os
import posixpath
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from condorctl_core.model.task_paths import folders_above
from condorctl_core.text import in_both_forms, some_of

_NOT_ON_WINDOWS = re.compile(r'[<>:"\\|?*\x01-\x1f]|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[\d¹²³]|conin\$|conout\$) *(\.|\Z)", re.I)
# As Python spells the bytes that are no UTF-8.
_NO_UNICODE = re.compile("[\udc80-\udcff]")
_LONGEST_NAME_BYTES = 240


@dataclass(frozen=True)
class Disk:
    """The defaults are the worst case."""

    folds_case: bool = True
    folds_forms: bool = True
    has_windows_rules: bool = True
    needs_unicode: bool = True

    @classmethod
    def at(cls, folder: Path) -> "Disk":
        """The folder need not exist yet."""
        existing = next(path for path in (folder, *folder.parents) if path.is_dir())
        with tempfile.TemporaryDirectory(dir=existing, prefix=".condorssh-") as probe:
            composed, decomposed = in_both_forms("é")
            for name in "a", composed:
                Path(probe, name).touch()
            return cls(
                folds_case=Path(probe, "A").exists(),
                folds_forms=Path(probe, decomposed).exists(),
                has_windows_rules=not _can_make(Path(probe, "b?")),
                needs_unicode=not _can_make(Path(probe, "c\udcff")),
            )

    def key(self, path: str) -> str:
        """Paths with the same key are one file."""
        path = unicodedata.normalize("NFD", path) if self.folds_forms else path
        return path.casefold() if self.folds_case else path

    def allowed(self, path: str) -> str:
        """With what the disk forbids escaped, as in a URL."""
        return "/".join(map(self._allowed_name, path.split("/")))

    def _allowed_name(self, name: str) -> str:
        escaped = _NO_UNICODE.sub(_escape, name) if self.needs_unicode else name
        if self.has_windows_rules:
            escaped = _NOT_ON_WINDOWS.sub(_escape, escaped)
            if _WINDOWS_DEVICE.match(escaped):
                escaped = re.sub("^.", _escape, escaped)
        if escaped == name or len(escaped.encode(errors="replace")) <= _LONGEST_NAME_BYTES:
            return escaped
        digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:12]
        return f"{escaped[: _LONGEST_NAME_BYTES // 5]}-{digest}"

    def other_names(
        self, files: Collection[str], folders: Iterable[str] = (), spares_first: bool = True
    ) -> dict[str, str]:
        """For those of some relative paths that cannot have their own. Folders merge.

        With `spares_first`, the first of some files that would be one keeps its name.
        """
        allowed = {file: self.allowed(file) for file in files}
        names = {folder: self.allowed(folder) for folder in folders}
        holders = {*names.values(), *folders_above([*names.values(), *allowed.values()])}
        taken = set(map(self.key, holders))
        sharers = Counter(map(self.key, allowed.values()))
        for file, name in allowed.items():
            if self.key(name) in taken or (sharers[self.key(name)] > 1 and not spares_first):
                name = next(
                    numbered
                    for numbered in numbered_names(name)
                    if self.key(numbered) not in taken and self.key(numbered) not in sharers
                )
            taken.add(self.key(name))
            names[file] = name
        return {old: new for old, new in names.items() if old != new}


def other_names(
    files: Collection[str], top: Path, folders: Collection[str] = (), spares_first: bool = True
) -> dict[str, str]:
    """As `Disk.other_names`, below `top`. Most names suit any disk, and then none is asked."""
    if not Disk().other_names(files, folders):
        return {}
    return Disk.at(top).other_names(files, folders, spares_first)


def about_other_names(names: Mapping[str, str]) -> str:
    pairs = some_of([f"{old} as {new}" for old, new in names.items()])
    return (
        "This machine's disk forbids some names, or takes two for one, so results have arrived "
        f"under others: {pairs}."
    )


def twins(files: Collection[str], folder: Path) -> dict[str, str]:
    """For each of some paths that the folder's disk takes for another of them, that other."""
    if len(set(map(Disk().key, files))) == len(files):
        return {}
    disk, first, found = Disk.at(folder), dict[str, str](), {}
    for file in files:
        if (other := first.setdefault(disk.key(file), file)) != file:
            found[file], found[other] = other, file
    return found


def numbered_names(path: str) -> Iterator[str]:
    stem, suffix = posixpath.splitext(path)
    return (f"{stem}~{number}{suffix}" for number in count(1))


def _escape(match: re.Match[str]) -> str:
    return f"%{ord(match[0]) & 0xFF:02X}"


def _can_make(file: Path) -> bool:
    try:
        os.close(os.open(file, os.O_CREAT | os.O_WRONLY))
    except OSError:
        return False
    return True
