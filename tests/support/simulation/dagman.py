"""DAGMan and dag/node.sh. They go by the files of a real hand-over, and write a real event log."""

from dataclasses import dataclass, field

from condorctl_core.condor.submit import JOB_ATTRIBUTE
from condorctl_core.model import paths
from condorctl_core.model.progress import ABORT, EVICT, EXECUTE, HOLD, RELEASE, SUBMIT, TERMINATE
from condorctl_core.model.records import JobId

IDLE, RUNNING, REMOVED, EXITED, HELD = 1, 2, 3, 4, 5
_GENERIC = 8


@dataclass(eq=False)
class Node:
    """`stage` is waiting, queued, ended (until the POST script has run), done or failed.

    `code` and `content` are the result in its folder. `may_be_repeated` is set where the
    simulation knows a reason why its result will not be used.
    """

    id: str
    name: str
    label: str | None = None
    version: int = 0
    cpus: int = 1
    inputs: dict = field(default_factory=dict)
    parents: list = field(default_factory=list)
    takers: list = field(default_factory=list)
    members: list = field(default_factory=list)
    retries: int = 0
    is_expendable: bool = False

    stage: str = "waiting"
    ad: dict | None = None
    failures: int = 0
    faults: int = 0
    code: int | None = None
    content: object = None
    is_withdrawn: bool = False
    is_pinned: bool = False
    is_deleted_temp: bool = False
    may_be_repeated: bool = False

    @property
    def is_over(self):
        return self.stage in ("done", "failed")


