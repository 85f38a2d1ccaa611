"""Puts jobs into the queue exactly once, whatever happens to the link or the schedd."""

import re
import threading
import time
from collections.abc import Callable, Sequence

from condorctl_core.condor import submit
from condorctl_core.condor.schedd import Receipt, Schedd
from condorctl_core.condor.submit import JOB_ATTRIBUTE, RUN_ATTRIBUTE
from condorctl_core.errors import LinkError, ScheddUnavailableError
from condorctl_core.model import paths
from condorctl_core.model.records import JobId, JobRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.job import Job, new_id
from condorctl_core.pipeline.staging import Shipment

_MAX_BATCH = 5000
_TOO_MANY_AT_ONCE = re.compile(r"MAX_JOBS_PER_SUBMISSION")
_QUEUE_FULL = re.compile(r"MAX_JOBS_PER_OWNER|MAX_JOBS_SUBMITTED")


def resolve_receipt(schedd: Schedd, receipt: Receipt, records: Sequence[JobRecord]) -> None:
    """Give the records of one batch their ids, if the batch reached the queue."""
    job_ids = dict(enumerate(receipt.job_ids))
    if not receipt.is_certain:
        # A batch is committed whole or not at all, so its first job can speak for it.
        first = min(records, key=lambda record: record.row)
        constraint = f'{RUN_ATTRIBUTE} == "{first.run}" && {JOB_ATTRIBUTE} == "{first.id}"'
        for ad in schedd.queue(constraint, ()) or schedd.history(constraint, (), limit=1):
            rows = (record.row for record in records)
            job_ids = {row: JobId(ad["ClusterId"], row) for row in rows}
    for record in records:
        record.cluster, record.proc = job_ids.get(record.row, (None, None))


def submit_batch(
    context: Context,
    records: Sequence[JobRecord],
    text: str,
    preparations: Sequence[str],
    options: Sequence[str] = (),
) -> str | None:
    """Gives HTCondor's words if it refuses."""
    folder = paths.batch_folder(context.run.id, new_id())
    for row, record in enumerate(records):
        record.batch, record.row = folder, row
    context.journal.save(records)
    receipt = context.schedd.submit(folder, text, preparations, options)
    resolve_receipt(context.schedd, receipt, records)
    for record in records:
        record.queued = time.time()
    context.journal.save(records)
    if records[0].job_id:
        context.access_point.schedd_answered()
        if receipt.job_ids and receipt.message:
            context.warn_once(receipt.message, f"condor_submit says: {receipt.message}")
        return None
    if receipt.was_cut_off:
        raise ScheddUnavailableError(
            f"The schedd {context.schedd.name} does not answer, so nothing was submitted. "
            f"Try again later. HTCondor said: {receipt.message}"
        )
    return receipt.message


class Queuer:
    """`on_queued` and `on_refused` hear of each batch. Jobs that a full queue turns away go to
    `on_full`, which says whether it will bring them back later."""

    def __init__(
        self,
        context: Context,
        on_queued: Callable[[list[Job]], None],
        on_refused: Callable[[list[Job], str], None],
        on_full: Callable[[list[Job]], bool],
        options: Sequence[str] = (),
    ) -> None:
        self._context = context
        self._on_queued = on_queued
        self._on_refused = on_refused
        self._on_full = on_full
        self._options = options
        self._batch_size = _MAX_BATCH
        self._submitting = threading.Lock()
        self._is_stopped = False

    def queue(self, shipments: Sequence[Shipment]) -> None:
        kinds: dict[object, list[Shipment]] = {}
        for job, parcel in shipments:
            kind = submit.cluster_kind(parcel.submission, self._context.config)
            kinds.setdefault(kind, []).append((job, parcel))
        for waiting in kinds.values():
            self._queue_kind(waiting)

    def stop(self, seconds: float) -> None:
        """Submit nothing more, and wait for the submission that is under way."""
        self._is_stopped = True
        if self._submitting.acquire(timeout=seconds):
            self._submitting.release()

    def _queue_kind(self, waiting: list[Shipment]) -> None:
        room = len(waiting)
        while waiting:
            batch = waiting[: min(room, self._batch_size)]
            refusal = self._context.access_point.patiently(lambda: self._submit(batch))  # noqa: B023
            jobs = [job for job, _ in batch]
            if refusal is None:
                self._on_queued(jobs)
            elif len(batch) > 1 and _TOO_MANY_AT_ONCE.search(refusal):
                self._batch_size = len(batch) // 2
                continue
            elif len(batch) > 1 and _QUEUE_FULL.search(refusal):
                room = len(batch) // 2
                continue
            elif _QUEUE_FULL.search(refusal) and self._on_full([job for job, _ in waiting]):
                return
            else:
                self._refuse_the_guilty(batch, refusal)
            waiting = waiting[len(batch) :]

    def _refuse_the_guilty(self, batch: list[Shipment], refusal: str) -> None:
        """One job's bad request fails a whole submission, so each request is tried by itself."""
        variants: dict[object, list[Shipment]] = {}
        for job, parcel in batch:
            own = submit.job_commands(parcel.submission, self._context.config)
            variants.setdefault(tuple(own.items()), []).append((job, parcel))
        if len(variants) == 1:
            self._on_refused([job for job, _ in batch], refusal)
            return
        for variant in variants.values():
            self._queue_kind(variant)

    def _submit(self, batch: list[Shipment]) -> str | None:
        context = self._context
        records = [job.record for job, _ in batch]
        text = submit.render(
            [parcel.submission for _, parcel in batch], context.config, context.run.id
        )
        preparations = [step for _, parcel in batch for step in parcel.preparations]
        with self._submitting:
            if self._is_stopped:
                raise LinkError("The run was stopped.")
            return submit_batch(context, records, text, preparations, self._options)
