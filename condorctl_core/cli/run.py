"""`run`: submit, wait and pull, with one login."""

import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.job_options import JobOptions
from condorctl_core.cli.options import (
    IntervalOption,
    LocalOutOption,
    MetricsOption,
    RetriesOption,
    connect,
)
from condorctl_core.cli.output import note, print_json, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.pull import pull_jobs
from condorctl_core.cli.resource_options import with_shared_options
from condorctl_core.cli.status import MOST_EXPLAINED, await_jobs, measured_entries, report
from condorctl_core.cli.submit import announce, print_dry_run, queue_job, remark

if TYPE_CHECKING:
    from condorctl_core.commands.tracking import Tracker


@with_shared_options
def run(
    job: JobOptions,
    local_out: LocalOutOption = None,
    metrics: MetricsOption = None,
    no_pull: Annotated[bool, typer.Option("--no-pull", help="Leave the results there.")] = False,
    retries: RetriesOption = None,
    interval: IntervalOption = 10,
) -> None:
    """Submit a script, wait for it, and pull its results.

    A job that lacks a file of the project runs again with it.
    --output also takes GLOB=DIR, as for `pull`. The exit codes are those of `status`.

    \b
    Example:
      condorctl-core run fit.sh --input data.csv --output model.bin --cpus 4 -- --seed 7
    """
    from condorctl_core.commands.layout import Wishes
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.run.job_reader import context_of

    wishes = Wishes.parse(job.outputs or (), metrics)
    outputs = wishes.patterns if wishes.names else ()
    if job.dry_run:
        print_dry_run(job, outputs, will_wait=True)
        return
    with connect(job.config) as access_point:
        submitted = queue_job(access_point, job, outputs, will_wait=True)
        if job.as_json and not submitted.problems:
            remark(submitted.jobs)
        else:
            announce(submitted.jobs, job.as_json)
        submitted.raise_problems()
        own_run = submitted.context.run
        with shown_traffic() as traffic, context_of(access_point, own_run, traffic) as context:
            tracker = Tracker(context, submitted.jobs)
            seconds = None if retries is None else retries * interval
            tracker, code = _await_last_tries(tracker, seconds)
            report(tracker, code, note if job.as_json else say)
            if not no_pull and code is not ExitCode.GAVE_UP:
                pull_jobs(tracker, local_out, wishes, job.as_json)
            elif job.as_json:
                entries = measured_entries(tracker, code)
                print_json({"id": tracker.first_id, "run": own_run.id, "jobs": entries})
    raise typer.Exit(code)


def _await_last_tries(tracker: "Tracker", seconds: float | None) -> tuple["Tracker", ExitCode]:
    from condorctl_core.commands import resubmitting, reviewing
    from condorctl_core.commands.lookup import find
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.commands.verdicts import title
    from condorctl_core.model.progress import State

    context, began, rounds = tracker.context, time.monotonic(), 0
    while True:
        left = None if seconds is None else max(0, began + seconds - time.monotonic())
        code = await_jobs(tracker, tracker.first_id, left, partial(reviewing.finds_a_lack, tracker))
        context.access_point.be_patient()
        lacking = [job for job in tracker.jobs if job.tasks[0].lacked]
        if code is ExitCode.GAVE_UP or not lacking:
            return tracker, code
        # Rows mostly lack the same. But replacing thousands again and again would cost more.
        waiting = [job for job in tracker.jobs if job.progress.state is State.IDLE and not rounds]
        submitted = resubmitting.try_again(tracker, [*lacking, *waiting])
        submitted.raise_problems()
        if lacking[0].record.replaced_by and rounds < MOST_EXPLAINED:
            story = f"{title(lacking[0])} {lacking[0].tasks[0].failure}"
            note(f"{story} It runs again, and later jobs get that at once.")
        found, rounds = find(context.journal, context.run.id), rounds + 1
        tracker = Tracker(context, found.jobs, found)
        tracker.reader.catch_up()
