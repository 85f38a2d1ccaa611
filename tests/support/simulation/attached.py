"""Schedules in which runs follow their own jobs, cancel tasks, and adopt what others have left."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

from condorctl_core.model.prepared import PreparedJob, PreparedTask, Submission
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.reuse import ReuseCheck
from condorctl_core.model.snapshot import Snapshot
from condorctl_core.model.task import Checkpoint, Command, Request, Task
from condorctl_core.run.machine import actions, messages
from condorctl_core.run.workers.sending import packs
from support.simulation.run import INPUT, SimulatedRun
from support.simulation.world import MOST_STEPS, World


class AttachedWorld(World):
    """`versions` count edits to a task, and `recorded` has those whose results have arrived."""

    def __init__(self, seed):
        super().__init__(seed)
        self.recorded, self.versions = set(), Counter()
        self.tasks, sizes = [], self.random.choice([[1, 1, 2, 8], [8]])
        self.packs_halt = self.random.random() < 0.5
        for number in range(self.random.randint(1, 5)):
            request = Request(pack=self.random.choice(sizes), pack_seconds=15)
            task = Task("rule", ((Command(""),),), label=str(number), request=request)
            checkpoint = self.random.choice([None, None, Checkpoint(None, ("state",))])
            self.tasks.append(replace(task, checkpoint=checkpoint, halts_pack=self.packs_halt))

    def advance(self, job):
        for run in self.runs.values():
            run.check_that_it_is_wanted(job)
        super().advance(job)

    def play(self):
        """Runs that are cut short, two of which may overlap, and then one that meets no fault."""
        for _ in range(self.random.randint(0, 3)):
            for goal in self.random.choice(["a", "a", "b", "ab", "bc"]):
                AttachedRun(self, goal, may_crash=True)
            self.steps(80)
            self.cut_runs_short()
            self.steps(6)
            self.versions.update(task.label for task in self.tasks if self.fault("edit"))
        last = AttachedRun(self, "a", may_crash=False)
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
        self.check_that_all_is_tidy(last)


class AttachedRun(SimulatedRun):
    def __init__(self, world, goal, may_crash):
        super().__init__(world, goal, may_crash)
        self.cancelled, self.stopped = set(), set()
        # By the place of a task that has failed, the labels of those that its pack did not start.
        self.behind = defaultdict(set)
        for number, task in enumerate(world.tasks):
            is_wanted = goal != "a" or not world.fault("fewer targets")
            if is_wanted and (task.label, world.versions[task.label]) not in world.recorded:
                self.submitted[number] = task
        self.submit()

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
            some = [number for number in self.state.tasks if self.random.random() < 0.5]
            self.loop.post(messages.WindingDown(some))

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

    def do(self, action):
        if isinstance(action, actions.Queue):
            tasks = (self.world.journal.tasks[job.id].values() for job in action.jobs)
            labels = {task.label for own in tasks for task in own}
            assert labels.isdisjoint(self.cancelled), "a cancelled task is queued"
            assert labels.isdisjoint(self.stopped), "a failed pack goes on"
        if isinstance(action, actions.Deliver):
            self.stopped.update(*(self.behind[task.position] for task in action.tasks))
        super().do(action)

    def fetch(self, action):
        for task in action.tasks:
            halted_by = self.world.pool[task.job.id].halted_by
            together = {one.position for one in action.tasks if one.job.id == task.job.id}
            if halted_by in together and task.position > halted_by:
                self.behind[task.job.id, halted_by].add(self.submitted[task.number].label)
                self.world.seen["task after its pack's failure"] += 1
        super().fetch(action)

    def prepare(self, action):
        ready = []
        for order in action.tasks:
            key = str(self.world.versions[order.task.label])
            prepared = PreparedTask(order.task, Snapshot(order.task, {"in": INPUT}, {}, None), key)
            checks = {
                (job.id, record.position): ReuseCheck(None if record.key == key else "edited", True)
                for job, record in order.earlier
            }
            if self.fault("unsendable", 0.1):
                self.loop.post(messages.Unsendable([order.number], "unreadable"))
            else:
                ready.append(messages.Ready(order.number, prepared, self.fault("large"), checks))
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

    def record(self, number, outcome):
        if outcome.succeeded:
            self.world.recorded.add((outcome.task.label, self.world.versions[outcome.task.label]))
        elif self.world.packs_halt:
            self.loop.post(messages.WindingDown())
        self.work.append(lambda: self.loop.post(messages.Released(number)))

    def check_that_it_is_not_needed(self, task):
        world = self.world
        has_result = task.job in world.pool and world.pool[task.job].codes.get(task.position) == 0
        is_wanted = (task.label, int(task.key)) not in world.recorded
        is_excused = task.replaced_because or task.failure or task.job in world.given_up
        is_current = int(task.key) == world.versions[task.label]
        is_dropped = has_result and is_wanted and is_current and not is_excused
        assert not is_dropped or self.state.ending == "complete", "a result is dropped"
