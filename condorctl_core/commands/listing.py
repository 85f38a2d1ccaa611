"""The jobs that this machine has on a pool, for `queue` and `rm --all`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.commands.existing import with_receipts
from condorctl_core.commands.lookup import is_on_pool, load_jobs, recorded_config
from condorctl_core.commands.tracking import Tracker
from condorctl_core.commands.verdicts import state_word
from condorctl_core.config_file import load_config
from condorctl_core.errors import NoConfigError
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.progress import RECONCILE_SECONDS, State
from condorctl_core.model.records import Ad, JobId, RunRecord
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.run.job_reader import JobReader, context_of

_CPU_ATTRIBUTES = ("RemoteUserCpu", "RemoteSysCpu")


@dataclass(frozen=True)
class Entry:
    job: Job
    run: RunRecord
    cpu_seconds: float | None

    @property
    def state(self) -> str:
        return state_word(self.job)

    @property
    def is_dealt_with(self) -> bool:
        """Whether nothing is left to wait for or to pull."""
        return not self.job.record.is_open or is_dealt_with(self.job)


def is_dealt_with(job: Job) -> bool:
    is_marked = job.record.is_collected or job.record.is_discarded or bool(job.record.replaced_by)
    return job.progress.state in (State.REMOVED, State.SKIPPED) or (is_marked and not job.is_queued)


def pools(journal: Journal, file: Path | None) -> list[Config]:
    """The config's pool. Where no config is found, every pool that is on record."""
    try:
        return [load_config(file)]
    except NoConfigError:
        runs = journal.runs()
        if not runs:
            raise
    return [recorded_config(run) for run in {run.pool: run for run in runs}.values()]


def queued_runs(access_point: AccessPoint, journal: Journal, stack: ExitStack) -> Iterator[Tracker]:
    """For each run that has jobs in the queue. They last as long as `stack`."""
    for run in (run for run in journal.runs() if is_on_pool(run, access_point.config)):
        jobs = load_jobs(journal, journal.open_jobs_of(run.id))
        if all(job.progress.state.is_final for job in jobs):
            continue
        with ExitStack() as opened:
            tracker = Tracker(opened.enter_context(context_of(access_point, run)), jobs)
            tracker.reader.look()
            if any(job.is_queued for job in tracker.jobs):
                stack.push(opened.pop_all())
                yield tracker


class Listing:
    """States come from event logs. Each schedd is asked once a minute at most."""

    def __init__(self, access_point: AccessPoint, journal: Journal, with_closed: bool) -> None:
        self._access_point = access_point
        self._journal = journal
        self._records_of = journal.jobs_owned_by if with_closed else journal.open_jobs_of
        self._jobs: dict[str, Job] = {}
        self._readers: dict[str, JobReader] = {}
        self._contexts = ExitStack()
        self._ads: dict[tuple[str, JobId | None], Ad] = {}
        self._next_query = 0.0
        self.has_live_run = False

    def close(self) -> None:
        self._contexts.close()

    def refresh(self) -> list[Entry]:
        config = self._access_point.config
        runs = [run for run in self._journal.runs() if is_on_pool(run, config)]
        self.has_live_run = any(run.ended is None and is_alive(run.id) for run in runs)
        jobs = [(job, run) for run in runs for job in self._jobs_of(run) if not job.is_dagman]
        is_due = time.monotonic() >= self._next_query
        for name, reader in self._readers.items():
            reader.catch_up()
            if is_due:
                self._next_query = time.monotonic() + RECONCILE_SECONDS
                ads = reader.reconcile(_CPU_ATTRIBUTES)
                self._ads |= {(name, job_id): ad for job_id, ad in ads.items()}
        self._journal.amend(job.record for job, _ in jobs if job.dagman)
        return [Entry(job, run, self._cpu_seconds(job, run)) for job, run in jobs]

    def _jobs_of(self, run: RunRecord) -> Iterable[Job]:
        records = self._records_of(run.id)
        is_sending = run.ended is None and is_alive(run.id)
        sent = (record for record in records if record.batch or record.queued or not is_sending)
        if new := [record for record in sent if record.id not in self._jobs]:
            if run.schedd not in self._readers:
                context = self._contexts.enter_context(context_of(self._access_point, run))
                self._readers[run.schedd] = JobReader(context)
            reader = self._readers[run.schedd]
            jobs = with_receipts(reader.context, load_jobs(self._journal, new))
            reader.add(jobs)
            self._jobs |= {job.id: job for job in jobs if job.was_submitted}
            records = self._records_of(run.id)
        for record in sorted(records, key=lambda record: (record.cluster or 0, record.proc or 0)):
            if job := self._jobs.get(record.id):
                job.record = replace(record, cluster=job.record.cluster, proc=job.record.proc)
                yield job

    def _cpu_seconds(self, job: Job, run: RunRecord) -> float | None:
        measured = [task.cpu_seconds for task in job.tasks if task.cpu_seconds is not None]
        ad = self._ads.get((run.schedd, job.record.job_id), {})
        counted = [ad[name] for name in _CPU_ATTRIBUTES if isinstance(ad.get(name), int | float)]
        known = measured or (counted if job.is_queued else [])
        return sum(known) if known else job.progress.usage.get("CpuSeconds")
