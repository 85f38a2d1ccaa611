"""Moves tickets between the stations, on threads that keep small jobs clear of large transfers.

intake ──> send ─┬─> watcher ──> collect ─┬─> tidy
   └──> upload ──┘                └─> download ──┘
"""

import copy
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.files.snapshot import StoredFile
from condorctl_core.model.endings import needs_attention
from condorctl_core.model.paths import event_log
from condorctl_core.model.policy import advice_for
from condorctl_core.model.progress import State
from condorctl_core.outcome import Outcome
from condorctl_core.pipeline.collector import Arrival, Collector
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.janitor import Closing, close_tasks
from condorctl_core.pipeline.job import Job, Ticket, how_to_release
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pipeline.lane import Lane
from condorctl_core.pipeline.orphans import Orphans
from condorctl_core.pipeline.preparer import Preparer
from condorctl_core.pipeline.sender import Sender
from condorctl_core.pipeline.watcher import Watcher
from condorctl_core.text import printable
from condorctl_core.units import MB

_BULK_BYTES = 16 * MB
_MOST_INPUT_CHANGES = 3
_QUEUE_FULL_PAUSE_SECONDS = 30
_REST_FOR_EACH_IDLE_JOB, _LONGEST_REST = 0.03, 3.0
_SHORTEST_TIDY_REST = 1.0
_LIMIT_NOTICES = {
    "queue": "The schedd allows no more jobs of yours at the moment. The rest wait for room.",
    "store": "Running jobs need all of `store_limit`. The rest wait until results are collected.",
}

_log = logging.getLogger(__name__)

OnEnd = Callable[[Ticket, Outcome, dict[Path, StoredFile]], None]


