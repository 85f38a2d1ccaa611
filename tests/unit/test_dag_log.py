"""A DAG's nodes, from real logs, and from logs that cannot be understood."""

from pathlib import Path

import pytest

from condorctl_core.condor.dag_log import DagLog
from condorctl_core.model.events import EventReader
from condorctl_core.model.progress import State

FIRST, SECOND, NEVER = "00000000000000a1", "00000000000000b2", "00000000000000c3"
FIRST_IS_OVER = f"008 (0.0.0) 2026-03-01 12:00:00 condorssh: {FIRST} is over after 2 retries\n...\n"


@pytest.fixture(
    params=sorted(Path(__file__).parents[1].glob("fixtures/events/*/dag.log")),
    ids=lambda file: file.parent.name,
)
def text(request):
    return request.param.read_text()


def read(text):
    log = DagLog()
    for event in EventReader().feed(text.encode()):
        log.apply(event)
    return log


def states(log, dag_has_ended):
    return [log.progress(name, dag_has_ended).state for name in (FIRST, SECOND, NEVER)]


def test_a_whole_log_tells_what_ran_and_what_did_not(text):
    log = read(text + FIRST_IS_OVER)
    assert states(log, False) == [State.EXITED, State.BLOCKED, State.BLOCKED]
    assert states(log, True) == [State.EXITED, State.EXITED, State.SKIPPED]
    assert log.progress(FIRST, False).retries == 2
    assert not log.is_in_doubt(NEVER, True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("DAG", "Graph"),
        lambda text: text[text.rindex("005 (") :],
        lambda text: "",
    ],
    ids=["another form", "truncated", "gone"],
)
def test_any_other_log_never_says_that_a_node_did_not_run(text, spoil):
    log = read(spoil(text))
    assert states(log, True) == [State.BLOCKED] * 3
    assert all(log.is_in_doubt(name, True) for name in (FIRST, SECOND, NEVER))

    for name in FIRST, SECOND, NEVER:
        log.node(name).was_looked_up = True
    for cluster, exit_code in (9, 0), (8, 1):
        ad = {"ClusterId": cluster, "ProcId": 0, "JobStatus": 4, "ExitCode": exit_code}
        log.learn(FIRST, ad, None)
    assert states(log, True) == [State.EXITED, State.LOST, State.LOST]
    assert (log.node(FIRST).job_id.cluster, log.progress(FIRST, True).exit_code) == (9, 0)


def test_the_members_of_a_pack_are_where_it_is_and_end_by_themselves(text):
    def event(words):
        return f"008 (0.0.0) 2026-03-01 12:00:00 condorssh: {words}\n...\n"

    failed, unstarted = "00000000000000d4", "00000000000000e5"
    start = event(f"{FIRST} packs {failed} {unstarted}")
    running = read(start + text[: text.index("005 (")])
    assert running.progress(failed, False).state is State.RUNNING
    assert running.job_id(failed, False) == running.node(FIRST).job_id

    log = read(
        start + text + event(f"{failed} is over after 0 retries, with exit code 3 in {FIRST}")
    )
    assert (log.progress(failed, False).exit_code, log.progress(FIRST, True).exit_code) == (3, 0)
    assert log.job_id(failed, False) == log.node(FIRST).job_id
    assert (log.progress(unstarted, False).state, log.job_id(unstarted, False)) == (
        State.BLOCKED,
        None,
    )
    assert log.progress(unstarted, True).state is State.SKIPPED


def test_a_node_that_is_over_without_events_is_looked_up_at_once():
    log = read(FIRST_IS_OVER)
    assert log.is_in_doubt(FIRST, False)
    assert not log.is_in_doubt(SECOND, False)
