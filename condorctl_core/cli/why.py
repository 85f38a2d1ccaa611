"""`why`: a hold, a failure or a long wait in plain words."""

from condorctl_core.cli.options import IdArgument, JobConfigOption
from condorctl_core.cli.output import say
from condorctl_core.cli.status import MOST_EXPLAINED, summary
from condorctl_core.text import some_of

_DULLNESS = {"blocked": 1, "not run": 1, "done": 2}


def why(job_id: IdArgument, config: JobConfigOption = None) -> None:
    """Say why a job waits, is held or has failed, and what helps.

    \b
    Example:
      condorctl-core why 5000
    """
    from condorctl_core.jobs import verdicts
    from condorctl_core.jobs.tracking import track
    from condorctl_core.model.job import Job

    with track(job_id, config) as tracker:
        alike: dict[tuple[object, ...], list[Job]] = {}
        jobs = tracker.as_named()
        for job in sorted(jobs, key=lambda job: _DULLNESS.get(verdicts.state_word(job), 0)):
            state, hold = verdicts.state_word(job), job.progress.hold
            kind = state, job.tasks[0].name, job.progress.exit_code, hold and hold.cause
            alike.setdefault(kind, []).append(job)
        for first, *others in list(alike.values())[:MOST_EXPLAINED]:
            say(verdicts.why(tracker.context, first))
            if others:
                names = [str(job.record.job_id or verdicts.title(job)) for job in others]
                say(f"Likewise {some_of(names)}.")
        if len(tracker.jobs) > 1:
            say(f"{len(tracker.jobs):,} jobs: {summary(tracker.jobs)}.")
