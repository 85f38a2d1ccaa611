"""Brings what a job has so far to the laptop: its last checkpoint, and its logs."""

import logging
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from condorctl_core.commands import joining, streams
from condorctl_core.commands.layout import subfolder
from condorctl_core.commands.tracking import Tracker, is_running
from condorctl_core.errors import NoEntryError, ResultError
from condorctl_core.laptop import disks, system
from condorctl_core.model.job import Job
from condorctl_core.model.records import TaskRecord
from condorctl_core.model.task_paths import is_inside
from condorctl_core.project.placing import free_place
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.remote.ssh.session import Reply
from condorctl_core.run.pool import checkpoints
from condorctl_core.text import printable

_SUFFIXES = {"stdout": "out", "stderr": "err"}

_log = logging.getLogger(__name__)


def pull_logs(tracker: Tracker, job: Job, folder: Path) -> None:
    for task in filter(tracker.names, job.tasks):
        position = streams.place_in_pack(job, task)
        stem = _stem(tracker, job) + ("" if position is None else f".{position}")
        names = {name: f"{stem}.{suffix}" for name, suffix in _SUFFIXES.items()}
        names |= {path: f"{stem}.logs/{_relative(path, task)}" for path in task.logs}
        others = disks.other_names(names.values(), folder)
        for name, file in names.items():
            if place := free_place(folder, others.get(file, file)):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                with place.open("wb") as copy:
                    streams.Stream(tracker, job, task, name, copy.write).catch_up()


def pull_checkpoints(tracker: Tracker, jobs: Sequence[Job], folder: Path) -> list[Path]:
    """Each goes into a folder of its own, in place of one that was pulled before."""
    jobs = [job for job in jobs if job.record.checkpoints and job.has_folder]
    checkpoints.gather(tracker.context, jobs)
    saved, places = checkpoints.with_checkpoints(tracker.context.access_point, jobs), []
    for job in jobs:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".condorssh-") as scratch:
            archive, files = Path(scratch, "tar"), Path(scratch, "files")
            if not _from_node(tracker, job, archive):
                if job.id not in saved:
                    continue
                _from_access_point(tracker, job, archive)
            try:
                _unpack(archive, job.tasks[0], files)
            except tarfile.TarError:
                raise ResultError(
                    f"The checkpoint of job {job.shown_id} did not arrive whole, as when the job "
                    "is just sending another. Pull again."
                ) from None
            place = folder / f"{_stem(tracker, job)}.checkpoint"
            place.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(place):
                system.replace(place, Path(scratch, "earlier"))
            system.replace(files, place)
            places.append(place)
    return places


def _from_node(tracker: Tracker, job: Job, archive: Path) -> bool:
    """A job with no checkpoint code sends nothing while it runs, so its files are fetched."""
    if not is_running(job) or job.record.checkpoint_code or job.record.is_foreign:
        return False
    try:
        with archive.open("wb") as copy:
            call = joining.EnterCall(["checkpoint", "0"], copy.write)
            code = joining.run_in(tracker.context, job, call)
    except NoEntryError as error:
        _log.warning("%s So only a checkpoint that has left the node can be pulled.", error)
        return False
    # tar fails if a file changes while it is read.
    if code and archive.stat().st_size:
        _log.warning("Job %s was saving just now. Pull again for that checkpoint.", job.shown_id)
    return code == 0 and tarfile.is_tarfile(archive)


def _from_access_point(tracker: Tracker, job: Job, archive: Path) -> None:
    def receive(reply: Reply) -> None:
        with archive.open("wb") as copy:
            shutil.copyfileobj(reply, copy)

    access_point = tracker.context.access_point
    script = in_workdir(words("send_checkpoint", job.id))
    access_point.patiently(partial(access_point.attempt, script, receive))


def _unpack(archive: Path, task: TaskRecord, folder: Path) -> None:
    """It comes from a node. So no link is made, and a link to a file in it becomes a copy."""
    folder.mkdir()
    with tarfile.open(archive, "r:") as tar:
        members = {
            _relative(posixpath.normpath(member.name), task): member
            for member in tar
            if not member.isdir()
        }
        if others := disks.other_names(list(filter(is_inside, members)), folder):
            _log.warning(disks.about_other_names(others))
        for name, member in members.items():
            try:
                source = tar.extractfile(member) if is_inside(name) else None
            except (KeyError, RecursionError):
                source = None
            if source is None:
                _log.warning("Skipped %s of the checkpoint: it is no file.", printable(name))
            elif place := free_place(folder, others.get(name, name)):
                place.parent.mkdir(parents=True, exist_ok=True)
                with place.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                os.utime(place, (member.mtime, member.mtime))


def _stem(tracker: Tracker, job: Job) -> str:
    folder = subfolder(job) if tracker.context.run.kind == "command" else ""
    return f"{folder}job-{job.record.job_id or job.id}"


def _relative(path: str, task: TaskRecord) -> str:
    return path.removeprefix(f"{task.workdir}/")
