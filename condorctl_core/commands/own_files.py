"""Guards the user's files when results are pulled into the folder that the job was submitted from.

A script that adds to `log.csv` without having been given it makes a new one. Nothing tells that
from overwriting, so only the file that the job was given, or an earlier job's result, makes way.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from condorctl_core.laptop.folders import cache_folder
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable, some_of

# Below the working folder, for the files that results have taken the place of.
REPLACED = "replaced-files"
# SQLite would apply these to the user's database, so they are held back with the job's.
COMPANIONS = ("-journal", "-wal", "-shm")
MOST_NAMED = 50

_log = logging.getLogger(__name__)


class OwnFiles:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._folder = Path(context.run.folder)
        # A line for each result that was pulled here. Without it, all files count as the user's.
        self._list = cache_folder() / "pulled" / fingerprint(context.run.folder)
        self._pulled = set(self._list.read_text().split()) if self._list.exists() else set()
        self._given: dict[str, set[str]] = {}
        self._has_replaced = False

    def is_meant_by(self, name: str, place: Path) -> bool:
        """Whether a script that opens `name` would get `place` in a local run."""
        return os.path.realpath(place) == os.path.realpath(self._folder / name)

    def make_way(self, job: Job, name: str, place: Path, new_digest: str | None) -> bool:
        """False if the file there must stay."""
        if not place.is_file() or (place.is_symlink() and not new_digest):
            return True
        digest = digest_of(place)
        if digest == new_digest or not place.stat().st_size or digest in self._given_to(job):
            return True
        if fingerprint([name, digest]) not in self._pulled:
            return False
        kept = self._folder / REPLACED / f"job-{job.record.job_id}"
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(place, kept / name)
        if not self._has_replaced:
            notice = "%s, a result of an earlier job, is replaced. Such files are kept in %s."
            _log.warning(notice, printable(name), printable(str(kept)))
        self._has_replaced = True
        return True

    def note_pulled(self, digests: Mapping[str, str]) -> None:
        """By the files' names."""
        if new := {fingerprint([name, digest]) for name, digest in digests.items()} - self._pulled:
            self._list.parent.mkdir(parents=True, exist_ok=True)
            with self._list.open("a") as stream:
                stream.writelines(f"{line}\n" for line in new)

    def _given_to(self, job: Job) -> set[str]:
        if job.id not in self._given:
            lists = (paths.in_job(job.id, name) for name in ("needs", "needed"))
            request = in_workdir(*(words("print_from", "+1", path) for path in lists))
            self._given[job.id] = set(self._context.access_point.call(request).decode().split())
        return self._given[job.id]


def explain_spared(job: Job, names: list[str]) -> str:
    return (
        f"It wrote {some_of(names, MOST_NAMED)} without having what you have there. Your files are "
        f"untouched, and the job's end in .job-{job.record.job_id}. If the script reads or adds to "
        "such a file, submit it again with that as --input. If it only overwrites it, delete yours "
        "and pull again."
    )


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
