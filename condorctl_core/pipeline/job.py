"""A task in flight, and the job that attempts it."""

import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

from condorctl_core.files.outside import State
from condorctl_core.files.results import Made
from condorctl_core.files.snapshot import Snapshot
from condorctl_core.model.paths import event_log
from condorctl_core.model.progress import Progress
from condorctl_core.model.records import Attempt, JobRecord, TaskRecord
from condorctl_core.outcome import Outcome
from condorctl_core.task import PoolFile, Request, Task

Rebuild = Callable[[Request], Task]


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False)
class Ticket:
    """Follows one task through all its jobs. `snapshot` has it as it is sent now."""

    task: Task
    rebuild: Rebuild | None = None
    future: Future[Outcome] = field(default_factory=Future)
    attempt: Attempt = field(default_factory=Attempt)
    snapshot: Snapshot | None = None
    key: str = ""
    outside: Mapping[str, State] = field(default_factory=dict)
    changed_inputs: int = 0
    made: Mapping[str, Made | PoolFile] = field(default_factory=dict)
    job: "Job | None" = None
    record: TaskRecord | None = None

    @property
    def current(self) -> Snapshot:
        assert self.snapshot, "the ticket has not been prepared"
        return self.snapshot

    def attach(self, job: "Job", record: TaskRecord) -> None:
        self.job, self.record = job, record


@dataclass(eq=False)
class Job:
    """`waiting` has the tickets whose results are still to be collected, by position.

    `final` is the progress at the moment when the job was over for us. Removing a held job adds
    events that must not hide the hold.
    """

    record: JobRecord
    tasks: list[TaskRecord]
    waiting: dict[int, Ticket] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    final: Progress | None = None
    left_the_queue: bool = False
    # Its results stay until the run ends, for tasks that may come.
    is_kept: bool = False
    # The digests of its outputs that have a user's path on the access point by now.
    placed: set[str] = field(default_factory=set)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def shown_id(self) -> str:
        """Follows the word "job". A node has no id before DAGMan submits it."""
        return str(self.record.job_id or "of the DAG")

    @property
    def log(self) -> str:
        return self.record.log or event_log(self.record.run)

    @property
    def dagman(self) -> str | None:
        """For a node of a DAG, the submission id of DAGMan's own job."""
        return self.record.dagman

    @property
    def is_dagman(self) -> bool:
        return self.record.is_dagman

    @property
    def was_submitted(self) -> bool:
        """A node has no job id before DAGMan gets to it, and a new one with each retry."""
        return self.record.job_id is not None or self.dagman is not None

    @property
    def is_queued(self) -> bool:
        return self.was_submitted and not (self.left_the_queue or self.progress.state.is_final)


def how_to_release(job: Job) -> str:
    if job.record.is_late and not job.dagman:
        # Releasing single jobs would leave their cluster paused.
        return f"`condor_release {job.record.cluster}` on the access point releases its cluster."
    # A DAG's run id includes DAGMan's own job.
    name = job.record.run if job.dagman else job.record.job_id
    return f"`condorctl-core release {name}` releases it."
