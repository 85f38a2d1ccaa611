"""Submits a user's own submit file, and learns which files its jobs name."""

import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from condorctl_core.condor.classad import literal
from condorctl_core.condor.schedd import Receipt
from condorctl_core.condor.submit import RUN_ATTRIBUTE
from condorctl_core.errors import ScheddUnavailableError, SubmitError
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.paths import event_log
from condorctl_core.model.records import JobId, JobRecord, TaskRecord
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool.context import Context, new_id
from condorctl_core.text import printable

_FILE_ATTRIBUTES = (
    *("Iwd", "Cmd", "In", "Out", "Err", "UserLog", "TransferInput", "TransferOutput"),
    *("TransferOutputRemaps", "PreserveRelativePaths", "ShouldTransferFiles"),
)
_MOST_JOBS = 100_000


@dataclass(frozen=True)
class SubmitFile:
    """Its absolute path on the access point, and the folder and variables for condor_submit."""

    path: str
    folder: str
    variables: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class JobFiles:
    """The absolute paths on the access point that one job's ad names."""

    ad: Mapping[str, Any]

    @property
    def folder(self) -> str:
        return posixpath.normpath(self.ad.get("Iwd") or "/")

    @property
    def lists_outputs(self) -> bool:
        return "TransferOutput" in self.ad

    def path(self, attribute: str) -> str | None:
        return next(iter(self._paths([self.ad.get(attribute, "")])), None)

    def logs(self) -> list[str]:
        return self._paths([self.ad.get(name, "") for name in ("Out", "Err", "UserLog")])

    def inputs(self) -> list[str]:
        names = [self.ad.get(name, "") for name in ("Cmd", "In", "ContainerImage")]
        return self._paths([*names, *self._listed("TransferInput")])

    def outputs(self) -> list[str]:
        """Where the outputs land that the job lists or renames."""
        rules = re.split(r"(?<!\\);", str(self.ad.get("TransferOutputRemaps", "")))
        pairs = (re.split(r"(?<!\\)=", rule, maxsplit=1) for rule in rules)
        remaps = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
        names = self._listed("TransferOutput")
        if not self.ad.get("PreserveRelativePaths"):
            names = [name if name in remaps else posixpath.basename(name) for name in names]
        return self._paths([*(name for name in names if name not in remaps), *remaps.values()])

    @property
    def spills_folders(self) -> bool:
        """Whether the job may put files that it does not name below its folder's top level."""
        contents = any(name.endswith("/") for name in self._listed("TransferOutput"))
        is_in_place = self.ad.get("ShouldTransferFiles") != "YES"
        return contents or (is_in_place and not self.lists_outputs)

    def _listed(self, attribute: str) -> list[str]:
        names = (name.strip() for name in str(self.ad.get(attribute, "")).split(","))
        return [name for name in names if name]

    def _paths(self, names: Sequence[object]) -> list[str]:
        texts = (name for name in names if isinstance(name, str) and "://" not in name)
        files = (name for name in texts if name not in ("", "/dev/null"))
        return [posixpath.normpath(posixpath.join(self.folder, name)) for name in files]


def new_job(context: Context, name: str) -> Job:
    """Stands for the whole submission until its answer tells how many jobs there are."""
    run_id = context.run.id
    record = JobRecord(new_id(), run_id, run_id, created=time.time(), is_foreign=True)
    job = Job(record, [TaskRecord(record.id, 0, "", name, "")])
    context.journal.save([record, *job.tasks])
    return job


def with_variables(variables: Mapping[str, str | None], request: str) -> str:
    """Those that are None are unset."""
    steps = [
        words("unset", name) if value is None else words("export", f"{name}={value}")
        for name, value in variables.items()
    ]
    return f"({' && '.join([*steps, request])})"


def submit_file(context: Context, job: Job, given: SubmitFile, options: Sequence[str]) -> list[Job]:
    run, file, folder = context.run, given.path, given.folder
    log = event_log(run.id)
    workdir = context.access_point.ask("pwd").decode(errors="surrogateescape")[:-1]
    # A second event log of our own works whatever the file says about its log, or if it has none.
    additions = f"dagman_log={workdir}/{log}", f"MY.{RUN_ATTRIBUTE}={literal(run.id)}"
    job.record.batch = paths.batch_folder(run.id, new_id())
    run.submit_folder, place = folder, (folder, f"./{posixpath.relpath(file, folder)}")
    context.journal.save([run, job.record])
    arguments = *place, job.record.batch, run.schedd, "", *options, *additions
    script = in_workdir(
        words("mkdir", "-p", paths.run_folder(run.id)),
        words("touch", log),
        with_variables(given.variables, words("submit_file_once", *arguments)),
    )
    receipt = Receipt.parse(context.access_point.call(script))
    jobs = record_receipt(context, job, receipt)
    if not jobs and receipt.was_cut_off:
        raise ScheddUnavailableError(
            f"The schedd {run.schedd} does not answer, so nothing was submitted. Try again later. "
            f"HTCondor said: {receipt.message}"
        )
    if not jobs:
        raise SubmitError(
            f"HTCondor refused {printable(posixpath.basename(file))}. Correct the file. It said: "
            f"{receipt.message}"
        )
    if receipt.message:
        context.warn_once(receipt.message, f"condor_submit says: {receipt.message}")
    return jobs


