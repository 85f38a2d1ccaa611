"""All that a run knows. Only the machine changes it."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.prepared import PreparedJob, PreparedTask, Rebuild
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import Attempt, RuleRecord, RunRecord, TaskRecord
from condorctl_core.model.results import Made, Report
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import PoolFile, Request, Task

_LARGEST_BATCH = 5000
_REST_FOR_EACH_IDLE_JOB, _LONGEST_REST, _SHORTEST_CLOSING_REST = 0.03, 3.0, 1.0


@dataclass(eq=False)
class TaskState:
    """Follows one task through all its jobs. Its first fields are those of a `NewTask`."""

    number: int
    task: Task
    rebuild: Rebuild | None
    makers: Mapping[Task, "TaskState"]
    awaits_release: bool
    prepared: PreparedTask | None = None

    # The makers that have not ended, and the tasks that wait for this one.
    waits_for: set["TaskState"] = field(default_factory=set)
    followers: list["TaskState"] = field(default_factory=list)
    is_large: bool = False
    attempt: Attempt = field(default_factory=Attempt)
    # Why the checkpoints of earlier jobs will not do, by the jobs' ids.
    differences: Mapping[str, str | None] = field(default_factory=dict)
    changed_inputs: int = 0
    stale: Sequence[StoredFile] = ()
    job: "JobState | None" = None
    record: TaskRecord | None = None
    report: Report | None = None
    is_cancelled: bool = False
    # Once the run winds down, it gets no new job.
    is_dispensable: bool = False
    # Those that its pack has not started. They wait to learn whether this one has ended the run.
    held_up: list["TaskState"] = field(default_factory=list)
    has_ended: bool = False
    made: Mapping[str, Made | PoolFile] = field(default_factory=dict)

    # The outputs that a DAG has deleted.
    deleted_temps: frozenset[str] = frozenset()
    # The task that makes them again, and in that one, this and why its result will not do.
    remake: "TaskState | None" = None
    original: "TaskState | None" = None
    problem: str | None = None

    @property
    def has_started(self) -> bool:
        """Whether its job is on a node, or over."""
        job = self.job
        return job is not None and (job.progress.state is State.RUNNING or job.final is not None)


@dataclass(eq=False)
class JobState(Job):
    # The tasks whose results are still to be fetched, by position.
    waiting: dict[int, TaskState] = field(default_factory=dict)
    # Until it is in the queue.
    prepared: PreparedJob | None = None
    is_sent: bool = False
    is_watched_as_pack: bool = False
    is_start_noted: bool = False
    # When it was over for us. Removing a held job adds events that must not hide the hold.
    final: Progress | None = None
    # Its results stay until the run ends, for tasks that may come.
    is_kept: bool = False
    # The digests of its outputs that have a user's path on the access point by now.
    copies: set[str] = field(default_factory=set)
    # The tasks to close, as soon as the job is this run's.
    unwanted: list[TaskRecord] | None = None
    is_closing: bool = False
    # The tasks that may start once it is gone.
    successors: list[TaskState] = field(default_factory=list)


@dataclass
class RunState:
    run: RunRecord
    config: Config
    tasks: dict[int, TaskState] = field(default_factory=dict)
    # The open ones, by their submission ids.
    jobs: dict[str, JobState] = field(default_factory=dict)

    # What earlier runs have left: all jobs, the open tasks by name and label, and the later jobs
    # of a DAG by their parents' ids. No task is prepared before their state is known.
    earlier: list[JobState] = field(default_factory=list)
    adoptable: dict[tuple[str, str], list[tuple[JobState, TaskRecord]]] = field(
        default_factory=dict
    )
    children: dict[str, list[JobState]] = field(default_factory=dict)
    # The ids of DAGMan's jobs that also have nodes which a run beside this one has taken over.
    shared_dags: set[str] = field(default_factory=set)
    # Released, but a later run would ask for them again; see `closing.release`.
    kept_open: dict[str, tuple[JobState, Sequence[TaskRecord]]] = field(default_factory=dict)
    # What no task has asked for stays, though it shares a job with one that was adopted.
    keeps_unclaimed: bool = False
    is_looking_back: bool = False
    has_looked_back: bool = True
    held_back: list[TaskState] = field(default_factory=list)

    # By the tasks' name and label, oldest first, and the ids of those whose folders are to go.
    kept_folders: dict[tuple[str, str], list[tuple[Job, TaskRecord]]] = field(default_factory=dict)
    dropped: set[str] = field(default_factory=set)

    # Jobs that are sent are put into groups that can share a cluster. One batch is submitted at a
    # time, so the slower the schedd, the larger they get.
    sent: list[JobState] = field(default_factory=list)
    groups: deque[list[JobState]] = field(default_factory=deque)
    batch_size: int = _LARGEST_BATCH
    # How many of its jobs may be in the queue, and those that are.
    most_jobs: int | None = None
    in_queue: set[JobState] = field(default_factory=set)
    batch_count: int = 0
    submitting: str | None = None
    unanswered: dict[str, list[JobState]] = field(default_factory=dict)
    # They wait for room in the queue or the store.
    postponed: list[TaskState] = field(default_factory=list)
    is_waiting_for_the_queue: bool = False

    # By the tasks' name, the memory and disk that one has needed.
    learned: dict[str, Attempt] = field(default_factory=dict)
    rules: dict[str, RuleRecord] = field(default_factory=dict)
    # The names of the rules whose need of more has shown in this run.
    grown_rules: set[str] = field(default_factory=set)
    gpu_jobs: list[tuple[JobState, Request]] = field(default_factory=list)
    streaming: list[JobState] = field(default_factory=list)
    idle: set[JobState] = field(default_factory=set)
    # Copies of users' files on the access point, which would take their space twice.
    copies: set[str] = field(default_factory=set)
    refusals: list[str] = field(default_factory=list)

    error: Exception | None = None
    is_winding_down: bool = False
    is_stopped: bool = False
    ending: str | None = None
    is_salvaging: bool = False

    @property
    def follows_its_jobs(self) -> bool:
        """A command only queues them. It tries nothing again, as the user is there to decide."""
        return self.run.kind == "workflow"

    def removable(self) -> list[JobState]:
        """What a cancel concerns. A DAG goes on: it was detached on purpose."""
        owned = filter(self.owns, self.jobs.values())
        return [job for job in owned if not (job.dagman or job.is_dagman)]

    def fetching_rest(self) -> float:
        """While jobs wait for a slot, a result that is fetched later leaves no slot empty."""
        return min(_LONGEST_REST, _REST_FOR_EACH_IDLE_JOB * len(self.idle))

    def closing_rest(self) -> float:
        return max(self.fetching_rest(), 0 if self.postponed else _SHORTEST_CLOSING_REST)

    def drops(self, task: TaskState) -> bool:
        """Whether the task ends as NOT_STARTED, where it would get a job."""
        return self.is_winding_down and (task.is_dispensable or task.attempt.handed_back > 0)

    def owns(self, job: Job) -> bool:
        return job.record.owner == self.run.id
