"""The table that `pull` writes for a sweep: a line for each row, with its latest try."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.commands import used_resources
from condorctl_core.commands.verdicts import state_word
from condorctl_core.model.job import Job
from condorctl_core.text import printable

_OWN_COLUMNS = ("state", "exit_code", "seconds", "peak_memory_mb", "job", "folder")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# In many countries a spreadsheet splits at semicolons, whatever the quotes say.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\n]))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def render(jobs: Sequence[Job], folder: Path) -> bytes:
    """`folder` is where the table will lie, beside the jobs' own folders."""
    names = list(dict.fromkeys(name for job in jobs for name in job.tasks[0].parameters))
    titles = (f"{name} (parameter)" if name in _OWN_COLUMNS else name for name in names)
    rows: list[Sequence[object]] = [[*(titles if names else ["index"]), *_OWN_COLUMNS]]
    for job in jobs:
        task = job.tasks[0]
        rows.append(
            [
                *([task.parameters.get(name) for name in names] or [task.label]),
                state_word(job),
                job.progress.exit_code,
                used_resources.seconds(job),
                used_resources.peak_memory_mb(job),
                # As a number, 5000.10 would become 5000.1.
                f"job-{job.record.job_id}",
                task.label if (folder / task.label).is_dir() else None,
            ]
        )
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    text = stream.getvalue()
    # Excel takes a file for UTF-8 only with the mark, which other programs can do without.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def as_text(cell: object) -> str:
    """No spreadsheet takes it for a formula."""
    text = "" if cell is None else printable(str(cell).encode(errors="surrogateescape"))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
