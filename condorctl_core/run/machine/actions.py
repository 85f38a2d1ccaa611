"""What the machine asks for. Each names the message that answers it.

Whatever goes to a worker is a copy, or is never changed again.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from condorctl_core.condor.balancer import PlacedJob
from condorctl_core.model.endings import End
from condorctl_core.model.job import Job
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.prepared import Maker, Predecessor, PreparedJob, PreparedTask, Rebuild
from condorctl_core.model.records import Attempt, JobChange, JobRecord, Record, TaskRecord
from condorctl_core.model.results import Position, Report
from condorctl_core.model.snapshot import Snapshot, StoredFile
from condorctl_core.model.task import Task

# For the journal


@dataclass(frozen=True)
class Save:
    """These are on disk before any later action begins."""

    records: Sequence[Record]


@dataclass(frozen=True)
class TakeOver:
    """As SaveUnlessTaken, for jobs that are to become this run's. TakenOver."""

    changes: Sequence[JobChange]


@dataclass(frozen=True)
class SaveUnlessTaken:
    """Save each, if the journal still has its job's owner. That may be another run."""

    changes: Sequence[JobChange]


# For the caller


@dataclass(frozen=True)
class Resolve:
    number: int
    outcome: Outcome
    files: Mapping[Path, tuple[StoredFile, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class GiveUp:
    """Every task that has no outcome gets this error."""

    error: Exception


@dataclass(frozen=True)
class EndLookBack:
    pass


@dataclass(frozen=True)
class Say:
    """Of the warnings with one `topic`, only the first is shown."""

    text: str
    level: Literal["warning", "remark", "detail"] = "warning"
    topic: Hashable = None


# For the workers


@dataclass(frozen=True)
class ToPrepare:
    """`earlier` are the jobs to compare it with, and `stale` the files that have changed."""

    number: int
    task: Task
    makers: Mapping[Task, Maker]
    earlier: Sequence[tuple[JobRecord, TaskRecord]]
    stale: Sequence[StoredFile]


@dataclass(frozen=True)
class Prepare:
    """Build the software and read the files. Prepared, or Unsendable."""

    tasks: Sequence[ToPrepare]


@dataclass(frozen=True)
class ToPlan:
    number: int
    prepared: PreparedTask
    attempt: Attempt
    rebuild: Rebuild | None
    predecessor: Predecessor | None = None

    @property
    def is_rendered_again(self) -> bool:
        return bool(self.rebuild and (self.attempt.memory_mb or self.attempt.disk_mb))


@dataclass(frozen=True)
class Plan:
    """Drop the damaged `suspects` from the store, and make jobs. Planned, or Unsendable."""

    tasks: Sequence[ToPlan]
    suspects: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Send:
    """Write the job folders, and upload. Sent, NotSent, InputsChanged or StoreIsFull."""

    jobs: Sequence[PreparedJob]
    is_large: bool
    may_exceed_the_limit: bool = False


@dataclass(frozen=True)
class Queue:
    """`placed` and `finished` are the run's other GPU jobs, for the balancer. Answered."""

    batch: str
    records: Sequence[JobRecord]
    jobs: Sequence[PreparedJob]
    placed: Sequence[PlacedJob]
    finished: Sequence[str]


@dataclass(frozen=True)
class Settle:
    """Learn whether it was submitted, and make sure that otherwise it never will be. Settled."""

    batch: str
    records: Sequence[JobRecord]


@dataclass(frozen=True)
class Wake:
    """TimeHasPassed."""

    seconds: float


@dataclass(frozen=True)
class LookBack:
    """News, and then LookedBack."""

    jobs: Sequence[Job]


@dataclass(frozen=True)
class Watch:
    """News of these, and of those that were looked back at."""

    jobs: Sequence[Job]


@dataclass(frozen=True)
class WatchPack:
    """It has started, and is past its time after `seconds`. Perhaps HandedBack."""

    job: str
    job_id: str
    seconds: int


@dataclass(frozen=True)
class Forget:
    jobs: Sequence[Job]


@dataclass(frozen=True)
class ToFetch:
    number: int
    name: str
    job: Job
    position: int
    is_packed: bool


@dataclass(frozen=True)
class Fetch:
    """Take the jobs out of the queue, and read the results and streams. Fetched."""

    tasks: Sequence[ToFetch]


@dataclass(frozen=True)
class ToDeliver:
    """`where` has the node and the job, for a message. The `expendable` outputs may be gone."""

    number: int
    position: Position
    snapshot: Snapshot
    report: Report
    end: End
    where: str
    expendable: Sequence[str] = ()
    stages_begun: int = 0

    @property
    def size(self) -> int:
        return sum(file.size for file in self.report.result.stored_files())


@dataclass(frozen=True)
class NoteStart:
    """Tell the caller how many stages a node is known to have begun, by the tasks' numbers."""

    stages: Mapping[int, int]


@dataclass(frozen=True)
class Deliver:
    """Do as for NoteStart, and then put the files in place. Delivered, for each."""

    tasks: Sequence[ToDeliver]


@dataclass(frozen=True)
class Remove:
    """Take the jobs out of the queue, and if `by_tag`, all that the run has submitted. Removed.

    `saving` are those of the latter that may have a checkpoint. The results of `packs` are wanted.
    """

    jobs: Sequence[Job]
    by_tag: bool
    saving: Sequence[Job] = ()
    packs: Sequence[Job] = ()


@dataclass(frozen=True)
class Close:
    """Take the jobs out of the queue, and delete their folders and `copies`. Closed.

    It `is_urgent` if a task waits for that. The jobs in `kept` keep a cut-down folder, and those
    of the earlier jobs in `dropped` go.
    """

    jobs: Sequence[Job]
    copies: frozenset[str] = frozenset()
    is_urgent: bool = False
    kept: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()


# Not asked for once the run has stopped or failed, but for Collect while it salvages.
Collect = NoteStart | Fetch | Deliver
Work = Prepare | Plan | Send | Queue | Wake | LookBack | Watch | WatchPack | Collect
Action = (Save | TakeOver | SaveUnlessTaken | Resolve | GiveUp | EndLookBack | Say) | (
    Work | Settle | Forget | Remove | Close
)
Actions = Iterator[Action]
