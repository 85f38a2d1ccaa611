"""What jobs have done besides their outputs: what came back, and what did not."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from condorctl_core.project.outlines import STAND_IN_TEXT
from condorctl_core.project.records import Records

How = Literal["file", "folder", "link", "changed", "deleted"]


def stamp(path: str) -> str:
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


@dataclass(frozen=True)
class Loss:
    """Something that a job did only on its node: it made a new entry of that kind, or has changed
    or deleted a file. It stops to matter once the laptop's path no longer has this `stamp`."""

    rule: str
    how: How
    stamp: str
    mode: int = 0o644
    size: int = len(STAND_IN_TEXT)


def new_files(losses: Mapping[str, Loss]) -> list[str]:
    return [path for path, loss in losses.items() if not loss.stamp and loss.how != "deleted"]


@dataclass
class Entry:
    """Paths are the laptop's. Side files and by-products have their stamps on arrival."""

    side_files: dict[str, str] = field(default_factory=dict)
    by_products: dict[str, str] = field(default_factory=dict)
    losses: dict[str, Loss] = field(default_factory=dict)
    noted: float = field(default_factory=time.time)

    @property
    def is_empty(self) -> bool:
        return not (self.side_files or self.by_products or self.losses)

    def untouched(self) -> set[str]:
        """Those that are still the job's own, so that it may replace them."""
        files = self.side_files | self.by_products
        return {path for path, earlier in files.items() if stamp(path) == earlier}


class Ledger:
    """A job is known by its `Part.key`."""

    def __init__(self, records: Path) -> None:
        self._records = Records(records / "left-1")
        self._entries = {key: _loaded(value) for key, value in self._records.read()}
        self.by_products = {path for one in self._entries.values() for path in one.by_products}
        self._losers: dict[str, set[str]] = {}
        for key, entry in self._entries.items():
            self._note_losses(key, entry)

    def of(self, key: str) -> Entry:
        return self._entries.get(key) or Entry()

    def note(self, key: str, entry: Entry) -> None:
        """What an earlier run of the job has left here stays its own."""
        earlier = self.of(key)
        for path in earlier.untouched():
            files = entry.side_files if path in earlier.side_files else entry.by_products
            files.setdefault(path, stamp(path))
        if not (entry.is_empty and earlier.is_empty):
            self._records.write(key, None if entry.is_empty else asdict(entry))
            self._entries[key] = entry
            self.by_products.update(entry.by_products)
            self._note_losses(key, entry)

    def lost_by_others(self, keys: set[str], paths: Iterable[str]) -> set[str]:
        """Those that another job has written too, on its node only."""
        return {path for path in paths if not self._losers.get(path, keys) <= keys}

    def _note_losses(self, key: str, entry: Entry) -> None:
        for path in entry.losses:
            self._losers.setdefault(path, set()).add(key)


def _loaded(value: dict[str, Any]) -> Entry:
    losses = {path: Loss(**loss) for path, loss in value["losses"].items()}
    return Entry(value["side_files"], value["by_products"], losses, value["noted"])
