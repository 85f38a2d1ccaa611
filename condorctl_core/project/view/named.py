"""Gives a job stand-ins for what its commands, its code and its small text inputs name.

No node can tell that a job has looked for a path in vain, so the name must be there from the start.
Each text is read once, and all its jobs share the outlines.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain

from condorctl_core.laptop import system
from condorctl_core.model.task import Outline, Outlined
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.ledger import stamp
from condorctl_core.project.texts.habits import Habit, habits_in
from condorctl_core.project.texts.spellings import (
    computed_folders,
    joined_names,
    names_in_code,
    names_in_line,
    names_leading_up,
    plain_names,
    rests_of_paths,
)
from condorctl_core.project.view.reach import Reach, Targets
from condorctl_core.units import MB

# Of a sheet that names more, a job that has rows of its own gets only those.
MOST_FOR_EVERY_JOB = 5000

_LARGEST_TEXT = 32 * MB
_LARGEST_CODE = MB
# Most text inputs are data, whose start shows that they name no file.
_START_BYTES = 8192
_LARGEST_SEARCHED = 8 * MB
_MOST_TEXTS = 2000
_MOST_OUTLINES = 12
_MOST_RELATED_ROWS = 20
_BINARY = re.compile(rb"[\1-\10\16-\32]")
_LIKELY_A_SHEET = re.compile(r".*\.([ct]sv|txt|ya?ml|json|toml|li?st|fofn|ini|cfg|conf)")
_LEAVES_THE_PROJECT = re.compile(r"/|~/|\$|\.\./")
_HIDDEN = re.compile(r"/\.[^./]")
_IN_A_HIDDEN_FOLDER = re.compile(r"(\./)?\.(?!git/)[^./][^/]*/.")
_UP_TO_A_NAME = re.compile(r"(\.\./)+(?=\w)")
_PLAIN_START = re.compile(r"\w")
_PIECE = re.compile(r"[^\W_]+")


class _Rows:
    """The lines of a long sheet, by the words in them."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    @cached_property
    def _by_piece(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for line in self.lines:
            for piece in set(_PIECE.findall(line)):
                found[piece].append(line)
        return dict(found)

    def of_job(self, values: Iterable[str]) -> list[str]:
        """With those that they refer to, as a sample's row names its control."""
        rows: list[str] = []
        for value in values:
            found = self._holding(value, MOST_FOR_EVERY_JOB)
            # A number may as well be that of a chunk.
            rows += (row for row in found if not value.isdigit() or _starts_with(row, value))
        cells = {cell for row in rows for cell in names_in_line(row) if not cell.isdigit()}
        related = (row for cell in sorted(cells) for row in self._holding(cell, _MOST_RELATED_ROWS))
        return list(dict.fromkeys([*rows, *related]))

    def _holding(self, word: str, most: int) -> list[str]:
        lists = (self._by_piece.get(piece, []) for piece in _PIECE.findall(word))
        rows = min(lists, key=len, default=[])
        return [row for row in rows if word in row] if len(rows) <= most else []


def _starts_with(row: str, value: str) -> bool:
    return _PIECE.findall(row)[:1] == [value]


@dataclass
class _Text:
    """`outlines` are by whether the job tests for names. Only a long sheet has `rows`."""

    targets: Targets
    bases: Sequence[str]
    outlines: dict[bool, list[Outline]]
    rows: _Rows | None = None


class Named:
    """For one reading of the project. A job `tests_names` as with `[ -e $f ]`.

    With `tops`, which are folders above the project, names start at those instead.
    """

    def __init__(self, project: Project, reach: Reach, tops: tuple[str, ...] = ()) -> None:
        self._tops = tops
        self.starting_at = lru_cache(maxsize=16)(partial(Named, project, reach))
        self._project = project
        self._reach = reach
        self._files: dict[str, tuple[str, _Text | None]] = {}
        self._code = lru_cache(maxsize=1024)(self._read_code)
        self._values = lru_cache(maxsize=64)(self._read_values)

    def by_command(self, command: str, tests_names: bool) -> list[Outline]:
        """The search has dealt with most names, and each job has another command."""
        spellings = (
            name
            for name in plain_names(command)
            if name.startswith(("~/", "$HOME/"))
            or (_LEAVES_THE_PROJECT.match(name) and _HIDDEN.search(name))
            or _IN_A_HIDDEN_FOLDER.match(name)
        )
        targets = self._reach.targets([*spellings, *joined_names(command)], [self._project.cwd])
        targets.above |= self._folders_above(command, [self._project.cwd])
        if tests_names:
            wider = self._reach.targets(names_in_code(command), [self._project.cwd])
            targets.open_ended |= wider.open_ended | wider.folders
        return self._reach.outlines(targets, tests_names) if targets else []

    def by_code(self, source: str, folder: str, tests_names: bool) -> list[Outline]:
        return self._outlines(self._code(source, folder), tests_names)

    def by_values(self, values: tuple[str, ...], tests_names: bool) -> list[Outline]:
        """Such as those of a config."""
        return self._outlines(self._values(values), tests_names)

    def by_files(
        self, paths: Iterable[str], wildcards: Collection[str], tests_names: bool
    ) -> Iterator[Outline]:
        likeliest = sorted(paths, key=lambda path: not _LIKELY_A_SHEET.fullmatch(path))
        for path in likeliest[:_MOST_TEXTS]:
            version = stamp(path)
            if self._files.get(path, [None])[0] != version:
                self._files[path] = version, self._read_file(path)
            if not (text := self._files[path][1]):
                continue
            if text.rows and (rows := text.rows.of_job(wildcards)):
                text = self._of_lines(rows, text.bases)
            yield from self._outlines(text, tests_names)

    def _outlines(self, text: _Text, tests_names: bool) -> list[Outline]:
        if text.targets and tests_names not in text.outlines:
            named = self._reach.outlines(text.targets, tests_names)
            text.outlines[tests_names] = named + self._reach.beside(text.targets)
        return text.outlines.get(tests_names, [])

    def _read_code(self, source: str, folder: str) -> _Text:
        if self._tops:
            return self._below_tops([*plain_names(source), *rests_of_paths(source)])
        bases = self._project.cwd, folder
        targets = self._reach.targets(names_in_code(source), bases)
        targets.above |= self._folders_above(source, bases)
        if "sys.path" in source:
            # Python lists the folders that it imports from, and that must not fail the job.
            targets.above = {one: None for one in targets.above if not names.is_for_all_users(one)}
        return _Text(targets, bases, {})

    def _folders_above(self, source: str, bases: Sequence[str]) -> dict[str, None]:
        found = self._reach.folders_above(names_leading_up(source), bases)
        computed = [f"{folder}/" for folder in computed_folders(_UP_TO_A_NAME.sub("", source))]
        for folder in self._reach.folders_above(computed, bases):
            # Listing such a folder fails the job, so it must not have been a tool's doing.
            is_doubtful = names.is_for_all_users(folder)
            if not is_doubtful or Habit.LISTS_A_COMPUTED_FOLDER in habits_in(source, True):
                found[folder] = None
        return found

    def _below_tops(self, spellings: Iterable[str]) -> _Text:
        relative = (name.removeprefix("./") for name in spellings)
        plain = (name for name in relative if _PLAIN_START.match(name) and "/." not in name)
        return _Text(self._reach.targets(plain, self._tops), self._tops, {})

    def _read_values(self, values: tuple[str, ...]) -> _Text:
        return self._of_lines(values, [self._project.cwd])

    def _of_lines(self, lines: Iterable[str], bases: Sequence[str]) -> _Text:
        spellings = chain.from_iterable(map(names_in_line, lines))
        if self._tops:
            return self._below_tops(spellings)
        return _Text(self._reach.targets(spellings, bases), bases, {})

    def _read_file(self, path: str) -> _Text | None:
        if not os.path.isfile(path):
            return None
        try:
            if (size := os.path.getsize(path)) > _LARGEST_TEXT:
                return None
            with open(path, "rb") as stream:
                start = stream.read(_START_BYTES)
                if _BINARY.search(start):
                    return None
                if size <= _LARGEST_CODE and (names.is_code(path) or start.startswith(b"#!")):
                    source = (start + stream.read()).decode(errors="replace")
                    return self._code(source, os.path.dirname(path))
                bases = self._tops or (self._project.cwd, os.path.dirname(path))
                text = self._of_lines(self._lines(start, bases), bases)
                if size > len(start) and (text.targets or size <= _LARGEST_SEARCHED):
                    text = self._of_long_text(start + stream.read(), bases, bool(text.targets))
        except OSError:
            return None
        return text if text.targets else None

    def _of_long_text(self, data: bytes, bases: Sequence[str], is_a_sheet: bool) -> _Text:
        if not is_a_sheet:
            starts = [start for start in self._starts_of_paths if start in data]
            lines = data.splitlines() if starts else []
            data = b"\n".join(line for line in lines if any(start in line for start in starts))
        rows = self._lines(data, bases)
        text = self._of_lines(rows, bases)
        if len(text.targets) > MOST_FOR_EVERY_JOB:
            text.rows = _Rows(rows)
        return text

    def _lines(self, data: bytes, bases: Sequence[str]) -> list[str]:
        """Those that could name what the project's outline lacks, or spells otherwise."""
        lines = system.decoded(data).removeprefix("\ufeff").replace("\0", "\n").splitlines()
        if all(map(self._reach.has_all_names_in, bases)):
            return [line for line in lines if "/" in line or ".." in line or not line.isascii()]
        return lines

    @cached_property
    def _starts_of_paths(self) -> list[bytes]:
        tops = [f"/{top}/" for top in names.top_folders()]
        cut = sorted({f"{os.path.basename(one)}/" for one in self._reach.unlisted})
        return list(map(os.fsencode, [*tops, *cut[:10], "~/", "../", "$HOME", "$PWD"]))


def few(outlines: Iterable[Outline]) -> list[Outline]:
    """The same entries in not too many outlines. The large ones stay as they are, to be shared."""
    distinct = list(dict.fromkeys(outlines))
    if len(distinct) <= _MOST_OUTLINES:
        return distinct
    distinct.sort(key=lambda outline: -len(outline.entries))
    rest: dict[str, Outlined] = {}
    for outline in reversed(distinct[_MOST_OUTLINES:]):
        rest |= outline.entries
    return [*distinct[:_MOST_OUTLINES], Outline(rest)]
