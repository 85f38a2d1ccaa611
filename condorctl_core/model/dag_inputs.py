"""Tells whether a DAG's job got the inputs of a task whose inputs have been collected since.

The job's key counts those inputs by their makers. So the task's key is worked out in the same way,
once it is certain that they are still what the makers delivered.
"""

import functools
import posixpath
from collections.abc import Iterable, Mapping

from condorctl_core.model.contents import Contents
from condorctl_core.model.prepared import PreparedTask
from condorctl_core.model.records import AwaitedInput, TaskRecord
from condorctl_core.model.results import Made
from condorctl_core.model.snapshot import Awaited, Entry
from condorctl_core.model.task import Folder, Link, PoolFile, Task, TaskOutput
from condorctl_core.model.task_paths import top_of
from condorctl_core.node.side_files import SideFiles


def note_awaited_inputs(
    record: TaskRecord, prepared: PreparedTask, job_ids: Mapping[Task, str]
) -> None:
    counted = _without(prepared, prepared.task.incidental)
    awaits = {
        path: AwaitedInput(job=job_ids[source.task], key=entry.key, path=entry.path)
        for path, entry in counted.items()
        if isinstance(entry, Awaited)
        and isinstance(source := prepared.task.inputs[path], TaskOutput)
    }
    if any(isinstance(entry, Awaited) for entry in prepared.snapshot.entries.values()):
        record.awaits, record.counted = awaits, list(counted)


def note_delivery(
    takers: Iterable[TaskRecord],
    job_id: str,
    maker: PreparedTask,
    made: Mapping[str, Made | PoolFile],
) -> None:
    """Keep what the job with that id has delivered of the takers' inputs and their side files."""
    contents = Contents({**_without(maker, maker.task.concurrent), **made})
    delivered = functools.cache(contents.fingerprint)
    outputs = {output.path for output in maker.task.outputs}
    side_files, families = SideFiles(outputs), dict[str, list[str]]()
    for path in made:
        if path in outputs or posixpath.dirname(path) not in made:
            for owner in {path, *side_files.owners(path)} & outputs:
                families.setdefault(owner, []).append(path)
    for taker in takers:
        awaits = taker.awaits
        for awaited in awaits.values():
            if awaited["job"] == job_id:
                awaited["contents"] = delivered(awaited["path"])
        taken = {*awaits, *(taker.unkeyed or ())}
        files = (path for output in taken for path in families.get(output, ()))
        taker.received.update({path: delivered(path) for path in files})


class Deliveries:
    """What earlier jobs of the DAG gave to the record's job, held against the task's inputs."""

    def __init__(self, record: TaskRecord, prepared: PreparedTask) -> None:
        self._record = record
        self._awaits = record.awaits
        self._prepared = prepared
        self.are_awaited = record.counted is not None

    @functools.cached_property
    def _contents(self) -> Contents:
        return Contents(_without(self._prepared, self._prepared.task.concurrent))

    def is_intact(self, path: str) -> bool:
        delivered = self._record.received.get(path)
        return delivered is not None and delivered == self._contents.fingerprint(path)

    def accounts_for(self, path: str) -> bool:
        """Whether the job got this input with another, or as it is here."""
        return bool(top_of(path, self._awaits)) or self.is_intact(path)

    def as_awaited(self, counted: Mapping[str, Entry]) -> dict[str, Entry] | None:
        """The entries as they were when the DAG was handed over. None if they differ."""
        contents, earlier = self._contents, set(self._record.counted or ())
        if any(
            contents.fingerprint(path) != awaited.get("contents")
            for path, awaited in self._awaits.items()
        ):
            return None
        for path in counted.keys() - earlier - contents.visited:
            if not isinstance(counted[path], Folder | Link) and not self.is_intact(path):
                return None
        entries = {
            path: entry
            for path, entry in self._prepared.snapshot.entries.items()
            if path in earlier
        }
        return entries | {
            path: Awaited(awaited["key"], awaited["path"]) for path, awaited in self._awaits.items()
        }


def _without(prepared: PreparedTask, paths: frozenset[str]) -> dict[str, Entry]:
    return {path: entry for path, entry in prepared.snapshot.entries.items() if path not in paths}
