"""Reads the state of jobs that are on record, and waits for them. It does without the machine."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import Empty, Queue

from condorctl_core.condor.backoff import Backoff
from condorctl_core.condor.schedd import Schedd
from condorctl_core.condor.watcher import constraints
from condorctl_core.errors import LinkError, ScheddUnavailableError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model.job import Job
from condorctl_core.model.policy import DISK, MEMORY
from condorctl_core.model.progress import RECONCILE_SECONDS, State
from condorctl_core.model.records import ENDING_KEYS, Ad, JobId, JobRecord, RunRecord
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.store import Store
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run.machine.messages import Message, News
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.workers.following import Following
from condorctl_core.run.workers.submitter import job_ids_in

# The log may tell of a hold before the schedd knows of it, so that is asked again.
_HOLD_CHECK_SECONDS = 5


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


class JobReader:
    """Keeps recorded jobs up to date, in the caller's thread. It owns none, so it collects and
    repeats nothing. `main_log` is followed as it is written."""

    def __init__(self, context: Context, main_log: str = "") -> None:
        self.context = context
        self._jobs: dict[str, Job] = {}
        # On Windows, Ctrl-C does not end the wait of a SimpleQueue.
        self._inbox: Queue[Message | Exception] = Queue()
        self._following = Following(context, main_log, self._inbox.put, self._inbox.put)
        self._given_up: dict[str, int] = {}
        self._hold_checks = Backoff(first=_HOLD_CHECK_SECONDS, longest=RECONCILE_SECONDS)

    def add(self, jobs: Sequence[Job]) -> None:
        """Learns what became of submissions whose answer was never recorded, unless their process
        still lives."""
        unsure = [job for job in jobs if not (job.was_submitted or job.record.is_foreign)]
        living = set(filter(is_alive, {job.record.owner for job in unsure}))
        unsure = [job for job in unsure if job.record.owner not in living]
        self._settle([job.record for job in unsure if job.record.is_open and job.record.batch])
        submitted = [job for job in jobs if job.was_submitted]
        self._jobs |= {job.id: job for job in (*submitted, *unsure)}
        self._following.watcher.watch([job.copy() for job in submitted if job.is_queued])
        self._take_news()

    def catch_up(self) -> None:
        """Read what the event logs hold now."""
        self._following.watcher.catch_up()
        self._take_news()
        self._judge_holds()

    def reconcile(self, more_attributes: Iterable[str] = ()) -> dict[JobId, Ad]:
        """Ask the schedd too. Gives the ads of the jobs that were in the queue."""
        ads = self._following.watcher.reconcile(more_attributes)
        self._take_news()
        self._judge_holds()
        return ads

    def look(self) -> None:
        self.catch_up()
        # The log is the better witness, and it can do without the schedd.
        with suppress(ScheddUnavailableError):
            self.reconcile()
        self._remember_endings()

    @contextmanager
    def following(self) -> Iterator[None]:
        """Only once. Within it, `await_news` hears of each event, and outlasts the link."""
        self.context.access_point.be_patient()
        self._following.watch([])
        try:
            yield
        finally:
            self._following.stop()
            self.context.access_point.interrupt()
            self._following.follower.drain(seconds=1)
        self._remember_endings()

    def await_news(self, seconds: float | None) -> None:
        if any(job.awaits_release for job in self._jobs.values()):
            seconds = _HOLD_CHECK_SECONDS if seconds is None else min(seconds, _HOLD_CHECK_SECONDS)
        with suppress(Empty):
            self._take(self._inbox.get(timeout=seconds))
        self._take_news()
        self._judge_holds()

    def _settle(self, unanswered: Sequence[JobRecord]) -> None:
        schedd = self.context.schedd
        for batch in {record.batch for record in unanswered}:
            records = [record for record in unanswered if record.batch == batch]
            job_ids = job_ids_in(schedd.settle(batch), schedd, records)
            for record in records:
                record.cluster, record.proc = job_ids.get(record.id, (None, None))
        self.context.journal.amend(record for record in unanswered if record.job_id)

    def _take_news(self) -> None:
        while not self._inbox.empty():
            self._take(self._inbox.get())

    def _take(self, message: Message | Exception) -> None:
        if isinstance(message, Exception):
            raise message
        assert isinstance(message, News)
        for news in message.jobs:
            job = self._jobs[news.job]
            job.progress, job.left_the_queue = news.progress, news.has_left
            job.record.cluster, job.record.proc = news.job_id or (None, None)

    def _judge_holds(self) -> None:
        """Only the schedd can tell whether a job's own policy will release it."""
        jobs = [job for job in self._jobs.values() if job.record.auto_retry]
        for job in jobs:
            is_held = job.progress.state is State.HELD and not job.progress.is_held_by_user
            job.awaits_release = is_held and self._given_up.get(job.id) != job.progress.changes
        unsure = {job.record.job_id: job for job in jobs if job.awaits_release}
        if not unsure or time.monotonic() < self._hold_checks.due:
            return
        self._hold_checks.note_question(time.monotonic())
        sizes = {resource: f"{resource.name.title()}Provisioned" for resource in (MEMORY, DISK)}
        with suppress(ScheddUnavailableError):
            for constraint in constraints(list(unsure.values())):
                stays = f"({constraint}) && JobStatus == 5 && PeriodicRelease =!= true"
                for ad in self.context.schedd.queue(stays, list(sizes.values())):
                    job = unsure[JobId.of(ad)]
                    job.awaits_release, self._given_up[job.id] = False, job.progress.changes
                    for resource, attribute in sizes.items():
                        if isinstance(ad.get(attribute), int):
                            job.record.granted[resource.name] = ad[attribute] // resource.per_mb

    def _correct_resumptions(self) -> None:
        """The log shows that files came back with an eviction, but not whether any was saved."""
        jobs = (job for job in self._jobs.values() if job.progress.resumed and job.has_folder)
        unsure = [job for job in jobs if not job.record.checkpoint_code]
        with suppress(LinkError):
            saved = checkpoints.with_checkpoints(self.context.access_point, unsure)
            for job in unsure:
                if job.id not in saved:
                    job.progress.resumed = 0

    def _remember_endings(self) -> None:
        """A workflow's jobs are left to their run, but for the ids that DAGMan gave them."""
        jobs, journal = self._jobs.values(), self.context.journal
        self._correct_resumptions()
        if self.context.run.kind == "workflow":
            journal.amend(job.record for job in jobs if job.dagman)
            return
        ended = [job for job in jobs if job.progress.state in (State.EXITED, State.REMOVED)]
        ended = [job for job in ended if not job.record.state]
        for job in ended:
            ending = {key: getattr(job.progress, key) for key in ENDING_KEYS}
            job.record = replace(job.record, state=job.progress.state.value, **ending)
        journal.amend((job.record for job in ended), "state", *ENDING_KEYS)
