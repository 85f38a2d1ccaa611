"""`rm`: take jobs out of the queue."""

from typing import Annotated

import typer

from condorctl_core.cli.options import JobConfigOption
from condorctl_core.cli.output import say
from condorctl_core.errors import UnknownJobError
from condorctl_core.text import counted


def rm(
    job_ids: Annotated[
        list[str], typer.Argument(metavar="ID", help="Clusters, single jobs, run ids or names.")
    ],
    discard: Annotated[
        bool,
        typer.Option(
            "--discard", help="Also give up results and checkpoints, for `clean` to delete."
        ),
    ] = False,
    config: JobConfigOption = None,
) -> None:
    """Remove jobs from the queue.

    \b
    Example:
      condorctl-core rm 5000 5001.3
    """
    from condorctl_core.jobs import control
    from condorctl_core.jobs.tracking import track_each

    for job_id, tracker in track_each(job_ids, config):
        for job in tracker.jobs:
            if job.is_queued and not all(map(tracker.names, job.tasks)):
                raise UnknownJobError(
                    f"{job_id} shares job {job.shown_id} with other tasks, so nothing was removed. "
                    f"`condorctl-core rm {job.shown_id}` removes them all."
                )
        # DAGMan first, or it would start the others again.
        tracker.run.remove(tracker.dagmen)
        removed = tracker.run.remove(tracker.jobs)
        if removed:
            say(f"Removed {counted(len(removed), 'job')} of {job_id}.")
        else:
            say(f"{job_id} has left the queue already.")
        if not discard and any(job.record.checkpoints for job in removed):
            say(f"Checkpoints are kept, and `condorctl-core pull {job_id}` gives them.")
        if discard:
            control.discard(tracker.context, tracker.jobs)
            say(f"The next `condorctl-core clean` deletes the results of {job_id}.")