class Dag:
    """`own` is DAGMan's job. `ads` are those of all its jobs, in the queue or the history."""

    def __init__(self, world, record, steps, files):
        self.world, self.id, self.log_path = world, record.id, record.log
        self.log, self.inode, self.ads = b"", 1, []
        self.nodes, self.is_halted = {}, False
        for line in files[paths.dag_file(record.run)].decode().splitlines():
            self.read_line(line.split())
        for node in self.nodes.values():
            self.read_folder(node, steps, files)
        self.own = Node(self.id, "")
        self.submit(self.own, "")
        self.change(self.own, RUNNING, EXECUTE, "Job executing on host: <ap:1>")

    def read_line(self, line):
        match line:
            case ["JOB", name, _]:
                self.nodes[name[-16:]] = Node(name[-16:], name)
            case ["PARENT", parent, "CHILD", child]:
                self.nodes[child[-16:]].parents.append(self.nodes[parent[-16:]])
            case ["SCRIPT", "POST", name, _, _, "after", _, _, faults, retries, goes_on, *_]:
                self.nodes[name[-16:]].retries = int(retries)
                self.most_faults, self.keeps_going = int(faults), goes_on == "yes"

    def read_folder(self, node, steps, files):
        def listed(name):
            lines = files.get(paths.in_job(node.id, name), b"").decode().splitlines()
            return [line.split()[0] for line in lines]

        node.members = [self.nodes[name] for name in listed("members")]
        node.takers = [self.nodes[name] for name in listed("takers")]
        node.is_expendable = bool(listed("expendable"))
        if not node.members:
            node.label = self.world.journal.tasks[node.id][0].label
            node.version, node.cpus, node.inputs = steps[node.label]

    @property
    def is_running(self):
        return self.own.stage == "queued"

    @property
    def has_lost_its_log(self):
        return self.inode > 1

    def has_folder(self, node):
        return node.id in self.world.folders

    def may_still_run(self, node):
        is_given_up = node.stage != "queued" and self.is_given_up(node)
        return self.is_running and not (node.is_over or is_given_up or self.is_cut_off(node))

    def is_cut_off(self, node):
        if node.stage != "waiting":
            return False
        awaited = (parent for parent in node.parents if parent.stage != "done" and parent.label)
        return self.is_halted or not all(map(self.may_still_run, awaited))

    def write(self, code, job_id, text):
        self.log += f"{code:03d} ({job_id}.000) 2026-03-01 12:00:00 {text}\n...\n".encode()

    def lose_the_log(self):
        self.log, self.inode = b"", self.inode + 1

    def submit(self, node, note):
        self.world.new_id()
        node.ad = {"ClusterId": 1000 + self.world.count, "ProcId": 0, JOB_ATTRIBUTE: node.id}
        self.ads.append(node.ad)
        self.change(node, IDLE, SUBMIT, f"Job submitted from host: <ap:1>{note}")

    def change(self, node, status, code, text):
        node.ad["JobStatus"] = status
        node.stage = "ended" if status in (REMOVED, EXITED) else "queued"
        self.write(code, JobId.of(node.ad), text)

    def exit(self, node, code):
        node.ad["ExitCode"] = code
        text = f"Job terminated.\n\t(1) Normal termination (return value {code})"
        self.change(node, EXITED, TERMINATE, text)

    def remove(self, node):
        if node.stage == "queued":
            self.change(node, REMOVED, ABORT, "Job was aborted.\n\tvia condor_rm")

    def stop(self):
        for node in *self.nodes.values(), self.own:
            self.remove(node)

    def step(self):
        nodes = list(filter(self.can_move, self.nodes.values()))
        if not nodes:
            self.exit(self.own, 0)
            return
        node = self.world.random.choice(nodes)
        {"waiting": self.before, "queued": self.advance, "ended": self.after}[node.stage](node)

    def can_move(self, node):
        if node.stage == "waiting":
            return not self.is_halted and all(parent.stage == "done" for parent in node.parents)
        return not node.is_over

    def is_given_up(self, node):
        return node.is_withdrawn or not self.has_folder(node)

    def before(self, node):
        if any(map(self.is_given_up, [node, *node.members])):
            node.stage = "done" if node.members else "failed"
            return
        if node.members:
            names = " ".join(member.id for member in node.members)
            self.write(_GENERIC, "0.0", f"condorssh: {node.id} packs {names}")
        node.code = node.content = None
        self.submit(node, f"\n    DAG Node: {node.name}")

    def advance(self, node):
        fault, status = self.world.fault, node.ad["JobStatus"]
        if status == IDLE:
            self.change(node, RUNNING, EXECUTE, "Job executing on host: <node:1>")
        elif status == HELD and self.world.random.random() < 0.7:
            self.change(node, IDLE, RELEASE, "Job was released.")
        elif status == HELD or fault("removed node", 0.2):
            self.remove(node)
        elif fault("evicted node", 0.5):
            self.change(node, IDLE, EVICT, "Job was evicted.")
        elif fault("held node"):
            node.ad |= {"HoldReason": "memory", "HoldReasonCode": 34, "HoldReasonSubCode": 102}
            self.change(node, HELD, HOLD, "Job was held.\n\tmemory\n\tCode 34 Subcode 102")
        elif fault("node with no result", 0.5):
            self.exit(node, 1)
        elif node.members:
            node.code = 0
            self.exit(node, 0)
        else:
            self.execute(node)
            self.exit(node, node.code)

    def execute(self, node):
        assert None not in node.inputs.values(), "a node runs before its input is made"
        node.code = int(self.world.fault("failed node"))
        if node.code == 0:
            inputs = node.inputs.values()
            node.content = self.world.execute(node.label, node.version, inputs)

    def after(self, node):
        if node.members:
            self.after_pack(node)
        elif self.is_given_up(node):
            node.stage = "failed"
        else:
            self.after_try(node, node.ad["JobStatus"] == REMOVED)

    def after_pack(self, pack):
        has_results = pack.code is not None and self.has_folder(pack)
        for member in pack.members if has_results else ():
            if not (self.is_given_up(member) or self.world.fault("node left by its pack")):
                self.execute(member)
                self.after_try(member, False, f", with exit code {member.code} in {pack.id}")
                self.world.seen["packed node"] += 1
        pack.stage = "done"
        self.world.folders.discard(pack.id)

    def after_try(self, node, was_removed, where=""):
        announcement = f"condorssh: {node.id} is over after {node.failures} retries{where}"
        if node.code == 0:
            node.stage = "done"
            for taker in node.takers:
                taker.inputs[node.label] = node.content
            self.spend()
            self.write(_GENERIC, "0.0", announcement)
            return
        if node.code or was_removed:
            node.failures += 1
        else:
            node.faults += 1
        if node.failures <= node.retries and node.faults <= self.most_faults:
            node.stage = "waiting"
            self.world.seen["retried node"] += 1
        else:
            node.stage = "failed"
            self.is_halted |= not self.keeps_going
            self.write(_GENERIC, "0.0", announcement)

    def spend(self):
        for node in self.nodes.values():
            is_used = all(one.stage == "done" or not self.has_folder(one) for one in node.takers)
            if node.stage == "done" and node.is_expendable and is_used and not node.is_pinned:
                node.is_deleted_temp = True