def with_receipts(context: Context, jobs: Sequence[Job]) -> list[Job]:
    """The jobs, and the further ones of a user's submit file whose answer was never recorded."""
    more: list[Job] = []
    for job in jobs:
        record = job.record
        is_unanswered = record.is_foreign and record.is_open and record.batch and not record.job_id
        if is_unanswered and not is_alive(record.owner):
            more += record_receipt(context, job, context.schedd.settle(record.batch))[1:]
    return [*jobs, *more]


def record_receipt(context: Context, first: Job, receipt: Receipt) -> list[Job]:
    """Give a record to each job of the submission, with the names of its files."""
    job_ids = receipt.job_ids
    if receipt.is_certain and not job_ids:
        return []
    constraint, schedd = f'{RUN_ATTRIBUTE} == "{first.record.run}"', context.schedd
    ads = schedd.queue(constraint, _FILE_ATTRIBUTES)
    if len(ads) < len(job_ids) or not job_ids:
        ads += schedd.history(constraint, _FILE_ATTRIBUTES, len(job_ids) or _MOST_JOBS)
    files = {JobId.of(ad): ad for ad in ads}
    jobs: list[Job] = []
    for job_id in job_ids or sorted(files):
        job = first
        if jobs:
            record = replace(first.record, id=new_id())
            job = Job(record, [replace(first.tasks[0], job=record.id)])
        job.record.cluster, job.record.proc = job_id
        # With late materialization, a job has no ad before its turn has come.
        job.record.files, job.record.is_late = files.get(job_id, {}), job_id not in files
        jobs.append(job)
    context.journal.save([*(job.record for job in jobs), *(job.tasks[0] for job in jobs)])
    return jobs


def files_of(context: Context, jobs: Sequence[Job]) -> list[JobFiles]:
    """Asks the schedd about those that had no ad when they were submitted."""
    if late := [job for job in jobs if not job.record.files]:
        constraint, schedd = f'{RUN_ATTRIBUTE} == "{late[0].record.run}"', context.schedd
        ads = schedd.queue(constraint, _FILE_ATTRIBUTES)
        ads += schedd.history(constraint, _FILE_ATTRIBUTES, _MOST_JOBS)
        files: dict[JobId | None, Any] = {JobId.of(ad): ad for ad in ads}
        for job in late:
            job.record.files = files.get(job.record.job_id, {})
    return [JobFiles(job.record.files) for job in jobs]


def gathering(context: Context, jobs: Sequence[Job]) -> list[str]:
    """Requests that give the first job a result, as the runner would, with the files of all."""
    described = [files for files in files_of(context, jobs) if files.ad]
    named = [path for files in described for path in (*files.logs(), *files.outputs())]
    scanned = {
        files.folder: files.spills_folders
        for files in described
        if not files.lists_outputs or files.spills_folders
    }
    names = _laptop_names([*scanned, *named], context.run.submit_folder)
    record = jobs[0].record
    requests = [words("gather_start", record.id, paths.submit_text(record.batch), jobs[0].log)]
    tops = {PurePosixPath(path) for path in named if names[path]}
    named = sorted(str(path) for path in tops if tops.isdisjoint(path.parents))
    requests += [words("gather", path, names[path]) for path in named]
    taken = [*(names[path] for path in named), *(names[folder] for folder in scanned)]
    requests.append(words("set", "--", *taken))
    for folder, is_deep in scanned.items():
        prefix = f"{names[folder]}/" if names[folder] else ""
        requests.append(words("gather_new", folder, prefix, "yes" if is_deep else "no") + ' "$@"')
    return requests


def _laptop_names(places: Sequence[str], top: str) -> dict[str, str]:
    """Paths below the submit file's folder keep their place. Others go below `elsewhere`."""
    prefix = posixpath.normpath(top).rstrip("/") + "/"
    return {
        path: f"{path}/".removeprefix(prefix)[:-1]
        if f"{path}/".startswith(prefix)
        else f"elsewhere{path}".rstrip("/")
        for path in places
    }
