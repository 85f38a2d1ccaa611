"""A task whose files have been read, and a job that is ready to be sent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.results import Made
from condorctl_core.model.snapshot import Snapshot, StoredFile
from condorctl_core.model.task import PoolFile, Request, Task


class FileState(NamedTuple):
    size: int
    changed: float


Rebuild = Callable[[Request], Task]


@dataclass(frozen=True)
class PreparedTask:
    """`snapshot` has the task as it is sent now, which may be with a larger request.

    `image_version` is the registry's digest for its image's tag, if that is known.
    """

    task: Task
    snapshot: Snapshot
    key: str
    outside: Mapping[str, FileState] = field(default_factory=dict)
    image_version: str = ""

    def with_at_least(
        self, memory_mb: int, disk_mb: int, rebuild: Rebuild | None
    ) -> "PreparedTask":
        """It keeps its files, but is rendered again, since its commands may name the sizes."""
        request = self.snapshot.task.request
        larger = replace(
            request,
            memory_mb=max(request.memory_mb or 0, memory_mb) or None,
            disk_mb=max(request.disk_mb or 0, disk_mb) or None,
        )
        if larger == request:
            return self
        task = rebuild(larger) if rebuild else self.task
        return replace(self, snapshot=self.snapshot.for_rebuilt(replace(task, request=larger)))


@dataclass(frozen=True)
class Maker:
    """A task whose outputs another needs: what it has `made` or, in a DAG, its `key`.

    `problem` says why they may not be used.
    """

    made: Mapping[str, Made | PoolFile] = field(default_factory=dict)
    key: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Submission:
    """One job. The request has its memory and disk filled in, and `files` start at its folder.

    `returns` come back to that folder besides the result. It goes `on_undescribed_cards` if its
    software suits only GPUs that their nodes have no ad for.
    """

    id: str
    name: str
    request: Request
    files: tuple[str, ...]
    image: str | None = None
    checkpoint_exit_code: int | None = None
    pin: str | None = None
    avoid: tuple[str, ...] = ()
    has_tried_all_nodes: bool = False
    may_join_pack: bool = False
    stream: bool = False
    returns: tuple[str, ...] = ()
    on_undescribed_cards: bool = False


@dataclass(frozen=True)
class Predecessor:
    """The task's earlier job, which may have a checkpoint. `difference` says why that won't do.

    Only if the new job `is_retry` does it get what a failed command has left besides.
    """

    job: JobRecord
    task: TaskRecord
    difference: str | None = None
    is_retry: bool = True

    @property
    def resumed(self) -> int:
        return self.job.resumed_at_start + self.job.resumed


@dataclass
class PreparedJob:
    """`pool_paths` and the `folder_` fields go into the job's folder, and `needs` into the store.
    `preparations` then run on the access point. `direct_bytes` are not staged, and `staged` names
    the staged copies of users' paths. A job that `repeats` another starts from its folder."""

    submission: Submission
    needs: dict[str, StoredFile]
    folder_files: dict[str, bytes]
    pool_paths: dict[str, str]
    preparations: list[str] = field(default_factory=list)
    direct_bytes: int = 0
    least_disk_mb: int = 0
    staged: list[str] = field(default_factory=list)
    repeats: JobRecord | None = None
    predecessor: Predecessor | None = None
    folder_links: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.submission.id
