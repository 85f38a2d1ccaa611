"""The state machine under faults, with no pool. `scripts/chaos` plays many more schedules."""

import pytest

from condorctl_core.laptop.journal import Journal
from condorctl_core.model import dag_inputs
from condorctl_core.run import loop
from condorctl_core.run.machine import (
    actions,
    adopting,
    cancelling,
    closing,
    ending,
    handling,
    keeping,
    remaking,
    starting,
)
from condorctl_core.run.machine.state import RunState
from support.simulation import play, play_dags

SEEDS, DAG_SEEDS = range(800), range(600)


def test_no_schedule_breaks_a_promise():
    seen = play(SEEDS)
    assert len(seen) >= 20 and min(seen.values()) >= 10, seen


def test_no_schedule_with_a_dag_breaks_a_promise():
    seen = play_dags(DAG_SEEDS)
    assert len(seen) >= 40 and min(seen.values()) >= 5, seen


def test_a_run_that_is_ending_takes_over_no_job():
    assert play([60357, 89024])["complete"] == 2


def test_an_output_that_is_lost_after_ctrl_c_gives_no_outcome():
    assert play([60938])["complete"] == 1


def test_a_dag_is_not_stopped_while_a_run_beside_this_one_has_a_node_of_it():
    assert play_dags([17575])["runs side by side"] == 1


def test_of_two_dags_with_the_same_task_the_later_is_adopted():
    assert play_dags([16183, 16574])["workflow done"] == 2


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
        (ending, "_stages_begun", lambda *_: 1, "before its job starts"),
        (ending, "_hold_up", lambda *_: set(), "failed pack goes on"),
        (ending, "salvage", lambda *_: (), "loses a finished task"),
        (keeping, "keep", lambda *_: (), "checkpoint is lost"),
        (starting, "resume", lambda *_: (), "never resolved"),
        (loop, "handle", releasing_at_once, "result is dropped"),
        (Journal, "_allows", lambda *_: True, "two owners"),
        (loop, "handle", leaving_out(actions.Close), "leaves a job open|never resolved"),
    ],
)
def test_a_broken_machine_is_caught(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        play(SEEDS)


def removing_dags_too(state):
    return list(filter(state.owns, state.jobs.values()))


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (adopting, "_objection", lambda *_: None, "result is wrong|result is lost"),
        (adopting, "pass_on_delivery", lambda *_: (), "result is dropped|runs twice"),
        (adopting, "running_dags", lambda _: [], "two jobs at once|runs twice"),
        (dag_inputs.Deliveries, "as_awaited", lambda *_: None, "result is dropped|runs twice"),
        (closing, "pass_on_jobs_kept_open", lambda _: (), "result is dropped|runs twice"),
        (remaking, "makers_of_deleted_temps", lambda _: set(), "lacks an input"),
        (remaking, "check", lambda *_: (), "result is wrong"),
        (RunState, "removable", removing_dags_too, "result is dropped|DAG is stopped"),
    ],
)
def test_a_machine_that_mishandles_a_dag_is_caught(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        play_dags(DAG_SEEDS)
