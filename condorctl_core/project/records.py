"""Small JSON files of a project, one for each task or kind of task that has something to keep."""

import json
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from condorctl_core.laptop import system
from condorctl_core.model.snapshot import fingerprint


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> Iterator[tuple[str, Any]]:
        for file in sorted(self._folder.glob("*.json")):
            # Another run in this project may have deleted it.
            with suppress(OSError, ValueError):
                key, value = json.loads(file.read_text("utf-8"))
                yield key, value

    def write(self, key: str, value: object | None) -> None:
        file = self._folder / f"{fingerprint(key)[:16]}.json"
        if value is None:
            file.unlink(missing_ok=True)
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{secrets.token_hex(4)}")
        partial.write_text(json.dumps([key, value]), "utf-8")
        system.replace(partial, file)
