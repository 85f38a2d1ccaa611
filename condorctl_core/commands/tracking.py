"""Follows the jobs that an id names."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from condorctl_core.commands.existing import with_receipts
from condorctl_core.commands.lookup import Found, find, load_jobs
from condorctl_core.commands.tries import first_run, id_of
from condorctl_core.errors import UnknownJobError
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run.job_reader import JobReader, context_of
from condorctl_core.run.pool.context import Context


@contextmanager
def track(
    text: str | None, config_file: Path | None, traffic: Traffic | None = None
) -> Iterator["Tracker"]:
    """The jobs that an id names, as they are now."""
    with closing(track_each([text], config_file, traffic)) as trackers:
        yield next(trackers)[1]


def track_each(
    texts: Sequence[str | None], config_file: Path | None, traffic: Traffic | None = None
) -> Generator[tuple[str | None, "Tracker"], None, None]:
    """All ids are looked up before the first is given, and each pool gets one login."""
    with Journal() as journal:
        finds = {text: find(journal, text, config_file) for text in texts}
    access_points: dict[str, AccessPoint] = {}
    with ExitStack() as stack:
        for text, found in finds.items():
            if found.run.pool not in access_points:
                access_points[found.run.pool] = stack.enter_context(AccessPoint(found.config))
            with context_of(access_points[found.run.pool], found.run, traffic) as context:
                tracker = Tracker(context, found.jobs, found)
                if not tracker.jobs:
                    raise UnknownJobError(
                        f"No job of {text or 'this folder'} has reached the queue. Unless it is "
                        "still being sent, submit it again."
                    )
                tracker.reader.look()
                yield text, tracker


def is_active(job: Job) -> bool:
    """Whether the job goes on without the user's help."""
    if job.dagman:
        return job.is_queued and not job.progress.is_held_by_user
    return job.is_queued and (job.progress.state is not State.HELD or job.awaits_release)


def is_running(job: Job) -> bool:
    return job.is_queued and job.progress.state is State.RUNNING


class Tracker:
    """`jobs` are those that reached the queue or DAGMan. `dagmen` are DAGMan's own among them.

    `first_id` and `is_whole` are as in `found`.
    """

    def __init__(self, context: Context, jobs: Sequence[Job], found: Found | None = None) -> None:
        self.context = context
        self._tasks = found.tasks if found else None
        self.first_id = found.first_id if found else id_of(context.run, (j.record for j in jobs))
        self.is_whole = found.is_whole if found else True
        given = {job.id for job in jobs}
        managers = {job.dagman for job in jobs if job.dagman and job.record.is_open} - given
        records = filter(None, map(context.journal.job, managers))
        jobs = [*with_receipts(context, jobs), *load_jobs(context.journal, records)]
        self.reader = JobReader(
            context, main_log=max(reversed(jobs), key=lambda job: job.is_queued).log
        )
        self.reader.add(jobs)
        self.all_jobs = jobs
        self.jobs = [job for job in self.all_jobs if job.was_submitted and not job.is_dagman]
        self.dagmen = [job for job in self.all_jobs if job.is_dagman and job.id in given]

    def sweep_id(self) -> str:
        """The id that names every row of these jobs' sweep."""
        journal = self.context.journal
        first = first_run(journal, self.context.run)
        return id_of(first, journal.jobs_submitted_by(first.id))

    def names(self, task: TaskRecord) -> bool:
        """A name may stand for only some tasks of a pack."""
        return self._tasks is None or (task.job, task.position) in self._tasks

    def as_named(self) -> list[Job]:
        """The jobs, but of a pack whose tasks have reported, only those that were named."""
        return [self._narrowed(job) if len(job.tasks) > 1 else job for job in self.jobs]

    def _narrowed(self, job: Job) -> Job:
        tasks = list(filter(self.names, self.context.journal.tasks_of(job.id)))
        if len(tasks) == len(job.tasks) or not all(task.delivered for task in tasks):
            return job
        progress = job.progress.copy()
        progress.exit_code = max(task.exit_code or 0 for task in tasks)
        return Job(job.record, tasks, progress, job.left_the_queue)

    def wait(
        self,
        seconds: float | None,
        on_change: Callable[[], None],
        until: Callable[[], bool] = bool,
    ) -> None:
        """At most until no job is active, or the time is over, even if the link is lost."""
        deadline = None if seconds is None else time.monotonic() + seconds
        on_change()
        if seconds == 0 or not any(map(is_active, self.jobs)):
            return
        with self.reader.following():
            while any(map(is_active, self.jobs)) and not until():
                if deadline and time.monotonic() >= deadline:
                    break
                self.reader.await_news(deadline and max(0, deadline - time.monotonic()))
                on_change()
