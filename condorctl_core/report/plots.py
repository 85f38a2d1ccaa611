"""The timelines that plots.js draws, as plain data."""

from collections.abc import Mapping
from typing import Any

from condorctl_core.commands.verdicts import title
from condorctl_core.report.history import Fate, History, PastJob, Phase
from condorctl_core.report.summary import TIMED_PHASES, duration
from condorctl_core.text import printable

Figure = dict[str, Any]

_ROW_PIXELS, _GAP_PIXELS, _LEAST_BAND_PIXELS, _TIMELINE_PIXELS = 11, 10, 14, 600
_LABEL_LENGTH, _TOOLTIP_LENGTH = 28, 120


def timeline(history: History, groups: Mapping[str, list[PastJob]]) -> Figure:
    """A band for each group, with a row for each job. The y axis counts pixels.

    All bars of a phase are one outline, since a browser crawls with 50,000 separate shapes.
    """
    length = history.end - history.start
    unit, scale = (
        ("hours", 3600)
        if length > 3 * 3600
        else ("minutes", 60)
        if length > 300
        else ("seconds", 1)
    )

    def place(moment: float) -> float:
        return round((moment - history.start) / scale, 4)

    bars: dict[Phase, list[str]] = {phase: [] for phase in Phase}
    tallest = max(_LEAST_BAND_PIXELS, _TIMELINE_PIXELS / max(1, len(groups)))
    top, bands, rows = 0.0, [], []
    for name, jobs in groups.items():
        band = max(_LEAST_BAND_PIXELS, min(len(jobs) * _ROW_PIXELS, tallest))
        row = band / len(jobs)
        half = row * (0.4 if row >= 4 else 0.5)
        for index, past in enumerate(jobs):
            middle = top + _GAP_PIXELS / 2 + (index + 0.5) * row
            upper, lower = round(middle - half, 3), round(middle + half, 3)
            for span in past.spans:
                if (left := place(span.start)) < (right := place(span.end)):
                    bars[span.phase].append(f"M{left},{upper}H{right}V{lower}H{left}Z")
            rows.append(
                {
                    "middle": round(middle, 3),
                    "end": place(past.spans[-1].end),
                    "mark": _mark(past),
                    "tooltip": _tooltip(past),
                }
            )
        bottom = top + band + _GAP_PIXELS
        bands.append({"name": _shortened(name, _LABEL_LENGTH), "top": top, "bottom": bottom})
        top = bottom

    return {
        "unit": unit,
        "end": 1.01 * place(history.end) or 1,
        "height": top,
        "bands": bands,
        "rows": rows,
        "phases": [
            {"name": phase.value, "outline": "".join(parts)}
            for phase, parts in bars.items()
            if parts
        ],
    }


def _mark(past: PastJob) -> str:
    fates = set(map(past.fate, past.job.tasks))
    return next((fate.value for fate in (Fate.FAILED, Fate.RETRIED) if fate in fates), "")


def _tooltip(past: PastJob) -> str:
    job = past.job
    fates = " and ".join(dict.fromkeys(past.fate(task).value for task in job.tasks))
    place = f" on {job.progress.node}" if job.progress.node else ""
    lines = [title(job), f"job {job.record.job_id}{place}: {fates}"]
    if job.progress.moments:
        lines.append(
            ", ".join(f"{duration(past.seconds(one))} {one.value}" for one in TIMED_PHASES)
        )
    return "\n".join(_shortened(line, _TOOLTIP_LENGTH) for line in lines)


def _shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"
