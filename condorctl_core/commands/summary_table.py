"""The table that `pull` writes for a sweep: a line for each row, with its latest try."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.commands import used_resources
from condorctl_core.commands.metrics import Metrics
from condorctl_core.commands.verdicts import state_word
from condorctl_core.model.job import Job
from condorctl_core.text import printable

_USUAL_COLUMNS = ("state", "exit_code", "seconds", "peak_memory_mb", "job", "folder", "git_commit")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# In many countries a spreadsheet splits at semicolons, whatever the quotes say.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\n]))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def render(jobs: Sequence[Job], folder: Path, metrics: Metrics) -> bytes:
    """`folder` is where the table will lie, beside the jobs' own folders."""
    names = list(dict.fromkeys(name for job in jobs for name in job.tasks[0].parameters))
    titles = [f"{name} (parameter)" if name in _USUAL_COLUMNS else name for name in names]
    titles = [*(titles or ["index"]), *_USUAL_COLUMNS]
    measured = metrics.columns()
    for title in map(printable, measured):
        while title in titles:
            title += " (metric)"
        titles.append(title)
    rows: list[Sequence[object]] = [titles]
    for job in jobs:
        task, values = job.tasks[0], metrics.of_job.get(job, {})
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
                task.commit,
                *(_cell_for(values.get(name)) for name in measured),
            ]
        )
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    text = stream.getvalue()
    # Excel takes a file for UTF-8 only with the mark, which other programs can do without.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _cell_for(value: object) -> str | None:
    if value is None:
        return None
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def as_text(cell: object) -> str:
    """No spreadsheet takes it for a formula."""
    text = "" if cell is None else printable(str(cell).encode(errors="surrogateescape"))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
