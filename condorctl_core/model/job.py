"""A job as it is known now: its records, and how far it has come."""

import shlex
from dataclasses import dataclass, field, replace

from condorctl_core.model.paths import event_log
from condorctl_core.model.progress import Progress
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.results import Result


@dataclass(eq=False)
class Job:
    record: JobRecord
    tasks: list[TaskRecord]
    progress: Progress = field(default_factory=Progress)
    left_the_queue: bool = False
    # It is held, and its own policy is about to release it.
    awaits_release: bool = False

    def copy(self) -> "Job":
        """For another thread. It gets no tasks."""
        return Job(replace(self.record), [], self.progress.copy(), self.left_the_queue)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def shown_id(self) -> str:
        """Follows the word "job". A node has no id before DAGMan submits it."""
        return str(self.record.job_id or "of the DAG")

    @property
    def id_on_node(self) -> str:
        """Of the HTCondor job that runs its task now."""
        return str(self.progress.pack_job or self.shown_id)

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
    def has_folder(self) -> bool:
        return self.record.is_open or any(task.has_remains for task in self.tasks)

    @property
    def resumed(self) -> int:
        """How often it and its predecessors have started from a checkpoint."""
        if not self.record.checkpoints:
            return self.record.resumed_at_start
        return self.record.resumed_at_start + self.progress.resumed

    @property
    def is_queued(self) -> bool:
        return self.was_submitted and not (self.left_the_queue or self.progress.state.is_final)


def note_usage(task: TaskRecord, result: Result) -> None:
    executions = [usage for command in result.usage.values() for usage in command]
    task.seconds, task.commands = max(0, result.ended - result.started), len(result.usage)
    task.command_seconds = sum(usage.seconds for usage in executions)
    task.memory_mb = max((usage.resident_mb or 0 for usage in executions), default=0)


def how_to_release(job: Job) -> str:
    if job.record.is_late and not job.dagman:
        # Releasing single jobs would leave their cluster paused.
        return f"`condor_release {job.record.cluster}` on the access point releases its cluster."
    # A DAG's run id includes DAGMan's own job.
    name = job.record.run if job.dagman else job.record.job_id
    return f"`condorctl-core release {name}` releases it."


def how_to_step_in(what: str) -> str:
    return f"To step into it: condorctl-core shell {shlex.quote(what)}"
