"""Picks one task of those that a name stands for, for commands that can look at only one."""

import logging
from collections.abc import Sequence

from condorctl_core.commands.streams import running_task
from condorctl_core.commands.tracking import Tracker, is_running
from condorctl_core.commands.verdicts import state_word
from condorctl_core.model.job import Job
from condorctl_core.model.records import TaskRecord
from condorctl_core.text import printable

_log = logging.getLogger(__name__)


def choose(tracker: Tracker, what: str | None, prefer: Sequence[str]) -> tuple[Job, TaskRecord]:
    """The latest in the first of the states in `prefer` that any has. Says which, if in doubt."""
    named = [(job, task) for job in tracker.jobs for task in job.tasks if tracker.names(task)]

    def rank(pair: tuple[Job, TaskRecord]) -> tuple[int, bool, float]:
        job, task = pair
        # In a pack, some may have succeeded.
        state = "done" if task.delivered and not task.failure else state_word(job)
        place = prefer.index(state) if state in prefer else len(prefer)
        return -place, job.record.job_id is not None, job.record.created

    job, task = max(named, key=rank)
    if is_running(job) and (current := running_task(tracker, job)) and tracker.names(current):
        task = current
    if len(named) > 1 or not what:
        others = ""
        if len(named) > 1:
            others = f", one of {len(named):,}. For another, give an output's path or its id"
        _log.warning("This is %s, job %s%s.", printable(task.title), job.shown_id, others)
    return job, task
