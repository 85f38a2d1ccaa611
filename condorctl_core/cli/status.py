"""`status`: wait for jobs, and say how they ended."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import typer

from condorctl_core.cli.exit_codes import ExitCode
from condorctl_core.cli.options import (
    IntervalOption,
    JobConfigOption,
    JsonOption,
    RetriesOption,
    WhatArgument,
)
from condorctl_core.cli.output import note, print_json, say
from condorctl_core.errors import LinkError

if TYPE_CHECKING:
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.model.job import Job

MOST_EXPLAINED = 5
_SECONDS_BETWEEN_COUNTS = 2


def status(
    what: WhatArgument = None,
    retries: RetriesOption = None,
    interval: IntervalOption = 10,
    config: JobConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Wait until a job has ended or is held.

    Exits with 0 if it succeeded, 1 if it failed, is held or was removed, and 2 on giving up.

    \b
    Example:
      condorctl-core status 5000 --pull-retries 60 --pull-interval 10
    """
    from condorctl_core.commands.tracking import track

    with track(what, config) as tracker:
        seconds = None if retries is None else retries * interval
        code = await_jobs(tracker, name_of(tracker, what), seconds)
        if as_json:
            print_json(measured_entries(tracker, code))
        else:
            report(tracker, code)
    raise typer.Exit(code)


def name_of(tracker: "Tracker", what: str | None) -> str:
    """What to type for these jobs. If nothing was typed, says which they are."""
    if what:
        return shlex.quote(what.strip())
    is_workflow = tracker.context.run.kind == "workflow"
    name = "a workflow" if is_workflow else tracker.jobs[0].tasks[0].name
    note(f"This folder's latest is {name}, with the id {tracker.first_id}.")
    return tracker.first_id


def await_jobs(
    tracker: "Tracker", job_id: str, seconds: float | None, until: Callable[[], bool] = bool
) -> ExitCode:
    from condorctl_core.commands.reviewing import review
    from condorctl_core.commands.tracking import is_active
    from condorctl_core.commands.verdicts import state_word

    jobs = tracker.jobs
    shown, next_time = "", 0.0

    def show_change() -> None:
        nonlocal shown, next_time
        if time.monotonic() >= next_time and any(map(is_active, jobs)) and summary(jobs) != shown:
            shown = summary(jobs)
            if len(jobs) > 1:
                next_time = time.monotonic() + _SECONDS_BETWEEN_COUNTS
            note(f"{job_id}: {shown}")

    go_on = f"`condorctl-core status {job_id}` waits again"
    if tracker.context.run.kind != "workflow":
        go_on += f", `condorctl-core pull {job_id}` then fetches the results"
    go_on += f", and `condorctl-core rm {job_id}` removes it."
    try:
        tracker.wait(seconds, show_change, until)
    except KeyboardInterrupt:
        note(f"\nThe job goes on. {go_on}")
        raise
    if any(map(is_active, jobs)) and not until():
        note(f"Gave up waiting, and the job goes on. {go_on}")
        return ExitCode.GAVE_UP
    review(tracker)
    is_success = all(state_word(job) == "done" for job in tracker.as_named())
    return ExitCode.SUCCESS if is_success else ExitCode.JOB_FAILED


def report(tracker: "Tracker", code: ExitCode, tell: Callable[[str], None] = say) -> None:
    from condorctl_core.commands.verdicts import state_word, verdict

    jobs = tracker.as_named()
    # After giving up, the link may be down.
    if len(jobs) == 1:
        tell(verdict(tracker.context, jobs[0]))
    elif code is not ExitCode.GAVE_UP:
        for job in [job for job in jobs if state_word(job) != "done"][:MOST_EXPLAINED]:
            tell(verdict(tracker.context, job))
    if len(jobs) > 1:
        tell(f"{len(jobs):,} jobs: {summary(jobs)}.")


def summary(jobs: Sequence["Job"]) -> str:
    from condorctl_core.commands.verdicts import state_word

    if len(jobs) == 1:
        state, node = state_word(jobs[0]), jobs[0].progress.node
        return f"{state} on {node}" if node and state != "idle" else state
    counts = Counter(map(state_word, jobs))
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))


def measured_entries(tracker: "Tracker", code: ExitCode) -> list[dict[str, object]]:
    from condorctl_core.commands.reviewing import review

    if code is ExitCode.GAVE_UP:
        # The link may be down.
        with suppress(LinkError):
            review(tracker)
    return list(map(job_entry, tracker.as_named()))


def job_entry(job: "Job") -> dict[str, object]:
    from condorctl_core.commands import used_resources
    from condorctl_core.commands.verdicts import state_word

    state, progress = state_word(job), job.progress
    return {
        "id": job.record.job_id and str(job.record.job_id),
        "run": job.record.run,
        "name": job.tasks[0].name,
        "label": job.tasks[0].label,
        "state": state,
        "node": None if state == "idle" else progress.node,
        "exit_code": progress.exit_code,
        "hold_reason": progress.hold.reason if progress.hold and state == "held" else None,
        "evicted": progress.evicted,
        "resumed": job.resumed,
        "parameters": job.tasks[0].parameters,
        "git_commit": job.tasks[0].commit or None,
        **{name: when and _iso(when) for name, when in used_resources.times(job).items()},
        "seconds": used_resources.seconds(job),
        "peak_memory_mb": used_resources.peak_memory_mb(job),
    }


def _iso(when: float) -> str:
    return datetime.fromtimestamp(when).astimezone().isoformat(timespec="seconds")
