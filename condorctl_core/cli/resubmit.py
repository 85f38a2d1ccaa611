"""`resubmit`: queue jobs again, perhaps with new files or another request."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import JobConfigOption, JsonOption, WhatArgument
from condorctl_core.cli.output import note
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.resource_options import ResourceOptions, with_shared_options
from condorctl_core.cli.status import name_of
from condorctl_core.cli.submit import announce
from condorctl_core.text import counted

if TYPE_CHECKING:
    from condorctl_core.model.job import Job
    from condorctl_core.model.task import Request


@with_shared_options
def resubmit(
    options: ResourceOptions,
    what: WhatArgument = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Send the script, inputs and software as they are now.")
    ] = False,
    config: JobConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Queue a job again, and print the new cluster id. The first id then names the latest try.

    Of a sweep, it takes the jobs that failed, are held or were removed. With --fresh or a new
    request, it also takes those that wait. A job that lacked a file now gets it.

    \b
    Example:
      condorctl-core resubmit --fresh
      condorctl-core resubmit 5000 --memory 16GB
    """
    from condorctl_core.commands import resubmitting
    from condorctl_core.commands.reviewing import review
    from condorctl_core.commands.tracking import track
    from condorctl_core.laptop.liveness import one_at_a_time

    resources = options.resources()

    def change(job: "Job", request: "Request") -> "Request":
        values = {"index": job.tasks[0].label, **job.tasks[0].parameters}
        request = resources.for_row(values).request(request)
        return replace(request, auto_retry=request.auto_retry or options.auto_retry)

    with (
        one_at_a_time("resubmit"),
        shown_traffic() as traffic,
        track(what, config, traffic) as tracker,
    ):
        name_of(tracker, what)
        review(tracker)
        is_changed = fresh or options != ResourceOptions()
        jobs = resubmitting.worth_repeating(tracker.context, tracker.jobs, is_changed)
        submitted = resubmitting.resubmit(tracker, jobs, change, fresh, keep_policy=config is None)
        first_id = tracker.sweep_id()
    announce(submitted.jobs, as_json)
    if fresh and (others := len(tracker.jobs) - len(jobs)):
        note(f"Left alone, with the files that they had: {counted(others, 'job')}.")
    if submitted.jobs:
        note(f"The id {first_id} now names the latest try of each of its jobs.")
    submitted.raise_problems()
