"""A run of a workflow, which collects the jobs of DAGs and may hand over another."""

from dataclasses import replace
from functools import partial

from condorctl_core.condor.watcher import Watcher
from condorctl_core.errors import TaskError
from condorctl_core.model.key import task_key
from condorctl_core.model.prepared import Maker, PreparedJob, PreparedTask, Submission
from condorctl_core.model.records import JobId
from condorctl_core.model.results import Result
from condorctl_core.model.snapshot import Snapshot
from condorctl_core.model.task import LaptopFile, TaskOutput
from condorctl_core.run.dag.step import Step
from condorctl_core.run.machine import adopting, messages
from condorctl_core.run.prepare import task_preparer
from condorctl_core.run.prepare.reuse_check import compare
from condorctl_core.run.prepare.staging import new_job
from condorctl_core.run.workers.sending import packs
from support.simulation.access_point import Receiver, Schedd, context_of
from support.simulation.run import SimulatedRun
from support.simulation.workflow import ALL, path_of, version_of
from support.simulation.world import CONFIG


class Preparer:
    def __init__(self, workflow):
        self.workflow = workflow

    def start_builds(self, task):
        return []

    def prepare(self, task, makers):
        entries = task_preparer._made_inputs(task, makers)
        for path, source in task.inputs.items():
            if isinstance(source, LaptopFile):
                if source.path.name not in self.workflow.files:
                    # A task that is to run again for its output has had a temp file as input.
                    raise TaskError(f"{source.path} does not exist.")
                entries[path] = self.workflow.as_file(self.workflow.files[source.path.name])
        snapshot = Snapshot(task, entries, {}, None)
        return PreparedTask(task, snapshot, task_key(snapshot, CONFIG))


