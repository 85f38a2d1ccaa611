"""Schedules in which runs hand a workflow to DAGMan, and others collect it.

The hand-over, the reading of the DAG's log and the comparison of tasks with jobs are the real ones.
Whether a result is right, and whether work may be repeated, is worked out without them.
"""

from support.simulation.workflow import ALL, Workflow
from support.simulation.workflow_run import WorkflowRun
from support.simulation.world import MOST_STEPS, World

_MOST_LAST_RUNS = 8


class DetachedWorld(World):
    """`dags` are by the id of DAGMan's job. `outputs` has what each task of an ordinary job makes
    if it succeeds, and `inputs` what the job needs."""

    def __init__(self, seed):
        super().__init__(seed)
        self.workflow = Workflow(self.random)
        self.dags, self.outputs, self.inputs = {}, {}, {}

    def nodes(self):
        """Each with its DAG."""
        return [(dag, one) for dag in self.dags.values() for one in dag.nodes.values() if one.label]

    def node(self, name):
        return next(((dag, node) for dag, node in self.nodes() if node.id == name), (None, None))

    def execute(self, label, version, inputs):
        return self.workflow.output(label, version, inputs, noise=int(self.new_id(), 16))

    def excuse(self, labels, among=None):
        """These rules may run again, and so may all that this affects."""
        labels = self.workflow.with_all_affected(labels)
        for _, node in self.nodes():
            if among is None or node.id in among:
                node.may_be_repeated |= node.label in labels

    def is_needed(self, dag, node):
        """Whether it has or may yet get a result, and nothing speaks against that result."""
        return not node.may_be_repeated and (node.code == 0 or dag.may_still_run(node))

    def is_queued(self, name):
        dag, node = self.node(name)
        if node:
            return dag.may_still_run(node)
        return self.dags[name].is_running if name in self.dags else super().is_queued(name)

    def step(self):
        dags = [dag for dag in self.dags.values() if dag.is_running]
        is_dags_turn = dags and self.random.random() < 0.3
        if not is_dags_turn and super().step():
            return True
        if dags:
            dag = self.random.choice(dags)
            if self.fault("removed DAG", 0.03):
                dag.stop()
            elif self.fault("lost log", 0.03):
                dag.lose_the_log()
                self.excuse_other_requests()
            else:
                dag.step()
        return bool(dags)

    def edit(self):
        for rule in self.workflow.rules.values():
            if self.fault("edit", 0.5):
                rule.version += 1
                self.excuse([rule.label])
            if self.fault("edited request", 0.3):
                rule.cpus += 1
        self.excuse_other_requests()

    def excuse_other_requests(self):
        """A node is replaced for its request only while it is not known to have run."""
        for dag, node in self.nodes():
            may_seem_to_wait = node.stage != "done" or dag.has_lost_its_log
            if may_seem_to_wait and node.cpus != self.workflow.rules[node.label].cpus:
                self.excuse([node.label])

    def start_run(self):
        workflow, goal, targets = self.workflow, ALL, self.workflow.leaves
        if self.random.random() < 0.5:
            lasting = [rule.label for rule in workflow.rules.values() if not rule.is_temp]
            goal = self.random.choice(lasting)
            targets = [goal]
        elif self.fault("fewer targets", 0.5):
            targets = [self.random.choice(targets)]
        if all(self.may_overlap(goal, run.state.run.goal) for run in self.runs.values()):
            self.seen["runs side by side"] += bool(self.runs)
            WorkflowRun(self, goal, targets, detaches=self.random.random() < 0.3)

    def may_overlap(self, *goals):
        """Snakemake's locks keep runs apart that share a file.

        Left out are two that collect the inputs of one node. Each overwrites what the other has
        noted in its record, so that node's task runs again.
        """
        if ALL in goals:
            return False
        workflow = self.workflow
        first, second = (workflow.with_descendants(workflow.with_ancestors([one])) for one in goals)
        return first.isdisjoint(second)

    def finish(self, run):
        for _ in range(MOST_STEPS):
            if run.id not in self.runs:
                return
            assert self.step(), "a future is never resolved"
        raise AssertionError("it never comes to rest")

    def play(self):
        """A hand-over, runs that may be cut short, and then runs with no fault until one ends well.

        Each of those may meet a failure of the DAG that no run has told of.
        """
        leaves = self.workflow.leaves
        self.finish(WorkflowRun(self, ALL, leaves, detaches=True))
        for _ in range(self.random.randint(0, 3)):
            self.steps(self.random.choice([5, 40]))
            self.edit()
            self.start_run()
            self.steps(20)
            self.start_run()
            self.steps(150)
            self.cut_runs_short()
        self.steps(self.random.choice([5, 40]))
        self.edit()
        self.finish(WorkflowRun(self, ALL, leaves, may_crash=False))
        self.fault_rate = 0
        for _ in range(_MOST_LAST_RUNS):
            last = WorkflowRun(self, ALL, leaves, may_crash=False)
            self.finish(last)
            if last.state.ending == "complete":
                break
        else:
            raise AssertionError("no run ends well")
        assert not self.workflow.to_run(leaves), "a result is wrong"
        self.check_that_all_is_tidy(last)
        self.seen["workflow done"] += 1
