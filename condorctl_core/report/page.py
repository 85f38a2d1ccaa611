"""A run as one HTML page that needs no network."""

from contextlib import suppress
from datetime import datetime
from importlib import resources
from pathlib import Path

import jinja2

from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.outcome import tail
from condorctl_core.report import plots, summary
from condorctl_core.report.history import Fate, History, PastJob, grouped
from condorctl_core.report.needs import RESOURCES, rules_of, set_resources
from condorctl_core.text import printable

_MOST_TROUBLES = 200
_TROUBLES = (Fate.FAILED, Fate.RETRIED, Fate.REMOVED)


def render_page(history: History, is_alive: bool = False) -> str:
    run, rules = history.run, rules_of(history)
    by_node = grouped(history.jobs, lambda past: past.job.progress.node or "no node known")
    figures = {
        "by-rule": plots.timeline(history, grouped(history.jobs, lambda past: past.rule)),
        "by-node": plots.timeline(history, dict(sorted(by_node.items()))),
    }
    figures |= {name: figure for name in RESOURCES if (figure := plots.usage(name, rules))}
    tasks = [(past, task) for past in history.jobs for task in past.job.tasks]
    troubles = [
        (past, task) for kind in _TROUBLES for past, task in tasks if past.fate(task) is kind
    ]
    # Undecodable bytes of a file name could not be written to the page.
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.from_string(_packaged(__package__, "page.html")).render(
        run=run,
        started=f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}",
        tally=summary.tally(history),
        length=summary.duration(history.end - history.start),
        caveat=_caveat(history, is_alive),
        times=[
            (phase.value, summary.duration(summary.total(history, phase)), plots.COLOURS[phase])
            for phase in summary.TIMED_PHASES
        ],
        traffic=summary.traffic(history),
        resources=RESOURCES,
        remarks=[*summary.complaints(history, rules), *filter(None, [summary.packing_hint(rules)])],
        block=set_resources(rules),
        troubles=[_trouble(past, task) for past, task in troubles[:_MOST_TROUBLES]],
        more_troubles=max(0, len(troubles) - _MOST_TROUBLES),
        figures=figures,
        d3=_packaged("xstatic.pkg.d3", "data/d3.js"),
        drawing=_packaged(__package__, "plots.js"),
    )


def _packaged(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def _caveat(history: History, is_alive: bool) -> str:
    if is_alive:
        return "This run is still going, so some jobs and times are missing."
    if not summary.fates(history)[Fate.UNFINISHED]:
        return ""
    if history.run.kind == "workflow":
        return "This run stopped before all its jobs were collected, so their times are not known."
    return f"Some jobs have no recorded end. `condorctl-core status {history.run.id}` learns it."


def _trouble(past: PastJob, task: TaskRecord) -> dict[str, str]:
    progress, fate = past.job.progress, past.fate(task)
    where = f"{f' on {progress.node}' if progress.node else ''} (job {past.job.record.job_id})"
    if fate is Fate.RETRIED:
        story = task.notice or f"was replaced{where}: {task.replaced_because}."
    elif fate is Fate.REMOVED:
        story = f"was removed{where}. {progress.reason}"
    elif progress.hold and progress.state is State.HELD and not task.delivered:
        story = f"was stopped{where}: {progress.hold.reason}"
    else:
        how = f"signal {progress.signal}" if progress.signal else f"exit code {progress.exit_code}"
        story = task.failure or (
            f"failed with {how}{where}. `condorctl-core why {past.job.record.job_id}` says more."
        )
    stderr = ""
    # The user may have deleted the logs since.
    with suppress(OSError):
        stderr = tail(Path(task.stderr) if task.stderr else None)
    return {
        "fate": fate.value,
        "title": f"{task.name} ({task.label})" if task.label else task.name,
        "story": story,
        "stderr": stderr,
        "advice": task.advice,
    }