class WorkflowRun(SimulatedRun):
    """The caller is Snakemake with the plugin. If it `detaches`, it starts only the jobs that it
    can adopt, and then hands over the rest. Tasks are numbered by their labels.

    `deleted_temps` has the tasks whose outputs were gone, and `delivered` what each rule got.
    """

    def __init__(self, world, goal, targets, detaches=False, may_crash=True):
        super().__init__(world, goal, may_crash)
        self.workflow, self.detaches = world.workflow, detaches
        self.preparer = Preparer(self.workflow)
        self.unstarted, self.running, self.failed = self.workflow.to_run(targets), set(), set()
        self.deleted_temps, self.delivered = {}, {}
        self.watcher = Watcher(Schedd(world), "", self.report)
        self.followed, self.seen_of_the_dags = [], None
        self.is_scheduling = False
        self.loop.post(messages.LookBackWanted())
        self.work.append(self.wait_for_the_look_back)

    # Snakemake and the plugin

    def wait_for_the_look_back(self):
        if not self.state.has_looked_back:
            self.work.append(self.wait_for_the_look_back)
        elif self.detaches and adopting.running_dags(self.state):
            self.end("leave")
        else:
            self.schedule()

    def is_ready(self, label):
        parents = self.workflow.rules[label].parents
        return {*self.unstarted, *self.running, *self.failed}.isdisjoint(parents)

    def schedule(self):
        self.loop.work_off()
        new = []
        for label in list(filter(self.is_ready, self.unstarted)):
            task = self.workflow.task(label, self.deleted_temps)
            sources = (one for one in task.inputs.values() if isinstance(one, TaskOutput))
            makers = {source.task: int(source.task.label) for source in sources}
            if not self.detaches or self.can_adopt(task, makers):
                new.append(messages.NewTask(int(label), task, None, makers, awaits_release=True))
        for one in new:
            self.unstarted.remove(one.task.label)
            self.running.add(one.task.label)
        self.loop.post(messages.Submitted(new))
        if not self.running:
            self.conclude()

    def can_adopt(self, task, makers):
        made = {own: Maker(self.state.tasks[number].made) for own, number in makers.items()}
        earlier = adopting.to_compare_with(self.state, task)
        checks = compared(earlier, self.preparer.prepare(task, made))
        return adopting.would_adopt(self.state, task, checks)

    def conclude(self):
        if self.detaches:
            self.hand_over()
        self.end("complete" if self.detaches or not self.failed else "leave")

    def hand_over(self):
        """A job that needs a deleted temp file waits for the next call."""
        workflow, tasks, steps = self.workflow, {}, []
        lacking = [label for maker in self.deleted_temps for label in workflow.children(maker)]
        waiting = workflow.with_descendants([*self.failed, *set(lacking) & set(self.unstarted)])
        labels = [label for label in self.unstarted if label not in waiting]
        for label in labels:
            task = tasks[label] = workflow.task(label, tasks)
            is_expendable = workflow.rules[label].is_temp
            is_expendable &= waiting.isdisjoint(workflow.children(label))
            retries = (task,) * self.random.choice([0, 1, 2])
            steps.append(Step(task, retries, expendable=(path_of(label),) if is_expendable else ()))
            self.check_that_it_is_no_repeat(label)
            self.check_that_no_node_runs(label)
        if steps:
            self.world.seen["second DAG"] += bool(self.world.dags)
            Receiver(self, steps).hand_over()

    def record(self, number, outcome):
        label, workflow = outcome.task.label, self.workflow
        workflow.files.pop(label, None)
        workflow.recorded.pop(label, None)
        if outcome.succeeded:
            workflow.recorded[label] = self.delivered[label]
            assert workflow.is_up_to_date(label), "a result is wrong"
            if outcome.deleted_temps:
                self.deleted_temps[label] = outcome.task
            else:
                workflow.files[label] = self.delivered[label]
            workflow.deleted.discard(label)
            self.delete_used_inputs(label)
        else:
            self.failed.add(label)
            self.check_that_it_is_no_repeat(label, "a result is lost")
            self.world.excuse([label])
        self.work.append(partial(self.release, label))

    def delete_used_inputs(self, label):
        """Snakemake knows only of the users that this run's targets need."""
        world, workflow = self.world, self.workflow
        unfinished = {*self.unstarted, *self.running, *self.failed} - {label}
        for parent in workflow.rules[label].parents:
            users = workflow.children(parent)
            is_used = workflow.rules[parent].is_temp and unfinished.isdisjoint(users)
            if is_used and workflow.files.pop(parent, None):
                workflow.deleted.add(parent)
                if parent not in self.delivered or self.state.run.goal == ALL:
                    # Its job was closed before anyone knew that the file would go.
                    world.excuse([parent])
                served = {node.label for dag, node in world.nodes() if world.is_needed(dag, node)}
                world.excuse(one for one in set(users) - served if not workflow.is_up_to_date(one))

    def release(self, label):
        self.loop.post(messages.Released(int(label), None, label in self.failed))
        self.running.remove(label)
        self.schedule()

    def end(self, how):
        world = self.world
        if how == "complete":
            # It drops what it has used, and what an earlier run with its goal had wanted.
            dropped = []
            for _, node in world.nodes():
                if node.id in self.known and world.journal.jobs[node.id].owner == self.id:
                    node.may_be_repeated = True
                    if node.label not in self.delivered:
                        dropped.append(node.label)
            world.excuse(dropped, self.known)
        super().end(how)

    # The workers

    def do(self, action):
        if any(task.problem for task in self.state.tasks.values()):
            # A temp file could not be made again as it was.
            self.world.excuse(self.deleted_temps)
        super().do(action)

    def choices(self):
        choices = super().choices()
        if self.is_following and self.followed and self.seen_of_the_dags != self.state_of_dags():
            choices.append(self.read_the_logs)
        return choices

    def state_of_dags(self):
        return [(dag.inode, len(dag.log)) for dag in self.world.dags.values()]

    def read_the_logs(self):
        """The queue is asked now and then, and at the latest when the log has no more to tell."""
        self.watcher.catch_up()
        if self.random.random() < 0.3:
            self.seen_of_the_dags = self.state_of_dags()
            self.watcher.reconcile()

    def report(self, jobs):
        news = [
            messages.JobNews(job.id, job.progress.copy(), job.record.job_id, job.left_the_queue)
            for job in sorted(jobs, key=lambda job: job.id)
        ]
        if news:
            self.loop.post(messages.News(news))

    def lookback(self, action):
        self.followed = [job for job in action.jobs if job.dagman or job.is_dagman]
        self.watcher.watch(self.followed)
        self.watcher.catch_up()
        self.watcher.reconcile()
        for job in self.followed:
            self.world.seen[f"node that is {job.progress.state.value}"] += bool(job.dagman)
        others = [job for job in action.jobs if job not in self.followed]
        super().lookback(replace(action, jobs=others))

    def forget(self, action):
        self.watcher.forget(action.jobs)
        super().forget(action)

    def prepare(self, action):
        ready = []
        for order in action.tasks:
            try:
                prepared = self.preparer.prepare(order.task, order.makers)
            except TaskError as error:
                self.loop.post(messages.Unsendable([order.number], str(error)))
                continue
            checks = compared(order.earlier, prepared)
            ready.append(messages.Ready(order.number, prepared, False, checks))
        self.loop.post(messages.Prepared(ready))

    def plan(self, action):
        world, jobs = self.world, []
        for pack in packs(action.tasks):
            name, attempt = world.new_id(), pack[0].attempt
            tasks = {one.number: one.prepared for one in pack}
            memory_mb = max(1024, attempt.memory_mb)
            request = replace(pack[0].prepared.task.request, memory_mb=memory_mb, disk_mb=1024)
            prepared = PreparedJob(Submission(name, "rule", request, ()), {}, {}, {})
            job = new_job(context_of(self), list(tasks.values()), attempt, prepared)
            jobs.append(messages.NewJob(job.record, job.tasks, prepared, tasks))
            for position, (number, one) in enumerate(tasks.items()):
                self.note_work(name, position, one, is_remake=number < 0)
        self.loop.post(messages.Planned(jobs))

    def note_work(self, job, position, prepared, is_remake):
        world, task = self.world, prepared.task
        entries = (prepared.snapshot.entries[path] for path in task.inputs)
        inputs = [self.workflow.contents[entry.digest] for entry in entries]
        world.outputs[job, position] = world.execute(task.label, version_of(task), inputs)
        world.inputs[job, position] = inputs, is_remake
        world.seen["temp file made again"] += is_remake

    def enqueue(self, action):
        world = self.world
        for record in action.records:
            for task in world.journal.tasks[record.id].values():
                inputs, is_remake = world.inputs[record.id, task.position]
                assert all(map(self.is_at_hand, inputs)), "a job lacks an input"
                if is_remake:
                    assert task.label in self.deleted_temps, "a task runs twice"
                else:
                    self.check_that_it_is_no_repeat(task.label)
                    self.check_that_no_node_runs(task.label)
        super().enqueue(action)

    def is_at_hand(self, content):
        world = self.world
        stored = (own for (job, _), own in world.outputs.items() if job in world.folders)
        # If Snakemake has deleted it since it was read, sending it fails, and says so.
        was_here = self.workflow.recorded.get(content.label) == content
        was_here &= content.label in {*self.workflow.files, *self.workflow.deleted}
        return was_here or content in stored

    def take_out(self, jobs):
        world = self.world
        super().take_out([job for job in jobs if not (job.dagman or job.is_dagman)])
        for job in (job for job in jobs if job.is_queued):
            assert world.journal.jobs[job.id].owner == self.id, "a job has two owners"
            dag, node = world.node(job.id)
            if node:
                node.is_withdrawn = True
                for other in dag.nodes.values():
                    if other is node or (other.ad and JobId.of(other.ad) == job.record.job_id):
                        dag.remove(other)
            elif dag := world.dags.get(job.id):
                for node in filter(dag.may_still_run, dag.nodes.values()):
                    assert node.members or node.may_be_repeated, "a DAG is stopped"
                dag.stop()

    def fetch(self, action):
        for task in action.tasks:
            dag, node = self.world.node(task.job.id)
            assert not (node and dag.may_still_run(node)), "a node is taken before its last try"
        super().fetch(action)

    def result(self, job, position):
        world = self.world
        if job in world.pool:
            result, content = super().result(job, position), world.outputs[job, position]
        elif node := world.node(job)[1]:
            assert job in world.folders, "a result is fetched from a deleted folder"
            result, content = Result(exit_code=node.code), node.content
        else:
            # Its DAG was never submitted.
            return Result()
        if result.exit_code == 0:
            result.made = {path_of(content.label): self.workflow.as_file(content)}
        return result

    def deliver(self, action):
        for order in action.tasks:
            label, made = order.snapshot.task.label, order.report.result.made
            node, deleted_temps = self.world.node(order.position[0])[1], frozenset()
            is_lost = self.fault("lost output", 0.3)
            if is_lost:
                self.damaged.add(order.number)
                self.world.excuse([label])
            elif node and node.is_deleted_temp:
                deleted_temps = frozenset(order.expendable)
                assert deleted_temps, "a deleted temp file is downloaded"
                self.world.seen["deleted temp file"] += 1
            if node:
                node.is_pinned = True
            if made and order.number >= 0:
                self.delivered[label] = self.workflow.contents[made[path_of(label)].digest]
            delivered = messages.Delivered(
                order.number, order.end, 1, made=made, deleted_temps=deleted_temps
            )
            if is_lost:
                delivered = replace(delivered, made={}, has_lost_an_output=True)
            self.loop.post(delivered)

    # What must hold

    def has_node(self, task):
        nodes = (node for _, node in self.world.nodes() if node.label == task.task.label)
        return any(node.ad or node.code is not None for node in nodes)

    def check_that_it_is_no_repeat(self, label, complaint="a task runs twice"):
        for dag, node in self.world.nodes():
            assert node.label != label or not self.world.is_needed(dag, node), complaint

    def check_that_no_node_runs(self, label):
        for dag, node in self.world.nodes():
            assert node.label != label or not dag.may_still_run(node), "a task has two jobs at once"

    def check_that_it_is_not_needed(self, task):
        _, node = self.world.node(task.job)
        if node and not node.may_be_repeated:
            is_used = node.content and self.workflow.recorded.get(node.label) == node.content
            assert is_used or node.code != 0, "a result is dropped"


def compared(earlier, prepared):
    return {
        (job.id, record.position): compare(job, record, prepared, CONFIG) for job, record in earlier
    }
