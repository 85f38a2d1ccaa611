"""The state machine under faults, with no pool. `scripts/chaos` plays many more schedules."""

import pytest

from condorctl_core.run import loop
from condorctl_core.run.machine import (
    actions,
    adopting,
    cancelling,
    closing,
    handling,
    keeping,
    starting,
)
from support.simulation import play

SEEDS = range(800)


def test_no_schedule_breaks_a_promise():
    seen = play(SEEDS)
    assert len(seen) >= 20 and min(seen.values()) >= 10, seen


def test_a_run_that_is_ending_takes_over_no_job():
    assert play([60357, 89024])["complete"] == 2


def leaving_out(kind):
    def handle(state, message):
        return [one for one in handling.handle(state, message) if not isinstance(one, kind)]

    return handle


def releasing_at_once(state, message):
    own = handling.handle(state, message)
    ended = [state.tasks[one.number] for one in own if isinstance(one, actions.Resolve)]
    return [*own, *(action for task in ended for action in closing.release(state, task))]


def forgetting_the_batches(state, jobs, inherit=adopting.inherit):
    inherit(state, jobs)
    state.unanswered.clear()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (adopting, "inherit", forgetting_the_batches, "queued twice|forgotten|is lost"),
        (adopting, "claim", lambda *_: (), "queued twice"),
        (cancelling, "recall", lambda *_: (), "cancelled task"),
        (cancelling, "close_the_cancelled", lambda *_: (), "leaves a job open"),
        (keeping, "keep", lambda *_: (), "checkpoint is lost"),
        (starting, "resume", lambda *_: (), "never resolved"),
        (loop, "handle", releasing_at_once, "result is dropped"),
        (loop.Loop, "_has", lambda *_: True, "two owners"),
        (loop, "handle", leaving_out(actions.Close), "leaves a job open|never resolved"),
    ],
)
def test_a_broken_machine_is_caught(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        play(SEEDS)
