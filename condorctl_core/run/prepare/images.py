"""Turns an image in a registry into a file in the store, so that no job has to pull it."""

import hashlib
import json
import logging
import platform
import shlex
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from condorctl_core.errors import RemoteError
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.input_files import stored_file
from condorctl_core.laptop.tails import tail
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.snapshot import StoredFile, fingerprint
from condorctl_core.model.task import Command, Output, PoolFile, Request, Task
from condorctl_core.remote.access_point import words
from condorctl_core.run.pool.context import Context, pool_identity
from condorctl_core.software.builds.building import in_background
from condorctl_core.software.builds.target import Target
from condorctl_core.software.recipes.conda import from_conda_forge
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.text import printable
from condorctl_core.units import MB

_IMAGE = "work/image.sif"
# Left alone, mksquashfs takes a quarter of the node's memory, and all its cores.
_CONVERT = "apptainer --quiet build --mksquashfs-args '-mem 512M -processors 1' image.sif"
_DISK_MB = 10 * 1024

_log = logging.getLogger(__name__)

# Runs a task, and gives the file that it has made at a path.
Make = Callable[[Task, str], tuple[Outcome, object]]


class Images:
    """A tag stands for what it does when the run first needs it, as with `apptainer exec`.

    Snakemake instead pulls each image once, into its `folder` of images. With that, so do we.
    """

    def __init__(self, context: Context, make: Make, folder: Path | None = None) -> None:
        self._folder = folder
        self._context = context
        self._make = make
        self._lock = threading.Lock()
        self._futures: dict[str, Future[StoredFile | None]] = {}
        self._versions: dict[str, str] = {}

    def start(self, task: Task) -> Future[StoredFile | None] | None:
        """Without a future or a file, the task's node gets the image as it is named."""
        url = task.image.location if isinstance(task.image, PoolFile) else ""
        commands = *task.request.submit_commands, *self._context.config.submit_commands
        if not url.startswith("docker://") or "universe" in map(str.lower, commands):
            return None
        with self._lock:
            if url not in self._futures:
                self._futures[url] = in_background(partial(self._converted, url))
            return self._futures[url]

    def version_for(self, task: Task) -> str:
        """Once its future is done: the digest of the image that was pulled for it, if known."""
        url = task.image.location if isinstance(task.image, PoolFile) else ""
        return self._versions.get(url, "")

    def forget(self, digests: Collection[str]) -> None:
        """They have left the store."""
        with self._lock:
            for url, future in list(self._futures.items()):
                if future.done() and (file := future.result()) and file.digest in digests:
                    del self._futures[url]

    def _converted(self, url: str) -> StoredFile | None:
        context, shown = self._context, printable(without_logins(url))
        if not self._has_apptainer():
            return None
        if not (file := self._pulled_here(url) or self._pulled_on_the_pool(url, shown)):
            return None
        limit = context.config.transfer_limit
        if limit and file.size > limit * MB and not context.config.staging:
            _log.warning("%s is above `transfer_limit`, so each job's node pulls it.", shown)
            return None
        return file

    def _pulled_here(self, url: str) -> StoredFile | None:
        """By a local run of the workflow, which would go on using that."""
        file = self._in_folder(url, ".simg")
        if file and file.is_file() and platform.machine() == Target.of(self._context.arch).machine:
            return stored_file(file, self._context.digests)
        return None

    def _pulled_on_the_pool(self, url: str, shown: str) -> StoredFile | None:
        context, note = self._context, self._in_folder(url, ".condorssh")
        version = note.read_text("utf-8") if note and note.is_file() else _version_of(url)
        name = fingerprint([pool_identity(context.config), context.arch, version])
        receipt = cache_folder() / "software" / f"image-{name[:32]}" / "image.json"
        if not (file := self._still_stored(receipt)):
            _log.info("Pulling %s on a node, once for all jobs.", shown)
            outcome, made = self._make(_pulling(url, version), _IMAGE)
            if not isinstance(made, StoredFile):
                reason = tail(outcome.stderr, lines=3) or outcome.advice
                _log.warning(
                    "%s cannot be pulled once for all jobs, so each job's node pulls it.\n%s",
                    shown,
                    reason,
                )
                if note:
                    note.unlink(missing_ok=True)
                return None
            file = made
        if not version.startswith("unknown"):
            self._versions[url] = version
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(json.dumps([file.digest, file.size]), "utf-8")
        if note and not note.exists():
            # A folder that a group shares may be closed to this user.
            with suppress(OSError):
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(version, "utf-8")
        return file

    def _in_folder(self, url: str, suffix: str) -> Path | None:
        name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
        return self._folder / f"{name}{suffix}" if self._folder else None

    def _has_apptainer(self) -> bool:
        """Nodes that have only Docker cannot start a file."""
        query = words(
            "condor_status", "-constraint", "HasSingularity", "-limit", "1", "-af", "Name"
        )
        with suppress(RemoteError):
            return bool(self._context.access_point.call(f"{query} </dev/null").strip())
        return False

    def _still_stored(self, receipt: Path) -> StoredFile | None:
        with suppress(OSError, ValueError):
            digest, size = json.loads(receipt.read_bytes())
            if not self._context.store.missing([digest]):
                return StoredFile(digest, size, 0o644)
        return None


def _version_of(url: str) -> str:
    """The image's digest. If the laptop cannot ask for that, it may be any new one."""
    from condorctl_core.software.registries import registry

    return registry.digest_of(url) or f"unknown-{uuid4().hex}"


def _pulling(url: str, version: str) -> Task:
    from condorctl_core.software.registries import registry

    source = url if version.startswith("unknown") else f"{registry.name_in(url)}@{version}"
    software = from_conda_forge("with Apptainer", "apptainer>=1.4")
    return Task(
        name="pull",
        label=without_logins(url),
        stages=((Command(f"{_CONVERT} {shlex.quote(source)}", software=(software,)),),),
        outputs=(Output(_IMAGE),),
        request=Request(disk_mb=_DISK_MB),
    )
