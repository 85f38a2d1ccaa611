"""`clean` for calls: deletes the arguments and variables of those that nobody can ask for."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from condorctl_core.commands.cleaning import Heap
from condorctl_core.functions import saved
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model.records import RunRecord
from condorctl_core.node.files import walk
from condorctl_core.project.delivery import delete_download
from condorctl_core.text import counted, printable


def clean(journal: Journal, runs: list[RunRecord], dry_run: bool) -> tuple[Heap, list[str]]:
    """Also gives words for what it keeps. `runs` were read before the pool's were cleaned."""
    runs = [run for run in runs if run.project.startswith(saved.PROJECT)]
    needless, kept, labels = list(_pieces_of_ended(runs)), [], _labels_with_jobs(journal)
    for folder in sorted(saved.top_folder().glob("*/")):
        # An executor may be at work there, or a later release has written it.
        with suppress(OSError, ValueError, TypeError):
            leftovers = saved.leftovers_in(folder, labels[folder])
            needless += leftovers.needless
            if leftovers.unfetched:
                kept.append(_about_unfetched(leftovers, folder))
    size = sum(status.st_size for path in needless for _, status in walk(str(path)))
    if not dry_run:
        for path in needless:
            delete_download(path)
    return Heap("arguments of Python calls", len(needless), size), kept


def _pieces_of_ended(runs: list[RunRecord]) -> Iterator[Path]:
    """A script that is killed leaves its large arguments, and its copies of files."""
    for run in runs:
        folder = cache_folder() / "runs" / "calls" / run.goal / "pieces"
        if folder.exists() and not is_alive(run.id):
            yield folder


def _labels_with_jobs(journal: Journal) -> defaultdict[Path, set[str]]:
    """A job may yet bring a result, or has left a checkpoint."""
    labels = defaultdict[Path, set[str]](set)
    for run in journal.runs():
        if not run.project.startswith(saved.PROJECT):
            continue
        for job in journal.jobs_owned_by(run.id):
            for task in journal.tasks_of(job.id):
                if task.is_open or task.has_remains:
                    folder = saved.folder_of(run.project.removeprefix(saved.PROJECT), task.name)
                    labels[folder].add(task.label)
    return labels


def _about_unfetched(leftovers: saved.Leftovers, folder: Path) -> str:
    name, place = leftovers.header.get("name", "NAME"), leftovers.header.get("folder", "its folder")
    return printable(
        f"Kept {counted(leftovers.unfetched, 'result')} that no script has fetched, with the "
        f"arguments and variables. Use `CondorExecutor.load({name!r})` in {place}, or delete "
        f"{folder}."
    )
