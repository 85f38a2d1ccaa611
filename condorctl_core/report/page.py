"""A run as one HTML page that needs no network."""

from datetime import datetime
from importlib import resources

import jinja2

from condorctl_core.report import plots, summary
from condorctl_core.report.history import History, grouped
from condorctl_core.report.needs import RESOURCES, amount, rules_of, set_resources
from condorctl_core.report.verdict import trouble, troubled_tasks, verdict
from condorctl_core.text import printable

_MOST_TROUBLES = 200


def render_page(history: History, is_alive: bool = False) -> str:
    run, rules, troubled = history.run, rules_of(history), troubled_tasks(history)
    by_node = grouped(history.jobs, lambda past: past.job.progress.node or "no node known")
    figures = {
        "by-rule": plots.timeline(history, grouped(history.jobs, lambda past: past.rule)),
        "by-node": plots.timeline(history, dict(sorted(by_node.items()))),
    }
    own_verdict, caveat = verdict(history, is_alive)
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
        verdict=own_verdict,
        caveat=caveat,
        times={
            phase.value: summary.duration(summary.total(history, phase))
            for phase in summary.TIMED_PHASES
        },
        largest_pack=max((len(past.job.tasks) for past in history.jobs), default=1),
        traffic=summary.traffic(history),
        needs={
            name: {rule.name: rule.needs[name] for rule in rules if name in rule.needs}
            for name in RESOURCES
        },
        amount=amount,
        remarks=[
            *summary.complaints(history, rules),
            *summary.explanations(history, rules),
            *filter(None, [summary.packing_hint(rules)]),
        ],
        block=set_resources(rules),
        troubles=[trouble(past, task) for past, task in troubled[:_MOST_TROUBLES]],
        more_troubles=max(0, len(troubled) - _MOST_TROUBLES),
        figures=figures,
        d3=_packaged("xstatic.pkg.d3", "data/d3.js"),
        style=_packaged(__package__, "page.css"),
        drawing=_packaged(__package__, "plots.js"),
    )


def _packaged(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")
