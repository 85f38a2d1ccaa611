"""A task's stdout, stderr and logs, be they on its node, the access point or the laptop."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from condorctl_core.commands.existing import files_of
from condorctl_core.commands.tracking import Tracker, is_active, is_running
from condorctl_core.condor.backoff import Backoff
from condorctl_core.errors import RemoteError, ResultError
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.records import POOL_SCHEME, TaskRecord
from condorctl_core.model.results import Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.remote.result_file import MAX_RESULT_BYTES, parse_result
from condorctl_core.remote.ssh.session import Reply
from condorctl_core.run.pool.context import Context
from condorctl_core.units import MB

NAMES = ("stdout", "stderr")
PEEK_BYTES = MB

_OVERLAP_BYTES = 4096
# condor_tail cannot start at an offset, so a long stream is asked for less often.
_BYTES_PER_SECOND = 50_000
_NOTHING_THERE = re.compile(r"job is finished|not running|Unable to resolve|Failed to open")
# A node tells where the job is only some seconds after its start.
_TOO_EARLY = re.compile(r"address of starter|Retrying request")
_MOST_TRIES = 15

Write = Callable[[bytes], object]


def remote_files(context: Context, job: Job, name: str, tasks: Sequence[TaskRecord]) -> list[str]:
    """Where a stream of these tasks lies once the job has left its node."""
    if job.record.is_foreign:
        path = files_of(context, [job])[0].path("Out" if name == "stdout" else "Err")
        return [path] if path else []
    files = [paths.in_job(job.id, name)]
    if len(job.tasks) > 1:
        files += [paths.returned_file(job.id, task.position, name) for task in tasks]
    return files


def result_of(context: Context, job: Job, position: int) -> Result:
    file = paths.returned_file(job.id, position, "result")
    with suppress(ResultError):
        return parse_result(context.access_point.ask("print_from", MAX_RESULT_BYTES, file))
    return Result()


def transcripts_of_job(context: Context, job: Job, task: TaskRecord, has_moved_on: bool) -> bytes:
    """Of the tries that HTCondor or DAGMan has made before the one that the streams show.

    If the job `has_moved_on`, the streams are not those of the last try that has come back.
    """
    if task.stdout is not None:
        return _joined(task.earlier_transcripts)
    if job.record.is_foreign or not job.has_folder:
        return b""
    return context.access_point.ask(
        "print_transcripts", job.id, task.position, "all" if has_moved_on else ""
    )


def transcripts_of_earlier_jobs(context: Context, job: Job, task: TaskRecord) -> bytes:
    """Of the jobs that the same run has had for the task."""
    journal, found = context.journal, []
    for other in journal.tasks_named(task.name, task.label):
        record = journal.job(other.job)
        if record and record.owner == job.record.owner and record.created < job.record.created:
            found.append((record.created, [*other.earlier_transcripts, other.transcript]))
    return _joined([file for _, files in sorted(found) for file in files])


def _joined(files: Sequence[str]) -> bytes:
    return b"".join(file.read_bytes() for file in map(Path, files) if file.is_file())


def place_in_pack(job: Job, task: TaskRecord) -> int | None:
    """None if it has HTCondor's job to itself."""
    return task.position if len(job.tasks) > 1 else job.progress.place_in_pack


def running_task(tracker: Tracker, job: Job) -> TaskRecord | None:
    """Of a running job. None if its pack's node does not tell, or runs another job's task."""
    if place_in_pack(job, job.tasks[0]) is None:
        return job.tasks[0]
    position = _peek(tracker, job, "-no-stdout", job.id_on_node, paths.watched("task")) or b""
    running = (
        one for one in job.tasks if position.startswith(f"{place_in_pack(job, one)}\n".encode())
    )
    return next(running, None)


def _peek(tracker: Tracker, job: Job, *arguments: str) -> bytes | None:
    """The end of a running job's file. Says so if the site does not allow that."""
    context = tracker.context
    request = words("peek", context.schedd.name, "-maxbytes", PEEK_BYTES, *arguments)
    if _is_between_jobs(job):
        return None
    for _ in range(_MOST_TRIES):
        try:
            return context.access_point.call(request)
        except RemoteError as error:
            reason = " ".join(error.stderr.split())[-300:]
        tracker.reader.catch_up()
        if not is_running(job) or job.progress.is_sending_back or _NOTHING_THERE.search(reason):
            return None
        if _is_between_jobs(job):
            return None
        if not _TOO_EARLY.search(reason):
            break
        time.sleep(1)
    if not job.record.is_foreign:
        context.warn_once(
            "no peeking",
            f"`condor_tail` cannot look into job {job.shown_id}; the site may not allow that "
            f"({reason or 'it gives no answer'}). The job's output comes when it has ended, and "
            "-f waits for that.",
        )
    return None


