"""Drives the real state machine and loop through a made-up pool, with faults, in a seeded order.

The workers are imitated. Whatever one of them is asked waits in a heap, and happens at any later
moment, so that every order of replies comes up. A run may crash between any two actions.
"""

import copy
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from condorctl_core.condor.submit import Submission
from condorctl_core.config import Config
from condorctl_core.files.results import Result
from condorctl_core.files.snapshot import Snapshot, StoredFile
from condorctl_core.model.holds import Hold
from condorctl_core.model.job import Job
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import JobId, JobRecord, RunRecord, TaskRecord
from condorctl_core.run.fetching import Report
from condorctl_core.run.likeness import Likeness
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import adopting, keeping, messages
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.prepared_job import PreparedJob
from condorctl_core.run.prepared_task import PreparedTask
from condorctl_core.run.workers.sending import packs
from condorctl_core.task import Checkpoint, Command, Request, Task

CONFIG = Config(transport="local")
INPUT = StoredFile("1" * 64, 1, 0o644)
MOST_STEPS = 5000
UNSTARTED = "unstarted"
HOLDS = Hold("memory", 34, 102), Hold("no input", 13, 2), Hold("by hand", 1), Hold("too long", 47)


class Crash(BaseException):
    pass


class FakeJournal:
    def __init__(self, world):
        self.world, self.writer = world, None
        self.jobs, self.tasks = {}, {}

    def transaction(self):
        return nullcontext()

    def find(self, kind, **equal):
        record = self.jobs[equal["id"]]
        return [record] * all(getattr(record, name) == value for name, value in equal.items())

    def save(self, records):
        for record in list(records):
            job = record.id if isinstance(record, JobRecord) else record.job
            owner = self.jobs[job].owner if job in self.jobs else self.writer
            assert owner == self.writer or owner not in self.world.runs, "a job has two owners"
            if isinstance(record, JobRecord):
                assert record.owner == self.writer, "a job is given back to a former owner"
                self.jobs[job] = copy.copy(record)
            else:
                self.tasks.setdefault(job, {})[record.position] = copy.copy(record)


@dataclass
class PoolJob:
    """`history` has what its log has shown, and `codes` the exit codes of its tasks."""

    id: str
    run: str
    job_id: JobId
    history: list = field(default_factory=lambda: [Progress()])
    codes: dict = field(default_factory=dict)
    may_be_held: bool = True
    last: int = 99

    @property
    def state(self):
        return self.history[-1].state

    def become(self, state, **changes):
        self.history.append(replace(self.history[-1].copy(), state=state, **changes))


