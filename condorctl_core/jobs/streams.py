"""A job's stdout and stderr, wherever they are: on its node, the access point or the laptop."""

import time
from collections.abc import Callable
from pathlib import Path

from condorctl_core.access_point import in_workdir, words
from condorctl_core.errors import RemoteError
from condorctl_core.jobs.existing import files_of
from condorctl_core.jobs.tracking import Tracker, is_active
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.run.context import Context
from condorctl_core.ssh.session import Reply
from condorctl_core.units import MB

NAMES = ("stdout", "stderr")
PEEK_BYTES = MB

_OVERLAP_BYTES = 4096
_PAUSE_SECONDS = 2
# condor_tail cannot start at an offset, so a long stream is asked for less often.
_BYTES_PER_SECOND = 50_000

Write = Callable[[bytes], None]


def remote_files(context: Context, job: Job, name: str) -> list[str]:
    """Where a stream lies once the job has left its node."""
    if job.record.is_foreign:
        path = files_of(context, [job])[0].path("Out" if name == "stdout" else "Err")
        return [path] if path else []
    packed = [paths.returned_file(job.id, task.position, name) for task in job.tasks]
    return [paths.in_job(job.id, name), *(packed if len(packed) > 1 else ())]


class Stream:
    """Gives `write` each byte once, however often it is asked to catch up."""

    def __init__(self, context: Context, job: Job, name: str, write: Write) -> None:
        self._context = context
        self._job = job
        self._name = name
        self._write = write
        # None once more was printed between two looks than one look shows.
        self._offset: int | None = 0
        self._end = b""
        self.last_size = 0

    def catch_up(self) -> None:
        if self._job.is_queued and self._job.progress.state is State.RUNNING:
            self._peek()
        elif not self._from_laptop():
            self._from_access_point()

    def _peek(self) -> None:
        which = ("-no-stdout", "-stderr") if self._name == "stderr" else ()
        arguments = ("-maxbytes", PEEK_BYTES, *which, self._job.record.job_id)
        try:
            data = self._context.access_point.call(
                words("peek", self._context.schedd.name, *arguments)
            )
        except RemoteError:
            # The job has just ended, or it writes straight to a shared folder.
            if self._job.record.is_foreign:
                self._from_access_point()
            return
        self.last_size = len(data)
        if len(data) >= PEEK_BYTES:
            if not self._end:
                self._context.warn_once("peek", "A running job shows its last 1 MB only.")
            self._offset = None
        self._show_new(data)

    def _show_new(self, data: bytes) -> None:
        if self._offset is None:
            self._show(data.rpartition(self._end)[2] if self._end else data)
        elif data[: self._offset].endswith(self._end):
            self._show(data[self._offset :])
        elif data:
            # The job has started again, after an eviction.
            self._offset, self._end = 0, b""
            self._show(data)

    def _show(self, data: bytes) -> None:
        self._end = (self._end + data[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        if self._offset is not None:
            self._offset += len(data)
        self._write(data)

    def _from_laptop(self) -> bool:
        """A workflow saves the streams as it collects a job, and then deletes the job's folder."""
        tasks = self._context.journal.find(TaskRecord, job=self._job.id)
        names = [getattr(task, self._name) for task in tasks]
        if None in names:
            return False
        for file in filter(Path.is_file, map(Path, names)):
            with file.open("rb") as stream:
                if self._offset is None:
                    stream.seek(max(0, file.stat().st_size - PEEK_BYTES))
                    self._show_new(stream.read())
                stream.seek(self._offset if self._offset and len(tasks) == 1 else stream.tell())
                while chunk := stream.read(MB):
                    self._show(chunk)
        return True

    def _from_access_point(self) -> None:
        def receive(reply: Reply) -> None:
            if self._offset is None:
                self._show_new(reply.read())
            while chunk := reply.read(MB):
                self._show(chunk)

        def attempt() -> None:
            start = PEEK_BYTES if self._offset is None else f"+{self._offset + 1}"
            requests = [words("print_from", start, file) for file in files]
            access_point.attempt(in_workdir(*requests), receive)

        access_point = self._context.access_point
        if files := remote_files(self._context, self._job, self._name):
            access_point.patiently(attempt)


def follow(tracker: Tracker, streams: list[Stream]) -> None:
    """Show what the tracker's one job prints, until it is over or held."""
    [job] = tracker.jobs
    with tracker.run.following():
        while is_active(job):
            for stream in streams if job.progress.state is State.RUNNING else ():
                stream.catch_up()
            time.sleep(_PAUSE_SECONDS + sum(one.last_size for one in streams) / _BYTES_PER_SECOND)
            tracker.run.await_news(0)
    tracker.context.access_point.be_patient()
    for stream in streams:
        stream.catch_up()
