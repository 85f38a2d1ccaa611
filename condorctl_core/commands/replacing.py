"""Says which files on the laptop a pulled result may replace."""

import os
from functools import cached_property
from pathlib import Path

from condorctl_core.laptop import system
from condorctl_core.laptop.files import file_digest
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.results import Result
from condorctl_core.node.patterns import ELSEWHERE
from condorctl_core.project.placing import MOST_NAMED, OldFile
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool.context import Context
from condorctl_core.text import some_of


class Replacing:
    def __init__(self, context: Context, job: Job, result: Result) -> None:
        self._context = context
        self._job = job
        self._result = result

    def judge(self, name: str, place: Path) -> OldFile:
        status, submitted = place.lstat(), self._job.record.created
        if status.st_mtime > submitted and not place.is_symlink():
            return OldFile.NEWER if status.st_mtime > self._result.ended else OldFile.RENAMED
        # Only there would a local run have met the file.
        if os.path.realpath(place) != os.path.realpath(Path(self._context.run.folder, name)):
            return OldFile.MOVED
        has_seen_it = f"{self._job.tasks[0].workdir}/{name}" in self._result.traces.changed
        # As an earlier job's result does, which keeps its time from the node.
        has_come_since = (status if place.is_symlink() else system.stat(place)).st_ctime > submitted
        if has_seen_it or has_come_since or name.startswith(f"{ELSEWHERE}/"):
            return OldFile.MOVED
        return OldFile.MOVED if self._was_given(place) else OldFile.UNSEEN

    def _was_given(self, place: Path) -> bool:
        """For a job with no stand-ins, whose result does not tell."""
        return place.is_file() and file_digest(place) in self._given

    @cached_property
    def _given(self) -> set[str]:
        lists = (paths.in_job(self._job.id, name) for name in ("needs", "needed"))
        request = in_workdir(*(words("print_from", "+1", path) for path in lists))
        return set(self._context.access_point.call(request).decode().split())


def explain_unseen(job: Job, names: list[str]) -> str:
    return (
        f"It wrote {some_of(names, MOST_NAMED)} without having what you have there. Your files are "
        f"untouched, and the job's end in .job-{job.record.job_id}. If the script reads or adds to "
        "such a file, submit it again with that as --input. If it only overwrites it, delete yours "
        "and pull again."
    )
