"""Makes the records of new jobs, and gets their folders and files to the access point."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from condorctl_core.laptop import tars
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.key import software_fingerprint
from condorctl_core.model.policy import user_command_names
from condorctl_core.model.prepared import PreparedJob, PreparedTask
from condorctl_core.model.records import POOL_SCHEME, Attempt, JobRecord, TaskRecord
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Output, Request
from condorctl_core.remote.access_point import in_chunks, in_workdir, words
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.store_limit import StoreLimit
from condorctl_core.run.pool.submit_record import SUBMIT_RECORD_FILE, SubmitRecord
from condorctl_core.run.prepare.manifest_writer import watched_logs
from condorctl_core.run.prepare.reuse_check import note_beside_the_key, request_fingerprint
from condorctl_core.run.prepare.runner import START_OWN_RUNNER, runner_script
from condorctl_core.text import printable
from condorctl_core.units import MB, format_bytes

# A command can be given any of these in place of the job's id.
_MOST_RECORDED_OUTPUTS = 100


def new_job(
    context: Context, tasks: Sequence[PreparedTask], attempt: Attempt, job: PreparedJob
) -> Job:
    """The job that attempts these tasks."""
    first, request, config = tasks[0].task, job.submission.request, context.config
    if (limit := config.transfer_limit) and job.direct_bytes > limit * MB:
        context.warn_once(
            "transfer_limit",
            f"{printable(first.title)} moves {format_bytes(job.direct_bytes)}, and this site "
            f"allows {format_bytes(limit * MB)} for a job. Set `staging` in the pool's config.",
        )
    record = JobRecord(job.submission.id, context.run.id, context.run.id, created=time.time())
    note_request(record, request)
    record.checkpoints, record.staged = first.checkpoint is not None, job.staged
    record.is_late = bool(user_command_names(request, config) & {"max_idle", "max_materialize"})
    record.checkpoint_code = job.submission.checkpoint_exit_code
    if job.predecessor and not job.predecessor.difference:
        record.predecessor = job.predecessor.job.id
    job.folder_files[SUBMIT_RECORD_FILE] = SubmitRecord.of(job, config, context.options).encode()
    records = (_task_record(record, at, task, attempt, config) for at, task in enumerate(tasks))
    return Job(record, list(records))


def note_request(record: JobRecord, request: Request) -> None:
    record.granted = {"memory": request.memory_mb or 0, "disk": request.disk_mb or 0}
    record.cpus, record.gpus = request.cpus, request.gpus.count
    record.runtime, record.auto_retry = request.runtime_seconds, request.auto_retry


def stage(context: Context, jobs: Sequence[PreparedJob]) -> tuple[set[str], dict[str, str]]:
    """Write the job folders. Give the digests that are missing, and why some jobs cannot run."""
    run = context.run.id
    files = {
        paths.in_job(job.id, name): data for job in jobs for name, data in job.folder_files.items()
    }
    links = {
        paths.in_job(job.id, name): to for job in jobs for name, to in job.folder_links.items()
    }
    requests = [words("mkdir", "-p", paths.run_folder(run))]
    requests += [words("job_copy", job.repeats.id, job.id) for job in jobs if job.repeats]
    requests.append(words("receive_jobs", paths.event_log(run)))
    requests += [
        words("job_link", job.id, *link) for job in jobs for link in job.pool_paths.items()
    ]
    # A manifest fits the runner of the release that wrote it.
    requests += [
        words("job_take_runner", job.id, paths.runner(job.repeats.run))
        for job in jobs
        if job.repeats
    ]
    # Moved into place, because a job may be reading the earlier copy.
    runner = paths.in_job(jobs[0].id, "runner.sh")
    files[runner] = START_OWN_RUNNER if jobs[0].repeats else runner_script()
    requests.append(words("mv", "-f", runner, paths.runner(run)))
    needs = {digest for job in jobs for digest in job.needs}
    script = in_workdir(*requests, *in_chunks("store_missing", needs))
    reply = context.access_point.call(script, Payload.of(tars.compressed(files, links)))

    lines = [line.split() for line in reply.decode().splitlines()]
    missing = {line[0] for line in lines if len(line) == 1}
    absent = {line[1]: line[2] for line in lines if len(line) == 3}
    context.in_store -= missing
    context.in_store |= needs - missing
    return missing, {
        job.id: f"{printable(job.pool_paths[absent[job.id]])} cannot be read on the access point, "
        "or not all of it. Check its path and permissions."
        for job in jobs
        if job.id in absent
    }


def upload(
    context: Context,
    store_limit: StoreLimit,
    jobs: Iterable[PreparedJob],
    uploads: Mapping[str, StoredFile],
) -> set[str]:
    """Send what the jobs lack. Give the digests whose origin has changed meanwhile."""
    changed = context.store.upload(uploads.values())
    arrived = uploads.keys() - changed
    context.in_store |= arrived
    sent = sum(uploads[digest].size for digest in arrived)
    store_limit.add(sent)
    whole = (job for job in jobs if changed.isdisjoint(job.needs))
    needed = [file for job in whole for file in job.needs.values()]
    # The runner's Python is none of the user's files.
    users_files = [file for file in needed if not context.is_python(file)]
    sent = sum(uploads[digest].size for digest in arrived if not context.is_python(uploads[digest]))
    context.store.traffic.spare(max(0, sum(file.size for file in users_files) - sent))
    return changed


def _task_record(
    job: JobRecord, position: int, prepared: PreparedTask, attempt: Attempt, config: Config
) -> TaskRecord:
    task = prepared.task
    record = TaskRecord(job.id, position, prepared.key, task.name, task.label, attempt=attempt)
    record.request, record.workdir = request_fingerprint(task.request), task.workdir
    outputs = (_place(output) for output in task.outputs if output.is_result)
    record.outputs = list(islice(filter(None, outputs), _MOST_RECORDED_OUTPUTS))
    record.logs = {output.path: _place(output) for output in watched_logs(task)}
    record.has_stand_ins = bool(task.view and task.view.outlines)
    record.parameters, record.commit = dict(task.parameters), task.commit
    if task.view and task.patterns:
        record.software = software_fingerprint(task)
    note_beside_the_key(record, prepared, config)
    return record


def _place(output: Output) -> str:
    if output.pool_path:
        return POOL_SCHEME + output.pool_path
    return os.path.abspath(output.destination) if output.destination else ""
