"""Lays out a job's sandbox on this machine, and starts its runner there."""

import os
import platform
import posixpath
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from condorctl_core.commands.debug_job import debug_settings, submit_record_for_debugging
from condorctl_core.commands.earlier_files import stored_sizes
from condorctl_core.commands.tracking import Tracker
from condorctl_core.condor.schedd import read_defaults
from condorctl_core.errors import TaskError
from condorctl_core.laptop.unpacking import unpack_plain
from condorctl_core.model import paths
from condorctl_core.model.config import canonical_arch
from condorctl_core.model.job import Job
from condorctl_core.model.records import TaskRecord
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool import checkpoints
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.submit_record import SubmitRecord
from condorctl_core.text import printable

_IMAGE = "image.sif"
_PASSED_ON = ("TERM", "LANG", "CUDA_VISIBLE_DEVICES")
_ON_THE_POOL = "Leave out --here to enter it on the pool."


def sandbox_of(context: Context, job: Job) -> Path:
    return context.folder / "sandboxes" / job.id


def debug_here(tracker: Tracker, job: Job, task: TaskRecord, wish: str) -> int:
    """The sandbox stays, with whatever the user changes in it. Gives the exit code."""
    context, folder = tracker.context, sandbox_of(tracker.context, job)
    arch = context.arch or read_defaults(context.access_point).arch
    if sys.platform != "linux" or canonical_arch(platform.machine()) != canonical_arch(arch):
        raise TaskError(f"The job's software is for Linux on {printable(arch)}. {_ON_THE_POOL}")
    submit_record = submit_record_for_debugging(tracker, job, task)
    launcher = _launcher(submit_record.submission.image, folder)
    if not folder.exists():
        checkpoints.gather(context, [job])
        _lay_out(context, job, submit_record, folder)
    (folder / paths.VISIT).write_bytes(debug_settings(task, wish) + b"_is_here=1\n")
    # The launcher needs its settings, and keeps them from the job.
    environment = {
        name: value for name, value in os.environ.items() if launcher or name in _PASSED_ON
    }
    environment["_CONDOR_SCRATCH_DIR"] = str(folder)
    # Ctrl-C is for the shell. A handler, unlike SIG_IGN, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    command = [*launcher, "/bin/sh", str(folder / "runner.sh")]
    return subprocess.run(command, cwd=folder, env=environment, check=False).returncode


def _launcher(image: str | None, folder: Path) -> list[str]:
    if image is None:
        return []
    program = shutil.which("apptainer") or shutil.which("singularity")
    if not program:
        raise TaskError(
            f"The job runs in an image, and this machine has no apptainer. {_ON_THE_POOL}"
        )
    is_sent = image == _IMAGE or _is_staged_image(image)
    options = "--cleanenv", "--no-home", "--bind", str(folder), "--pwd", str(folder)
    return [program, "exec", *options, str(folder / _IMAGE) if is_sent else image]


def _is_staged_image(url: str) -> bool:
    return len(posixpath.basename(url)) == len(".sif") + 64 and url.endswith(".sif")


def _lay_out(context: Context, job: Job, submit_record: SubmitRecord, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        part = Path(scratch, "sandbox")
        request = words("send_job_folder", job.id, paths.run_folder(job.record.run))
        context.access_point.receive_archive(
            in_workdir(request), partial(unpack_plain, folder=part)
        )
        _fetch_stored_files(context, job, part)
        image = submit_record.submission.image or ""
        if _is_staged_image(image):
            (part / posixpath.basename(image).removesuffix(".sif")).rename(part / _IMAGE)
        _fetch_urls([name for name in submit_record.submission.files if "://" in name], part)
        part.rename(folder)


def _fetch_stored_files(context: Context, job: Job, folder: Path) -> None:
    """Those that this machine still has are copied."""
    sizes = stored_sizes(context, job)
    at_hand = context.digests.files_with(sizes)
    for digest, path in at_hand.items():
        shutil.copyfile(path, folder / digest)
    copies = {digest: [folder / digest] for digest in sizes.keys() - at_hand.keys()}
    if context.store.download(copies, sizes, ()):
        raise TaskError("A file of the job is damaged in the store. Run the job again.")


def _fetch_urls(urls: Sequence[str], folder: Path) -> None:
    for url in urls:
        file = folder / posixpath.basename(urlsplit(url).path)
        if file.exists():
            continue
        if urlsplit(url).scheme not in ("http", "https"):
            raise TaskError(f"Only a node can fetch {printable(url)}. {_ON_THE_POOL}")
        try:
            urllib.request.urlretrieve(url, file)
        except OSError as error:
            raise TaskError(f"Cannot fetch {printable(url)}: {error}. {_ON_THE_POOL}") from None
