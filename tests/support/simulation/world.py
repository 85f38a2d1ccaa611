"""The pool's ordinary jobs, the journal, and the faults that all schedules share."""

import copy
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.config import Config
from condorctl_core.model.holds import Hold
from condorctl_core.model.job import Job
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import JobId, JobRecord, TaskRecord

CONFIG = Config(transport="local")
MOST_STEPS = 5000
UNSTARTED = "unstarted"
HOLDS = Hold("memory", 34, 102), Hold("no input", 13, 2), Hold("by hand", 1), Hold("too long", 47)


class Crash(BaseException):
    pass


def stored(record):
    """A copy that later changes to the record do not reach."""
    record = copy.copy(record)
    if isinstance(record, TaskRecord) and record.awaits:
        record.awaits, record.received = copy.deepcopy(record.awaits), dict(record.received)
    return record


class FakeJournal(Journal):
    def __init__(self, world):
        self.world, self.writer = world, None
        self.jobs, self.tasks = {}, {}

    def transaction(self):
        return nullcontext()

    def find(self, kind, **equal):
        if kind is not JobRecord:
            return []
        return [
            record
            for record in self.jobs.values()
            if all(getattr(record, name) == value for name, value in equal.items())
        ]

    def whole_job(self, record):
        return Job(stored(record), list(map(stored, self.tasks[record.id].values())))

    def save(self, records):
        for record in list(records):
            job = record.id if isinstance(record, JobRecord) else record.job
            owner = self.jobs[job].owner if job in self.jobs else self.writer
            assert owner == self.writer or owner not in self.world.runs, "a job has two owners"
            if isinstance(record, JobRecord):
                assert record.owner == self.writer, "a job is given back to a former owner"
                self.jobs[job] = stored(record)
            else:
                self.tasks.setdefault(job, {})[record.position] = stored(record)


@dataclass
class PoolJob:
    """`history` has what its log has shown, and `codes` the exit codes of its tasks. The task at
    `halted_by` has failed, and kept the later ones from starting."""

    id: str
    run: str
    job_id: JobId
    history: list = field(default_factory=lambda: [Progress()])
    codes: dict = field(default_factory=dict)
    may_be_held: bool = True
    last: int = 99
    halted_by: int | None = None

    @property
    def state(self):
        return self.history[-1].state

    def has_begun(self, position):
        has_run = any(progress.state is State.RUNNING for progress in self.history)
        return has_run and self.codes.get(position) is not UNSTARTED

    def become(self, state, **changes):
        self.history.append(replace(self.history[-1].copy(), state=state, **changes))


class World:
    """`runs` are those that are alive, and `goals` has the goal of each that ever was."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fault_rate = self.random.choice([0, 0.05, 0.15, 0.3])
        self.journal = FakeJournal(self)
        self.runs, self.goals, self.pool, self.receipts = {}, {}, {}, {}
        self.folders, self.kept, self.given_up = set(), set(), set()
        self.count, self.seen = 0, Counter()
        self.packs_halt = False

    def fault(self, name, weight=1.0):
        happens = self.random.random() < self.fault_rate * weight
        self.seen[name] += happens
        return happens

    def new_id(self):
        self.count += 1
        return f"{self.count:016x}"

    def advance(self, job):
        if job.state is State.IDLE:
            job.become(State.RUNNING, node="node", requeue=None)
        elif job.state is State.HELD:
            job.become(State.IDLE, hold=None)
        elif self.fault("eviction", 0.5):
            count = job.history[-1].evictions + self.random.choice([1, 10])
            job.become(State.IDLE, evictions=count, requeue=Hold("evicted", 1009))
        elif self.fault("hold"):
            job.become(State.HELD, hold=self.random.choice(HOLDS))
        elif self.fault("removal", 0.2):
            job.become(self.random.choice([State.REMOVED, State.LOST]))
        else:
            job.codes = {at: int(self.fault("failure", 0.3)) for at in self.journal.tasks[job.id]}
            job.become(State.EXITED, exit_code=max(job.codes.values()))
            if len(job.codes) > 1 and self.fault("pack past its time", 3):
                job.codes[len(job.codes) - 1] = UNSTARTED
            job.codes |= {at: UNSTARTED for at in job.codes if at > job.last}
            if self.packs_halt and len(job.codes) > 1 and self.fault("failure in a pack", 6):
                job.codes[0] = 1
            if self.packs_halt and (failed := [at for at in job.codes if job.codes[at] == 1]):
                job.halted_by = failed[0]
                job.codes |= {at: UNSTARTED for at in job.codes if at > job.halted_by}

    def remove(self, job):
        """A pack that runs hands back the tasks that it has finished."""
        if job.state is State.RUNNING:
            finished = self.random.randrange(len(self.journal.tasks[job.id]))
            job.codes = dict.fromkeys(range(min(finished, job.last)), 0)
        job.become(State.REMOVED)

    def moving_jobs(self):
        return [
            job
            for job in self.pool.values()
            if job.state in (State.IDLE, State.RUNNING) or job.history[-1].is_held_by_user
        ]

    def step(self):
        """Gives whether anything could happen."""
        runs, jobs = [run for run in self.runs.values() if run.can_step()], self.moving_jobs()
        if jobs and (not runs or self.random.random() < 0.25):
            self.advance(self.random.choice(jobs))
        elif runs:
            self.random.choice(runs).step()
        return bool(jobs or runs)

    def steps(self, most):
        for _ in range(self.random.randint(0, most)):
            self.step()

    def cut_runs_short(self):
        for run in list(self.runs.values()):
            run.end(self.random.choice(["crash", "crash", "leave", "cancel", "salvage", "salvage"]))

    def is_queued(self, name):
        return name in self.pool and not self.pool[name].state.is_final

    def check_that_all_is_tidy(self, last):
        left = [job for job in self.journal.jobs.values() if job.is_open and job.owner == last.id]
        assert not left, "a complete run leaves a job open"
        for job in self.journal.jobs.values():
            # Remains that a crash has kept from being dropped are left to `clean`.
            has_folder = job.id in self.folders - self.kept
            assert job.is_open or not (self.is_queued(job.id) or has_folder), "a job is forgotten"
        assert not last.state.dropped, "remains are never dropped"