class Dispatcher:
    """`on_end` gets each ticket's outcome, with the files that were delivered for it."""

    def __init__(self, context: Context, preparer: Preparer, on_end: OnEnd) -> None:
        self._context = context
        self._preparer = preparer
        self._on_end = on_end
        self.error: Exception | None = None
        self.orphans = Orphans(context)
        self.open_jobs = set(self.orphans.jobs)
        self.keeper = StoreKeeper(context)
        self.sender = Sender(context, self.keeper, self)
        self._collector = Collector(context, self.keeper, self._retry, on_end)
        self._watcher = Watcher(context.schedd, event_log(context.run.id), self._jobs_changed)
        self._postponed: list[Ticket] = []
        self._idle: set[Job] = set()
        self._looking_back = threading.Lock()
        self._has_looked_back = False
        self._is_following = False
        self._is_stopping = False

        self.intake: Lane[Ticket] = Lane("intake", self._take_in, self._fail)
        self._upload: Lane[Ticket] = Lane("upload", self._send, self._fail)
        self._follow: Lane[bool] = Lane("follow", lambda _: self._watcher.follow(), self._fail)
        self._collect: Lane[Ticket] = Lane("collect", self._judge, self._fail, self._rest)
        self._download: Lane[Arrival] = Lane("download", self._deliver_each, self._fail)
        self.tidy: Lane[Closing] = Lane("tidy", self._tidy, self._fail, self._tidy_rest)

    def stop(self, seconds: float) -> list[Closing]:
        """Stop all threads, and give the tidying that they had not started."""
        self._is_stopping = True
        lanes = self.intake, self._upload, self._follow, self._collect, self._download, self.tidy
        untidied = self.tidy.stop()
        for lane in lanes:
            lane.stop()
        self._watcher.stop()
        self.sender.queuer.stop(seconds)
        self._context.access_point.interrupt()
        for lane in lanes:
            # A thread may be hashing a huge file or be stuck at a prompt. It can do no more harm.
            lane.drain(seconds=2)
        return untidied

    def look_back(self) -> None:
        """Learn the state of the jobs that earlier runs left."""
        with self._looking_back:
            if self._has_looked_back or not self.orphans.jobs:
                return
            self._has_looked_back = True
            self.orphans.settle()
            self._watcher.watch([job for job in self.orphans.jobs if job.was_submitted])
            self._watcher.catch_up()
            self._watcher.reconcile()
            self.tidy.put(self.orphans.spent())

    # What the sender reports.

    def staged(self, jobs: list[Job]) -> None:
        with self._context.lock:
            self.open_jobs.update(jobs)

    def queued(self, jobs: list[Job]) -> None:
        for job in jobs:
            for ticket in job.waiting.values():
                _log.info("%s is job %s.", printable(ticket.task.title), job.record.job_id)
        self._watcher.watch(jobs)
        self._start_following()

    def refused(self, jobs: list[Job], reason: str) -> None:
        self.unsendable(self._withdraw(jobs), reason)

    def unsendable(self, tickets: list[Ticket], reason: str) -> None:
        for ticket in tickets:
            self._on_end(ticket, Outcome(ticket.task, "could not be submitted.", reason), {})

    def inputs_changed(self, jobs: list[Job], digests: set[str]) -> None:
        for ticket in self._withdraw(jobs):
            changed = self._preparer.forget_files(ticket, digests)
            ticket.changed_inputs += bool(changed)
            if ticket.changed_inputs < _MOST_INPUT_CHANGES:
                self.intake.put([ticket])
                continue
            name = printable(str(changed[0].origin or "An input"))
            self.unsendable([ticket], f"{name} keeps changing. Wait until it is complete.")

    def postpone(self, jobs: list[Job], limit: str) -> bool:
        with self._context.lock:
            if limit == "store" and not self._will_make_room():
                message = "The files of one job do not fit within `store_limit`. Going beyond it."
                self._context.warn_once("beyond the store's limit", message)
                return False
            self._context.warn_once(limit, _LIMIT_NOTICES[limit])
            self._postponed += self._withdraw(jobs)
        if limit == "queue":
            # The queue may be full of jobs that are not this run's.
            timer = threading.Timer(_QUEUE_FULL_PAUSE_SECONDS, self.resume, [1])
            timer.daemon = True
            timer.start()
        return True

    # The lanes.

    def _take_in(self, tickets: list[Ticket]) -> None:
        self.look_back()
        ready: list[Ticket] = []
        waiting: dict[Future[Any], list[Ticket]] = defaultdict(list)
        for ticket in tickets:
            builds = self._preparer.start_builds(ticket.task)
            (waiting[builds[0]] if builds else ready).append(ticket)
        for build, own in waiting.items():
            build.add_done_callback(partial(self._take_in_again, own))
        heavy = self._heavy_among(ready)
        self._upload.put(heavy)
        self._send([ticket for ticket in ready if ticket not in heavy])

    def _take_in_again(self, tickets: list[Ticket], _: object) -> None:
        self.intake.put(tickets)

    def _heavy_among(self, tickets: list[Ticket]) -> dict[Ticket, None]:
        """What an earlier run has uploaded must not wait behind another's upload."""
        in_store, unsent = self._context.in_store, {}
        for ticket in tickets:
            # Preparing it will report a problem.
            with suppress(TaskError):
                unsent[ticket] = self._preparer.unsent(ticket.task, in_store)

        def is_heavy(ticket: Ticket) -> bool:
            return sum(size for name, size in unsent[ticket] if name not in in_store) > _BULK_BYTES

        heavy = list(filter(is_heavy, unsent))
        if known := {name for ticket in heavy for name, _ in unsent[ticket] if name}:
            in_store |= known - self._context.store.missing(known)
        return dict.fromkeys(filter(is_heavy, heavy))

    def _send(self, tickets: list[Ticket]) -> None:
        fresh: list[Ticket] = []
        adopted: list[Job] = []
        outdated: list[Closing] = []
        for ticket in tickets:
            try:
                self._preparer.prepare(ticket)
                with self._context.lock:
                    is_adopted, replaced = self.orphans.claim(ticket)
                outdated += replaced
                if is_adopted and ticket.job:
                    job_id = ticket.job.shown_id
                    _log.info("%s adopts job %s.", printable(ticket.task.title), job_id)
                    adopted.append(ticket.job)
                else:
                    self._preparer.apply_lessons(ticket)
                    fresh.append(ticket)
            except TaskError as error:
                self.unsendable([ticket], str(error))
        self._context.digests.save()
        if outdated:
            self._tidy(outdated)
        if adopted:
            self._jobs_changed(adopted)
            self._start_following()
        self.sender.send(fresh)

    def _jobs_changed(self, jobs: list[Job]) -> None:
        over: list[Ticket] = []
        with self._context.lock:
            for job in jobs:
                is_idle = job.waiting and job.progress.state is State.IDLE
                (self._idle.add if is_idle else self._idle.discard)(job)
                if not job.waiting:
                    continue
                if _is_over_for_us(job):
                    job.final = job.final or copy.copy(job.progress)
                    over += job.waiting.values()
                    job.waiting.clear()
                elif job.progress.is_held_by_user and (hold := job.progress.hold):
                    self._context.warn_once(
                        (job.id, hold),
                        f"{printable(job.tasks[0].name)} is on hold (job {job.shown_id}): "
                        f"{hold.reason}\n{advice_for(hold)} {how_to_release(job)}",
                    )
        self._collect.put(over)

    def _rest(self) -> float:
        """While jobs wait for a slot, a result that is fetched later leaves no slot empty."""
        return min(_LONGEST_REST, _REST_FOR_EACH_IDLE_JOB * len(self._idle))

    def _tidy_rest(self) -> float:
        return self._rest() if self._postponed else max(self._rest(), _SHORTEST_TIDY_REST)

    def _judge(self, tickets: list[Ticket]) -> None:
        arrivals = self._collector.judge(tickets)
        self._download.put(arrival for arrival in arrivals if arrival.size > _BULK_BYTES)
        self._collector.deliver([arrival for arrival in arrivals if arrival.size <= _BULK_BYTES])

    def _deliver_each(self, arrivals: list[Arrival]) -> None:
        for arrival in sorted(arrivals, key=lambda arrival: arrival.size):
            self._collector.deliver([arrival])

    def _retry(self, tickets: list[Ticket]) -> None:
        if not tickets:
            return
        for ticket in tickets:
            self._preparer.learn(ticket.task, ticket.attempt)
        # The cause is in the journal before the next job is.
        self._tidy([(one.job, [one.record]) for one in tickets if one.job and one.record])
        for ticket in tickets:
            ticket.job = ticket.record = None
        self.intake.put(tickets)

    def _tidy(self, closings: Sequence[Closing]) -> None:
        closed = close_tasks(self._context, closings)
        self._watcher.forget(closed)
        with self._context.lock:
            self.open_jobs.difference_update(closed)
        if any(job.record.job_id for job in closed):
            self.keeper.make_room()
            self.resume(2 * len(closed))

    def _withdraw(self, jobs: list[Job]) -> list[Ticket]:
        """Give up jobs that never reached the queue, and give their tickets."""
        tickets = [ticket for job in jobs for ticket in job.waiting.values()]
        for ticket in tickets:
            ticket.job = ticket.record = None
        for job in jobs:
            job.waiting.clear()
        self.tidy.put((job, job.tasks) for job in jobs)
        return tickets

    def resume(self, count: int = 0) -> None:
        """Bring back some postponed tickets, or all if no job is left whose end would do so."""
        with self._context.lock:
            if self._postponed and not self._will_make_room():
                count = len(self._postponed)
            tickets, self._postponed = self._postponed[:count], self._postponed[count:]
        self.intake.put(tickets)

    def _will_make_room(self) -> bool:
        """Whether some job of this run is yet to end and be released."""
        own = (
            job for job in self.open_jobs if job.record.run == self._context.run.id or job.waiting
        )
        return any(job.record.job_id and not job.is_kept for job in own)

    def _start_following(self) -> None:
        if not self._is_following:
            self._is_following = True
            self._follow.put([True])

    def _fail(self, error: Exception) -> None:
        """Nothing can go on. The jobs stay in the queue, for the next run to adopt."""
        if self._is_stopping or self.error:
            return
        self.error = error
        for ticket in list(self._preparer.tickets.values()):
            with suppress(InvalidStateError):
                ticket.future.set_exception(error)


def _is_over_for_us(job: Job) -> bool:
    if job.dagman:
        # Holds and evictions are left to the DAG's own policy.
        return not job.is_queued
    return bool(job.final) or needs_attention(job.progress, job.record.checkpoints)
