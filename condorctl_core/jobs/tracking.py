"""Learns the state of jobs that another process submitted, and waits for them."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from condorctl_core.access_point import AccessPoint
from condorctl_core.condor.schedd import Schedd
from condorctl_core.errors import ScheddUnavailableError, UnknownJobError
from condorctl_core.files.digests import DigestCache
from condorctl_core.files.store import Store
from condorctl_core.files.traffic import Traffic
from condorctl_core.folders import cache_folder
from condorctl_core.jobs.existing import record_receipt
from condorctl_core.jobs.lookup import ENDING_KEYS, find, load_jobs
from condorctl_core.journal import Journal
from condorctl_core.liveness import is_alive
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobRecord, RunRecord
from condorctl_core.run.context import Context
from condorctl_core.run.watcher import Watcher
from condorctl_core.run.workers.queuing import job_ids_in
from condorctl_core.run.workers.worker import Worker


@contextmanager
def context_of(
    access_point: AccessPoint, run: RunRecord, traffic: Traffic | None = None
) -> Iterator[Context]:
    """The context of an earlier run, with the schedd that it used."""
    config = access_point.config
    with Journal() as journal:
        digests = DigestCache()
        try:
            yield Context(
                config=config,
                access_point=access_point,
                schedd=Schedd(access_point, run.schedd),
                arch=config.required_arch or "",
                store=Store(access_point, traffic),
                journal=journal,
                digests=digests,
                run=run,
                folder=cache_folder() / "runs",
            )
        finally:
            digests.close()


@contextmanager
def track(
    text: str, config_file: Path | None, traffic: Traffic | None = None
) -> Iterator["Tracker"]:
    """The jobs that an id names, as they are now."""
    with closing(track_each([text], config_file, traffic)) as trackers:
        yield next(trackers)[1]


def track_each(
    texts: Sequence[str], config_file: Path | None, traffic: Traffic | None = None
) -> Generator[tuple[str, "Tracker"], None, None]:
    """All ids are looked up before the first is given, and each pool gets one login."""
    with Journal() as journal:
        finds = {text: find(journal, text, config_file) for text in texts}
    access_points: dict[str, AccessPoint] = {}
    with ExitStack() as stack:
        for text, found in finds.items():
            if found.run.pool not in access_points:
                access_points[found.run.pool] = stack.enter_context(AccessPoint(found.config))
            with context_of(access_points[found.run.pool], found.run, traffic) as context:
                tracker = Tracker(context, found.jobs)
                if not tracker.jobs:
                    raise UnknownJobError(f"No job of {text} reached the queue. Submit it again.")
                tracker.look()
                yield text, tracker


def amend(journal: Journal, jobs: Iterable[Job], *keys: str) -> None:
    """Save the jobs' ids and these fields. Another process may have changed the rest."""
    with journal.transaction():
        for job in jobs:
            own = job.record
            for stored in journal.find(JobRecord, id=own.id):
                if keys or stored.job_id != own.job_id:
                    changes = {key: getattr(own, key) for key in ("cluster", "proc", *keys)}
                    journal.save([replace(stored, **changes)])


def settled(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """The jobs, after learning what became of submissions whose answer was never recorded."""
    batches: dict[str, list[Job]] = {}
    for job in jobs:
        if job.record.is_open and job.record.batch and job.record.job_id is None:
            batches.setdefault(job.record.batch, []).append(job)
    jobs = list(jobs)
    for batch, own in batches.items():
        if is_alive(own[0].record.owner):
            continue
        receipt = context.schedd.settle(batch)
        if own[0].record.is_foreign:
            jobs += record_receipt(context, own[0], receipt)[1:]
        else:
            job_ids = job_ids_in(receipt, context.schedd, [job.record for job in own])
            for job in own:
                job.record.cluster, job.record.proc = job_ids.get(job.id, (None, None))
            amend(context.journal, own)
    return jobs


def is_active(job: Job) -> bool:
    """Whether the job goes on without the user's help."""
    if job.dagman:
        return job.is_queued and not job.progress.is_held_by_user
    return job.is_queued and job.progress.state is not State.HELD


class Tracker:
    """`jobs` are those that reached the queue or DAGMan. `dagmen` are DAGMan's own among them."""

    def __init__(self, context: Context, jobs: Sequence[Job]) -> None:
        self.context = context
        given = {job.id for job in jobs}
        managers = {job.dagman for job in jobs if job.dagman and job.record.is_open} - given
        records = (one for name in managers for one in context.journal.find(JobRecord, id=name))
        jobs = settled(context, [*jobs, *load_jobs(context.journal, records)])
        self.jobs = [job for job in jobs if job.was_submitted and not job.is_dagman]
        self.dagmen = [job for job in jobs if job.is_dagman and job.id in given]
        self._on_change: Callable[[], None] = lambda: None
        queued = [job for job in jobs if job.is_queued]
        main_log = queued[-1].log if queued else ""
        self.watcher = Watcher(context.schedd, main_log, lambda _: self._on_change())
        self.watcher.watch(queued)

    def look(self) -> None:
        self.watcher.catch_up()
        # The log is the better witness, and it can do without the schedd.
        with suppress(ScheddUnavailableError):
            self.watcher.reconcile()
        self.remember_endings()

    def wait(self, seconds: float | None, on_change: Callable[[], None]) -> None:
        """Until no job is active, or the time is over. A lost link does not stretch that time."""
        over, errors = threading.Event(), []

        def note_change() -> None:
            if not over.is_set():
                on_change()
            if not any(map(is_active, self.jobs)):
                over.set()

        def note_error(error: Exception) -> None:
            if not over.is_set():
                errors.append(error)
            over.set()

        self._on_change = note_change
        note_change()
        if over.is_set() or seconds == 0:
            return
        access_point = self.context.access_point
        access_point.be_patient()
        follower: Worker[bool] = Worker("follow", lambda _: self.watcher.follow(), note_error)
        follower.put([True])
        try:
            over.wait(seconds)
        finally:
            over.set()
            self.watcher.stop()
            access_point.interrupt()
            follower.drain(seconds=1)
            follower.stop()
        if errors:
            raise errors[0]
        self.remember_endings()

    def remember_endings(self) -> None:
        """A workflow's jobs are left to their run, but for the ids that DAGMan gave them."""
        if self.context.run.kind == "workflow":
            amend(self.context.journal, (job for job in self.jobs if job.dagman))
            return
        ended = [job for job in self.jobs if job.progress.state in (State.EXITED, State.REMOVED)]
        ended = [job for job in ended if not job.record.state]
        for job in ended:
            job.record = replace(
                job.record, **{key: getattr(job.progress, key) for key in ENDING_KEYS}
            )
            job.record.state = job.progress.state.value
        amend(self.context.journal, ended, "state", *ENDING_KEYS)
