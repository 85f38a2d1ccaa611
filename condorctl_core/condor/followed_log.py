"""One event log: how far it is read, and what its events mean for the jobs that wait on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from condorctl_core.condor.dag_log import DagLog
from condorctl_core.condor.factory import CLUSTER_EVENTS, apply_to_unmade
from condorctl_core.condor.submit import JOB_ATTRIBUTE
from condorctl_core.model.events import Event, EventReader
from condorctl_core.model.holds import BY_HAND, Hold
from condorctl_core.model.job import Job
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import Ad, JobId


@dataclass
class FollowedLog:
    path: str
    offset: int = 0
    inode: bytes | None = None
    reader: EventReader = field(default_factory=EventReader)
    jobs: dict[JobId, Job] = field(default_factory=dict)
    # Events can arrive before the receipt that says whose they are.
    early: dict[JobId, Progress] = field(default_factory=dict)
    latest_of_cluster: dict[int, Event] = field(default_factory=dict)
    # In a DAG's log, `jobs` has only DAGMan. `news` are the nodes whose progress is out of date.
    dag: DagLog = field(default_factory=DagLog)
    nodes: dict[str, Job] = field(default_factory=dict)
    news: set[str] = field(default_factory=set)
    in_doubt: set[str] = field(default_factory=set)
    dagman_hold: Hold | None = None
    # In a sweep's log, the nodes are packs. These are the jobs that each has claimed.
    rows: dict[str, set[JobId]] = field(default_factory=dict)

    @property
    def has_queued_jobs(self) -> bool:
        return any(job.is_queued for job in chain(self.jobs.values(), self.nodes.values()))

    def apply(self, event: Event) -> list[Job]:
        if event.code in CLUSTER_EVENTS:
            self.latest_of_cluster[event.job_id.cluster] = event
            in_cluster = [job_id for job_id in self.jobs if job_id.cluster == event.job_id.cluster]
            for job_id in in_cluster:
                apply_to_unmade(event, job_id.proc, self.jobs[job_id].progress)
            return [self.jobs[job_id] for job_id in in_cluster]
        if node := self.dag.apply(event):
            self.news.update([node], self.dag.node(node).members)
            return self._update_rows(node)
        progress = self._progress_of(event.job_id)
        progress.apply(event)
        if progress.pack:
            self.rows.setdefault(progress.pack, set()).add(event.job_id)
        return [self.jobs[event.job_id]] if event.job_id in self.jobs else []

    def _progress_of(self, job_id: JobId) -> Progress:
        job = self.jobs.get(job_id)
        return job.progress if job else self.early.setdefault(job_id, Progress())

    def _update_rows(self, pack: str) -> list[Job]:
        node, rows = self.dag.node(pack), self.rows.get(pack, ())
        for progress in map(self._progress_of, rows):
            if node.latest and progress.pack == pack:
                progress.follow_pack(node.job_id, node.latest)
        return [self.jobs[job_id] for job_id in rows if job_id in self.jobs]

    def learn(self, ads: Iterable[Ad]) -> None:
        for ad in ads:
            if (name := str(ad.get(JOB_ATTRIBUTE))) in self.nodes:
                self.dag.learn(name, ad, self.early.pop(JobId.of(ad), None))
                self.news.add(name)

    def update_nodes(self, is_read_to_the_end: bool) -> list[Job]:
        if not self.nodes:
            return []
        has_ended = is_read_to_the_end and not any(job.is_queued for job in self.jobs.values())
        hold = self._dagman_hold()
        concerns_all, self.dagman_hold = has_ended or hold != self.dagman_hold, hold
        names = self.nodes.keys() if concerns_all else self.nodes.keys() & self.news
        changed = [self.nodes[name] for name in names]
        self.news = set()
        for job in changed:
            node, is_in_doubt = self.dag.node(job.id), self.dag.is_in_doubt(job.id, has_ended)
            if is_in_doubt:
                self.in_doubt.add(job.id)
            else:
                self.in_doubt.discard(job.id)
            job.progress = self.dag.progress(job.id, has_ended)
            if hold and job.progress.state is State.BLOCKED:
                job.progress = Progress(State.HELD, hold=hold)
            job.left_the_queue = (node.is_over or has_ended) and not is_in_doubt
            job.record.cluster, job.record.proc = self.dag.job_id(job.id, has_ended) or (None, None)
        return changed

    def _dagman_hold(self) -> Hold | None:
        """Whatever its cause, it ends only by hand, and no node is started or ended until then."""
        for job in self.jobs.values():
            if job.progress.state is State.HELD and job.progress.hold:
                return Hold(f"DAGMan's own job is held: {job.progress.hold.reason}", BY_HAND)
        return None
