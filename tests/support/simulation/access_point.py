"""What the real `Handover` and `Watcher` talk to."""

import io
import re
import tarfile
from types import SimpleNamespace
from unittest import mock

from condorctl_core.condor.submit import JOB_ATTRIBUTE
from condorctl_core.model import paths
from condorctl_core.model.records import JobId
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.run.dag import handover
from condorctl_core.run.machine.messages import Answered
from condorctl_core.run.workers.sending import Sending
from support.simulation.dagman import EXITED, REMOVED, Dag
from support.simulation.workflow import version_of
from support.simulation.world import CONFIG


def context_of(run, access_point=None):
    return SimpleNamespace(
        python=lambda: None,
        is_python=lambda _: False,
        run=run.state.run,
        config=CONFIG,
        options=(),
        journal=run.world.journal,
        access_point=access_point,
        digests=mock.Mock(),
        store=SimpleNamespace(upload=lambda _: set(), traffic=mock.Mock()),
        in_store=set(),
    )


class Receiver:
    """Takes a DAG. The run may crash at each request, and at each write to the journal."""

    def __init__(self, run, steps):
        self.run, self.world, self.steps, self.files = run, run.world, steps, {}

    def hand_over(self):
        limit = SimpleNamespace(make_room=lambda _: True, add=lambda _: None)
        context, preparer = context_of(self.run, self), self.run.preparer
        workers = SimpleNamespace(queuing=self, sending=Sending(context, limit, None))
        with mock.patch.object(handover, "new_id", self.world.new_id):
            own = handover.Handover(
                context, preparer, workers, self.save, lambda _: None, self.steps
            )
            own.hand_over(None, keep_going=self.world.random.random() < 0.5)

    def crash_perhaps(self):
        self.run.crash_perhaps("crash in a hand-over", 0.1)

    def save(self, records):
        self.crash_perhaps()
        self.world.journal.save(records)

    ask, ask_about = AccessPoint.ask, AccessPoint.ask_about

    def call(self, script, payload=None):
        self.crash_perhaps()
        if payload:
            with tarfile.open(fileobj=io.BytesIO(b"".join(payload.chunks())), mode="r:gz") as tar:
                files = {one.name: tar.extractfile(one).read() for one in tar if one.isreg()}
            self.files |= files
            in_jobs = (name for name in files if name.startswith(f"{paths.JOBS}/"))
            self.world.folders.update(name.split("/")[1] for name in in_jobs)
        return b""

    def submit(self, records, text, preparations):
        world, (record,) = self.world, records
        assert world.journal.jobs[record.id].batch == record.batch, "no intent is on record"
        self.crash_perhaps()
        if world.fault("silent schedd"):
            return Answered(record.batch, {})
        steps = {step.task.label: self.given_to(step) for step in self.steps}
        dag = world.dags[record.id] = Dag(world, record, steps, self.files)
        world.receipts[record.batch] = {record.id: JobId.of(dag.own.ad)}
        return Answered(record.batch, world.receipts[record.batch])

    def given_to(self, step):
        """Its version, CPUs and inputs. None stands for an input that the DAG is yet to make."""
        workflow, awaited = self.world.workflow, {task.label for task in step.parents()}
        parents = workflow.rules[step.task.label].parents
        inputs = {label: None if label in awaited else workflow.files[label] for label in parents}
        return version_of(step.task), step.task.request.cpus, inputs


class Schedd:
    """Knows the jobs and logs of DAGs, and is its own access point."""

    def __init__(self, world):
        self.world, self.access_point = world, self

    def ads(self, has_left):
        ads = (ad for dag in self.world.dags.values() for ad in dag.ads)
        return [dict(ad) for ad in ads if (ad["JobStatus"] in (REMOVED, EXITED)) == has_left]

    def queue(self, constraint, attributes):
        return self.ads(has_left=False)

    def history(self, constraint, attributes, limit):
        if self.world.fault("short history"):
            return []
        named = set(re.findall(r"\w+", constraint))
        ads = self.ads(has_left=True)
        return [ad for ad in ads if named & {ad[JOB_ATTRIBUTE], str(ad["ClusterId"])}]

    def patiently(self, attempt):
        attempt()

    def attempt(self, script, consume):
        path, offset = re.search(r"follow_log (\S+) (\d+)", script).groups()
        reply = b"0 0\n"
        for dag in self.world.dags.values():
            if dag.log_path == path:
                reply = f"{dag.inode} {len(dag.log)}\n".encode() + dag.log[int(offset) :]
        consume(io.BytesIO(reply))
