"""Sweeps: the values of `{index}` and `{column}` for each job."""

import difflib
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from condorctl_core.commands import placeholders, table
from condorctl_core.commands.placeholders import Values
from condorctl_core.commands.table import Row, plain_title, title_key
from condorctl_core.errors import TaskError
from condorctl_core.text import printable, some_of

MAX_JOBS = 50_000

_DECIMAL_COMMA = re.compile(r"[-+]?[\d. ]*\d,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|DIV/0)!)")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNIT = re.compile(r"-*|\(\D+\)|\[\D+\]")
_RESOURCE_COLUMNS = ("memory", "disk", "cpus", "gpus", "runtime")

_log = logging.getLogger(__name__)


def numbered(count: int) -> list[Values]:
    check_count(count)
    return with_index([{}] * count)


def with_index(jobs: Iterable[Values]) -> list[Values]:
    return [{"index": str(index), **job} for index, job in enumerate(jobs)]


def read_table(file: Path, texts: Sequence[str], points: Sequence[Values] = ({},)) -> list[Values]:
    """A job for each row, at each of a grid's `points`, with the columns that `texts` name."""
    wanted = placeholders.names_in(texts) - {*points[0]}
    found = table.read(file, wanted)
    name = found.name
    _check_axes(name, found.header, wanted, points[0])
    columns = _columns(name, found.header, wanted)
    if not found.rows:
        raise TaskError(f"{name} has a header and no rows. Add a row for each job.")
    check_count(len(found.rows) * len(points))
    rows = table.aligned_rows(found)
    _check_for_footers(name, rows, columns)
    if len(rows) > 1 and _has_units(rows[0]) and not any(map(_has_units, rows[1:])):
        raise TaskError(
            f"{name}, line {rows[0].line} looks like the columns' units. Start it with `# `, or if "
            "it is a job, move it further down."
        )
    formatted = placeholders.with_formats(texts)
    jobs = [_values(name, row, columns, formatted) for row in rows]
    commas = (cell for job in jobs for cell in job.values() if _DECIMAL_COMMA.fullmatch(cell))
    if example := next(commas, None):
        _log.warning("%s has numbers such as %s. They reach the job with the comma.", name, example)
    return with_index({**job, **point} for job in jobs for point in points)


def point_out_unfilled(lack: str, names: Iterable[str]) -> None:
    for name in sorted(filter(str.isidentifier, names)):
        _log.warning("%s %r, so {%s} stays.", lack, name, name)


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_JOBS:
        raise TaskError(f"A sweep has 1 to {MAX_JOBS:,} jobs, and this one {count:,}. Change that.")


def _check_axes(name: str, header: Row, wanted: Collection[str], axes: Iterable[str]) -> None:
    others = {title_key(title) for title in header.cells if plain_title(title) not in wanted}
    for axis in axes:
        if title_key(axis) in others:
            raise TaskError(
                f"{axis!r} is both a column of {name} and a name in --grid. Leave one out, or give "
                "the --grid another name."
            )


def _columns(name: str, header: Row, wanted: Collection[str]) -> dict[str, int]:
    titles = header.cells
    keys = [title_key(title) for title in titles]
    columns = {}
    for placeholder in sorted(filter(title_key, wanted)):
        key = title_key(placeholder)
        alike = [index for index, other in enumerate(keys) if other == key]
        exact = [index for index in alike if plain_title(titles[index]) == placeholder]
        if len(exact or alike) > 1:
            raise TaskError(
                f"{name}, line {header.line}: two columns are named {placeholder!r}. Rename one."
            )
        if alike:
            columns[placeholder] = (exact or alike)[0]
        elif key != "index" and (close := difflib.get_close_matches(key, keys, 1, cutoff=0.75)):
            raise TaskError(
                f"{name} has no column {placeholder!r}. "
                f"Did you mean {{{printable(titles[keys.index(close[0])])}}}?"
            )
    if not columns:
        found = some_of([title[:40] for title in titles if title], limit=10) or "none"
        raise TaskError(
            f"No argument or input uses a column of {name}, whose columns are: {found}. "
            "Write a column's name in braces, such as {sample}, and give the table a header."
        )
    point_out_unfilled(f"{name} has no column", {*wanted} - {*columns, "index"})
    for key in sorted({*keys} & {*_RESOURCE_COLUMNS} - {*map(title_key, wanted)}):
        advice = f"To give each job its own, add --{key} '{{{key}}}'."
        _log.warning("%s has a column %r, which nothing uses. %s", name, key, advice)
    return dict(sorted(columns.items(), key=lambda column: column[1]))


def _check_for_footers(name: str, rows: Sequence[Row], columns: Mapping[str, int]) -> None:
    """A spreadsheet pads a total, a heading or a note with empty cells, so it looks like a row."""
    has_spaces = any(" " in row.cells[0] for row in rows if row.width > 1)
    for row in rows:
        first = next(filter(None, row.cells), "")
        is_total = _TOTAL.fullmatch(first)
        is_note = row.width == 1 and " " in first and not has_spaces
        if (is_total or is_note) and not all(row.cells[index] for index in columns.values()):
            raise TaskError(
                f"{name}, line {row.line} looks like a total or a note: {printable(first[:60])}. "
                "Fill in its empty cells, or start it with `# ` if it is no job."
            )
        if is_total and row is rows[-1]:
            _log.warning("%s, line %d looks like a total, and becomes a job too.", name, row.line)


def _has_units(row: Row) -> bool:
    return all(map(_UNIT.fullmatch, row.cells))


def _values(
    name: str, row: Row, columns: Mapping[str, int], formatted: Iterable[str]
) -> dict[str, str]:
    values = {title: row.cells[index] for title, index in columns.items()}
    for title, value in values.items():
        if _SPREADSHEET_ERROR.fullmatch(value):
            raise TaskError(
                f"{name}, line {row.line} has {value} for {title!r}. "
                "Fill it in, or delete the line if it is no job."
            )
    try:
        for text in formatted:
            placeholders.fill(text, values)
    except TaskError as error:
        raise TaskError(f"{name}, line {row.line}: {error}") from None
    return values
