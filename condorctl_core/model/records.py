"""What the journal keeps of runs, jobs and tasks. The names of the fields are a stored format."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

from condorctl_core.text import titled

Ad = dict[str, Any]
# What a record keeps of a job that has ended, so that its log need not be read again.
ENDING_KEYS = ("node", "exit_code", "signal", "reason", "moments", "usage", "evicted", "resumed")
# In front of an output or log that is on the access point.
POOL_SCHEME = "condorssh://"


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def of(cls, ad: Ad) -> "JobId":
        return cls(ad["ClusterId"], ad["ProcId"])


@dataclass(frozen=True)
class Attempt:
    """What earlier jobs of a task have taught. `cause` is why the last one was replaced."""

    memory_mb: int = 0
    disk_mb: int = 0
    avoid: tuple[str, ...] = ()
    node_failures: int = 0
    is_alone: bool = False
    # How often a pack has handed it back, unstarted.
    handed_back: int = 0
    cause: str | None = None


class AwaitedInput(TypedDict):
    """The job, key and output of its maker, and once that is collected, what it delivered."""

    job: str
    key: str
    path: str
    contents: NotRequired[str | None]


@dataclass
class RunRecord:
    """A run of `kind` "workflow" can be adopted by a later run of the same pool and project.

    The other kinds are "command" and, for a user's own submit file, "existing".
    """

    id: str
    kind: str
    pool: str
    schedd: str
    project: str
    goal: str
    started: float
    ended: float | None = None
    # The keys of the config that lead to the pool.
    connection: dict[str, Any] = field(default_factory=dict)
    # On the laptop: the working folder, and the one for streams and downloads.
    folder: str = ""
    files: str = ""
    # On the access point, the folder of a user's own submit file.
    submit_folder: str = ""
    traffic: dict[str, int] = field(default_factory=dict)
    # It failed, or was interrupted.
    was_cut_short: bool = False
    # Of a command: the digest of what was typed, and for `resubmit` the run of the first tries.
    description: str = ""
    repeats: str = ""
    # Of a sweep: the size of its packs, if the user has chosen that.
    pack: int = 0


@dataclass(slots=True)
class JobRecord:
    """`run` submitted the job and has its events; `owner` looks after it now.

    A job is open while it may be in the queue or has a folder on the access point.
    """

    id: str
    run: str
    owner: str
    # The folder of its submission, and its place in that. They are saved before it is made.
    batch: str = ""
    cluster: int | None = None
    proc: int | None = None
    is_open: bool = True
    row: int = 0
    created: float = 0
    queued: float | None = None
    # Once another run has seen it, the goal of the run that last wanted it.
    goal: str | None = None

    # What it asked for. `granted` has "memory" and "disk" in MB.
    granted: dict[str, int] = field(default_factory=dict)
    cpus: int = 0
    gpus: int = 0
    runtime: int | None = None
    checkpoints: bool = False
    checkpoint_code: int | None = None
    pin: str | None = None
    auto_retry: bool = False
    # With late materialization, it is not in the queue before its turn.
    is_late: bool = False
    # The names of its copies in the staging folder.
    staged: list[str] = field(default_factory=list)
    # The job whose checkpoint it was to start from, and how many starts from one that makes.
    predecessor: str | None = None
    resumed_at_start: int = 0
    # For a debug job, the job that it copies.
    visits: str | None = None

    # In a DAG. `dagman` and `parents` are submission ids.
    is_dagman: bool = False
    dagman: str | None = None
    parents: list[str] = field(default_factory=list)
    log: str | None = None

    # For a row of a sweep: the pack that may have the first try at its task.
    pack: str = ""
    place_in_pack: int = 0

    # From a user's own submit file, with the attributes that name its files.
    is_foreign: bool = False
    files: Ad = field(default_factory=dict)

    # How it ended, as in its `Progress`.
    state: str | None = None
    node: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: str = ""
    moments: dict[str, float] = field(default_factory=dict)
    usage: dict[str, float] = field(default_factory=dict)
    evicted: int = 0
    resumed: int = 0

    # What the user has done with a command's job.
    is_collected: bool = False
    is_discarded: bool = False
    replaced_by: str | None = None

    @property
    def job_id(self) -> JobId | None:
        return None if self.cluster is None or self.proc is None else JobId(self.cluster, self.proc)


@dataclass(slots=True)
class TaskRecord:
    """One task in one job. It is open until its result has been used or given up."""

    job: str
    position: int
    key: str
    name: str
    label: str
    is_open: bool = True
    attempt: Attempt = field(default_factory=Attempt)
    workdir: str = ""
    # Where some of its outputs go, and its logs by their paths in the task.
    outputs: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    has_stand_ins: bool = False
    # In a sweep, whose `label` is the row's number.
    parameters: dict[str, str] = field(default_factory=dict)

    # What it was given besides what its key counts. Without `unkeyed`, no run adopts it.
    request: str = ""
    settings: str = ""
    sizeless_key: str = ""
    # By the first recipe, any number that equalled a size counted as that size.
    sizeless_recipe: int = 1
    # By the first recipe, the key counts the packages that 300347a would have sent.
    software_recipe: int = 1
    unkeyed: dict[str, str | None] | None = None
    outside: dict[str, Any] = field(default_factory=dict)
    # Fingerprints of the variables that it took from the user's shell. 300347a took none.
    from_shell: dict[str, str] | None = None
    # The fingerprint of what git answers to the calls in its texts, if it has any.
    git_answers: str = ""
    # The registry's digest for its image's tag, if that was known.
    image_version: str = ""

    # In a DAG: its inputs from other jobs, all inputs that its key counts, and fingerprints of
    # what those jobs have delivered for it.
    awaits: dict[str, AwaitedInput] = field(default_factory=dict)
    counted: list[str] | None = None
    received: dict[str, str | None] = field(default_factory=dict)
    # The outputs that the DAG deletes once it has used them.
    expendable: list[str] = field(default_factory=list)

    # How it ended. `fetching` and `delivered` are times, and `hold` is the value of a `Cause`.
    replaced_because: str | None = None
    notice: str = ""
    fetching: float = 0
    delivered: float = 0
    failure: str | None = None
    advice: str = ""
    exit_code: int | None = None
    hold: str | None = None
    failed_command: int | None = None
    # Whether its job's folder stays for it, and whether it left a checkpoint or retry files there.
    has_remains: bool = False
    has_saved: bool = False

    # Of a command. `files_read` is when its files were read, if that was for an earlier try.
    # `lacked` are the files or programs that a second try would add, and `software` stands for
    # what it had. `commit` is git's for those files, and may end in "-dirty".
    files_read: float = 0
    is_reviewed: bool = False
    lacked: list[str] = field(default_factory=list)
    software: str = ""
    commit: str = ""

    # What the runner measured.
    seconds: float = 0
    commands: int = 0
    command_seconds: float = 0
    cpu_seconds: float | None = None
    memory_mb: float = 0

    # Files on the laptop, once they are fetched. Empty if nothing was printed.
    stdout: str | None = None
    stderr: str | None = None
    # Transcripts: of its job's earlier tries, and of the last one if that has not succeeded.
    earlier_transcripts: list[str] = field(default_factory=list)
    transcript: str = ""

    @property
    def title(self) -> str:
        return titled(self.name, self.label, self.parameters)


@dataclass
class RuleRecord:
    """What a project's tasks of one name have needed. It outlasts the records of their runs."""

    project: str
    name: str

    # Of this `version`: means of a command's time and of the bytes in and out, and a job's slot.
    version: str = ""
    successes: int = 0
    seconds: float = 0
    size: float = 0
    cpus: int = 1
    granted_mb: int = 0

    # The most that tasks have had to be given which asked for memory and disk in this range.
    asked: list[int | None] = field(default_factory=list)
    asked_up_to: list[int | None] = field(default_factory=list)
    memory_mb: int = 0
    disk_mb: int = 0


Record = RunRecord | JobRecord | TaskRecord | RuleRecord


class JobChange(NamedTuple):
    """A job's `record`, or one of its tasks', that may be saved while the job has this `owner`."""

    job: str
    owner: str
    record: JobRecord | TaskRecord
