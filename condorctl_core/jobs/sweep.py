"""Sweeps: the values of `{index}` and `{column}` for each job."""

import csv
import difflib
import io
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.text import counted, printable, some_of
from condorctl_core.units import MB

MAX_JOBS = 50_000
MAX_TABLE_BYTES = 32 * MB

_PLACEHOLDER = re.compile(r"\{([^{}\n]{1,200})\}")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d. ]*\d,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|DIV/0)!)")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_MOST_TITLE_ROWS = 100
_RESOURCE_COLUMNS = ("memory", "disk", "cpus", "gpus", "runtime")

_log = logging.getLogger(__name__)

Values = Mapping[str, str]
_Row = tuple[int, list[str]]


def placeholders(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def fill(text: str, values: Values) -> str:
    """Other text in braces stays, since JSON and awk programs are ordinary arguments."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def numbered(count: int) -> list[Values]:
    check_count(count)
    return with_index([{}] * count)


def with_index(jobs: Iterable[Values]) -> list[Values]:
    return [{"index": str(index), **job} for index, job in enumerate(jobs)]


def read_table(
    file: Path,
    wanted: Collection[str],
    optional: Collection[str] = (),
    points: Sequence[Values] = ({},),
) -> list[Values]:
    """A job for each row, at each of a grid's `points`. Cells of `optional` columns may be empty.

    The header is the first row that names the most of `wanted`.
    """
    name, text = printable(str(file)), _text(file)
    try:
        _, delimiter = max((_fit(text, one, wanted), one) for one in ",;\t|")
        header, *rows = _from_header(_rows(text, delimiter), wanted)
    except csv.Error as error:
        raise TaskError(f"{name} is no well-formed table: {error}. Save it again as CSV.") from None
    for axis in points[0]:
        if _key(axis) in map(_key, header[1]):
            raise TaskError(
                f"{axis!r} is both a column of {name} and a name in --grid. Leave one out, or give "
                "the --grid another name."
            )
    columns = _columns(name, header, wanted)
    width = max(index for index, title in enumerate(header[1]) if title) + 1
    rows = _without_remarks(name, [row for row in rows if row[1] != header[1]], width)
    if not rows:
        raise TaskError(f"{name} has a header and no rows. Add a row for each job.")
    check_count(len(rows) * len(points))
    line, last = rows[-1]
    if _TOTAL.fullmatch(next(filter(None, last))):
        _log.warning("%s, line %d looks like a total, and becomes a job too.", name, line)
    jobs = [_values(name, row, columns, optional, max(width, len(header[1]))) for row in rows]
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


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(MAX_TABLE_BYTES + 1)
    name = printable(str(file))
    if len(content) > MAX_TABLE_BYTES:
        raise TaskError(f"{name} is larger than {MAX_TABLE_BYTES // MB} MB. Split the table.")
    problem = TaskError(f"{name} is not UTF-8 text. Save it in the format `CSV UTF-8`.")
    if b"\0" in content:
        raise problem
    try:
        # Like a typed argument, a cell keeps its bytes whatever this machine's locale is.
        return os.fsdecode(content.decode("utf-8-sig").encode())
    except UnicodeDecodeError:
        raise problem from None


def _rows(text: str, delimiter: str, strict: bool = True) -> Iterable[_Row]:
    lines = io.StringIO(_with_tidy_quotes(text, delimiter), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield reader.line_num, cells


def _with_tidy_quotes(text: str, delimiter: str) -> str:
    """Strict reading refuses a space after a closing quote, as in a table that is lined up. And a
    quote in a remark must not open a cell."""
    cell = rf'(?<![^{re.escape(delimiter)}\r\n])(?P<cell> *"(?:[^"]++|"")*+") *'
    remark = r"(?<![^\r\n])# [^\r\n]*"
    return re.sub(f"{cell}|{remark}", lambda one: one["cell"] or one[0].replace('"', ""), text)


def _is_remark(cells: list[str]) -> bool:
    return cells[0].partition(" ")[0] == "#"


def _without_remarks(name: str, rows: list[_Row], width: int) -> list[_Row]:
    """A value may start with # too, so the doubtful cases are pointed out."""
    kept = [row for row in rows if not _is_remark(row[1])]
    like_jobs = [line for line, cells in rows if _is_remark(cells) and len(cells) == width > 1]
    if like_jobs:
        _log.warning("%s: lines that start with `# `, such as %d, are no jobs.", name, like_jobs[0])
    like_remarks = [line for line, cells in kept if cells[0].startswith("#")]
    if 0 < len(like_remarks) < len(kept):
        advice = "To skip it, put a space after the #."
        _log.warning("%s, line %d becomes a job. %s", name, like_remarks[0], advice)
    return kept


def _key(title: str) -> str:
    return " ".join(title.lstrip("#").split()).casefold()


def _score(cells: list[str], wanted: Collection[str]) -> tuple[int, bool, int]:
    """NumPy writes its header as a remark, so one counts if no other row names as much."""
    named = len({*map(_key, cells)} & {*map(_key, wanted)})
    return named, not _is_remark(cells), sum(map(bool, cells))


def _fit(text: str, delimiter: str, wanted: Collection[str]) -> tuple[int, bool, int, bool]:
    top = zip(range(_MOST_TITLE_ROWS), _rows(text[: MB // 8], delimiter, False), strict=False)
    best = max((_score(cells, wanted) for _, (_, cells) in top), default=(0, False, 0))
    return *best, delimiter == ","


def _from_header(rows: Iterable[_Row], wanted: Collection[str]) -> list[_Row]:
    rows = list(rows) or [(1, [""])]
    scores = [_score(cells, wanted) for _, cells in rows[:_MOST_TITLE_ROWS]]
    return rows[scores.index(max(scores)) if max(scores)[0] else 0 :]


def _columns(name: str, header: _Row, wanted: Collection[str]) -> dict[str, int]:
    line, titles = header
    keys = [_key(title) for title in titles]
    columns = {}
    for placeholder in sorted(wanted):
        key = _key(placeholder)
        if keys.count(key) > 1:
            raise TaskError(
                f"{name}, line {line}: two columns are named {placeholder!r}. Rename one."
            )
        if key in keys:
            columns[placeholder] = keys.index(key)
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
    for key in sorted({*keys} & {*_RESOURCE_COLUMNS} - {*map(_key, wanted)}):
        advice = f"To give each job its own, add --{key} '{{{key}}}'."
        _log.warning("%s has a column %r, which nothing uses. %s", name, key, advice)
    return dict(sorted(columns.items(), key=lambda column: column[1]))


def _values(
    name: str, row: _Row, columns: Mapping[str, int], optional: Collection[str], width: int
) -> dict[str, str]:
    line, cells = row
    if any(cells[width:]):
        raise TaskError(
            f"{name}, line {line} has {counted(len(cells), 'cell')}, and the header {width}. "
            "Put quotes around a value that holds the separator."
        )
    values = {title: "".join(cells[index : index + 1]) for title, index in columns.items()}
    for title, value in values.items():
        if not (value or title in optional) or _SPREADSHEET_ERROR.fullmatch(value):
            raise TaskError(
                f"{name}, line {line} has {value or 'no value'} for {title!r}. "
                "Fill it in, or delete the line if it is no job."
            )
    return values
