"""`run`: submit, wait and pull, with one login."""

from typing import Annotated

import typer

from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.job_options import JobOptions
from condorctl_core.cli.options import IntervalOption, LocalOutOption, RetriesOption, connect
from condorctl_core.cli.output import note, print_json, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.pull import pull_jobs
from condorctl_core.cli.resource_options import with_shared_options
from condorctl_core.cli.status import await_jobs, measured_entries, report
from condorctl_core.cli.submit import announce, print_dry_run, queue_job, remark


@with_shared_options
def run(
    job: JobOptions,
    local_out: LocalOutOption = None,
    no_pull: Annotated[bool, typer.Option("--no-pull", help="Leave the results there.")] = False,
    retries: RetriesOption = None,
    interval: IntervalOption = 10,
) -> None:
    """Submit a script, wait for it, and pull its results.

    --output also takes GLOB=DIR, as for `pull`. The exit codes are those of `status`.

    \b
    Example:
      condorctl-core run fit.sh --input data.csv --output model.bin --cpus 4 -- --seed 7
    """
    from condorctl_core.commands.layout import Wishes
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.run.job_reader import context_of

    wishes = Wishes.parse(job.outputs or ())
    outputs = wishes.patterns if wishes.names else ()
    if job.dry_run:
        print_dry_run(job, outputs)
        return
    with connect(job.config) as access_point:
        submitted = queue_job(access_point, job, outputs, is_patient=True)
        if job.as_json and not submitted.problems:
            remark(submitted.jobs)
        else:
            announce(submitted.jobs, job.as_json)
        submitted.raise_problems()
        own_run = submitted.context.run
        with shown_traffic() as traffic, context_of(access_point, own_run, traffic) as context:
            tracker = Tracker(context, submitted.jobs)
            seconds = None if retries is None else retries * interval
            code = await_jobs(tracker, tracker.first_id, seconds)
            access_point.be_patient()
            report(tracker, code, note if job.as_json else say)
            if not no_pull and code is not ExitCode.GAVE_UP:
                pull_jobs(tracker, local_out, wishes, job.as_json)
            elif job.as_json:
                entries = measured_entries(tracker, code)
                print_json({"id": tracker.first_id, "run": own_run.id, "jobs": entries})
    raise typer.Exit(code)
