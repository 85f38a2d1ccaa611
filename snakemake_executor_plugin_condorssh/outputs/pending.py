"""Remembers the jobs that were left to the pool, and are not known to have started.

Their old outputs are in place and unmarked, so Snakemake itself would not ask for those again that
were only forced. The next call with this executor does, and so collects their results,
unless the user has removed them before they began.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from condorctl_core.laptop import withdrawn
from condorctl_core.project.records import Records
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.graph.project import RECORDS
from snakemake_executor_plugin_condorssh.internals import Job, Workflow

# For old outputs, in the moments in which a DAG is planned.
HIDING_PLACE = RECORDS / "hidden"


@dataclass(frozen=True)
class _Entry:
    """`output` is the job's first, which Snakemake had `recorded` with that time. The job was first
    submitted at `since`, and waits for the jobs with the keys `parents`. The outputs in `missing`
    did not exist then. If `is_marked`, we have marked it as incomplete. `task` has the name and
    label of the task that it is a part of."""

    output: str
    recorded: float
    since: float
    parents: list[str]
    missing: list[str]
    is_forced: bool
    is_marked: bool
    task: list[str]


class PendingJobs:
    """Of a group, each member counts by itself. An entry ends when any run records its job."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._records = Records(RECORDS.absolute() / "pending-1")
        self._entries: dict[str, _Entry] = {}
        for key, fields in self._records.read():
            if internals.files.recorded_end(workflow, key) == fields["recorded"]:
                self._entries[key] = _Entry(**fields)
            else:
                self._records.write(key, None)
        self._children = defaultdict[str, list[str]](list)
        for key, entry in self._entries.items():
            for parent in entry.parents:
                self._children[parent].append(key)

    def forced_outputs(self) -> list[str]:
        """A file that the user has written meanwhile must not pass for a job's result."""
        return [
            entry.output
            for entry in self._entries.values()
            if entry.is_forced or any(map(os.path.lexists, entry.missing))
        ]

    def unforce_the_withdrawn(self) -> None:
        """With those that wait for them, of which some never had a job."""
        with withdrawn.taken(RECORDS) as tasks:
            keys = [key for key, entry in self._entries.items() if tuple(entry.task) in tasks]
            seen = set(keys)
            while keys:
                key = keys.pop()
                self._write(key, replace(self._entries[key], is_forced=False))
                later = set(self._children.get(key, ())) - seen
                seen |= later
                keys += later

    def add(self, job: Job, task: tuple[str, str], is_forced: bool) -> None:
        if not (key := self._key(job)):
            return
        workflow, earlier = self._workflow, self._entries.get(key)
        parents = internals.dag.parents(workflow, job)
        entry = _Entry(
            str(job.output[0]),
            internals.files.recorded_end(workflow, key),
            earlier.since if earlier else time.time(),
            [self._key(one) for one in parents if internals.dag.is_unfinished(workflow, one)],
            earlier.missing if earlier else [str(one) for one in job.output if _is_missing(one)],
            is_forced or bool(earlier and earlier.is_forced),
            bool(earlier and earlier.is_marked),
            list(task),
        )
        self._write(key, entry)

    def note_mark(self, job: Job) -> None:
        """For one that has been added."""
        key = self._key(job)
        self._write(key, replace(self._entries[key], is_marked=True))

    def force_those_after(self, members: Iterable[Job]) -> None:
        """Once Snakemake has recorded these, it may see no more reason to run those."""
        for member in members:
            for key in self._children.pop(self._key(member), ()):
                if (entry := self._entries.get(key)) and not entry.is_forced:
                    self._write(key, replace(entry, is_forced=True))

    def since(self, job: Job) -> float | None:
        entry = self._entries.get(self._key(job))
        return entry.since if entry else None

    def is_marked(self, job: Job) -> bool:
        entry = self._entries.get(self._key(job))
        return entry is not None and entry.is_marked

    def forget(self, job: Job) -> None:
        if self._entries.pop(key := self._key(job), None):
            self._records.write(key, None)

    def _write(self, key: str, entry: _Entry) -> None:
        if self._entries.get(key) != entry:
            self._entries[key] = entry
            self._records.write(key, asdict(entry))

    def _key(self, job: Job) -> str:
        return internals.files.record_key(self._workflow, job.output[0]) if job.output else ""


def _is_missing(file: str) -> bool:
    return not (internals.storage.storage_object(file) or os.path.lexists(file))
