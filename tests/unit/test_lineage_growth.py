"""A step of a chain is sent what is new of its ancestors' files, and still sees them all."""

import pytest

from condorctl_core.model.task import Outline, StandIn
from condorctl_core.project.ledger import Loss
from condorctl_core.project.lineage import Lineage, Losses, merged
from condorctl_core.project.scan import MOST_STAND_INS


def chain(length, losses_of):
    lineage = Lineage()
    for step in range(length):
        left = Lineage((Outline({f"p/out{step}": StandIn(1)}),), Losses(losses_of(step)))
        lineage = merged([left, lineage], ["/p"])
        yield lineage


def new_files(step, count):
    return {f"/p/{step}-{n}": Loss("rule", "file", "", size=step) for n in range(count)}


@pytest.mark.parametrize("count", [5, 30], ids=["below the limit", "beyond it"])
def test_the_names_sent_for_each_step_do_not_grow_with_the_depth(count):
    sent = set()
    for step, lineage in enumerate(chain(200, lambda step: new_files(step, count)), 1):
        outlines = {*lineage.outlines, *lineage.losses.outlines}
        assert sum(len(outline.entries) for outline in outlines - sent) < 400
        seen = [path for outline in lineage.losses.outlines for path in outline.entries]
        assert len(seen) == len(set(seen)) == min(step * count, MOST_STAND_INS)
        sent |= outlines


def test_a_later_step_overrules_what_a_shared_outline_says():
    steps = [
        new_files(0, 150),
        new_files(1, 1),
        {"/p/0-0": Loss("rule", "deleted", ""), "/p/0-1": Loss("rule", "changed", "", size=7)},
    ]
    *_, last = chain(len(steps), steps.__getitem__)
    seen = [item for outline in last.losses.outlines for item in outline.entries.items()]
    assert [item for item in seen if item[0] in ("p/0-0", "p/0-1")] == [("p/0-1", StandIn(7))]
    assert len(seen) == 150