class World:
    """The pool, the journal and the user's project. `versions` count edits to a task."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fault_rate = self.random.choice([0, 0.05, 0.15, 0.3])
        self.journal = FakeJournal(self)
        self.runs, self.pool, self.receipts, self.folders = {}, {}, {}, set()
        self.recorded, self.given_up, self.versions = set(), set(), Counter()
        self.count, self.seen, self.kept = 0, Counter(), set()
        self.tasks, sizes = [], self.random.choice([[1, 1, 2, 8], [8]])
        for number in range(self.random.randint(1, 5)):
            request = Request(pack=self.random.choice(sizes), pack_seconds=15)
            task = Task("rule", ((Command(""),),), label=str(number), request=request)
            checkpoint = self.random.choice([None, None, Checkpoint(None, ("state",))])
            self.tasks.append(replace(task, checkpoint=checkpoint))

    def fault(self, name, weight=1.0):
        happens = self.random.random() < self.fault_rate * weight
        self.seen[name] += happens
        return happens

    def new_id(self):
        self.count += 1
        return f"{self.count:016x}"

    def advance(self, job):
        for run in self.runs.values():
            run.check_that_it_is_wanted(job)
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

    def play(self):
        """Runs that are cut short, two of which may overlap, and then one that meets no fault."""
        for _ in range(self.random.randint(0, 3)):
            for goal in self.random.choice(["a", "a", "b", "ab", "bc"]):
                SimulatedRun(self, goal, may_crash=True)
            for _ in range(self.random.randint(0, 80)):
                self.step()
            for run in list(self.runs.values()):
                run.end(self.random.choice(["crash", "crash", "leave", "cancel"]))
            for _ in range(self.random.randint(0, 6)):
                self.step()
            self.versions.update(task.label for task in self.tasks if self.fault("edit"))
        last = SimulatedRun(self, "a", may_crash=False)
        is_hasty = self.random.random() < 0.5
        for _ in range(MOST_STEPS):
            if is_hasty and last.cancelled and not last.is_waited_for():
                last.release_all()
                break
            if not self.step():
                assert last.outcomes.keys() == last.submitted.keys(), "a future is never resolved"
                break
        else:
            raise AssertionError("it never comes to rest")
        last.end("complete")
        left = [job for job in self.journal.jobs.values() if job.is_open and job.owner == last.id]
        assert not left, "a complete run leaves a job open"
        for job in self.journal.jobs.values():
            is_queued = job.id in self.pool and not self.pool[job.id].state.is_final
            # Remains that a crash has kept from being dropped are left to `clean`.
            has_folder = job.id in self.folders - self.kept
            assert job.is_open or not (is_queued or has_folder), "a job is forgotten"
        assert not last.state.dropped, "remains are never dropped"


class SimulatedRun:
    """Each method that is named after an action does what its worker would."""

    def __init__(self, world, goal, may_crash):
        self.world, self.random, self.may_crash = world, world.random, may_crash
        self.id = world.new_id()
        self.state = RunState(RunRecord(self.id, "workflow", "", "", "", goal, 0), CONFIG)
        self.state.most_jobs = self.random.choice([None, 1, 2])
        self.loop = Loop(self.state, world.journal, self.do)
        self.work, self.watched, self.outcomes, self.submitted = [], {}, {}, {}
        self.is_following = self.is_inline = False
        self.fetching, self.cancelled = set(), set()
        inherited = self.inherit(goal)
        self.known = {job.id: job.record.owner for job in inherited}
        adopting.inherit(self.state, inherited)
        keeping.inherit(self.state, [*self.jobs_with_remains(), *self.state.earlier])
        world.runs[self.id] = self
        for number, task in enumerate(world.tasks):
            is_wanted = goal != "a" or not world.fault("fewer targets")
            if is_wanted and (task.label, world.versions[task.label]) not in world.recorded:
                self.submitted[number] = task
        self.submit()

    def inherit(self, goal):
        journal, jobs = self.world.journal, []
        for record in journal.jobs.values():
            if record.is_open and record.owner not in self.world.runs:
                record.owner = self.id if record.goal == goal else record.owner
                tasks = map(copy.copy, journal.tasks[record.id].values())
                jobs.append(Job(copy.copy(record), list(tasks)))
        return jobs

    def jobs_with_remains(self):
        journal = self.world.journal
        for record in journal.jobs.values():
            if not record.is_open and record.owner not in self.world.runs:
                yield Job(
                    copy.copy(record), list(map(copy.copy, journal.tasks[record.id].values()))
                )

    def submit(self):
        """In a few calls. The last task may need the first one's output."""
        new = [
            messages.NewTask(number, task, awaits_release=True)
            for number, task in self.submitted.items()
        ]
        cut = self.random.randint(1, len(new) or 1)
        later = new[cut:]
        if later and self.random.random() < 0.3:
            later[-1] = replace(later[-1], makers={new[0].task: new[0].number})
        self.loop.post(messages.Submitted(new[:cut]))
        self.work.append(lambda: self.loop.post(messages.Submitted(later)))
        if self.fault("failed scouts"):
            self.work.append(self.take_back)
        if self.fault("winding down", 2):
            self.work.append(self.wind_down)
        for task in new:
            if self.fault("cancelled task"):
                self.work.append(partial(self.cancel, task.number))

    def cancel(self, number):
        """At any moment of the task's life. A worker may already have been told to queue it."""
        task = self.state.tasks.get(number)
        if task is None or (self.random.random() < 0.8 and not task.has_ended):
            self.work.append(partial(self.cancel, number))
            return
        self.loop.post(messages.Cancelled(number))
        self.world.seen["cancelled in a pack"] += bool(task.job and len(task.job.waiting) > 1)
        self.loop.work_off()
        self.cancelled.add(task.task.label)

    def wind_down(self):
        if self.random.random() < 0.9:
            self.work.append(self.wind_down)
        else:
            self.loop.post(messages.WindingDown())

    def release_all(self):
        for number, outcome in self.outcomes.items():
            self.record(number, outcome)
            self.loop.post(messages.Released(number))

    def check_that_it_is_wanted(self, job):
        own = self.state.jobs.get(job.id)
        for task in own.waiting.values() if own and own.was_submitted else ():
            assert not task.is_cancelled, "a cancelled task keeps its job"

    def is_waited_for(self):
        """The caller does not wait for what it has cancelled."""
        open_tasks = (self.submitted[own] for own in self.submitted.keys() - self.outcomes.keys())
        return any(task.label not in self.cancelled for task in open_tasks)

    def take_back(self):
        """Once some job waits, which may have ended by the time that it is removed."""
        if self.state.idle or self.random.random() < 0.1:
            self.loop.post(messages.TakenBack("rule", "the scouts have failed"))
        else:
            self.work.append(self.take_back)

    def can_step(self):
        return bool(self.work or not self.loop._inbox.empty() or self.unseen())

    def unseen(self):
        pool = self.world.pool
        watched = self.watched.items() if self.is_following else ()
        return [pool[name] for name, seen in watched if seen < len(pool[name].history)]

    def step(self):
        self.world.journal.writer = self.id
        choices = [self.loop._handle_waiting] * 3 * (not self.loop._inbox.empty())
        choices += [self.do_some_work] * 2 * bool(self.work) + [self.tell_news] * bool(
            self.unseen()
        )
        try:
            self.random.choice(choices)()
        except Crash:
            self.end("crash")

    def do_some_work(self):
        self.work.pop(self.random.randrange(len(self.work)))()

    def tell_news(self):
        """Events may be missed, and told twice."""
        job = self.random.choice(self.unseen())
        self.watched[job.id] = self.random.randint(self.watched[job.id] + 1, len(job.history))
        news = messages.JobNews(job.id, job.history[self.watched[job.id] - 1].copy(), job.job_id)
        for _ in range(1 + self.world.fault("repeated news")):
            self.loop.post(messages.News([news]))

    def end(self, how):
        world, world.journal.writer = self.world, self.id
        try:
            if how != "crash":
                self.loop.work_off(messages.Stopped())
                self.is_inline = True
                self.loop.work_off(messages.Ending(how))
        except Crash:
            pass
        world.seen[how] += 1
        del world.runs[self.id]
        # A request that was on its way still arrives, and nobody hears the answer.
        for work in self.work:
            if getattr(work, "name", "") == "queue" and self.random.random() < 0.5:
                work()

    def do(self, action):
        if self.may_crash and self.world.fault("crash between actions", 0.05):
            raise Crash
        name = type(action).__name__.lower()
        if name == "fetch":
            self.fetching.update(task.job.id for task in action.tasks)
        if name == "queue":
            tasks = (self.world.journal.tasks[job.id].values() for job in action.jobs)
            labels = {task.label for own in tasks for task in own}
            assert labels.isdisjoint(self.cancelled), "a cancelled task is queued"

        def work():
            getattr(self, name)(action)

        work.name = name
        if name in ("say", "endlookback"):
            return
        if self.is_inline or name in ("resolve", "watch", "forget"):
            work()
        else:
            self.work.append(work)

    def fault(self, name, weight=1.0):
        return self.world.fault(name, weight)

    def prepare(self, action):
        ready = []
        for order in action.tasks:
            key = str(self.world.versions[order.task.label])
            prepared = PreparedTask(order.task, Snapshot(order.task, {"in": INPUT}, {}, None), key)
            likenesses = {
                (job.id, record.position): Likeness(None if record.key == key else "edited", True)
                for job, record in order.earlier
            }
            if self.fault("unsendable", 0.1):
                self.loop.post(messages.Unsendable([order.number], "unreadable"))
            else:
                ready.append(
                    messages.Ready(order.number, prepared, self.fault("large"), likenesses)
                )
        self.loop.post(messages.Prepared(ready))

    def plan(self, action):
        jobs = []
        for pack in packs(action.tasks):
            name, attempt = self.world.new_id(), pack[0].attempt
            request = Request(memory_mb=max(1024, attempt.memory_mb), disk_mb=1024)
            record = JobRecord(name, self.id, self.id, goal=self.state.run.goal)
            record.checkpoints, earlier = (
                bool(pack[0].prepared.task.checkpoint),
                pack[0].predecessor,
            )
            record.created = self.world.count
            if earlier and not earlier.difference:
                assert earlier.task.key == pack[0].prepared.key, "another task's checkpoint is used"
                record.predecessor = earlier.job.id
                self.world.seen["resumption"] += 1
            record.granted = {"memory": request.memory_mb, "disk": request.disk_mb}
            records = [
                TaskRecord(
                    name, at, one.prepared.key, "rule", one.prepared.task.label, attempt=attempt
                )
                for at, one in enumerate(pack)
            ]
            prepared = PreparedJob(Submission(name, "rule", request, ()), {}, {}, {})
            tasks = {one.number: one.prepared for one in pack}
            jobs.append(messages.NewJob(record, records, prepared, tasks))
        self.loop.post(messages.Planned(jobs))

    def send(self, action):
        names = [job.id for job in action.jobs]
        assert set(names) <= self.world.journal.jobs.keys(), "a folder has no record"
        self.world.folders.update(names)
        cut = self.random.randint(0, len(names))
        self.loop.post(messages.Sent(names[:cut]))
        if not (rest := names[cut:]):
            return
        if not action.may_exceed_the_limit and self.fault("full store", 2):
            self.loop.post(messages.StoreIsFull(rest))
        elif self.fault("changed input"):
            self.loop.post(messages.InputsChanged(rest, {INPUT.digest}))
        elif self.fault("unreadable input", 0.2):
            self.loop.post(messages.NotSent(rest, "unreadable"))
        else:
            self.loop.post(messages.Sent(rest))

    def queue(self, action):
        world, refusal = self.world, None
        if action.batch not in world.receipts:
            world.receipts[action.batch] = {}
            if self.fault("refusal"):
                refusals = None, "MAX_JOBS_PER_OWNER", "MAX_JOBS_PER_SUBMISSION", "bad request"
                refusal = self.random.choice(refusals)
            else:
                self.enqueue(action)
        if not (self.may_crash and self.fault("lost reply", 0.5)):
            self.loop.post(messages.Answered(action.batch, world.receipts[action.batch], refusal))

    def enqueue(self, action):
        world = self.world
        for record in action.records:
            assert world.journal.jobs[record.id].batch == action.batch, "no intent is on record"
            for task in world.journal.tasks[record.id].values():
                self.check_that_it_has_no_other_job(task)
            job_id = world.receipts[action.batch][record.id] = JobId(
                len(world.receipts), record.row
            )
            world.pool[record.id] = PoolJob(record.id, self.id, job_id)
        own = (job for job in world.pool.values() if job.run == self.id)
        running = sum(job.state is State.RUNNING for job in own if job.id not in self.fetching)
        assert running + len(action.records) <= (self.state.most_jobs or 99), "too many jobs"

    def check_that_it_has_no_other_job(self, task):
        world = self.world
        for job in world.pool.values():
            owner = world.journal.jobs[job.id].owner
            if owner not in (self.id, self.known.get(job.id)) or job.id in world.given_up:
                continue
            for earlier in world.journal.tasks[job.id].values():
                has_cause = earlier.replaced_because or earlier.delivered
                assert earlier.label != task.label or has_cause, "a task is queued twice"

    def settle(self, action):
        job_ids = self.world.receipts.setdefault(action.batch, {})
        self.loop.post(messages.Settled(action.batch, job_ids))

    def wake(self, action):
        self.loop.post(messages.TimeHasPassed())

    def lookback(self, action):
        for job in (self.world.pool[job.id] for job in action.jobs):
            self.watched[job.id] = len(job.history)
            news = messages.JobNews(job.id, job.history[-1].copy(), job.job_id)
            self.loop.post(messages.News([news]))
        self.loop.post(messages.LookedBack())

    def watch(self, action):
        self.is_following = True
        self.watched |= {job.id: 0 for job in action.jobs}

    def watchpack(self, action):
        """The answer may be overtaken by the news of the job's end."""
        job = self.world.pool[action.job]
        if not job.state.is_final and self.fault("slow task in a pack", 10):
            job.last = min(job.last, self.random.choice([0, 0, 1]))
            self.work.append(partial(self.loop.post, messages.HandedBack(job.id, job.last)))

    def forget(self, action):
        for job in action.jobs:
            self.watched.pop(job.id, None)

    def take_out(self, jobs):
        for job in jobs:
            assert self.world.journal.jobs[job.id].owner == self.id, "a job has two owners"
            if job.is_queued and not self.world.pool[job.id].state.is_final:
                self.world.pool[job.id].become(State.REMOVED)

    def fetch(self, action):
        self.take_out(task.job for task in action.tasks)
        reports = {}
        for task in action.tasks:
            assert task.job.id in self.world.folders, "a result is fetched from a deleted folder"
            code = self.world.pool[task.job.id].codes.get(task.position)
            result = Result(is_unstarted=True) if code is UNSTARTED else Result(exit_code=code)
            reports[task.number] = Report(result)
        self.loop.post(messages.Fetched(reports, 1))

    def deliver(self, action):
        for task in action.tasks:
            is_lost = self.fault("lost output", 0.3)
            self.loop.post(messages.Delivered(task.number, task.end, 1, has_lost_an_output=is_lost))

    def resolve(self, action):
        """As Snakemake does, the caller records an outcome a little later, and then releases it."""
        assert action.number not in self.outcomes, "a future is resolved twice"
        self.outcomes[action.number] = action.outcome
        is_cancelled = "cancelled" in (action.outcome.failure or "")
        assert self.state.tasks[action.number].is_cancelled or not is_cancelled, "another is hit"
        self.work.append(partial(self.record, action.number, action.outcome))

    def record(self, number, outcome):
        if outcome.succeeded:
            self.world.recorded.add((outcome.task.label, self.world.versions[outcome.task.label]))
        self.work.append(lambda: self.loop.post(messages.Released(number)))

    def remove(self, action):
        world = self.world
        world.given_up.update(
            name for name, job in world.journal.jobs.items() if job.owner == self.id
        )
        self.take_out(action.jobs)
        for job in world.pool.values():
            if action.by_tag and job.run == self.id and not job.state.is_final:
                job.become(State.REMOVED)
        self.loop.post(messages.Removed())

    def close(self, action):
        world = self.world
        self.take_out(action.jobs)
        for job in action.jobs:
            for at, task in world.journal.tasks[job.id].items():
                assert not task.is_open, "a folder is deleted while its task can be adopted"
                has_result = job.id in world.pool and world.pool[job.id].codes.get(at) == 0
                is_wanted = (task.label, int(task.key)) not in world.recorded
                is_excused = task.replaced_because or task.failure or job.id in world.given_up
                is_current = int(task.key) == world.versions[task.label]
                is_dropped = has_result and is_wanted and is_current and not is_excused
                assert not is_dropped or self.state.ending == "complete", "a result is dropped"
        world.kept |= action.kept
        for name in {job.id for job in action.jobs} - action.kept | action.dropped:
            world.folders.discard(name)
            self.check_that_no_checkpoint_is_lost(name)
        self.loop.post(messages.Closed([job.id for job in action.jobs], action.dropped))

    def check_that_no_checkpoint_is_lost(self, name):
        """The task has succeeded, or a job that took the checkpoint over still has it."""
        world, journal = self.world, self.world.journal
        if not (name in world.pool and journal.jobs[name].checkpoints):
            return
        label = journal.tasks[name][0].label
        own = (job for job in world.pool.values() if journal.tasks[job.id][0].label == label)
        has_succeeded = any(job.codes.get(0) == 0 for job in own)
        holders = {name}
        for job in journal.jobs.values():
            holders |= {job.id} if job.predecessor in holders and job.id in world.pool else set()
        assert has_succeeded or holders & world.folders, "a checkpoint is lost"


def play(seeds):
    """Gives how often each kind of fault was met."""
    seen = Counter()
    for seed in seeds:
        world = World(seed)
        try:
            world.play()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        seen += world.seen
    return seen
