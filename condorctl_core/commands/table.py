"""The header and rows that a person sees in a table's file, whichever program wrote it."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from condorctl_core.errors import TaskError
from condorctl_core.laptop import system
from condorctl_core.text import counted, printable
from condorctl_core.units import MB

MAX_TABLE_BYTES = 32 * MB

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 100
# A line that is drawn between rows, as by Markdown, databases and `tabulate`, or a code fence.
_RULE = re.compile(r"(?=.*(---|===|[─━═]{2}))[-=─━═+:|,;\s]+|```\s*")
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[-+:|\s]+")
_MARKUP = re.compile(r"(`|\*\*)(.+)\1")
_MARKDOWN_ESCAPE = re.compile(r"\\([_*])")
# Files that were joined have one each.
_BYTE_ORDER_MARK = re.compile(r"(?<![^\r\n])\ufeff")
_SPLIT_VALUE = re.compile(r", |,[-+]?\d+,\d+(,|$)")

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    """`text` is its first line, as it was written."""

    line: int
    cells: list[str]
    text: str = ""

    @property
    def width(self) -> int:
        """Up to its last cell that is not empty."""
        return max((count for count, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def is_remark(self) -> bool:
        return self.cells[0].partition(" ")[0] == "#"


class Table(NamedTuple):
    name: str
    header: Row
    rows: list[Row]
    separator: str


def read(file: Path, wanted: Collection[str]) -> Table:
    """The header is the first row that names the most of `wanted`."""
    name, text = printable(str(file)), _text(file)
    separator = _separator(name, text[: MB // 8], wanted)
    rows = list(_rows(name, text, separator)) or [Row(1, [""])]
    scores = [_score(row, wanted) for row in rows[:_MOST_TITLE_ROWS]]
    top = scores.index(max(scores)) if max(scores)[0] else 0
    _check_for_second_header(name, rows, top)
    header, *rows = rows[top:]
    if separator == " " and header.is_remark:
        header = header._replace(cells=header.cells[1:])
    if separator == "|" and _is_drawn(header, rows):
        header, *rows = _drawn_rows(name, header, rows)
    rows = [row for row in rows if row.cells != header.cells and not _RULE.fullmatch(row.text)]
    return Table(name, header, _without_remarks(name, rows, header.width), separator)


def aligned_rows(table: Table) -> list[Row]:
    """The rows, once it is certain that each cell stands below its title."""
    rows = table.rows
    if _has_row_names(table):
        rows = [row._replace(cells=row.cells[1:]) for row in rows]
    header = table.header
    for row in rows:
        if len(row.cells) < header.width or row.width > len(header.cells):
            raise _misfit(table, row)
    # Where empty cells at the end vary in number, a cell may be missing or split further left.
    lengths = Counter(len(row.cells) for row in (header, *rows))
    if any(len(row.cells) == header.width > row.width for row in rows):
        usual = lengths.most_common(1)[0][0]
        for row in rows:
            if len(row.cells) != usual:
                raise _misfit(table, row)
    return rows


def title_key(title: str) -> str:
    return plain_title(title).casefold().replace(" ", "_")


def plain_title(title: str) -> str:
    return " ".join(title.lstrip("#").split())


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
        return system.as_typed(_BYTE_ORDER_MARK.sub("", content.decode()))
    except UnicodeDecodeError:
        raise problem from None


def _separator(name: str, text: str, wanted: Collection[str]) -> str:
    def top(separator: str) -> Iterator[Row]:
        return islice(_rows(name, text, separator, strict=False), _MOST_TITLE_ROWS)

    def fit(separator: str) -> tuple[int, bool, int, bool]:
        best = max((_score(row, wanted) for row in top(separator)), default=(0, False, 0))
        return *best, separator == ","

    best = max(_SEPARATORS, key=fit)
    if fit(best)[0]:
        return best
    # Spaces come last, since titles and values have them too.
    headers = (row for row in top(" ") if _score(row, wanted)[0])
    return " " if any(set(_SEPARATORS).isdisjoint(row.text) for row in headers) else best


def _score(row: Row, wanted: Collection[str]) -> tuple[int, bool, int]:
    """NumPy writes its header as a remark, so one counts if no other row names as much."""
    titles = {title_key(_without_markup(cell)) for cell in row.cells}
    return len(titles & {*map(title_key, wanted)}), not row.is_remark, row.width


def _rows(name: str, text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(_tidied(text, separator), newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 0
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(start + 1, cells, lines[start].strip("\r\n"))
            start = reader.line_num
    except csv.Error as error:
        if strict:
            raise TaskError(
                f"{name}, line {start + 1} is no well-formed table row: {error}. Check its quotes, "
                "or save the table again as CSV."
            ) from None


def _tidied(text: str, separator: str) -> str:
    """Strict reading refuses a space after a closing quote, as in a table that is lined up. And a
    quote in a remark must not open a cell."""
    if separator == " ":
        text = re.sub(r"(?<! ) ++(?![^\r\n])", "", text)
        cell = r'(?<![^ \r\n])(?P<cell>"(?:[^"]++|"")*+")'
    else:
        cell = rf'(?<![^{re.escape(separator)}\r\n])(?P<cell> *"(?:[^"]++|"")*+") *'
    remark = r"(?<![^\r\n])# [^\r\n]*"
    return re.sub(f"{cell}|{remark}", lambda one: one["cell"] or one[0].replace('"', ""), text)


def _check_for_second_header(name: str, rows: Sequence[Row], top: int) -> None:
    """The rows of a second table would be read by the wrong titles, or skipped as title rows."""
    header = rows[top]
    titles = {title_key(cell) for cell in header.cells if cell}
    for row in rows:
        cells = [cell for cell in row.cells if cell]
        if len(cells) < 2 or row.cells == header.cells or row.is_remark:
            continue
        if all(title_key(cell) in titles for cell in cells) and len(set(cells)) == len(cells):
            first, second = sorted((header.line, row.line))
            raise TaskError(
                f"{name}, line {second} looks like another header than line {first}. Put all rows "
                "below one header, or if both lines are right, rename a column."
            )


def _is_drawn(header: Row, rows: Sequence[Row]) -> bool:
    """As in Markdown: a rule lies below the header, or bars around it."""
    has_rule = bool(rows and _MARKDOWN_RULE.fullmatch(rows[0].text))
    return has_rule or not (header.cells[0] or header.cells[-1])


def _drawn_rows(name: str, header: Row, rows: Sequence[Row]) -> Iterator[Row]:
    """The table ends where text without bars follows an empty line."""
    yield _drawn_row(header)
    has_ended = False
    headers = {
        row.line
        for (above, row), (_, below) in pairwise(pairwise((header, *rows)))
        if row.line > above.line + 1 and row.cells != header.cells
        if _MARKDOWN_RULE.fullmatch(below.text)
    }
    for above, row in pairwise((header, *rows)):
        has_bars = "|" in row.text
        if _MARKDOWN_RULE.fullmatch(row.text) and above.cells == header.cells:
            continue
        if has_bars and (has_ended or row.line in headers):
            raise TaskError(
                f"{name}, line {row.line} comes after the end of the table. Join it to the table, "
                "or delete it."
            )
        has_ended = has_ended or (not has_bars and row.line > above.line + 1)
        if not has_ended:
            yield _drawn_row(row)


def _drawn_row(row: Row) -> Row:
    cells = row.cells
    if "\\|" in row.text:
        cells = [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row.text)]
    if row.text.lstrip().startswith("|"):
        cells = cells[1:] if cells[-1] else cells[1:-1]
    return row._replace(cells=list(map(_without_markup, cells)))


def _without_markup(cell: str) -> str:
    marked = _MARKUP.fullmatch(cell)
    if marked and marked[1] == "`":
        return marked[2]
    return _MARKDOWN_ESCAPE.sub(r"\1", marked[2] if marked else cell)


def _without_remarks(name: str, rows: list[Row], width: int) -> list[Row]:
    """A value may start with # too, so the doubtful cases are pointed out."""
    kept = [row for row in rows if not row.is_remark]
    like_jobs = [row.line for row in rows if row.is_remark and len(row.cells) == width > 1]
    if like_jobs:
        _log.warning("%s: lines that start with `# `, such as %d, are no jobs.", name, like_jobs[0])
    like_remarks = [row.line for row in kept if row.cells[0].startswith("#")]
    if 0 < len(like_remarks) < len(kept):
        advice = "To skip it, put a space after the #."
        _log.warning("%s, line %d becomes a job. %s", name, like_remarks[0], advice)
    return kept


