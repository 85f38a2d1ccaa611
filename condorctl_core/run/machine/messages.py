"""What the caller and the workers tell the machine. A task goes by its number in the run, and a
job by its submission id."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from condorctl_core.model.endings import End
from condorctl_core.model.facts import Facts
from condorctl_core.model.prepared import PreparedJob, PreparedTask, Rebuild
from condorctl_core.model.progress import Progress
from condorctl_core.model.records import JobId, JobRecord, TaskRecord
from condorctl_core.model.results import Made, Position, Report
from condorctl_core.model.reuse import ReuseCheck
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import PoolFile, Task

# From the caller


@dataclass(frozen=True)
class NewTask:
    """`makers` are the tasks whose outputs it needs. If it `awaits_release`, its result stays on
    the access point until the caller has released it. With a `mistake`, it fails at once."""

    number: int
    task: Task
    rebuild: Rebuild | None = None
    makers: Mapping[Task, int] = field(default_factory=dict)
    awaits_release: bool = False
    prepared: PreparedTask | None = None
    mistake: str | None = None


@dataclass(frozen=True)
class Submitted:
    tasks: Sequence[NewTask]


@dataclass(frozen=True)
class Released:
    """With a `cause`, another task is to take this one's place."""

    number: int
    cause: str | None = None
    has_failed: bool = False


@dataclass(frozen=True)
class TakenBack:
    """The tasks of this name whose jobs wait for a node are to fail, for this reason."""

    name: str
    reason: str


@dataclass(frozen=True)
class WindingDown:
    """The caller starts nothing new any more, so what packs hand back is not to run either. Nor
    are the tasks with these `numbers`, unless they have a node."""

    numbers: Collection[int] = ()


@dataclass(frozen=True)
class Cancelled:
    number: int


@dataclass(frozen=True)
class LookBackWanted:
    pass


@dataclass(frozen=True)
class Stopped:
    """The workers are about to stop, so nothing more is started."""


@dataclass(frozen=True)
class RunEnds:
    """The workers have stopped. The run leaves its jobs to the next one, drops those that no task
    has asked for, or removes all. If it then `salvages`, it closes them only after `Salvaged`."""

    how: Literal["leave", "complete", "cancel"]
    salvages: bool = False


@dataclass(frozen=True)
class Salvaged:
    """The caller has recorded the outcomes that came after the jobs were removed."""


# On the way to the queue


@dataclass(frozen=True)
class Ready:
    """`checks` are those of the earlier jobs that it was compared with."""

    number: int
    prepared: PreparedTask
    is_large: bool = False
    checks: Mapping[Position, ReuseCheck] = field(default_factory=dict)


@dataclass(frozen=True)
class Prepared:
    tasks: Sequence[Ready]


@dataclass(frozen=True)
class Unsendable:
    numbers: Sequence[int]
    reason: str


@dataclass(frozen=True)
class NewJob:
    """`tasks` are by their numbers, in the order of `records`, and as they were last rendered."""

    record: JobRecord
    records: list[TaskRecord]
    prepared: PreparedJob
    tasks: Mapping[int, PreparedTask] = field(default_factory=dict)


@dataclass(frozen=True)
class Planned:
    jobs: Sequence[NewJob]


@dataclass(frozen=True)
class Sent:
    """Those that are `resumed` start from a checkpoint."""

    jobs: Sequence[str]
    resumed: Collection[str] = ()


@dataclass(frozen=True)
class NotSent:
    jobs: Sequence[str]
    reason: str


@dataclass(frozen=True)
class InputsChanged:
    jobs: Sequence[str]
    digests: Collection[str]


@dataclass(frozen=True)
class StoreIsFull:
    jobs: Sequence[str]


@dataclass(frozen=True)
class Answered:
    """With no `job_ids`, the batch is not in the queue and never will be. `refusal` then has
    HTCondor's words, or None if the schedd was silent."""

    batch: str
    job_ids: Mapping[str, JobId]
    refusal: str | None = None
    time: float = 0
    pins: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Settled:
    """The answer to a submission that had none on record."""

    batch: str
    job_ids: Mapping[str, JobId]


@dataclass(frozen=True)
class TimeHasPassed:
    pass


# About jobs of earlier runs


@dataclass(frozen=True)
class TakenOver:
    jobs: Sequence[str]


@dataclass(frozen=True)
class LookedBack:
    pass


# On the way back


@dataclass(frozen=True)
class JobNews:
    """All that the log and the queue say of a job. A node of a DAG gets a new id with each try."""

    job: str
    progress: Progress
    job_id: JobId | None
    has_left: bool = False


@dataclass(frozen=True)
class News:
    jobs: Sequence[JobNews]


@dataclass(frozen=True)
class HandedBack:
    """A pack that still runs will never start the tasks after the position `last`."""

    job: str
    last: int


@dataclass(frozen=True)
class Fetched:
    """These tasks' jobs have left the queue. `time` is when the fetching began."""

    reports: Mapping[int, Report]
    time: float


@dataclass(frozen=True)
class Delivered:
    """`end` is the verdict, or else why the result was refused. `files` have their inodes.

    `placed` are outputs that got a user's path on the access point, and `copies` their digests.
    `deleted_temps` are the expendable outputs that were gone.
    """

    number: int
    end: End
    time: float
    files: Mapping[Path, tuple[StoredFile, int]] = field(default_factory=dict)
    made: Mapping[str, Made | PoolFile] = field(default_factory=dict)
    placed: Mapping[str, Facts] = field(default_factory=dict)
    copies: frozenset[str] = frozenset()
    deleted_temps: frozenset[str] = frozenset()
    has_lost_an_output: bool = False
    last_words: str = ""


@dataclass(frozen=True)
class Removed:
    pass


@dataclass(frozen=True)
class Closed:
    jobs: Sequence[str]
    dropped: Collection[str] = ()


@dataclass(frozen=True)
class Failed:
    """A worker cannot go on."""

    error: Exception


Message = (
    (Submitted | Released | TakenBack | WindingDown | Cancelled | LookBackWanted)
    | (Stopped | RunEnds | Salvaged)
    | (Prepared | Unsendable | Planned | Sent | NotSent | InputsChanged | StoreIsFull)
    | (Answered | Settled | TimeHasPassed | TakenOver | LookedBack)
    | (News | HandedBack | Fetched | Delivered | Removed | Closed | Failed)
)
Post = Callable[[Message], None]
