"""What is going on in a run, in a form that a front end can show."""

import copy
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from condorctl_core.condor.backoff import Backoff
from condorctl_core.condor.collector import query_machines
from condorctl_core.condor.slots import Slot
from condorctl_core.condor.waiting import find_obstacle
from condorctl_core.errors import CondorctlError, RemoteError
from condorctl_core.model.records import RuleRecord
from condorctl_core.model.task import Request, Task
from condorctl_core.remote.traffic import Direction
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import census
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.pool.context import Context
from condorctl_core.run.task_futures import TaskFutures
from condorctl_core.text import printable

# Many pools match once a minute, and a GPU job may wait two for the machine picked for it.
_USUAL_WAIT_SECONDS = 180


@dataclass(frozen=True)
class Overview:
    """`counts` are the tasks by where they are, and `why` explains the longest wait for a node.

    `transfers` has the bytes done and due since each direction was last at rest.
    """

    counts: Mapping[str, int]
    why: str
    transfers: Mapping[Direction, tuple[int, int]]


class Status:
    def __init__(self, context: Context, loop: Loop, futures: TaskFutures) -> None:
        self._context = context
        self._loop = loop
        self._futures = futures
        # Each of these questions costs the pool a listing of all its slots.
        self._asking_why = Backoff(first=300, longest=2 * 3600)
        self._asking_for_slots = Backoff(first=120, longest=1800)
        # The kind of job that the pool was last asked about, and what it said.
        self._explained: tuple[str, Request] | None = None
        self._reason = ""
        # The pool's slots, and how many this run had at that time.
        self._idle: list[Slot] = []
        self._slots_in_use = 0

    @property
    def is_reconnecting(self) -> bool:
        """Meanwhile a login may ask its questions on the terminal."""
        return self._context.access_point.is_cut_off

    def experience(self, name: str) -> RuleRecord | None:
        """What the project's tasks of this name have needed, up to now."""
        return self._loop.ask(lambda state: copy.copy(state.rules.get(name)))

    def is_running(self, name: str) -> bool:
        return self._loop.ask(lambda state: census.is_running(state, name))

    def has_started(self, task: Task) -> bool:
        """Whether its job is on a node, or over."""
        return self._loop.ask(lambda state: state.tasks[self._futures.number_of(task)].has_started)

    def are_queued(self, tasks: Sequence[Task]) -> bool:
        """Whether each has a job that needs nothing more of the laptop, and has not ended."""

        def check(state: RunState) -> bool:
            jobs = (state.tasks[self._futures.number_of(task)].job for task in tasks)
            return all(job and job.record.job_id and job.waiting and not job.final for job in jobs)

        return self._loop.ask(check)

    def overview(self) -> Overview:
        """It may ask the pool why a job waits."""
        counts, waiter = self._loop.ask(
            lambda state: (census.count(state), census.longest_waiter(state))
        )
        why = ""
        if waiter and (reason := self._why(waiter)):
            why = printable(f"{waiter.name}: {reason}")
        return Overview(counts, why, self._context.store.traffic.under_way())

    def slots_for(self, cpus: int, memory_mb: int) -> int:
        """How many such jobs could run now, beside or in place of this run's. Asks the pool."""
        now = time.monotonic()
        if now >= self._asking_for_slots.due:
            self._asking_for_slots.note_question(now)
            self._slots_in_use = self._loop.ask(census.count_running)
            with suppress(RemoteError):
                machines = query_machines(self._context.access_point)
                fitting = (machine for machine in machines if machine.has_arch(self._context.arch))
                self._idle = [slot for machine in fitting for slot in machine.slots]
        return self._slots_in_use + sum(_room_in(slot, cpus, memory_mb) for slot in self._idle)

    def _why(self, waiter: census.Waiter) -> str:
        if waiter.requeue:
            return f"Back in the queue: {waiter.requeue}"
        now, context = time.time(), self._context
        if now - waiter.queued < _USUAL_WAIT_SECONDS:
            return ""
        if now >= self._asking_why.due:
            self._asking_why.note_question(now)
            self._explained, self._reason = (waiter.name, waiter.request), ""
            with suppress(CondorctlError):
                found = find_obstacle(context.schedd, waiter.job_id, waiter.request, context.arch)
                self._reason = found.text
        if self._explained == (waiter.name, waiter.request):
            return self._reason
        return f"`condorctl-core why {shlex.quote(waiter.name)}` says why it waits."


def _room_in(slot: Slot, cpus: int, memory_mb: int) -> int:
    count = min(slot.idle.cpus // cpus, slot.idle.memory_mb // max(1, memory_mb))
    return count if slot.is_partitionable else min(1, count)
