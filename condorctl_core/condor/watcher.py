"""Follows event logs, and checks them against the queue once a minute."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from condorctl_core.condor.backoff import Backoff
from condorctl_core.condor.factory import apply_to_unmade
from condorctl_core.condor.followed_log import FollowedLog
from condorctl_core.condor.schedd import Schedd, any_of
from condorctl_core.condor.submit import JOB_ATTRIBUTE, RUN_ATTRIBUTE
from condorctl_core.model.events import EventReader
from condorctl_core.model.job import Job
from condorctl_core.model.progress import AD_ATTRIBUTES, RECONCILE_SECONDS, Progress, State
from condorctl_core.model.records import Ad, JobId
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.remote.ssh.session import Reply

# The follower on the access point ends after this long, and is started again by the laptop.
_WINDOW_SECONDS = 10
# Used while other logs, or other threads that lack a session, wait for their turn.
_SHORT_WINDOW_SECONDS = 0.5
# Used for an earlier run's log, while this run has no job of its own in the queue.
_ADOPTED_WINDOW_SECONDS = 3
_IDS_PER_QUERY = 1000
_MOST_JOBS_OF_A_NODE = 100
# A user's own submit file can turn every log of its jobs into XML or JSON, which we do not read.
_UNREAD_ENDING = re.compile(rb"Job(Terminated|Held|Aborted)Event")


class Watcher:
    """Keeps each job's `progress` up to date, and gives `on_change` the jobs that had news.

    `main_log` is followed as it is written. Others, those of adopted jobs, are read in between.
    Whoever watches nodes of a DAG watches DAGMan's job too, or the DAG counts as ended.
    """

    def __init__(
        self, schedd: Schedd, main_log: str, on_change: Callable[[list[Job]], None]
    ) -> None:
        self._schedd = schedd
        self._main = FollowedLog(main_log)
        self._logs = {main_log: self._main}
        self._on_change = on_change
        self.lock = threading.Lock()
        self._next_check = time.monotonic() + RECONCILE_SECONDS
        self._earliest_check = 0.0
        # For what a log says that only the queue can make clear.
        self._extra_checks = Backoff(first=1, longest=RECONCILE_SECONDS)
        self._has_unread_ending = False
        self._stopped = threading.Event()

    def watch(self, jobs: list[Job]) -> None:
        with self.lock:
            for job in jobs:
                log = self._logs.setdefault(job.log, FollowedLog(job.log))
                if job.dagman:
                    job.progress, log.nodes[job.id] = Progress(State.BLOCKED), job
                    log.news.add(job.id)
                    continue
                assert job.record.job_id
                job.progress = log.early.pop(job.record.job_id, job.progress)
                log.jobs[job.record.job_id] = job
                if event := log.latest_of_cluster.get(job.record.job_id.cluster):
                    apply_to_unmade(event, job.record.job_id.proc, job.progress)
        self._on_change(jobs)

    def forget(self, jobs: Iterable[Job]) -> None:
        with self.lock:
            for job in jobs:
                if log := self._logs.get(job.log):
                    log.nodes.pop(job.id, None)
                    log.in_doubt.discard(job.id)
                    if job.record.job_id:
                        log.jobs.pop(job.record.job_id, None)

    def catch_up(self) -> None:
        """Read what the logs hold now."""
        for log in self._logs_with_queued_jobs():
            self._read(log, 0)

    def follow(self) -> None:
        """Runs until `stop`."""
        while not self._stopped.is_set():
            logs = self._logs_with_queued_jobs()
            others = [log for log in logs if log is not self._main]
            may_linger = self._schedd.access_point.session_limit > 1
            if may_linger and len(others) == 1 and not self._main.has_queued_jobs:
                self._read(others[0], _ADOPTED_WINDOW_SECONDS)
            else:
                for log in others:
                    self._read(log, 0)
                is_alone = may_linger and not others
                self._read(self._main, _WINDOW_SECONDS if is_alone else _SHORT_WINDOW_SECONDS)
            now = time.monotonic()
            is_unclear = self._has_unread_ending or any(log.in_doubt for log in logs)
            if is_unclear and now >= self._extra_checks.due:
                self._extra_checks.note_question(now)
                self.reconcile()
            elif now >= self._next_check:
                self.reconcile()

    def stop(self) -> None:
        self._stopped.set()

    def reconcile(self, more_attributes: Iterable[str] = ()) -> dict[JobId, Ad]:
        """Notice what the logs have missed. Gives the ads of the jobs that were in the queue."""
        self._next_check = self._earliest_check = time.monotonic() + RECONCILE_SECONDS
        self._has_unread_ending = False
        ads = self._reconcile_jobs((*AD_ATTRIBUTES, JOB_ATTRIBUTE, *more_attributes))
        for log in self._logs_with_queued_jobs():
            if log.nodes:
                self._reconcile_nodes(log, ads.values())
        return ads

    def _reconcile_jobs(self, attributes: Sequence[str]) -> dict[JobId, Ad]:
        with self.lock:
            jobs = [
                job for log in self._logs.values() for job in log.jobs.values() if job.is_queued
            ]
        if not jobs:
            return {}
        changes = {job: job.progress.changes for job in jobs}
        ads = {JobId.of(ad): ad for ad in self._schedd.queue(selection(jobs), attributes)}
        # Whatever happened before the query is in the logs by now, if it ever will be.
        self.catch_up()
        gone = [job for job in jobs if job.is_queued and job.record.job_id not in ads]
        # With late materialization, a job is not in the queue before its first event.
        gone = [job for job in gone if job.progress.moments or not job.record.is_late]
        for constraint in constraints(gone):
            limit = min(len(gone), _IDS_PER_QUERY)
            history = self._schedd.history(constraint, AD_ATTRIBUTES, limit)
            ads |= {JobId.of(ad): ad for ad in history}
        lost, changed = set(gone), []
        for job in jobs:
            before = vars(job.progress).copy()
            ad = ads.get(job.record.job_id) if job.record.job_id else None
            # An event that was read after the query is newer than the queue's answer.
            is_current = job in lost or job.progress.changes == changes[job]
            if ad and job.is_queued and is_current:
                job.progress.reconcile(ad)
            if job in lost and job.is_queued:
                job.progress.state = State.LOST
            if vars(job.progress) != before:
                changed.append(job)
        self._on_change(changed)
        if any(job.is_dagman and not job.is_queued for job in jobs):
            self.catch_up()
        return ads

    def _reconcile_nodes(self, log: FollowedLog, queued: Iterable[Ad]) -> None:
        with self.lock:
            log.learn(queued)
            in_doubt = [log.nodes[name] for name in log.in_doubt & log.nodes.keys()]
        attributes = (*AD_ATTRIBUTES, JOB_ATTRIBUTE)
        ads, limit = [], _MOST_JOBS_OF_A_NODE * len(in_doubt)
        for constraint in constraints(in_doubt):
            ads += self._schedd.queue(constraint, attributes)
            ads += self._schedd.history(constraint, attributes, limit)
        with self.lock:
            for job in in_doubt:
                log.dag.node(job.id).was_looked_up = True
                log.news.add(job.id)
            log.learn(ads)
            changed = log.update_nodes(is_read_to_the_end=True)
        self._on_change(changed)

    def _logs_with_queued_jobs(self) -> list[FollowedLog]:
        with self.lock:
            return [log for log in self._logs.values() if log.has_queued_jobs]

    def _read(self, log: FollowedLog, seconds: float) -> None:
        def attempt() -> None:
            script = in_workdir(words("follow_log", log.path, log.offset, seconds))
            access_point.attempt(script, lambda reply: self._consume(log, reply))

        access_point = self._schedd.access_point
        access_point.patiently(attempt)
        with self.lock:
            changed = log.update_nodes(is_read_to_the_end=True)
        self._on_change(changed)

    def _consume(self, log: FollowedLog, reply: Reply) -> None:
        inode, _, size = reply.readline().strip().partition(b" ")
        is_missing = inode in (b"", b"0")
        if is_missing or int(size) < log.offset or log.inode not in (None, inode):
            # Events may be lost, so ask the queue as soon as that is allowed.
            self._next_check = min(self._next_check, self._earliest_check)
            log.offset, log.inode, log.reader = 0, None, EventReader()
            log.dag.has_gaps = True
            return
        log.inode = inode
        while data := reply.read(1 << 20):
            log.offset += len(data)
            if _UNREAD_ENDING.search(data):
                self._has_unread_ending = log.dag.has_gaps = True
            with self.lock:
                jobs = dict.fromkeys(chain.from_iterable(map(log.apply, log.reader.feed(data))))
                nodes = log.update_nodes(is_read_to_the_end=False)
            self._on_change([*jobs, *nodes])


def selection(jobs: Iterable[Job]) -> str:
    """A short constraint that selects at least these jobs, and none of another run."""
    return " || ".join(sorted({f'{RUN_ATTRIBUTE} == "{job.record.run}"' for job in jobs}))


def constraints(jobs: Sequence[Job]) -> Iterator[str]:
    """Together they select these jobs, and no later job that got one of their ids."""
    for start in range(0, len(jobs), _IDS_PER_QUERY):
        some = jobs[start : start + _IDS_PER_QUERY]
        ids = any_of(job.record.job_id for job in some if job.record.job_id)
        nodes = ",".join(f'"{job.id}"' for job in some if job.dagman)
        either = filter(None, [ids, nodes and f"member({JOB_ATTRIBUTE}, {{{nodes}}})"])
        yield f"({selection(some)}) && ({' || '.join(either)})"
