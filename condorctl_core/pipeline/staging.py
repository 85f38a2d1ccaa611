"""Records new jobs, and gets their folders and files to the access point."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from condorctl_core.access_point import in_workdir, words
from condorctl_core.config import Config
from condorctl_core.files import tars
from condorctl_core.files.runner import runner_script
from condorctl_core.files.snapshot import StoredFile, fingerprint
from condorctl_core.files.store import in_chunks
from condorctl_core.model import paths
from condorctl_core.model.paths import event_log
from condorctl_core.model.policy import user_command_names
from condorctl_core.model.records import JobRecord, Record, TaskRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.job import Job, Ticket
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pipeline.likeness import note_beside_the_key
from condorctl_core.pipeline.parcel import Parcel
from condorctl_core.ssh.session import Payload
from condorctl_core.task import Request
from condorctl_core.text import printable
from condorctl_core.units import MB, format_bytes

_HINTS = {"more_to_come", "priority", "pack"}

Shipment = tuple[Job, Parcel]


def request_fingerprint(request: Request) -> str:
    """Differs if a waiting job should be replaced. Hints for the scheduler do not count."""
    own, defaults = asdict(request), asdict(Request())
    # Journals store this, so a field that a later release adds must not change it.
    changed = {name: value for name, value in own.items() if value != defaults[name]}
    return fingerprint({name: changed[name] for name in changed.keys() - _HINTS})


def new_job(context: Context, pack: Sequence[Ticket], parcel: Parcel) -> Job:
    """The job that attempts these tickets."""
    first, request, config = pack[0].task, parcel.submission.request, context.config
    if (limit := config.transfer_limit) and parcel.direct_bytes > limit * MB:
        context.warn_once(
            "transfer_limit",
            f"{printable(first.title)} moves {format_bytes(parcel.direct_bytes)}, and this site "
            f"allows {format_bytes(limit * MB)} for a job. Set `staging` in the pool's config.",
        )
    record = JobRecord(parcel.submission.id, context.run.id, context.run.id, created=time.time())
    note_request(record, request)
    record.checkpoints, record.staged = first.checkpoint is not None, parcel.staged
    record.is_late = bool(user_command_names(request, config) & {"max_idle", "max_materialize"})
    job = Job(record, [])
    for position, ticket in enumerate(pack):
        job.tasks.append(_task_record(job, position, ticket, config))
        job.waiting[position] = ticket
        ticket.attach(job, job.tasks[-1])
    return job


def note_request(record: JobRecord, request: Request) -> None:
    record.granted = {"memory": request.memory_mb or 0, "disk": request.disk_mb or 0}
    record.cpus, record.gpus = request.cpus, request.gpus.count
    record.runtime = request.runtime_seconds


def stage(context: Context, shipments: Sequence[Shipment]) -> tuple[set[str], dict[Job, str]]:
    """Write the job folders. Give the digests that are missing, and why some jobs cannot run."""
    jobs = [job for job, _ in shipments]
    records: list[Record] = [task for job in jobs for task in job.tasks]
    context.journal.save([*records, *(job.record for job in jobs)])

    files: dict[str, bytes] = {}
    folder = paths.run_folder(context.run.id)
    requests = [words("mkdir", "-p", folder), words("receive_jobs", event_log(context.run.id))]
    for job, parcel in shipments:
        files |= {paths.in_job(job.id, name): data for name, data in parcel.folder_files.items()}
        requests += [words("job_link", job.id, *link) for link in parcel.pool_paths.items()]
    runner = paths.in_job(jobs[0].id, "runner.sh")
    files[runner] = runner_script().encode()
    # Moved into place, because a job may be reading the earlier copy.
    requests.append(words("mv", "-f", runner, paths.runner(context.run.id)))
    needs = {digest for _, parcel in shipments for digest in parcel.needs}
    script = in_workdir(*requests, *in_chunks("store_missing", needs))
    reply = context.access_point.call(script, Payload.of(tars.archive(files)))

    lines = [line.split() for line in reply.decode().splitlines()]
    missing = {line[0] for line in lines if len(line) == 1}
    absent = {line[1]: line[2] for line in lines if len(line) == 3}
    context.in_store -= missing
    context.in_store |= needs - missing
    return missing, {
        job: f"{printable(parcel.pool_paths[absent[job.id]])} cannot be read on the access point, "
        "or not all of it. Check its path and permissions."
        for job, parcel in shipments
        if job.id in absent
    }


def upload(
    context: Context,
    keeper: StoreKeeper,
    parcels: Iterable[Parcel],
    uploads: Mapping[str, StoredFile],
) -> set[str]:
    """Send what the parcels lack. Give the digests whose origin has changed meanwhile."""
    changed = context.store.upload(uploads.values())
    arrived = uploads.keys() - changed
    context.in_store |= arrived
    sent = sum(uploads[digest].size for digest in arrived)
    keeper.add(sent)
    whole = (parcel for parcel in parcels if changed.isdisjoint(parcel.needs))
    needed = sum(file.size for parcel in whole for file in parcel.needs.values())
    context.store.traffic.spare(max(0, needed - sent))
    return changed


def _task_record(job: Job, position: int, ticket: Ticket, config: Config) -> TaskRecord:
    task = ticket.task
    record = TaskRecord(job.id, position, ticket.key, task.name, task.label, attempt=ticket.attempt)
    record.request, record.workdir = request_fingerprint(task.request), task.workdir
    note_beside_the_key(record, ticket, config)
    return record
