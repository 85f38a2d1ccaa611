"""A command's run for jobs that are on record: it learns their state, and waits for them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from condorctl_core.condor.backoff import Backoff
from condorctl_core.condor.schedd import Schedd
from condorctl_core.condor.watcher import constraints
from condorctl_core.errors import LinkError, ScheddUnavailableError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.policy import DISK, MEMORY
from condorctl_core.model.progress import RECONCILE_SECONDS, State
from condorctl_core.model.records import ENDING_KEYS, Ad, JobId, RunRecord
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.store import Store
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import actions, adopting
from condorctl_core.run.machine.messages import Failed, LookBackWanted, LookedBack
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.workers.closer import remove_from_queue
from condorctl_core.run.workers.dispatch import Workers
from condorctl_core.run.workers.following import Following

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


class AttachedRun:
    """Drives the machine in the caller's thread. It has no tasks and owns no job, so it collects
    and repeats nothing. `main_log` is followed as it is written."""

    def __init__(self, context: Context, main_log: str = "") -> None:
        self.context = context
        self._state = RunState(replace(context.run, id=""), context.config)
        self._loop = loop = Loop(self._state, context.journal, self._do)
        self._workers = Workers(context, loop.post)
        self._following = Following(context, main_log, loop.post, lambda e: loop.post(Failed(e)))
        self._given_up: dict[str, int] = {}
        self._hold_checks = Backoff(first=_HOLD_CHECK_SECONDS, longest=RECONCILE_SECONDS)

    def attach(self, recorded: Sequence[Job]) -> list[Job]:
        """Gives these jobs as objects that are kept up to date. Learns what became of submissions
        whose answer was never recorded, unless their process still lives."""
        unsure = [job for job in recorded if not (job.was_submitted or job.record.is_foreign)]
        living = set(filter(is_alive, {job.record.owner for job in unsure}))
        unsure = [job for job in unsure if job.record.owner not in living]
        adopting.inherit(self._state, [*(job for job in recorded if job.was_submitted), *unsure])
        self._loop.work_off(LookBackWanted())
        self.context.journal.amend(job.record for job in unsure if job.record.job_id)
        return [self._state.jobs.get(job.id, job) for job in recorded]

    def catch_up(self) -> None:
        """Read what the event logs hold now."""
        self._following.watcher.catch_up()
        self._loop.work_off()
        self._judge_holds()

    def reconcile(self, more_attributes: Iterable[str] = ()) -> dict[JobId, Ad]:
        """Ask the schedd too. Gives the ads of the jobs that were in the queue."""
        ads = self._following.watcher.reconcile(more_attributes)
        self._loop.work_off()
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
        """Once for each run. Within it, `await_news` hears of each event, and outlasts the link."""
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
        if any(job.awaits_release for job in self._state.jobs.values()):
            seconds = _HOLD_CHECK_SECONDS if seconds is None else min(seconds, _HOLD_CHECK_SECONDS)
        self._loop.work_off_next(seconds)
        self._judge_holds()

    def remove(self, jobs: Sequence[Job]) -> list[Job]:
        """Gives those that were still in the queue."""
        queued = [job for job in jobs if job.is_queued]
        self.rescue(queued)
        for constraint in constraints(queued):
            self.context.schedd.remove(constraint)
        return queued

    def erase(self, jobs: Sequence[Job]) -> None:
        """Remove all the jobs of a run that nobody will ask for, and every trace of it."""
        context = self.context
        remove_from_queue(context, jobs)
        folders = *(paths.job_folder(job.id) for job in jobs), paths.run_folder(context.run.id)
        context.access_point.call(in_workdir(words("rm", "-rf", "--", *folders)))
        context.journal.delete_run(context.run.id)

    def rescue(self, jobs: Sequence[Job]) -> None:
        """Get the newest checkpoint of each job into its folder."""
        removed = [job for job in jobs if job.progress.state is State.REMOVED]
        checkpoints.await_last_saves(self.context, removed)
        checkpoints.rescue(self.context, jobs)

    def with_checkpoints(self, jobs: Sequence[Job]) -> list[Job]:
        names = checkpoints.with_checkpoints(self.context.access_point, jobs)
        return [job for job in jobs if job.id in names]

    def release(self, jobs: Sequence[Job]) -> list[Job]:
        """Gives those that were held."""
        held = [job for job in jobs if job.progress.state is State.HELD]
        for constraint in constraints(held):
            self.context.schedd.release(constraint)
        return held

    def _do(self, action: actions.Action) -> None:
        match action:
            case actions.LookBack(jobs):
                self._following.watcher.watch(list(jobs))
                self._loop.post(LookedBack())
            case actions.GiveUp(error):
                raise error
            case _:
                self._workers.do(action)

    def _judge_holds(self) -> None:
        """Only the schedd can tell whether a job's own policy will release it."""
        jobs = [job for job in self._state.jobs.values() if job.record.auto_retry]
        for job in jobs:
            is_held = job.progress.state is State.HELD and not job.progress.is_held_by_user
            job.awaits_release = is_held and self._given_up.get(job.id) != job.progress.changes
        unsure = {job.record.job_id: job for job in jobs if job.awaits_release}
        if not unsure or time.monotonic() < self._hold_checks.due:
            return
        self._hold_checks.note_question(time.monotonic())
        sizes = {one: f"{one.name.title()}Provisioned" for one in (MEMORY, DISK)}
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
        jobs = (job for job in self._state.jobs.values() if job.progress.resumed and job.has_folder)
        unsure = [job for job in jobs if not job.record.checkpoint_code]
        with suppress(LinkError):
            for job in {*unsure} - {*self.with_checkpoints(unsure)}:
                job.progress.resumed = 0

    def _remember_endings(self) -> None:
        """A workflow's jobs are left to their run, but for the ids that DAGMan gave them."""
        jobs, journal = self._state.jobs.values(), self.context.journal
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
