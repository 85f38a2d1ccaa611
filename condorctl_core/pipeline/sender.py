"""Gets prepared tickets to the access point: job folders, missing files, then the queue."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from condorctl_core.errors import TaskError
from condorctl_core.files.snapshot import StoredFile
from condorctl_core.model.records import JobRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.job import Job, Ticket
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pipeline.parcel import Parcel, is_last_attempt, make_parcel
from condorctl_core.pipeline.queuer import Queuer
from condorctl_core.pipeline.staging import Shipment, new_job, request_fingerprint, stage, upload
from condorctl_core.pipeline.targeting import Targeting
from condorctl_core.units import MB

# Jobs are submitted whenever this much has been uploaded, so that they run during the rest.
_WAVE_BYTES = 32 * MB
# Streaming loads the access point, so only a few jobs may do it at a time.
_MOST_STREAMING_JOBS = 20


class Listener(Protocol):
    def staged(self, jobs: list[Job]) -> None: ...
    def queued(self, jobs: list[Job]) -> None: ...
    def refused(self, jobs: list[Job], reason: str) -> None: ...
    def inputs_changed(self, jobs: list[Job], digests: set[str]) -> None: ...
    def unsendable(self, tickets: list[Ticket], reason: str) -> None: ...
    def postpone(self, jobs: list[Job], limit: str) -> bool:
        """Whether the jobs will be brought back once `limit` leaves room."""


def packs(tickets: Sequence[Ticket]) -> Iterator[list[Ticket]]:
    """The tickets of each job. Only tasks of one name, request and image share one."""
    filling: dict[object, list[Ticket]] = {}
    for ticket in tickets:
        task = ticket.current.task
        if task.request.pack <= 1 or task.checkpoint or ticket.attempt.is_alone:
            yield [ticket]
            continue
        kind = task.name, request_fingerprint(task.request), ticket.current.image, ticket.attempt
        filling.setdefault(kind, []).append(ticket)
        if len(filling[kind]) == task.request.pack:
            yield filling.pop(kind)
    yield from filling.values()


class Sender:
    def __init__(
        self,
        context: Context,
        keeper: StoreKeeper,
        listener: Listener,
        options: Sequence[str] = (),
        on_parcel: Callable[[Parcel], None] = lambda _: None,
    ) -> None:
        self._on_parcel = on_parcel
        self._context = context
        self._keeper = keeper
        self._listener = listener
        self._targeting = Targeting(context)
        self._streaming: list[JobRecord] = []
        self.queuer = Queuer(
            context,
            listener.queued,
            listener.refused,
            lambda jobs: listener.postpone(jobs, "queue"),
            options,
        )

    def send(self, tickets: Sequence[Ticket], in_waves: bool = True) -> None:
        """Without `in_waves`, all is uploaded first, so that the jobs form one cluster."""
        shipments = []
        for pack in packs(tickets):
            try:
                shipments.append(self._shipment(pack))
            except TaskError as error:
                self._listener.unsendable(pack, str(error))
        if not shipments:
            return
        self._listener.staged([job for job, _ in shipments])
        missing, unreadable = stage(self._context, shipments)
        for job, reason in unreadable.items():
            self._listener.refused([job], reason)
        shipments = [shipment for shipment in shipments if shipment[0] not in unreadable]
        if in_waves:
            shipments.sort(key=lambda shipment: _waves_needed(shipment[1], missing))
        while shipments:
            wave, uploads = _next_wave(
                shipments, missing, _WAVE_BYTES if in_waves else float("inf")
            )
            size = sum(file.size for file in uploads.values())
            if size and not self._keeper.make_room(size):
                # One job at a time may still fit.
                wave, uploads = _next_wave(shipments, missing, 1) if in_waves else (wave, uploads)
                size = sum(file.size for file in uploads.values())
                jobs = [job for job, _ in shipments]
                if not self._keeper.make_room(size) and self._listener.postpone(jobs, "store"):
                    return
            self._ship(wave, uploads, missing)
            shipments = shipments[len(wave) :]

    def _shipment(self, pack: list[Ticket]) -> Shipment:
        context, first = self._context, pack[0]
        parcel = make_parcel([ticket.current for ticket in pack], first.attempt, context.config)
        self._on_parcel(parcel)
        request = parcel.submission.request
        # A job that is killed for memory or disk hands nothing back, unless it streams.
        self._streaming = [record for record in self._streaming if record.is_open]
        streams = (
            context.config.stream_last_attempt
            and context.run.kind == "workflow"
            and len(self._streaming) < _MOST_STREAMING_JOBS
            and is_last_attempt(request, first.task.request, context.config)
        )
        parcel.submission = replace(parcel.submission, stream=streams)
        job = new_job(context, pack, parcel)
        self._streaming += [job.record] * streams
        return job, parcel

    def _ship(
        self, wave: list[Shipment], uploads: dict[str, StoredFile], missing: set[str]
    ) -> None:
        changed = upload(self._context, self._keeper, (parcel for _, parcel in wave), uploads)
        missing -= uploads.keys() - changed
        if changed:
            stale = [job for job, parcel in wave if not changed.isdisjoint(parcel.needs)]
            self._listener.inputs_changed(stale, changed)
            wave = [(job, parcel) for job, parcel in wave if changed.isdisjoint(parcel.needs)]
        pinned = self._targeting.pin([(job, parcel.submission) for job, parcel in wave])
        for (job, parcel), submission in zip(wave, pinned, strict=True):
            parcel.submission = submission
            job.record.pin = submission.pin
        self.queuer.queue(wave)


def _waves_needed(parcel: Parcel, missing: set[str]) -> tuple[int, bool]:
    """Jobs that lack little go first, and otherwise keep their order."""
    sizes = [file.size for name, file in parcel.needs.items() if name in missing]
    return sum(sizes) // _WAVE_BYTES, bool(sizes)


def _next_wave(
    shipments: list[Shipment], missing: set[str], size_limit: float
) -> tuple[list[Shipment], dict[str, StoredFile]]:
    """The first jobs, with what they lack: at least one, and all after it that fit the limit."""
    uploads: dict[str, StoredFile] = {}
    size = 0
    for count, (_, parcel) in enumerate(shipments):
        needs = parcel.needs.items()
        new = {name: file for name, file in needs if name in missing and name not in uploads}
        new_size = sum(file.size for file in new.values())
        if count and new and size + new_size > size_limit:
            return shipments[:count], uploads
        uploads |= new
        size += new_size
    return shipments, uploads
