"""Ends tickets: judges their jobs, delivers their files, or sends them round again."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from condorctl_core.condor.submit import plain_name
from condorctl_core.errors import CondorctlError, ResultError
from condorctl_core.files.contents import Contents
from condorctl_core.files.delivery import (
    SCRATCH,
    Delivery,
    declared_destinations,
    overtaken,
    pool_destinations,
    top_of,
    with_by_products,
)
from condorctl_core.files.links import check_links
from condorctl_core.files.snapshot import StoredFile
from condorctl_core.model.endings import End, Ending, Retry, judge, retry_elsewhere
from condorctl_core.model.policy import is_fault
from condorctl_core.model.records import TaskRecord
from condorctl_core.outcome import Outcome
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.fetching import Report, Seat, admission, download, fetch_reports
from condorctl_core.pipeline.janitor import remove_from_queue
from condorctl_core.pipeline.job import Job, Ticket
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pool_files import placing
from condorctl_core.pool_files.facts import Facts
from condorctl_core.text import printable
from condorctl_core.units import MB, format_bytes

# Streams come with the results, and a huge one would hold up all others.
_STREAM_BYTES = 8 * MB
_IMPOSSIBLE_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EEXIST, errno.EISDIR)

_log = logging.getLogger(__name__)


@dataclass
class Arrival:
    """A task that has ended, and whose files are still on the access point."""

    ticket: Ticket
    job: Job
    record: TaskRecord
    report: Report
    ending: Ending
    end: End = field(default_factory=End)
    destinations: dict[str, Path] = field(default_factory=dict)
    pool_paths: dict[str, str] = field(default_factory=dict)
    placed: dict[str, Facts] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.report.result.stored_files())


class Collector:
    def __init__(
        self,
        context: Context,
        keeper: StoreKeeper,
        on_retry: Callable[[list[Ticket]], None],
        on_end: Callable[[Ticket, Outcome, dict[Path, StoredFile]], None],
    ) -> None:
        self._context = context
        self._keeper = keeper
        self._on_retry = on_retry
        self._on_end = on_end
        self._renaming = threading.Lock()

    def judge(self, tickets: Sequence[Ticket]) -> list[Arrival]:
        """For tickets whose job is over. Gives those that end here; the others are retried."""
        context = self._context
        for record in filter(None, (ticket.record for ticket in tickets)):
            record.fetching = time.time()
        by_seat = {(one.record.job, one.record.position): one for one in tickets if one.record}
        remove_from_queue(context, {ticket.job for ticket in tickets if ticket.job})
        reports = fetch_reports(
            context.access_point,
            by_seat,
            lambda seat, name: self._stream(by_seat[seat], seat, name),
            _STREAM_BYTES,
            is_quiet=True,
        )
        arrivals, retries = [], []
        for seat, ticket in by_seat.items():
            arrival = _arrival(ticket, reports[seat])
            verdict = judge(arrival.ending, ticket.attempt, context.config)
            if arrival.report.problem:
                verdict = _refusal(arrival, arrival.report.problem)
            if isinstance(verdict, Retry):
                retries.append((arrival, verdict))
            else:
                arrivals.append(_with_destinations(arrival, verdict))
        self._retry(retries)
        return arrivals

    def deliver(self, arrivals: Sequence[Arrival]) -> None:
        context = self._context
        try:
            deliveries = [self._prepared_delivery(arrival) for arrival in arrivals]
            requests = admission((arrival.job.id, arrival.report.result) for arrival in arrivals)
            outputs = (own for arrival in arrivals for own in arrival.ticket.task.outputs)
            some_stay = any(not output.destination for output in outputs)
            incomplete = set(download(context.store, deliveries, requests, must_admit=some_stay))
            self._keeper.add(sum(arrival.size for arrival in arrivals))
            pairs = zip(arrivals, deliveries, strict=True)
            incomplete |= self._place({own: one for one, own in pairs if own not in incomplete})
            for arrival, delivery in zip(arrivals, deliveries, strict=True):
                if delivery in incomplete:
                    delivery.discard()
                    self._lost_output(arrival)
                else:
                    self._finish(arrival, self._put_in_place(arrival, delivery))
        except OSError as error:
            raise CondorctlError(
                f"Cannot write {printable(str(error.filename or 'a result'))} on this machine: "
                f"{error.strerror}. The results wait on the access point. Free some space or "
                "correct that, and run this again."
            ) from None

    def _put_in_place(self, arrival: Arrival, delivery: Delivery) -> dict[Path, StoredFile]:
        """Two jobs may have made the same undeclared file."""
        task, result = arrival.ticket.current.task, arrival.report.result
        with self._renaming:
            return delivery.finish(without=overtaken(task, result, arrival.destinations))

    def _place(self, arrivals: dict[Delivery, Arrival]) -> set[Delivery]:
        """Give outputs their paths on the access point. Gives the deliveries that lack a file."""
        access_point = self._context.access_point
        placements = {own: _placement(one) for own, one in arrivals.items() if one.pool_paths}
        missing = placing.missing_digests(access_point, placements.values())
        whole = {
            own: it for own, it in placements.items() if missing.isdisjoint(placing.digests_of(it))
        }
        placed = placing.place(access_point, whole.values())
        for delivery, placement in whole.items():
            arrival = arrivals[delivery]
            arrival.placed = {path: placed[path] for path in placement if path in placed}
            inputs = {file.digest for file in arrival.ticket.current.stored_files()}
            arrival.job.placed |= placing.digests_of(placement) - inputs
        return placements.keys() - whole.keys()

    def _prepared_delivery(self, arrival: Arrival) -> Delivery:
        """A name that this machine cannot hold fails its task, since no rerun would help."""
        delivery = self._delivery(arrival)
        try:
            delivery.prepare()
        except OSError as error:
            if error.errno not in _IMPOSSIBLE_NAME:
                raise
            delivery.discard()
            name = printable(os.path.basename(error.filename))
            arrival.end = _refusal(arrival, f"{name}: {error.strerror}. Give it another name.")
            arrival.destinations, arrival.pool_paths = {}, {}
            return self._delivery(arrival)
        return delivery

    def _delivery(self, arrival: Arrival) -> Delivery:
        name = f"{arrival.job.id}.{arrival.record.position}"
        scratch = self._context.folder / SCRATCH
        return Delivery(name, arrival.report.result.made, arrival.destinations, scratch)

    def _stream(self, ticket: Ticket, seat: Seat, name: str) -> Path:
        assert ticket.job
        position = f".{seat[1]}" if len(ticket.job.tasks) > 1 else ""
        folder = self._context.folder / "logs" / plain_name(ticket.task.name)
        return folder / f"{ticket.job.record.job_id or ticket.job.id}{position}.{name}"

    def _lost_output(self, arrival: Arrival) -> None:
        config, what = self._context.config, "had an output damaged or deleted"
        verdict = retry_elsewhere(arrival.ending, arrival.ticket.attempt, config, what, shun=False)
        if isinstance(verdict, Retry) and arrival.end.failure is None:
            self._retry([(arrival, verdict)])
            return
        if isinstance(verdict, End) and arrival.end.failure is None:
            arrival.end = verdict
        self._finish(arrival, {})

    def _retry(self, retries: list[tuple[Arrival, Retry]]) -> None:
        suspects: set[str] = set()
        for arrival, retry in retries:
            ticket, stop = arrival.ticket, arrival.ending.progress.stop
            _log.warning("%s %s", printable(ticket.task.title), retry.notice)
            _note_usage(arrival)
            arrival.record.replaced_because, arrival.record.notice = (
                retry.attempt.cause,
                retry.notice,
            )
            ticket.attempt = retry.attempt
            if arrival.report.result.damaged or (stop and is_fault(stop)):
                suspects.update(file.digest for file in ticket.current.stored_files())
        self._context.store.purge_damaged(suspects)
        self._on_retry([arrival.ticket for arrival, _ in retries])

    def _finish(self, arrival: Arrival, delivered: dict[Path, StoredFile]) -> None:
        context, result, ticket = self._context, arrival.report.result, arrival.ticket
        context.in_store.update(file.digest for file in delivered.values())
        if (limit := context.config.transfer_limit) and arrival.size > limit * MB:
            context.warn_once(
                "transfer_limit",
                f"{printable(ticket.task.title)} sent back {format_bytes(arrival.size)}, and this "
                f"site allows {format_bytes(limit * MB)} for a job. Split the job.",
            )
        if arrival.end.failure is None:
            for topic, notice in result.notices().items():
                title = printable(ticket.task.title)
                context.warn_once((ticket.task.name, topic), f"{title} {notice}")
            origins = {file.digest: path for path, file in delivered.items()}
            ticket.made = {
                path: replace(entry, origin=origins.get(entry.digest))
                if isinstance(entry, StoredFile)
                else entry
                for path, entry in result.made.items()
                if not top_of(path, arrival.pool_paths)
            } | {
                path: arrival.placed[place].as_input(place)
                for path, place in arrival.pool_paths.items()
                if place in arrival.placed
            }
        outcome = Outcome(
            task=ticket.task,
            failure=arrival.end.failure,
            advice=arrival.end.advice,
            job_id=arrival.ending.job_id,
            node=arrival.ending.node,
            exit_code=result.exit_code,
            failed_command=result.failed_command,
            stdout=arrival.report.streams.get("stdout"),
            stderr=arrival.report.streams.get("stderr"),
            undeclared=result.undeclared,
            usage=result.usage,
            node_root=result.root,
            retries=arrival.ending.progress.retries,
            placed=arrival.placed,
            traces=result.traces,
        )
        _note_usage(arrival)
        record = arrival.record
        record.failure, record.advice, record.delivered = (
            outcome.failure,
            outcome.advice,
            time.time(),
        )
        self._on_end(ticket, outcome, delivered)


def _arrival(ticket: Ticket, report: Report) -> Arrival:
    job, record = ticket.job, ticket.record
    assert job and record
    ending = Ending(
        job_id=job.shown_id,
        progress=job.final or job.progress,
        result=report.result,
        asked=ticket.task.request,
        granted=job.record.granted,
        is_packed=len(job.tasks) > 1,
    )
    return Arrival(ticket, job, record, report, ending)


def _with_destinations(arrival: Arrival, end: End) -> Arrival:
    task, result = arrival.ticket.current.task, arrival.report.result
    if end.failure:
        task = replace(task, outputs=tuple(output for output in task.outputs if output.is_log))
        task = replace(task, view=task.view and replace(task.view, open_folders={}))
    arrival.end = end
    try:
        declared = declared_destinations(task, result)
        destinations = with_by_products(task, result, declared)
        check_links(task, result, destinations)
        arrival.destinations, arrival.pool_paths = destinations, pool_destinations(task, result)
    except ResultError as error:
        arrival.end = _refusal(arrival, str(error))
    # An output is as new as its arrival, whatever the node's clock. Files in it keep their time.
    now = time.time()
    for path in (*arrival.destinations, *(output.path for output in task.outputs)):
        if isinstance(entry := result.made.get(path), StoredFile):
            result.made[path] = replace(entry, mtime=now)
    return arrival


def _placement(arrival: Arrival) -> placing.Placement:
    contents = Contents({**arrival.ticket.current.entries, **arrival.report.result.made})
    found = {place: list(contents.below(path)) for path, place in arrival.pool_paths.items()}
    return {place: own for place, own in found.items() if own}


def _refusal(arrival: Arrival, problem: str) -> End:
    return End(
        f"had its result refused{arrival.ending.place} (job {arrival.ending.job_id}).", problem
    )


def _note_usage(arrival: Arrival) -> None:
    """Keep in the journal what a report on the run will need."""
    record, result, hold = arrival.record, arrival.report.result, arrival.job.progress.hold
    executions = [usage for command in result.usage.values() for usage in command]
    record.exit_code, record.hold = result.exit_code, hold.cause.value if hold else None
    record.seconds, record.commands = max(0, result.ended - result.started), len(result.usage)
    record.command_seconds = sum(usage.seconds for usage in executions)
    record.cpu_seconds = sum(usage.cpu_seconds for usage in executions)
    record.memory_mb = max((usage.resident_mb or 0 for usage in executions), default=0)
    record.stdout, record.stderr = (
        str(arrival.report.streams.get(name, "")) for name in ("stdout", "stderr")
    )