def _is_between_jobs(job: Job) -> bool:
    """A row's pack has ended, and its results are yet to be handed out."""
    return bool(job.progress.pack and not job.progress.pack_job)


class Stream:
    """Gives `write` each byte once, however often it is asked to catch up.

    `name` is one of NAMES, or the path of a log in the task.
    """

    def __init__(
        self, tracker: Tracker, job: Job, task: TaskRecord, name: str, write: Write
    ) -> None:
        self._tracker = tracker
        self._context = tracker.context
        self._job = job
        self._task = task
        self._name = name
        self._write = write
        # None once more was printed between two looks than one look shows.
        self._offset: int | None = 0
        self._end = b""
        self.last_size = 0

    def catch_up(self) -> None:
        if is_running(self._job):
            self._from_node()
        elif not self._from_laptop():
            self._from_access_point()
            # Its workflow may have collected it meanwhile.
            self._from_laptop()

    def _from_node(self) -> None:
        job, name = self._job, self._name
        if name not in NAMES or place_in_pack(job, self._task) is not None:
            what = name if name in NAMES else list(self._task.logs).index(name)
            data = _peek(self._tracker, job, "-no-stdout", job.id_on_node, paths.watched(what))
        else:
            which = ("-no-stdout", "-stderr") if name == "stderr" else ()
            data = _peek(self._tracker, job, *which, job.shown_id)
        if data is None:
            # It may write straight to a shared folder.
            if job.record.is_foreign:
                self._from_access_point()
            return
        # Asked afterwards, since the file may have become the next task's.
        if running_task(self._tracker, job) is not self._task:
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
        if data:
            self._write(data)

    def _from_laptop(self) -> bool:
        """A workflow saves these files as it collects a job, and then deletes the job's folder."""
        journal, position = self._context.journal, self._task.position
        found = journal.find(TaskRecord, job=self._job.id, position=position)
        task = self._task = found[0] if found else self._task
        place = getattr(task, self._name) if self._name in NAMES else task.logs[self._name]
        if place is None or not (self._name in NAMES or task.delivered):
            return False
        if place.startswith(POOL_SCHEME):
            self._receive(
                lambda start: [words("print_from", start, place.removeprefix(POOL_SCHEME))]
            )
        elif Path(place).is_file():
            with Path(place).open("rb") as stream:
                if self._offset is None:
                    stream.seek(max(0, Path(place).stat().st_size - PEEK_BYTES))
                    self._show_new(stream.read())
                stream.seek(self._offset or stream.tell())
                while chunk := stream.read(MB):
                    self._show(chunk)
        return True

    def _from_access_point(self) -> None:
        job = self._job
        if self._name in NAMES:
            files = remote_files(self._context, job, self._name, [self._task])
            self._receive(lambda start: [words("print_from", start, file) for file in files])
            return
        log = result_of(self._context, job, self._task.position).made.get(self._name)
        if isinstance(log, StoredFile):
            self._receive(lambda start: [words("job_print", job.id, log.digest, start)])

    def _receive(self, requests: Callable[[str], list[str]]) -> None:
        """`requests` print from a start, as `tail -c` takes it."""

        def receive(reply: Reply) -> None:
            if self._offset is None:
                self._show_new(reply.read())
            while chunk := reply.read(MB):
                self._show(chunk)

        def attempt() -> None:
            start = str(PEEK_BYTES) if self._offset is None else f"+{self._offset + 1}"
            access_point.attempt(in_workdir(":", *requests(start)), receive)

        access_point = self._context.access_point
        access_point.patiently(attempt)


def follow(tracker: Tracker, job: Job, streams: Sequence[Stream]) -> None:
    """Show what a job prints, until it is over or held."""
    # Each look asks the schedd. The pause reaches its longest after ten minutes.
    looks = Backoff(first=2, longest=30, growth=1.05)
    with tracker.reader.following():
        while is_active(job):
            if not is_running(job):
                tracker.reader.await_news(1)
                continue
            for stream in streams:
                stream.catch_up()
            time.sleep(sum(one.last_size for one in streams) / _BYTES_PER_SECOND)
            looks.note_question(time.monotonic())
            while is_active(job) and (left := looks.due - time.monotonic()) > 0:
                tracker.reader.await_news(left)
    tracker.context.access_point.be_patient()
    for stream in streams:
        stream.catch_up()
