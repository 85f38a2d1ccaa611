"""Deletes what nothing needs. On the pool, folders go only if this machine's journal names them."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.commands.listing import is_dealt_with
from condorctl_core.commands.lookup import is_on_pool, load_jobs
from condorctl_core.commands.tracking import Tracker
from condorctl_core.commands.tries import tries_of
from condorctl_core.condor.schedd import Schedd
from condorctl_core.condor.submit import RUN_ATTRIBUTE
from condorctl_core.errors import NoRoomError, ScheddUnavailableError, TaskError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobChange, JobRecord, RunRecord
from condorctl_core.node.files import walk
from condorctl_core.project import kept_files
from condorctl_core.project.delivery import SCRATCH, delete_download, parts_of_download
from condorctl_core.remote import partial_transfers
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.store import Store
from condorctl_core.run.job_reader import context_of
from condorctl_core.run.pool.checkpoints import with_checkpoints
from condorctl_core.run.space import LEFT_BY_CLEAN
from condorctl_core.software.builds import cache_limit
from condorctl_core.units import MB

_DAY = 24 * 3600
_CACHE_SECONDS = 30 * _DAY
_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Heap:
    """Things of one kind that were deleted, or would be."""

    kind: str
    count: int
    size: int = 0


class Cleaner:
    """The jobs `uncollected` and `queued` keep their files, `saved` ones for their checkpoints,
    and `failed_rows` for `resubmit`. `recent_bytes` may belong to a transfer under way.

    With `only`, it deletes nothing but what belongs to these jobs.
    """

    def __init__(
        self,
        access_point: AccessPoint,
        journal: Journal,
        dry_run: bool,
        only: Collection[JobRecord] | None = None,
    ) -> None:
        self._only = None if only is None else {record.id: record for record in only}
        self._access_point = access_point
        self._ask = access_point.ask_about
        self._journal = journal
        self._dry_run = dry_run
        self._heaps: dict[str, Heap] = {}
        self._runs = journal.runs()
        self._live = {run.id: run.started for run in self._runs if is_alive(run.id)}
        self.uncollected: list[Job] = []
        self.queued: list[Job] = []
        self.saved: list[Job] = []
        self.failed_rows: list[Job] = []
        self.recent_bytes = 0
        # By the folders with jobs' undeclared files.
        self.kept_bytes = Counter[Path]()
        self.is_still_full = False

    def clean(self) -> list[Heap]:
        if self._only is not None:
            self._clean_named(self._only.values())
            return list(self._heaps.values())
        # A run that lives may use whatever was fresh when it began.
        cutoff = min([time.time(), *self._live.values()]) - _CACHE_SECONDS
        self._clean_cache(cutoff)
        self._clean_kept_files(cutoff)
        if not self._dry_run:
            # The journal is about to be written, and these may have filled its disk.
            self._clean_downloads(set())
        try:
            self._clean_pool()
        except NoRoomError:
            self.is_still_full = True
        with closing(DigestCache()) as digests:
            self._count("digests of vanished files", digests.drop_vanished(self._dry_run))
        return list(self._heaps.values())

    def _clean_pool(self) -> None:
        on_pool = (run for run in self._runs if is_on_pool(run, self._access_point.config))
        runs = [run for run in on_pool if run.id not in self._live]
        gone: set[str] = set()
        # Settling a submission that was cut off takes a little room, so those runs come last.
        unsettled = [run for run in runs if self._is_unsettled(run)]
        for run in (run for run in runs if run not in unsettled):
            gone |= self._clean_jobs(run)
        if unsettled and not self._dry_run:
            self._clean_store(gone)
        for run in unsettled:
            gone |= self._clean_jobs(run)
        gone |= self._clean_kept_folders(runs, gone)
        self._clean_store(gone)
        self._clean_downloads(gone)
        self._clean_runs(runs, gone)

    def _clean_named(self, records: Collection[JobRecord]) -> None:
        owners = {record.owner for record in records}
        if owners & self._live.keys():
            raise TaskError("The run of these jobs is still going. Clean them when it has ended.")
        runs = [run for run in self._runs if run.id in owners]
        their_files = {*self._ask("print_needs", (record.id for record in records)).split()}
        gone = {job for run in runs for job in self._clean_jobs(run)}
        gone |= self._clean_kept_folders(runs, gone)
        self._clean_store(gone, their_files)
        sweeps = set(map(_sweep_of, runs))
        related = (
            run for run in self._runs if _sweep_of(run) in sweeps and run.id not in self._live
        )
        # Kept folders that were not named need their run too.
        folders = {*_ID.findall(self._ask("ls", [paths.JOBS]))} - gone
        jobs_of = self._journal.jobs_owned_by
        idle = [run for run in related if folders.isdisjoint(job.id for job in jobs_of(run.id))]
        self._clean_runs(idle, gone)

    def _is_named(self, job_id: str) -> bool:
        return self._only is None or job_id in self._only

    def _clean_runs(self, runs: list[RunRecord], gone: set[str]) -> None:
        """A sweep's records stay together, so that its first id goes on naming every row."""
        left = [job for job in self._journal.find(JobRecord, is_open=True) if job.id not in gone]
        left += (job.record for job in self.saved)
        in_use = {run_id for record in left for run_id in (record.run, record.owner)}
        sweeps = {_sweep_of(run) for run in self._runs if run.id in in_use or run.id in self._live}
        runs = [run for run in runs if _sweep_of(run) not in sweeps]
        for run in runs:
            self._clean_packs(run, gone)
        self._delete("run folders", [paths.run_folder(run.id) for run in runs])
        if not self._dry_run:
            for run in runs:
                self._journal.delete_run(run.id)
        self._count("records of runs", len(runs))

    def _clean_packs(self, run: RunRecord, gone: set[str]) -> None:
        """A sweep's DAGMan deletes them, but it outlasts the rows by some seconds."""
        records = self._journal.jobs_submitted_by(run.id) if run.description else []
        if not (packs := {record.pack for record in records if record.pack}):
            return
        schedd, of_the_run = (
            Schedd(self._access_point, run.schedd),
            f'{RUN_ATTRIBUTE} == "{run.id}"',
        )
        with suppress(ScheddUnavailableError):
            if not self._dry_run and schedd.queue(of_the_run, ()):
                schedd.remove(of_the_run)
                schedd.await_departure(of_the_run, seconds=30)
        their_files = {*self._ask("print_needs", packs).split()}
        self._delete("job folders", list(map(paths.job_folder, packs)))
        if their_files:
            self._clean_store(gone | packs, their_files)

    def _is_unsettled(self, run: RunRecord) -> bool:
        records = self._journal.open_jobs_of(run.id)
        return any(record.batch and record.job_id is None for record in records)

    def _count(self, kind: str, count: int, size: int = 0) -> None:
        earlier = self._heaps.get(kind, Heap(kind, 0))
        self._heaps[kind] = Heap(kind, earlier.count + count, earlier.size + size)

    def _clean_jobs(self, run: RunRecord) -> set[str]:
        """Gives the ids of the jobs whose folders go."""
        if not (unwanted := self._unwanted_jobs(run)):
            return set()
        jobs = self._give_up(self._spare_checkpoints(unwanted))
        packs = _ID.findall(self._ask("job_packs", (job.id for job in jobs if job.is_dagman)))
        self._delete(
            "job folders", list(map(paths.job_folder, [*packs, *(job.id for job in jobs)]))
        )
        self._close(jobs)
        return {job.id for job in jobs}

    def _clean_kept_folders(self, runs: list[RunRecord], gone: set[str]) -> set[str]:
        """The folders of closed jobs. A crash may have left one that no task has a use for."""
        owners, journal = {run.id for run in runs}, self._journal
        names = {*_ID.findall(self._ask("ls", [paths.JOBS]))} - gone
        names = set(filter(self._is_named, names))
        records = journal.closed_jobs(names)
        jobs = load_jobs(journal, (record for record in records if record.owner in owners))
        jobs = self._spare_checkpoints(jobs)
        if not self._dry_run:
            journal.save(replace(task, has_remains=False) for job in jobs for task in job.tasks)
        self._delete("job folders", [paths.job_folder(job.id) for job in jobs])
        return {job.id for job in jobs}

    def _spare_checkpoints(self, jobs: list[Job]) -> list[Job]:
        """Notes those whose checkpoint the user has neither got nor given up."""
        wanted = [
            job
            for job in jobs
            if any(task.is_open or task.has_remains for task in job.tasks)
            and not (job.record.is_collected or job.record.is_discarded)
            and job.record.checkpoints
            and not self._is_superseded(job.record)
        ]
        names = with_checkpoints(self._access_point, wanted)
        self.saved += (job for job in jobs if job.id in names)
        return [job for job in jobs if job.id not in names]

    def _is_superseded(self, record: JobRecord) -> bool:
        """Whether a later try has its checkpoint, or has done without."""
        if not (record.replaced_by and (run := self._journal.run(record.owner))):
            return False
        [[_, *later]] = tries_of(self._journal, run, [record])
        is_over = not later or later[-1].exit_code == 0 or later[-1].is_discarded
        return is_over or bool(later[0].resumed_at_start)

    def _unwanted_jobs(self, run: RunRecord) -> list[Job]:
        records = self._journal.open_jobs_of(run.id)
        records = [record for record in records if self._is_named(record.id)]
        if not records:
            return []
        with context_of(self._access_point, run) as context:
            tracker = Tracker(context, load_jobs(self._journal, records))
            tracker.reader.look()
        jobs = [job for job in tracker.all_jobs if job.record.owner == run.id]
        jobs = [job for job in jobs if self._is_named(job.id)]
        unwanted: list[Job] = []
        for job in jobs:
            is_wanted = job.was_submitted and any(task.is_open for task in job.tasks)
            if job.is_queued:
                if job.record.job_id:
                    self.queued.append(job)
            elif is_wanted and not is_dealt_with(job):
                self.uncollected.append(job)
            elif is_wanted and self._only is None and _awaits_another_try(run, job):
                self.failed_rows.append(job)
            else:
                unwanted.append(job)
        return unwanted

    def _give_up(self, jobs: list[Job]) -> list[Job]:
        """Close the jobs' tasks, unless a new run has adopted them meanwhile."""
        if self._dry_run:
            return jobs
        closed = self._journal.save_unless_taken(
            JobChange(job.id, job.record.owner, replace(task, is_open=False))
            for job in jobs
            for task in job.tasks
        )
        return [job for job in jobs if job.id in closed]

    def _close(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.record.is_open = False
            job.record.state = job.record.state or job.progress.state.value
        if not self._dry_run:
            self._journal.save(job.record for job in jobs)

    def _delete(self, kind: str, folders: Sequence[str]) -> None:
        sizes = [int(line.split()[0]) for line in self._ask("print_sizes", folders).splitlines()]
        if not self._dry_run:
            self._ask("rm", folders, "-rf", "--")
        self._count(kind, len(sizes), 1024 * sum(sizes))

    def _clean_store(self, gone: set[str], only: set[str] | None = None) -> None:
        store = Store(self._access_point)
        # Listed before the needs are read, since a job writes its needs before it uploads.
        found = list(partial_transfers.on_access_point(self._access_point))
        holdings, needed = store.holdings()
        if self._dry_run and gone:
            jobs = {*_ID.findall(self._ask("ls", [paths.JOBS]))} - gone
            needed = {*self._ask("print_needs", jobs).split()}
        if only is not None:
            found, holdings = [], [holding for holding in holdings if holding.digest in only]
        found = [transfer for transfer in found if transfer.digest not in needed]
        stale = [transfer for transfer in found if not transfer.may_be_in_use(bool(self._live))]
        unused = [holding for holding in holdings if holding.digest not in needed]
        if not self._dry_run:
            self._ask("delete_partial_transfers", (transfer.path for transfer in stale))
            store.drop({holding.digest for holding in unused})
        self._count("store files", len(unused), sum(holding.size for holding in unused))
        self._count("unfinished uploads", len(stale), sum(transfer.size for transfer in stale))
        self.recent_bytes += sum(transfer.size for transfer in {*found} - {*stale})

    def _clean_downloads(self, gone: set[str]) -> None:
        folders = {cache_folder() / "runs", *(Path(run.files) for run in self._runs if run.files)}
        for folder in {os.path.realpath(folder) for folder in folders}:
            for job, path in partial_transfers.downloads(Path(folder, SCRATCH)):
                tree = [status for part in parts_of_download(path) for status in _statuses(part)]
                if job and (record := self._journal.job(job)):
                    is_unwanted = job in gone or not record.is_open
                else:
                    is_unwanted = time.time() - _last_change(tree) > partial_transfers.REST_SECONDS
                if is_unwanted:
                    self._count("unfinished downloads", 1, sum(status.st_size for status in tree))
                if is_unwanted and not self._dry_run:
                    delete_download(path)

    def _clean_kept_files(self, cutoff: float) -> None:
        """These are the only copies, so recent ones stay."""
        for top in {Path(run.files, kept_files.FOLDER) for run in self._runs if run.files}:
            for folder in top.glob("*"):
                tree = _statuses(folder)
                sizes = [status.st_size for status in tree if stat.S_ISREG(status.st_mode)]
                if _last_change(tree) >= cutoff:
                    self.kept_bytes[top] += sum(sizes)
                    continue
                self._count("undeclared files", len(sizes), sum(sizes))
                if not self._dry_run:
                    delete_download(folder)

    def _clean_cache(self, cutoff: float) -> None:
        kinds = {
            "cached logs and downloads": "runs/*/*",
            "software builds": "software/*",
            "conda packages": "downloads/conda/*",
            "compiled Python packages": "downloads/wheels/*",
        }
        gone: set[Path] = set()
        for kind, pattern in kinds.items():
            trees = {path: _statuses(path) for path in cache_folder().glob(pattern)}
            old = [path for path, tree in trees.items() if _last_change(tree) < cutoff]
            self._count(kind, len(old), sum(s.st_size for path in old for s in trees[path]))
            if not self._dry_run:
                for path in old:
                    delete_download(path)
            gone.update(old)
        entries = [entry for entry in cache_limit.list_entries() if entry.path not in gone]
        limit = int(LEFT_BY_CLEAN * self._access_point.config.cache_limit * MB)
        for entry in cache_limit.trim(entries, limit, self._dry_run):
            is_build = entry.path.parent.name == "software"
            self._count("software builds" if is_build else "software downloads", 1, entry.size)


def _awaits_another_try(run: RunRecord, job: Job) -> bool:
    """`run` pulls a sweep's failed rows too, which does not mean that the user gives them up."""
    is_row = bool(run.description and job.tasks[0].label)
    has_failed = job.progress.state is State.EXITED and job.progress.exit_code != 0
    return is_row and has_failed and not (job.record.replaced_by or job.record.is_discarded)


def _sweep_of(run: RunRecord) -> str:
    return run.repeats or run.id


def _last_change(tree: list[os.stat_result]) -> float:
    return max((status.st_mtime for status in tree), default=time.time())


def _statuses(top: Path) -> list[os.stat_result]:
    return [status for _, status in walk(str(top))]
