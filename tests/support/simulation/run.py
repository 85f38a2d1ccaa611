"""The real machine and loop of one run, and what its workers would do."""

from functools import partial

from condorctl_core.model.progress import State
from condorctl_core.model.records import JobId, RunRecord
from condorctl_core.model.results import Report, Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import actions, adopting, keeping, messages
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import shared_dags
from support.simulation.world import CONFIG, UNSTARTED, Crash, PoolJob

INPUT = StoredFile("1" * 64, 1, 0o644)


class SimulatedRun:
    """Each method that is named after an action does what its worker would.

    A subclass is the caller. It adds `prepare`, `plan`, `record` and
    `check_that_it_is_not_needed`.
    """

    def __init__(self, world, goal, may_crash):
        self.world, self.random, self.may_crash = world, world.random, may_crash
        self.id = world.new_id()
        self.state = RunState(RunRecord(self.id, "workflow", "", "", "", goal, 0), CONFIG)
        self.state.most_jobs = self.random.choice([None, 1, 2])
        self.loop = Loop(self.state, world.journal, self.do)
        self.work, self.watched, self.outcomes, self.submitted = [], {}, {}, {}
        self.is_following = self.is_inline = False
        self.fetching, self.damaged = set(), set()
        inherited = self.inherit(goal)
        self.known = {job.id: job.record.owner for job in inherited}
        adopting.inherit(self.state, inherited)
        self.state.shared_dags = shared_dags(world.journal, inherited)
        keeping.inherit(self.state, [*self.jobs_with_kept_folders(), *self.state.earlier])
        world.runs[self.id], world.goals[self.id] = self, goal

    def inherit(self, goal):
        world, jobs = self.world, []
        for record in world.journal.jobs.values():
            if record.is_open and record.owner not in world.runs:
                record.goal = record.goal or world.goals[record.owner]
                record.owner = self.id if record.goal == goal else record.owner
                jobs.append(world.journal.whole_job(record))
        return jobs

    def jobs_with_kept_folders(self):
        journal = self.world.journal
        for record in journal.jobs.values():
            if not record.is_open and record.owner not in self.world.runs:
                yield journal.whole_job(record)

    def can_step(self):
        return bool(self.choices())

    def unseen(self):
        pool = self.world.pool
        watched = self.watched.items() if self.is_following else ()
        return [pool[name] for name, seen in watched if seen < len(pool[name].history)]

    def step(self):
        self.world.journal.writer = self.id
        try:
            self.random.choice(self.choices())()
        except Crash:
            self.end("crash")

    def choices(self):
        choices = []
        if not self.loop._inbox.empty():
            choices += [self.loop._handle_waiting] * 3
        if self.work:
            choices += [self.do_some_work] * 2
        if self.unseen():
            choices.append(self.tell_news)
        return choices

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
                if how == "salvage":
                    self.salvage()
                else:
                    self.loop.work_off(messages.RunEnds(how))
        except Crash:
            pass
        world.seen[how] += 1
        del world.runs[self.id]
        # A request that was on its way still arrives, and nobody hears the answer.
        for work in self.work:
            if getattr(work, "name", "") == "queue" and self.random.random() < 0.5:
                work()

    def salvage(self):
        """As after Ctrl-C. The caller records what has succeeded, and starts nothing."""
        known, world = set(self.outcomes), self.world
        finishing = {
            number: (task.job.id, task.record.position)
            for number, task in self.state.tasks.items()
            if task.job in self.state.removable() and not task.is_cancelled
        }
        self.loop.work_off(messages.RunEnds("cancel", salvages=True))
        for number in self.outcomes.keys() - known:
            assert self.outcomes[number].succeeded, "Ctrl-C is taken for a failure"
            self.record(number, self.outcomes[number])
            world.seen["salvaged task"] += 1
        for number, (job, position) in finishing.items():
            has_finished = job in world.pool and world.pool[job].codes.get(position) == 0
            is_settled = number in self.outcomes or number in self.damaged or number < 0
            assert is_settled or not has_finished, "Ctrl-C loses a finished task"
        self.loop.work_off(messages.Salvaged())

    def crash_perhaps(self, name, weight):
        if self.may_crash and self.fault(name, weight):
            raise Crash

    def do(self, action):
        self.crash_perhaps("crash between actions", 0.05)
        name = type(action).__name__.lower()
        if name == "fetch":
            self.fetching.update(task.job.id for task in action.tasks)

        if name in ("notestart", "deliver"):
            self.check_the_starts(action)

        def work():
            getattr(self, name)(action)

        work.name = name
        if name in ("say", "endlookback", "notestart"):
            return
        if self.is_inline or name in ("resolve", "watch", "forget"):
            work()
        else:
            self.work.append(work)

    def check_the_starts(self, action):
        """On hearing of a start, the caller deletes the task's old outputs."""
        if isinstance(action, actions.Deliver):
            assert all(one.stages_begun or one.end.failure for one in action.tasks), "one is stale"
            numbers = [one.number for one in action.tasks if one.stages_begun]
        else:
            numbers = action.stages
        for task in map(self.state.tasks.get, numbers):
            begun = (
                job.has_begun(position)
                for job in self.world.pool.values()
                for position, record in self.world.journal.tasks[job.id].items()
                if record.label == task.task.label
            )
            assert any(begun) or self.has_node(task), "an old output goes before its job starts"

    def has_node(self, task):
        return False

    def fault(self, name, weight=1.0):
        return self.world.fault(name, weight)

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
                self.world.remove(self.world.pool[job.id])

    def fetch(self, action):
        self.take_out([task.job for task in action.tasks])
        reports = {}
        for task in action.tasks:
            reports[task.number] = Report(self.result(task.job.id, task.position))
        self.loop.post(messages.Fetched(reports, 1))

    def result(self, job, position):
        assert job in self.world.folders, "a result is fetched from a deleted folder"
        code = self.world.pool[job].codes.get(position)
        if code is UNSTARTED:
            return Result(is_unstarted=True)
        return Result(exit_code=code, started=0 if code is None else 1)

    def deliver(self, action):
        for task in action.tasks:
            is_lost = self.fault("lost output", 0.3)
            if is_lost:
                self.damaged.add(task.number)
            self.loop.post(messages.Delivered(task.number, task.end, 1, has_lost_an_output=is_lost))

    def resolve(self, action):
        """As Snakemake does, the caller records an outcome a little later, and then releases it."""
        assert action.number not in self.outcomes, "a future is resolved twice"
        self.outcomes[action.number] = action.outcome
        is_cancelled = "cancelled" in (action.outcome.failure or "")
        assert self.state.tasks[action.number].is_cancelled or not is_cancelled, "another is hit"
        self.work.append(partial(self.record, action.number, action.outcome))

    def remove(self, action):
        world = self.world
        world.given_up.update(
            name for name, job in world.journal.jobs.items() if job.owner == self.id
        )
        self.take_out(action.jobs)
        for job in world.pool.values():
            if action.by_tag and job.run == self.id and not job.state.is_final:
                world.remove(job)
        self.loop.post(messages.Removed())

    def close(self, action):
        world = self.world
        self.take_out(action.jobs)
        for job in action.jobs:
            for task in world.journal.tasks[job.id].values():
                assert not task.is_open, "a folder is deleted while its task can be adopted"
                self.check_that_it_is_not_needed(task)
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
