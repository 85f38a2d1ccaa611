"""Makes jobs of prepared tasks, and gets their folders and missing files to the access point."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from condorctl_core.errors import TaskError
from condorctl_core.model.prepared import PreparedJob
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import MOST_PACK_BYTES, Request
from condorctl_core.run.machine.actions import Plan, Send, ToPlan
from condorctl_core.run.machine.messages import (
    InputsChanged,
    NewJob,
    NotSent,
    Planned,
    Post,
    Sent,
    StoreIsFull,
    Unsendable,
)
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.store_limit import StoreLimit
from condorctl_core.run.prepare.job_preparer import prepare_job
from condorctl_core.run.prepare.reuse_check import request_fingerprint
from condorctl_core.run.prepare.staging import new_job, stage, upload
from condorctl_core.run.prepare.urls import urls_by_name
from condorctl_core.units import MB

# Jobs are submitted whenever this much has been uploaded, so that they run during the rest.
_WAVE_BYTES = 32 * MB
_SPREAD = 4


@dataclass
class _Pack:
    tasks: list[ToPlan] = field(default_factory=list)
    input_bytes: int = 0
    urls: dict[str, str] = field(default_factory=dict)

    def can_take(self, input_bytes: int, urls: dict[str, str]) -> bool:
        is_name_taken = any(self.urls.get(name, url) != url for name, url in urls.items())
        return self.input_bytes + input_bytes <= MOST_PACK_BYTES and not is_name_taken


def packs(tasks: Sequence[ToPlan]) -> Iterator[list[ToPlan]]:
    """The tasks of each job. Only those of one name and image, and like requests, share one."""
    filling: dict[object, _Pack] = {}
    for plan in tasks:
        task, image = plan.prepared.snapshot.task, plan.prepared.snapshot.image
        # What a pack has handed back is spread wider each time.
        size = task.request.pack // _SPREAD**plan.attempt.handed_back
        if size <= 1 or task.checkpoint or plan.predecessor or plan.attempt.is_alone:
            yield [plan]
            continue
        kind = task.name, _kind_of(task.request), size, image, plan.attempt
        # The tasks that were measured may have had far smaller inputs.
        input_bytes = plan.prepared.snapshot.input_bytes if task.request.pack_seconds else 0
        urls = urls_by_name(plan.prepared.snapshot)
        if kind in filling and not filling[kind].can_take(input_bytes, urls):
            yield filling.pop(kind).tasks
        pack = filling.setdefault(kind, _Pack())
        pack.tasks.append(plan)
        pack.input_bytes += input_bytes
        pack.urls |= urls
        if len(pack.tasks) == size:
            yield filling.pop(kind).tasks
    yield from (pack.tasks for pack in filling.values())


def _kind_of(request: Request) -> str:
    """Rules often work out memory and disk from each job's input. Those within a factor of two
    count as alike, and their job asks for the largest."""
    memory, disk = ((size or 0).bit_length() for size in (request.memory_mb, request.disk_mb))
    return request_fingerprint(replace(request, memory_mb=memory, disk_mb=disk))


class Sending:
    def __init__(self, context: Context, store_limit: StoreLimit, post: Post) -> None:
        self._context = context
        self._store_limit = store_limit
        self._post = post

    def plan(self, actions: Sequence[Plan]) -> None:
        self._context.store.purge_damaged({name for action in actions for name in action.suspects})
        tasks, jobs = [], []
        for task in (task for action in actions for task in action.tasks):
            try:
                sizes = task.attempt.memory_mb, task.attempt.disk_mb
                tasks.append(
                    replace(task, prepared=task.prepared.with_at_least(*sizes, task.rebuild))
                )
            except TaskError as error:
                self._post(Unsendable([task.number], str(error)))
        for pack in packs(tasks):
            try:
                jobs.append(self._new_job(pack))
            except TaskError as error:
                self._post(Unsendable([task.number for task in pack], str(error)))
        if jobs:
            self._post(Planned(jobs))

    def send(self, actions: Sequence[Send]) -> None:
        jobs = [job for action in actions for job in action.jobs]
        exempt = {
            job.id for action in actions if action.may_exceed_the_limit for job in action.jobs
        }
        # All of a command's jobs are to form one cluster.
        for report in self.transfer(jobs, exempt, in_waves=self._context.run.kind == "workflow"):
            self._post(report)

    def transfer(
        self, jobs: Sequence[PreparedJob], exempt: Container[str], in_waves: bool
    ) -> Iterator[Sent | NotSent | InputsChanged | StoreIsFull]:
        """Write the folders and upload the files. Only the `exempt` jobs may overfill the store."""
        missing, unreadable = stage(self._context, jobs)
        for job, reason in unreadable.items():
            yield NotSent([job], reason)
        jobs = [job for job in jobs if job.id not in unreadable]
        if in_waves:
            jobs.sort(key=lambda job: (job.id not in exempt, *_waves_needed(job, missing)))
        while jobs:
            wave, uploads = _next_wave(jobs, missing, _WAVE_BYTES if in_waves else math.inf)
            if not self._make_room_for(uploads):
                if in_waves:
                    # One job at a time may still fit.
                    wave, uploads = _next_wave(jobs, missing, 1)
                if not (wave[0].id in exempt or self._make_room_for(uploads)):
                    yield StoreIsFull([job.id for job in jobs])
                    return
            yield from self._upload(wave, uploads, missing)
            jobs = jobs[len(wave) :]

    def _new_job(self, pack: Sequence[ToPlan]) -> NewJob:
        context, attempt = self._context, pack[0].attempt
        tasks = {task.number: task.prepared for task in pack}
        snapshots = [task.snapshot for task in tasks.values()]
        prepared = prepare_job(
            snapshots,
            attempt,
            context.config,
            predecessor=pack[0].predecessor,
            python=context.python(),
        )
        job = new_job(context, list(tasks.values()), attempt, prepared)
        return NewJob(job.record, job.tasks, prepared, tasks)

    def _make_room_for(self, uploads: dict[str, StoredFile]) -> bool:
        size = sum(file.size for file in uploads.values())
        return not size or self._store_limit.make_room(size)

    def _upload(
        self, wave: list[PreparedJob], uploads: dict[str, StoredFile], missing: set[str]
    ) -> Iterator[Sent | InputsChanged]:
        changed = upload(self._context, self._store_limit, wave, uploads)
        missing -= uploads.keys() - changed
        for origin in filter(None, (uploads[digest].origin for digest in changed)):
            self._context.digests.forget(origin)
        if stale := [job.id for job in wave if not changed.isdisjoint(job.needs)]:
            yield InputsChanged(stale, changed)
        whole = [job for job in wave if changed.isdisjoint(job.needs)]
        yield Sent([job.id for job in whole], checkpoints.pass_on(self._context, whole))


def _waves_needed(job: PreparedJob, missing: set[str]) -> tuple[int, bool]:
    """Jobs that lack little go first, and otherwise keep their order."""
    sizes = [file.size for name, file in job.needs.items() if name in missing]
    return sum(sizes) // _WAVE_BYTES, bool(sizes)


def _next_wave(
    jobs: list[PreparedJob], missing: set[str], size_limit: float
) -> tuple[list[PreparedJob], dict[str, StoredFile]]:
    """The first jobs, with what they lack: at least one, and all after it that fit the limit."""
    uploads: dict[str, StoredFile] = {}
    size = 0
    for count, job in enumerate(jobs):
        needs = job.needs.items()
        new = {name: file for name, file in needs if name in missing and name not in uploads}
        new_size = sum(file.size for file in new.values())
        if count and new and size + new_size > size_limit:
            return jobs[:count], uploads
        uploads |= new
        size += new_size
    return jobs, uploads
