"""`release`: let held jobs go on."""

from condorctl_core.cli.options import IdArgument, JobConfigOption
from condorctl_core.cli.output import say
from condorctl_core.cli.status import summary
from condorctl_core.text import counted


def release(job_id: IdArgument, config: JobConfigOption = None) -> None:
    """Release held jobs. To give one more memory, disk or time, use `resubmit`.

    \b
    Example:
      condorctl-core release 5000
    """
    from condorctl_core.jobs.tracking import track

    with track(job_id, config) as tracker:
        tracker.run.release(tracker.dagmen)
        if released := tracker.run.release(tracker.jobs):
            say(f"Released {counted(len(released), 'job')} of {job_id}.")
        else:
            say(f"No job of {job_id} is held: {summary(tracker.jobs)}.")
