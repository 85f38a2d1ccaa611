"""Submits batches, and learns what became of one whose answer was lost."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from condorctl_core.condor import submit
from condorctl_core.condor.schedd import Receipt, Schedd
from condorctl_core.condor.submit import JOB_ATTRIBUTE, RUN_ATTRIBUTE
from condorctl_core.errors import LinkError, ScheddUnavailableError
from condorctl_core.model.records import JobId, JobRecord
from condorctl_core.run.machine.actions import Queue, Settle
from condorctl_core.run.machine.messages import Answered, Post, Settled
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.targeting import Targeting


def job_ids_in(receipt: Receipt, schedd: Schedd, records: Sequence[JobRecord]) -> dict[str, JobId]:
    """For the records of one batch, by submission id. Empty if it did not reach the queue."""
    by_row = dict(enumerate(receipt.job_ids))
    if not receipt.is_certain:
        # A batch is committed whole or not at all, so its first job can speak for it.
        first = min(records, key=lambda record: record.row)
        constraint = f'{RUN_ATTRIBUTE} == "{first.run}" && {JOB_ATTRIBUTE} == "{first.id}"'
        for ad in schedd.queue(constraint, ()) or schedd.history(constraint, (), limit=1):
            by_row = {record.row: JobId(ad["ClusterId"], record.row) for record in records}
    return {record.id: by_row[record.row] for record in records if record.row in by_row}


class Queuing:
    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post
        self._targeting = Targeting(context)
        self._submitting = threading.Lock()
        self._is_stopped = False
        self._silences = 0

    def queue(self, action: Queue) -> None:
        config, run = self._context.config, self._context.run.id
        asked = [job.submission for job in action.jobs]
        if self._context.packs_rows:
            asked = [replace(submission, may_join_pack=True) for submission in asked]
        submissions = self._targeting.pin(asked, action.placed, action.finished)
        preparations = [step for job in action.jobs for step in job.preparations]
        answer = self.submit(action.records, submit.render(submissions, config, run), preparations)
        self._post(replace(answer, pins={job.id: job.pin for job in submissions}))

    def submit(
        self, records: Sequence[JobRecord], text: str, preparations: Sequence[str]
    ) -> Answered:
        """The records name their batch, and are in the journal."""
        context, batch = self._context, records[0].batch
        with self._submitting:
            if self._is_stopped:
                raise LinkError("The run was stopped.")
            receipt = context.schedd.submit(batch, text, preparations, context.options)
            job_ids = job_ids_in(receipt, context.schedd, records)
        if receipt.was_cut_off and not job_ids:
            error = ScheddUnavailableError(
                f"The schedd {context.schedd.name} does not answer, so nothing was submitted. "
                f"Try again later. HTCondor said: {receipt.message}"
            )
            context.access_point.wait_out(error, self._silences)
            self._silences += 1
            return Answered(batch, {})
        self._silences = 0
        context.access_point.schedd_answered()
        if receipt.job_ids and receipt.message:
            context.warn_once(receipt.message, f"condor_submit says: {receipt.message}")
        return Answered(batch, job_ids, None if job_ids else receipt.message, time.time())

    def settle(self, action: Settle) -> None:
        schedd = self._context.schedd
        self._post(
            Settled(action.batch, job_ids_in(schedd.settle(action.batch), schedd, action.records))
        )

    def stop(self, seconds: float) -> None:
        """Submit nothing more, and wait for the submission that is under way."""
        self._is_stopped = True
        if self._submitting.acquire(timeout=seconds):
            self._submitting.release()
