"""`why`: a hold, a failure or a long wait in plain words."""

from typing import TYPE_CHECKING

from condorctl_core.cli.options import JobConfigOption, WhatArgument
from condorctl_core.cli.output import say
from condorctl_core.cli.status import MOST_EXPLAINED, name_of, summary
from condorctl_core.text import some_of

if TYPE_CHECKING:
    from condorctl_core.model.job import Job

_DULLNESS = {"blocked": 1, "not run": 1, "done": 2}


def why(what: WhatArgument = None, config: JobConfigOption = None) -> None:
    """Say why a job waits, is held or has failed, and what helps.

    \b
    Example:
      condorctl-core why 5000
    """
    from condorctl_core.commands import verdicts
    from condorctl_core.commands.reviewing import review
    from condorctl_core.commands.tracking import track

    with track(what, config) as tracker:
        name_of(tracker, what)
        review(tracker)
        alike: dict[tuple[object, ...], list[Job]] = {}
        jobs = tracker.as_named()
        for job in sorted(jobs, key=lambda job: _DULLNESS.get(verdicts.state_word(job), 0)):
            state, hold = verdicts.state_word(job), job.progress.hold
            kind = state, job.tasks[0].name, job.progress.exit_code, hold and hold.cause
            alike.setdefault(kind, []).append(job)
        for first, *others in list(alike.values())[:MOST_EXPLAINED]:
            say(verdicts.why(tracker.context, first))
            if others:
                names = [_name(job) for job in others]
                say(f"Likewise {some_of(names)}.")
        if len(tracker.jobs) > 1:
            say(f"{len(tracker.jobs):,} jobs: {summary(tracker.jobs)}.")


def _name(job: "Job") -> str:
    from condorctl_core.commands.verdicts import title

    return title(job) if job.tasks[0].parameters else str(job.record.job_id or title(job))
