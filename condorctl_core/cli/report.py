"""`report`: a run as one HTML page."""

import time
from pathlib import Path
from typing import Annotated

import typer

from condorctl_core.cli.options import ConfigOption
from condorctl_core.cli.output import say

RunArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[RUN]",
        help="A run id, a cluster or a job's name. Otherwise this folder's latest, or the latest.",
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", metavar="FILE", help="Otherwise condorssh-report-RUN.html."),
]


def report(
    run: RunArgument = None, output: OutputOption = None, config: ConfigOption = None
) -> None:
    """Write a page with a run's timeline, resource use and failures.

    It connects only for a DAG that is not collected yet, and the page needs no network.

    \b
    Example:
      condorctl-core report --output report.html
    """
    from condorctl_core.commands.tracking import track
    from condorctl_core.laptop.journal import Journal
    from condorctl_core.laptop.liveness import is_alive
    from condorctl_core.report.history import choose_run, has_open_nodes, make_history, read_history
    from condorctl_core.report.page import render_page

    with Journal() as journal:
        run_id = choose_run(journal, run, config)
        is_going = is_alive(run_id)
        history = read_history(journal, run_id, now=time.time() if is_going else 0)
        has_dag = has_open_nodes(journal, run_id)
    if has_dag:
        with track(run_id, config) as tracker:
            is_going = any(job.is_queued for job in tracker.jobs)
            history = make_history(history.run, tracker.jobs, now=time.time() if is_going else 0)
    file = output or Path(f"condorssh-report-{run_id}.html")
    file.write_text(render_page(history, is_going), encoding="utf-8")
    say(str(file))
