"""The state of a DAG's nodes, as the events of their jobs and of dag/node.sh tell it.

Silence proves nothing. A job counts as not run only if the log is whole and every job in it has a
name. Otherwise the queue and the history are asked, and last the job's own result.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from condorctl_core.model.events import Event
from condorctl_core.model.progress import ABORT, SUBMIT, Progress, State
from condorctl_core.model.records import Ad, JobId

# From HTCondor 25.11 on, a submit event has the second form.
_NODE = re.compile(r'(?:DAG Node: |\bDAGNodeName = ")\w*_([0-9a-f]{16})\b')
_IS_OVER = re.compile(
    r"condorssh: ([0-9a-f]{16}) is over after (\d{1,9}) retries"
    r"(?:, with exit code (\d{1,9}) in ([0-9a-f]{16}))?"
)
_PACKS = re.compile(r"condorssh: ([0-9a-f]{16}) packs((?: [0-9a-f]{16})+)")


@dataclass
class Node:
    """`job_id` and `latest` are those of its latest job. A `pack` has the first try at its task."""

    job_id: JobId | None = None
    latest: Progress | None = None
    has_left: bool = False
    is_over: bool = False
    retries: int = 0
    was_looked_up: bool = False
    pack: "Node | None" = None
    place_in_pack: int | None = None
    members: Sequence[str] = ()


class DagLog:
    """`nodes` are by submission id. Only a log that is whole can show that a node never ran."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.has_gaps = False
        self._names: dict[JobId, str] = {}
        self._dagman: Event | None = None

    def apply(self, event: Event) -> str | None:
        """Gives the node that the event is about."""
        if over := _IS_OVER.fullmatch(event.title):
            node = self.node(over[1])
            node.is_over, node.retries = True, int(over[2])
            if over[4]:
                self._end_in_pack(node, self.node(over[4]), int(over[3]))
            return over[1]
        if packs := _PACKS.fullmatch(event.title):
            pack = self.node(packs[1])
            pack.members = packs[2].split()
            for place, member in enumerate(map(self.node, pack.members)):
                member.pack, member.place_in_pack = pack, place
            return packs[1]
        if event.code == SUBMIT:
            self._note_submission(event)
        name = self._names.get(event.job_id)
        if name is None:
            self.has_gaps |= self._dagman is None or event.job_id != self._dagman.job_id
            return None
        node = self.nodes[name]
        if node.latest and node.job_id == event.job_id and not node.has_left:
            is_stuck = node.latest.state is State.HELD and not node.latest.is_held_by_user
            # The job's own policy removes it after a hold, and the hold is the cause.
            if not (event.code == ABORT and is_stuck):
                node.latest.apply(event)
            node.has_left = event.code == ABORT or node.latest.state.is_final
        return name

    def learn(self, name: str, ad: Ad, so_far: Progress | None) -> None:
        """Take from the queue or the history what the log has not told of a node.

        `so_far` follows from the job's events, if the log has some that named no node.
        """
        node, job_id = self.node(name), JobId.of(ad)
        if node.job_id is None or node.job_id < job_id:
            self._begin_job(name, job_id, so_far or Progress())
        if node.latest and node.job_id == job_id:
            # The events of a job that is under way may be newer than its ad.
            if not node.latest.changes or (node.was_looked_up and not node.has_left):
                node.latest.reconcile(ad)
            node.has_left |= node.latest.state.is_final

    def node(self, name: str) -> Node:
        return self.nodes.setdefault(name, Node())

    def job_id(self, name: str, dag_has_ended: bool) -> JobId | None:
        node = self.node(name)
        return (node if dag_has_ended else self._current(node)).job_id

    def is_in_doubt(self, name: str, dag_has_ended: bool) -> bool:
        """Whether the node is over, and only the queue or the history can tell how."""
        node = self.node(name)
        return self._may_have_ended_unseen(node, dag_has_ended) and not node.was_looked_up

    def progress(self, name: str, dag_has_ended: bool) -> Progress:
        """A job's end is the node's only once DAGMan is sure to try no more."""
        node = self.node(name)
        if self.is_in_doubt(name, dag_has_ended):
            return Progress(State.BLOCKED)
        if not (node.is_over or dag_has_ended):
            current = self._current(node)
            if not current.latest or current.has_left:
                return Progress(State.BLOCKED)
            return current.latest if current is node else _as_seen_by(node, current.latest)
        latest = replace(node.latest or Progress(), retries=node.retries)
        if node.has_left:
            return latest
        if self._may_have_ended_unseen(node, dag_has_ended):
            return replace(latest, state=State.LOST)
        return replace(latest, state=State.REMOVED if node.latest else State.SKIPPED)

    def _current(self, node: Node) -> Node:
        """Its pack, for as long as that is in the queue."""
        pack = node.pack
        return pack if pack and not (node.latest or node.is_over or pack.has_left) else node

    def _end_in_pack(self, node: Node, pack: Node, exit_code: int) -> None:
        if pack.latest:
            node.job_id, node.has_left = pack.job_id, True
            node.latest = replace(
                _as_seen_by(node, pack.latest), state=State.EXITED, exit_code=exit_code
            )

    def _may_have_ended_unseen(self, node: Node, dag_has_ended: bool) -> bool:
        is_whole = self._dagman is not None and not self.has_gaps
        return not node.has_left and (node.is_over or (dag_has_ended and not is_whole))

    def _note_submission(self, event: Event) -> None:
        if not (match := _NODE.search(event.text)):
            self._dagman = self._dagman or event
        elif event.job_id not in self._names:
            self._begin_job(match[1], event.job_id, Progress())

    def _begin_job(self, name: str, job_id: JobId, progress: Progress) -> None:
        if self._dagman and self._dagman.time:
            progress.moments["handed over"] = self._dagman.time
        self._names[job_id] = name
        node = self.node(name)
        node.job_id, node.latest, node.has_left = job_id, progress, progress.state.is_final


def _as_seen_by(member: Node, pack: Progress) -> Progress:
    return replace(pack.copy(), place_in_pack=member.place_in_pack)
