"""What a job's ancestors have left, worked out once for all that descend from them."""

import os
from collections.abc import Iterable, Sequence

from condorctl_core.model.task import Outline, Outlined, StandIn
from condorctl_core.project.layout import Project
from condorctl_core.project.ledger import Ledger, stamp
from condorctl_core.project.lineage import Lineage, Losses, merged
from condorctl_core.project.part import key_of
from condorctl_core.project.scan import UNKNOWN_FILE, UNLISTED, scan
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.storage.pool_storage import PoolStorage

_EMPTY_FILE = StandIn(0)


class Lineages:
    def __init__(
        self, workflow: Workflow, project: Project, storage: PoolStorage, ledger: Ledger
    ) -> None:
        self._workflow = workflow
        self._project = project
        self._storage = storage
        self._ledger = ledger
        self._after: dict[Job, Lineage] = {}
        # Any thread may set it.
        self.is_outdated = False

    def before(self, members: Sequence[Job]) -> Lineage:
        if self.is_outdated:
            self.is_outdated, self._after = False, {}
        found = (one for job in members for one in internals.dag.parents(self._workflow, job))
        parents = [parent for parent in dict.fromkeys(found) if parent not in members]
        # Not by recursion, since a chain may be thousands of jobs long.
        waiting = list(parents)
        while waiting:
            own = internals.dag.parents(self._workflow, job := waiting[-1])
            if unknown := [one for one in own if one not in self._after]:
                waiting += unknown
            elif waiting.pop() not in self._after:
                parts = [self._left_by(job), *(self._after[one] for one in own)]
                self._after[job] = merged(parts, self._project.roots)
        return merged([self._after[parent] for parent in parents], self._project.roots)

    def _left_by(self, job: Job) -> Lineage:
        """Of a job that DAGMan is yet to run, its runner will tell the rest."""
        is_to_come = internals.dag.is_unfinished(self._workflow, job)
        entries: dict[str, Outlined] = {}
        lasting, temporary = [], []
        for file, path in self._products(job):
            if internals.files.is_temporary(self._workflow, file):
                temporary.append(path)
            elif is_to_come or self._storage.stored(file):
                entries |= self._foreseen(job, file, path[1:])
            else:
                lasting.append(path)
        if is_to_come:
            return Lineage((Outline(entries),))
        entry = self._ledger.of(key_of(job.rule.name, dict(job.wildcards.items())))
        entries |= scan(self._project, [*lasting, *entry.side_files, *entry.by_products])
        losses = {path: own for path, own in entry.losses.items() if stamp(path) == own.stamp}
        if losses and self._last_start(job) > entry.noted:
            # It has run again since, with another executor.
            losses = {}
        return Lineage((Outline(entries),), Losses(losses), tuple(temporary))

    def _last_start(self, job: Job) -> float:
        spans = (internals.files.recorded_span(self._workflow, file) for file in job.output)
        return max((start for start, end in spans if end >= start), default=0)

    def _products(self, job: Job) -> Iterable[tuple[str, str]]:
        for file in filter(None, (*job.output, *job.log, job.benchmark)):
            folder, name = os.path.split(self._project.plain(file).rstrip("/"))
            path = os.path.join(os.path.realpath(folder), name)
            is_passing = internals.files.is_flagged(file, "pipe", "service", "nodelocal")
            is_here = internals.storage.is_on_laptop(file) and "/.snakemake/" not in path
            if is_here and not (is_passing or self._project.is_in_place(path)):
                yield file, path

    def _foreseen(self, job: Job, file: str, place: str) -> dict[str, Outlined]:
        is_stored = self._storage.stored(file) is not None
        if not internals.files.is_flagged(file, "directory"):
            is_empty = internals.files.is_flagged(file, "touch") or (
                file in job.log and not is_stored
            )
            return {place: _EMPTY_FILE if is_empty else UNKNOWN_FILE}
        return {place: UNLISTED} if is_stored else {f"{place}/.snakemake_timestamp": _EMPTY_FILE}
