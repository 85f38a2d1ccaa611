"""`resubmit`: queue jobs again, perhaps with another request."""

from condorctl_core.cli.options import (
    CpusOption,
    DiskOption,
    IdArgument,
    JobConfigOption,
    MemoryOption,
    RuntimeOption,
    amount,
)
from condorctl_core.cli.submit import announce


def resubmit(
    job_id: IdArgument,
    cpus: CpusOption = None,
    memory: MemoryOption = None,
    disk: DiskOption = None,
    runtime: RuntimeOption = None,
    config: JobConfigOption = None,
) -> None:
    """Queue a job again with the same files, and print the new cluster id.

    Of a sweep, it takes the jobs that failed, are held or were removed, and with a new request
    also those that wait.

    \b
    Example:
      condorctl-core resubmit 5000 --memory 16GB
    """
    from condorctl_core.jobs import control
    from condorctl_core.jobs.tracking import track

    request = {
        "cpus": cpus,
        "memory_mb": amount("--memory", memory),
        "disk_mb": amount("--disk", disk),
        "runtime_seconds": amount("--runtime", runtime),
    }
    changes = {name: value for name, value in request.items() if value}
    with track(job_id, config) as tracker:
        jobs = control.worth_repeating(tracker.context, tracker.jobs, bool(changes))
        submitted = control.resubmit(tracker.run, jobs, changes, keep_policy=config is None)
    announce(submitted.jobs)
    submitted.raise_problems()
