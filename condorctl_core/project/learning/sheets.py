"""The files that a text names, such as a sample sheet or a list."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.project.ledger import stamp
from condorctl_core.project.texts.mentions import LONGEST_NAME
from condorctl_core.project.texts.spellings import expanded, names_in_line
from condorctl_core.units import MB

LARGEST_SHEET = 8 * MB


@dataclass(frozen=True, eq=False)
class Sheet:
    """`lines` has each cell and word, with the numbers of the lines that hold it."""

    rows: list[list[str]]
    lines: dict[str, list[int]]
    by_last_part: dict[str, list[str]]

    def base_of(self, path: str, usual: Collection[str]) -> str | None:
        """The folder from which one of its names leads to this real path, if any does."""
        for name in self.by_last_part.get(os.path.basename(path), ()):
            ending = f"/{slashed.normpath(name)}"
            for base in (*usual, path.removesuffix(ending)):
                if slashed.realpath(slashed.join(base, name)) == path:
                    return base
        # A link may have another name than its target.
        return next((base for base in usual if path in self.files(base)), None)

    def files(self, base: str) -> frozenset[str]:
        return _all_files(self, base)

    def files_in_rows_of(self, values: Collection[str], base: str) -> frozenset[str]:
        numbers = {number for value in values for number in self.lines.get(value, ())}
        return _files([name for number in numbers for name in self.rows[number]], base)


def read_sheet(path: str) -> Sheet | None:
    """None if it is large, or no text."""
    return _read(path, stamp(path))


@lru_cache(maxsize=64)
def _read(path: str, _version: str) -> Sheet | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    if os.path.getsize(path) > LARGEST_SHEET:
        return None
    text = Path(path).read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        return None
    sheet = Sheet([list(dict.fromkeys(_names(line))) for line in text.splitlines()], {}, {})
    for number, row in enumerate(sheet.rows):
        for name in row:
            sheet.lines.setdefault(name, []).append(number)
    for name in sheet.lines:
        sheet.by_last_part.setdefault(os.path.basename(name), []).append(name)
    return sheet


def _names(line: str) -> list[str]:
    return [expanded(name, ".") if name[:1] in "~$" else name for name in names_in_line(line)]


@lru_cache(maxsize=64)
def _all_files(sheet: Sheet, base: str) -> frozenset[str]:
    return _files(sheet.lines, base)


def _files(names: Collection[str], base: str) -> frozenset[str]:
    paths = (slashed.join(base, name) for name in names if len(name) < LONGEST_NAME)
    return frozenset(map(slashed.realpath, filter(os.path.isfile, paths)))
