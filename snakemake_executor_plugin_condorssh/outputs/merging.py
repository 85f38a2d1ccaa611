"""Carries a job's changes over to a file or folder that its user may have changed too."""

import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeAlias

from condorctl_core.laptop.files import delete, file_digest

# What a path holds: nothing, a text that stands for a file or link, or a folder's entries.
Version: TypeAlias = "str | dict[str, Version] | None"

_SNAKEMAKES_OWN = (".snakemake", ".snakemake_timestamp")


def read_version(path: Path) -> Version:
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(mode):
        names = (name for name in os.listdir(path) if name not in _SNAKEMAKES_OWN)
        return {name: read_version(path / name) for name in names}
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return "special"
    return f"{mode & 0o777:o} {file_digest(path)}"


@dataclass(frozen=True)
class Swap:
    """One change. The result waits at `new` until it is made, and `old` then has what was given."""

    path: str
    given: Version
    result: Version
    old: str
    new: str

    @property
    def is_made(self) -> bool:
        return not os.path.lexists(self.new) and (self.given is None or os.path.lexists(self.old))

    def make(self) -> None:
        if isinstance(self.given, str) and isinstance(self.result, str):
            # The path is never without a file.
            _duplicate(self.path, self.old)
        elif self.given is not None:
            os.rename(self.path, self.old)
        if self.result is not None:
            os.replace(self.new, self.path)

    def take_back(self) -> bool:
        """False if the user has changed the result since."""
        if self.is_made:
            now = read_version(Path(self.path))
            if now != self.result:
                return now == self.given
            if isinstance(self.given, str) and isinstance(self.result, str):
                os.replace(self.old, self.path)
            elif self.result is not None:
                os.rename(self.path, self.new)
        if os.path.lexists(self.old) and not os.path.lexists(self.path):
            os.rename(self.old, self.path)
        return True


class Merge:
    """The job's result arrives at `incoming`, so `path` is untouched until `apply`.

    Until `forget`, the file `record` lets a later run take the changes back. Those that the user
    has built upon stay, as `edited`: the job gets what was there before, and must repeat them.
    """

    def __init__(self, path: Path, record: Path, owner: str = "") -> None:
        self.path = path
        self._record = record
        self._owner = owner
        # Beside the path, so that a rename reaches it and relative links mean the same.
        self.incoming = path.with_name(f".condorssh-update-{record.stem}")
        self._slots = Path(f"{self.incoming}.swaps")
        self._given: Version = None
        self._changes: list[tuple[Path, Version, Version]] = []
        self.edited: dict[str, Swap] = {}

    @classmethod
    def recorded_in(cls, record: Path) -> tuple["Merge", str]:
        """The merge that left this record, and the caller's name for what it belongs to."""
        fields = json.loads(record.read_text())
        return cls(Path(fields["path"]), record, fields["owner"]), fields["owner"]

    def begin(self) -> None:
        self.take_back()
        self._given = read_version(self.path)

    def conflicts(self) -> list[str]:
        """The paths that both sides have changed. Call this before `apply`."""
        self._changes = []
        result, now = read_version(self.incoming), read_version(self.path)
        return list(self._compare(self.path, self._given, result, now))

    def apply(self) -> None:
        self._slots.mkdir(exist_ok=True)
        swaps = []
        for path, given, result in self._changes:
            slot = self._slots / secrets.token_hex(8)
            swaps.append(Swap(str(path), given, result, f"{slot}.old", f"{slot}.new"))
            if result is not None:
                os.rename(self.incoming / path.relative_to(self.path), swaps[-1].new)
        self._save([*self.edited.values(), *swaps])
        for swap in swaps:
            swap.make()

    def take_back(self) -> None:
        if self._record.exists():
            swaps = [Swap(**fields) for fields in json.loads(self._record.read_text())["swaps"]]
            self.edited = {swap.path: swap for swap in swaps if not self._take_back(swap)}
        delete(self.incoming)
        if self.edited and os.path.lexists(self.path):
            self._save(list(self.edited.values()))
        else:
            self.forget()

    def forget(self) -> None:
        self.edited = {}
        for path in self._record, self._record.with_suffix(".part"), self._slots, self.incoming:
            delete(path)

    def _take_back(self, swap: Swap) -> bool:
        return not os.path.isdir(os.path.dirname(swap.path)) or swap.take_back()

    def _compare(self, path: Path, given: Version, result: Version, now: Version) -> Iterator[str]:
        """Notes the changes to make, and gives the conflicts."""
        if result in (given, now):
            return
        if made := self.edited.get(str(path)):
            if result != made.result:
                yield str(path)
        elif isinstance(result, dict) and isinstance(now, dict) and not isinstance(given, str):
            before = given or {}
            for name in sorted(before.keys() | result.keys()):
                versions = before.get(name), result.get(name), now.get(name)
                yield from self._compare(path / name, *versions)
        elif now == given:
            self._changes.append((path, given, result))
        else:
            yield str(path)

    def _save(self, swaps: list[Swap]) -> None:
        self._record.parent.mkdir(parents=True, exist_ok=True)
        partial = self._record.with_suffix(".part")
        fields = {"path": str(self.path), "owner": self._owner, "swaps": list(map(asdict, swaps))}
        with partial.open("w") as stream:
            json.dump(fields, stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(self._record)


def _duplicate(path: str, copy: str) -> None:
    try:
        os.link(path, copy, follow_symlinks=False)
    except OSError:
        shutil.copy2(path, copy, follow_symlinks=False)
