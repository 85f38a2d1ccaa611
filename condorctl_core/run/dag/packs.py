"""Which steps of a DAG share a job. packs.sh says how such a pack runs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from condorctl_core.model.task import Task
from condorctl_core.run.dag.step import Step


def companions(steps: Sequence[Step], keep_going: bool) -> Iterator[list[int]]:
    """The positions of steps that could run in one job. Makers come before their takers.

    Those at one depth cannot depend on each other, so no pack makes a circle. A pack waits for the
    parents of all its members. A failure among them must hold up no other if it is to `keep_going`,
    and neither must a job that may be long, unless the user has asked for the pack.
    """
    depths: dict[Task, int] = {}
    long_ones: dict[Task, frozenset[Task]] = {}
    groups: dict[Hashable, list[int]] = {}
    for position, step in enumerate(steps):
        task, parents, request = step.task, step.parents(), step.task.request
        depth = depths[task] = max((depths[parent] + 1 for parent in parents), default=0)
        awaited = frozenset[Task]().union(*(long_ones[parent] for parent in parents))
        long_ones[task] = awaited if request.pack > 1 else frozenset([task])
        is_unasked = request.pack_seconds is not None
        shared = frozenset(parents) if keep_going else is_unasked and awaited
        kind = depth, step.throttle, request.priority, shared
        groups.setdefault(kind, []).append(position)
    yield from groups.values()


def members_text(members: Mapping[str, Step]) -> bytes:
    return "".join(f"{job} {len(step.retries)}\n" for job, step in members.items()).encode()
