"""`logs`: what a job has printed."""

import codecs
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import JobConfigOption, WhatArgument
from condorctl_core.cli.output import note
from condorctl_core.errors import UnknownJobError
from condorctl_core.laptop import slashed
from condorctl_core.text import printable

if TYPE_CHECKING:
    from condorctl_core.commands.tracking import Tracker
    from condorctl_core.model.job import Job
    from condorctl_core.model.records import TaskRecord


def logs(
    what: WhatArgument = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    config: JobConfigOption = None,
) -> None:
    """Print a job's stdout, stderr and `log:` files, also while it runs.

    Those of its earlier tries come first, on stderr.

    \b
    Example:
      condorctl-core logs -f train
      condorctl-core logs mapped/A.bam
    """
    from condorctl_core.commands.choosing import choose
    from condorctl_core.commands.lookup import is_id
    from condorctl_core.commands.tracking import track

    with track(what, config) as tracker:
        if not (what and is_id(what)):
            show(tracker, *choose(tracker, what, prefer=("running", "failed", "held")), follow)
            return
        jobs = [job for job in tracker.jobs if job.record.job_id]
        if not jobs:
            note(f"DAGMan has started no job of {what}.")
        elif follow and len(jobs) > 1:
            raise UnknownJobError(
                f"{what} names {len(jobs):,} jobs, and -f follows one. Give one, such as "
                f"{jobs[0].record.job_id}."
            )
        elif follow:
            show(tracker, *choose(tracker, what, prefer=("running",)), follow)
        else:
            tasks = [(job, task) for job in jobs for task in job.tasks]
            for job, task in tasks:
                if len(tasks) > 1:
                    note(f"==> {job.record.job_id} {task.title} <==")
                show(tracker, job, task, follow, with_earlier_jobs=len(tasks) == 1)


def show(
    tracker: "Tracker", job: "Job", task: "TaskRecord", follow: bool, with_earlier_jobs: bool = True
) -> None:
    from condorctl_core.commands import streams
    from condorctl_core.commands.tracking import is_active, is_running
    from condorctl_core.commands.verdicts import state_word

    if state_word(job) == "idle":
        note(f"Job {job.record.job_id} is waiting for a node.")
    elif state_word(job) == "blocked":
        note(f"DAGMan has not started {task.title} yet.")
    elif is_running(job) and streams.running_task(tracker, job) is not task:
        note(f"{task.title} shares its job. It shows in its turn, or at the job's end.")
    earlier = b""
    if with_earlier_jobs:
        earlier = streams.transcripts_of_earlier_jobs(tracker.context, job, task)
    has_moved_on = is_running(job) or (follow and is_active(job))
    earlier += streams.transcripts_of_job(tracker.context, job, task, has_moved_on)
    _Screen(has_headings=False).writer("stderr", None)(earlier)
    screen = _Screen(has_headings=bool(task.logs or earlier))
    followed = [
        streams.Stream(tracker, job, task, name, screen.writer(name, task.logs.get(name)))
        for name in (*streams.NAMES, *task.logs)
    ]
    if follow:
        streams.follow(tracker, job, followed)
    else:
        for stream in followed:
            stream.catch_up()


def follow_quietly(tracker: "Tracker", job: "Job") -> None:
    """Only what the job itself prints."""
    from condorctl_core.commands import streams

    screen, task = _Screen(has_headings=False), job.tasks[0]
    followed = [
        streams.Stream(tracker, job, task, one, screen.writer(one, None)) for one in streams.NAMES
    ]
    streams.follow(tracker, job, followed)


class _Screen:
    """A pipe gets the bytes, and a terminal nothing that could drive it. Logs go to stdout."""

    def __init__(self, has_headings: bool) -> None:
        self._has_headings = has_headings
        self._last_heading = ""

    def writer(self, name: str, log: str | None) -> Callable[[bytes], None]:
        target = sys.stderr if name == "stderr" else sys.stdout
        heading = slashed.relpath(log) if log and os.path.isabs(log) else log or name
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def write(data: bytes) -> None:
            if self._has_headings and heading != self._last_heading:
                self._last_heading = heading
                note(f"==> {heading} <==")
            if target.isatty():
                data = printable(decoder.decode(data)).encode(target.encoding, "backslashreplace")
            target.buffer.write(data)
            target.buffer.flush()

        return write
