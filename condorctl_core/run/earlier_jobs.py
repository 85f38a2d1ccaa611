"""What a front end may ask about the jobs that earlier runs of its project have left."""

from concurrent.futures import Future
from functools import partial
from typing import Any

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.config import Config
from condorctl_core.model.prepared import Maker, Predecessor, PreparedTask
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.results import Position
from condorctl_core.model.task import Task
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import adopting, keeping
from condorctl_core.run.machine.messages import (
    LookBackWanted,
)
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import (
    abandoned_runs,
)
from condorctl_core.run.pool.context import pool_identity
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.task_futures import TaskFutures

# What a job was given for a task, as JSON can hold it.
Given = dict[str, Any]
_COMPARED = (
    *("key", "workdir", "has_stand_ins", "settings", "unkeyed", "outside", "from_shell"),
    *("git_answers", "image_version"),
)


def _given(job: JobRecord, task: TaskRecord) -> Given:
    return {"created": job.created, "task": {name: getattr(task, name) for name in _COMPARED}}


def has_abandoned_jobs(config: Config, project: str) -> bool:
    """Whether a run of this project would find something to adopt. Connects to nothing."""
    with Journal() as journal:
        return bool(abandoned_runs(journal, pool_identity(config), project))


class EarlierJobs:
    """`looked_back` is done once their state is known."""

    def __init__(self, loop: Loop, preparer: Preparer, futures: TaskFutures) -> None:
        self._loop = loop
        self._preparer = preparer
        self._futures = futures
        self.looked_back: Future[None] = Future()
        if loop.ask(lambda state: state.has_looked_back):
            self.looked_back.set_result(None)

    def look_back(self) -> None:
        """Learn now what has become of them."""
        self._loop.post(LookBackWanted())
        self.looked_back.result()

    @property
    def has_adoptable_dag(self) -> bool:
        return self._loop.ask(lambda state: any(job.dagman for job in state.earlier))

    @property
    def running_dags(self) -> list[str]:
        """The ids of the project's earlier runs whose DAG was not seen to end."""
        return self._loop.ask(adopting.running_dags)

    def has_job_for(self, name: str, label: str) -> bool:
        """Whether an earlier run left a job for a task so named. Much quicker than `can_adopt`."""
        return self._loop.ask(lambda state: (name, label) in state.adoptable)

    def has_failed_job_for(self, name: str, label: str) -> bool:
        """Whether that job is known to have failed, though it is yet to be collected."""
        return self._loop.ask(partial(adopting.has_failed_job, name=name, label=label))

    @property
    def leaves_work(self) -> bool:
        """Once it has ended: whether the next run has something to pick up."""
        return self._loop.ask(adopting.leaves_work)

    def has_jobs_named(self, name: str) -> bool:
        return self._loop.ask(lambda state: any(other == name for other, _ in state.adoptable))

    def left_in(self, workdir: str) -> set[tuple[str, str]]:
        """The names and labels of their tasks that had this working folder."""

        def find(state: RunState) -> set[tuple[str, str]]:
            records = (record for jobs in state.adoptable.values() for _, record in jobs)
            return {(record.name, record.label) for record in records if record.workdir == workdir}

        return self._loop.ask(find)

    def labels(self) -> set[tuple[str, str]]:
        """The names and labels of all their tasks."""
        return self._loop.ask(lambda state: set(state.adoptable))

    def given_to(self, task: Task) -> Given | None:
        """Of the job that was left for a task so named."""
        found = self._loop.ask(lambda state: adopting.candidates(state, task)[-1:])
        return _given(found[0][0].record, found[0][1]) if found else None

    def given_now(self, task: Task) -> Given | None:
        """Of this run's job for a task that is not yet released. A later run may ask about it."""

        def find(state: RunState) -> Given | None:
            ours = state.tasks[self._futures.number_of(task)]
            return _given(ours.job.record, ours.record) if ours.job and ours.record else None

        return self._loop.ask(find)

    def is_same_work(self, given: Given, task: Task) -> bool:
        """Whether the task would be given the same. That job may be long gone."""
        job = JobRecord("", "", "", created=given["created"])
        record = TaskRecord("", 0, name=task.name, label=task.label, **given["task"])
        prepared = self._preparer.prepare(task, {})
        return self._preparer.compare(job, record, prepared).difference is None

    def can_adopt(self, task: Task) -> bool:
        """Whether `Run.submit` would find the task's work done, or else under way."""
        self.look_back()
        numbers = self._futures.makers_of(task).items()
        makers = self._loop.ask(
            lambda state: {parent: Maker(state.tasks[number].made) for parent, number in numbers}
        )
        checks = self._reuse_checks(self._preparer.prepare(task, makers))
        return self._loop.ask(lambda state: adopting.would_adopt(state, task, checks))

    def predecessor_of(self, prepared: PreparedTask) -> Predecessor | None:
        if not prepared.task.checkpoint:
            return None
        checks = self._reuse_checks(prepared)
        differences = {job: check.other_work for (job, _), check in checks.items()}
        return self._loop.ask(lambda state: keeping.predecessor(state, prepared, differences))

    def _reuse_checks(self, prepared: PreparedTask) -> adopting.ReuseChecks:
        earlier = self._loop.ask(partial(adopting.to_compare_with, task=prepared.task))
        return {
            Position(job.id, record.position): self._preparer.compare(job, record, prepared)
            for job, record in earlier
        }
