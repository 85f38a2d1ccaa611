"""What a cluster's own events mean for the jobs that HTCondor has not made yet."""

import pytest

from condorctl_core.condor.factory import apply_to_unmade
from condorctl_core.model.endings import needs_attention
from condorctl_core.model.events import EventReader
from condorctl_core.model.progress import Progress, State

HEAD = "(007.-01.000) 2026-03-01 12:00:00"
REMOVED = f"036 {HEAD} Cluster removed\n\tMaterialized 2 jobs from 2 items.\tIncomplete\n...\n"
PAUSED = f"037 {HEAD} Job Materialization Paused\n\t{{}}\n...\n"
BY_HAND = PAUSED.format("via condor_hold (by user alice)\n\tPauseCode 1\n\tHoldCode 1")
BROKEN = PAUSED.format("failed to create ClassAd for Job 7.2 : no folder\n\tPauseCode 1")
RESUMED = f"038 {HEAD} Job Materialization Resumed\n...\n"


@pytest.mark.parametrize(
    ("log", "proc", "state", "is_over"),
    [
        (REMOVED, 2, State.REMOVED, True),
        (REMOVED, 1, State.IDLE, False),
        (BY_HAND, 2, State.HELD, False),
        (BY_HAND + RESUMED, 2, State.IDLE, False),
        (BY_HAND + REMOVED, 2, State.REMOVED, True),
        (BROKEN, 2, State.HELD, True),
        (PAUSED.format("\n\tPauseCode 2"), 2, State.IDLE, False),
    ],
)
def test_only_a_job_that_is_not_in_the_queue_shares_its_clusters_fate(log, proc, state, is_over):
    unmade, made = Progress(), Progress(moments={"submitted": 1})
    for event in EventReader().feed(log.encode()):
        apply_to_unmade(event, proc, unmade)
        apply_to_unmade(event, proc, made)
    assert (unmade.state, needs_attention(unmade, checkpoints=False)) == (state, is_over)
    assert made.state is State.IDLE
