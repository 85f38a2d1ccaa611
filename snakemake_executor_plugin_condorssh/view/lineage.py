"""What a job's ancestors have left, worked out once for all that descend from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from condorctl_core.model.task import Folder, Outline, Outlined, StandIn
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.paths import Project
from snakemake_executor_plugin_condorssh.pool_storage import PoolStorage
from snakemake_executor_plugin_condorssh.view.ledger import Ledger, Loss, stamp
from snakemake_executor_plugin_condorssh.view.scan import (
    MOST_STAND_INS,
    UNKNOWN_FILE,
    UNLISTED,
    UNLISTED_TOP,
    scan,
)

# A larger outline is passed on as it is, so that descendants share its archive.
_MOST_TO_COPY = 100
_MOST_TEMPORARY = _MOST_UNLISTED = 200
_EMPTY_FILE = StandIn(0)


@dataclass(frozen=True)
class Losses:
    """By paths of the laptop."""

    by_path: Mapping[str, Loss] = field(default_factory=dict)

    @cached_property
    def outline(self) -> Outline:
        kept = ((path, own) for path, own in self.by_path.items() if own.how != "deleted")
        return Outline({path[1:]: _stand_in_for(path, own) for path, own in kept})

    @cached_property
    def deleted(self) -> list[str]:
        return [path[1:] for path, own in self.by_path.items() if own.how == "deleted"]


@dataclass(frozen=True)
class Lineage:
    """The nearest first. `temporary` are outputs that Snakemake may have deleted since."""

    outlines: tuple[Outline, ...] = ()
    losses: Losses = Losses()
    temporary: tuple[str, ...] = ()
    is_cut: bool = False


class Lineages:
    def __init__(
        self, workflow: Workflow, project: Project, storage: PoolStorage, ledger: Ledger
    ) -> None:
        self._workflow = workflow
        self._project = project
        self._storage = storage
        self._ledger = ledger
        self._after: dict[Job, Lineage] = {}

    def before(self, members: Sequence[Job]) -> Lineage:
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
        entry = self._ledger.of(job)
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


def _stand_in_for(path: str, loss: Loss) -> Outlined:
    if loss.how == "folder":
        return Folder()
    return UNLISTED if loss.how == "link" or os.path.isdir(path) else StandIn(loss.size, loss.mode)


def merged(parts: Sequence[Lineage], roots: Sequence[str]) -> Lineage:
    if len(parts) == 1:
        return parts[0]
    distinct = dict.fromkeys(outline for part in parts for outline in part.outlines)
    small: dict[str, Outlined] = {}
    for outline in reversed(distinct):
        small |= outline.entries if len(outline.entries) <= _MOST_TO_COPY else {}
    cut = list(small)[:-MOST_STAND_INS]
    small = dict(list(small.items())[-MOST_STAND_INS:])
    large, room = [], MOST_STAND_INS - len(small)
    for outline in (one for one in distinct if len(one.entries) > _MOST_TO_COPY):
        if len(outline.entries) <= room:
            large.append(outline)
            room -= len(outline.entries)
        else:
            cut += outline.entries
    small |= _unlisted(cut, roots)
    temporary = dict.fromkeys(path for part in parts for path in part.temporary)
    return Lineage(
        (Outline(small), *large) if small else tuple(large),
        _merged_losses(parts),
        tuple(islice(filter(os.path.lexists, temporary), _MOST_TEMPORARY)),
        bool(cut) or any(part.is_cut for part in parts),
    )


def _unlisted(cut: Iterable[str], roots: Sequence[str]) -> dict[str, Outlined]:
    """The folders whose names are not all there, so that listing one is noticed."""
    folders = set(map(os.path.dirname, cut))
    while len(folders) > _MOST_UNLISTED:
        depth = max(folder.count("/") for folder in folders)
        folders = {os.path.dirname(one) if one.count("/") == depth else one for one in folders}
    return {one: UNLISTED_TOP if f"/{one}" in roots else UNLISTED for one in folders if one}


def _merged_losses(parts: Sequence[Lineage]) -> Losses:
    distinct = list({id(one.losses): one.losses for one in parts if one.losses.by_path}.values())
    if len(distinct) <= 1:
        return distinct[0] if distinct else Losses()
    losses: dict[str, Loss] = {}
    for own in distinct:
        losses |= {path: loss for path, loss in own.by_path.items() if path not in losses}
    # Without its entry, a changed file would pass for intact. A new one would only be missing.
    by_weight = sorted(losses.items(), key=lambda item: not item[1].stamp)
    return Losses(dict(by_weight[:MOST_STAND_INS]))