def _has_row_names(table: Table) -> bool:
    """R writes no title above them. They are quoted, as its titles are, or else numbers."""
    header, rows = table.header, table.rows
    names = [row.cells[0] for row in rows]
    if not _has_one_more_cell(table) or len(set(names)) < len(names):
        return False
    are_quoted = all(row.text.lstrip().startswith('"') for row in (header, *rows))
    are_numbers = names[0] in ("0", "1") and all(map(str.isdigit, names))
    # An empty last column looks like a separator that ends each row.
    is_doubtful = all(row.text.rstrip(" ").endswith(table.separator) for row in rows)
    if not (are_quoted or are_numbers or is_doubtful):
        return False
    # Of the programs that quote a number, only R leaves others bare.
    has_bare_cells = any(
        re.search(rf'"{re.escape(table.separator)}[-\d]', row.text) for row in rows
    )
    if is_doubtful and not (are_quoted and are_numbers and has_bare_cells):
        raise TaskError(
            f"{table.name}, line {rows[0].line} has one cell more than the header. If the first is "
            "the row's name, give that column a title. Otherwise end the header with a "
            "separator too."
        )
    if are_quoted:
        return True
    if table.separator == "," and any(_SPLIT_VALUE.search(row.text) for row in rows):
        return False
    _log.warning("%s has no title above its first column, so that counts as row names.", table.name)
    return True


def _has_one_more_cell(table: Table) -> bool:
    return all(len(row.cells) == len(table.header.cells) + 1 for row in table.rows)


def _misfit(table: Table, row: Row) -> TaskError:
    titles = len(table.header.cells)
    if len(row.cells) < titles:
        advice = (
            "Give it a cell for each column, empty if need be, or start it with `# ` to skip it."
        )
    elif _has_one_more_cell(table):
        advice = (
            "If the first is the row's name, give that column a title. Otherwise put quotes around "
            "the value that holds the separator."
        )
    else:
        advice = "Put quotes around a value that holds the separator, or delete a stray separator."
    cells = counted(len(row.cells), "cell")
    return TaskError(
        f"{table.name}, line {row.line} has {cells}, and the header {titles}. {advice}"
    )
