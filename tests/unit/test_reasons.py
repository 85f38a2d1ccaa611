"""Why HTCondor stopped a job, and what follows. The logs are real: see fixtures/events."""

from pathlib import Path

import pytest

from condorctl_core import Request
from condorctl_core.condor.analysis import Analysis, read_analysis
from condorctl_core.model.config import Config
from condorctl_core.model.endings import End, Ending, Retry, judge, needs_attention
from condorctl_core.model.events import EventReader
from condorctl_core.model.holds import REQUEUED_TOO_OFTEN, Cause, Hold
from condorctl_core.model.misplaced import Misplaced
from condorctl_core.model.policy import advice_for
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import Attempt
from condorctl_core.model.results import Result

RECORDED = sorted(Path(__file__).parents[1].glob("fixtures/events/[0-9]*"))
CONFIG = Config(transport="local")
EVICTION = "004 (1.0.0) 2026-03-01 12:00:00 Job was evicted.\n...\n"
SAVE = "040 (1.0.0) 2026-03-01 12:00:00 Finished transferring output files\n...\n"


@pytest.fixture(params=RECORDED, ids=lambda folder: folder.name)
def recorded(request):
    """Gives a log's text, up to the end of its first event with that code."""

    def read(name, until="999"):
        before, code, rest = (request.param / f"{name}.log").read_text().partition(f"\n{until} (")
        return before + code + "".join(rest.partition("\n...\n")[:2])

    return read


def folded(text):
    progress = Progress()
    for event in EventReader().feed(text.encode()):
        progress.apply(event)
    return progress


def verdict(progress, result=None, attempt=None):
    granted = {"memory": 100, "disk": 100}
    ending = Ending("1.0", progress, result or Result(), Request(), granted)
    return judge(ending, attempt or Attempt(), CONFIG)


def test_both_versions_are_recorded():
    assert {folder.name.partition(".")[0] for folder in RECORDED} >= {"23", "25"}


def test_every_code_in_htcondors_source_has_a_cause_and_advice():
    for code in (*range(1, 50), *range(1000, 1038)):
        assert Hold("", code).cause is not Cause.UNKNOWN, code
    assert Hold("from a later version", 50).cause is Cause.UNKNOWN
    causes = {Hold("", code, subcode) for code in range(1100) for subcode in (0, 28, 104)}
    assert all(advice_for(hold) for hold in causes)


@pytest.mark.parametrize(
    ("hold", "cause"),
    [
        (Hold("over the cgroup memory limit", 34), Cause.MEMORY),
        (Hold("Job has exceeded allocated disk (5 GB)", 34), Cause.DISK),
        (Hold("Error from slot1@disk.example.org: used too much memory", 26), Cause.MEMORY),
        (Hold("Job ran for more than 72 hours", 26), Cause.TIME),
        (Hold("GPU memory is for members only", 26), Cause.SITE),
        (Hold("exceeded allowed execute duration", 47), Cause.TIME),
        (Hold("Transfer output files failure", 12, 2), Cause.NODE),
        (Hold("Transfer output files failure", 12, 122), Cause.ACCESS_POINT_FULL),
        (Hold("Transfer input files failure using protocol osdf", 13, 256), Cause.URL),
        (Hold("Transfer input files failure: (errno 122) Disk quota exceeded", 13), Cause.DISK),
        (Hold("using protocol http: Failure writing output to destination", 13, 256), Cause.DISK),
        (Hold("over the transfer cap", 32), Cause.INPUT_CAP),
        (Hold("no disk for the scratch folder", 3, REQUEUED_TOO_OFTEN + 1024), Cause.NODE),
    ],
)
def test_the_cause_of_a_hold(hold, cause):
    assert hold.cause is cause


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("administrator", Cause.USER, "disk abuse (by user condor)"),
        ("memory", Cause.MEMORY, "memory usage exceeded request_memory"),
        ("time", Cause.TOTAL_TIME, "exceeded allowed job duration of 00:03"),
        ("missing-input", Cause.INPUT, "/home/alice/gone: (errno 2)"),
        ("output-cap", Cause.OUTPUT_CAP, "(max=5 MB, this file=9 MB)"),
    ],
)
def test_a_hold_has_htcondors_words_and_only_it_ends_the_job(recorded, name, cause, words):
    progress = folded(recorded(name))
    assert (progress.state, progress.hold.cause) == (State.HELD, cause)
    assert words in progress.hold.reason
    assert "Subcode" not in progress.hold.reason
    assert needs_attention(progress, checkpoints=False) == (cause is not Cause.USER)
    before_the_hold = recorded(name).rpartition("012 (")[0]
    assert not needs_attention(folded(before_the_hold), checkpoints=False)


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize(
    ("name", "words", "advice"),
    [
        ("broken-image", "image format not recognized", "apptainer exec"),
        ("broken-plugin", "file transfer plugin plugin exited", "can fetch that URL"),
    ],
)
def test_a_fault_is_tried_elsewhere_and_then_fails_with_its_cause(
    recorded, checkpoints, name, words, advice
):
    progress = folded(recorded(name, until="012" if "\n012 (" in recorded(name) else "004"))
    assert needs_attention(progress, checkpoints)
    retry = verdict(progress)
    assert words in retry.notice
    assert retry.attempt.avoid == ("cpu1.pool.test",)
    end = verdict(progress, attempt=Attempt(node_failures=CONFIG.node_retries))
    assert words in end.failure
    assert advice in end.advice


def test_outputs_over_the_cap_are_not_made_again(recorded):
    end = verdict(folded(recorded("output-cap")), Result(exit_code=0))
    assert isinstance(end, End)
    assert "max=5 MB" in end.failure
    assert "shared_paths" in end.advice


def test_endings(recorded):
    failed, moved = folded(recorded("failure")), folded(recorded("eviction"))
    assert (failed.state, failed.exit_code, failed.node) == (State.EXITED, 3, "cpu1.pool.test")
    assert (moved.exit_code, moved.evictions, moved.requeue.cause) == (0, 1, Cause.EVICTED)
    unreadable = recorded("failure").replace("return value", "exit status")
    assert not folded(unreadable).state.is_final


def test_the_tenth_eviction_ends_a_job_unless_it_has_saved_since(recorded):
    first = recorded("eviction", until="004")
    assert not needs_attention(folded(first + 8 * EVICTION), checkpoints=False)
    for checkpoints in False, True:
        assert needs_attention(folded(first + 9 * EVICTION), checkpoints)
    end = verdict(folded(first + 9 * EVICTION))
    assert "10 times" in end.failure
    assert "shorter" in end.advice

    saving = first + 3 * (SAVE + 9 * EVICTION)
    assert needs_attention(folded(saving), checkpoints=False)
    assert not needs_attention(folded(saving), checkpoints=True)
    assert needs_attention(folded(saving + EVICTION), checkpoints=True)


def test_one_fault_does_not_cost_a_job_its_checkpoint(recorded):
    saved = recorded("checkpoints").rpartition("005 (")[0]
    progress = folded(saved + recorded("broken-image", until="004"))
    assert progress.requeue.cause is Cause.IMAGE
    assert not needs_attention(progress, checkpoints=True)


def test_the_streams_that_a_failing_node_sends_back_are_no_checkpoint(recorded):
    progress = folded(recorded("broken-plugin").rpartition("004 (")[0])
    assert progress.saves == []
    assert len(folded(recorded("checkpoints")).saves) == 3


def test_a_lost_node_counts_once():
    lost = "024 (1.0.0) 2026-03-01 12:00:00 Job reconnection failed\n    lease expired\n...\n"
    progress = folded(lost + EVICTION)
    assert (progress.evictions, progress.requeue.reason) == (1, "lease expired")
    assert "shorter" not in verdict(folded(10 * lost)).advice


def test_a_removal_names_the_hold_before_it(recorded):
    removal = "009 (1.0.0) 2026-03-01 12:00:00 Job was aborted.\n\theld for a day\n...\n"
    end = verdict(folded(recorded("output-cap") + removal))
    assert "held for a day" in end.failure
    assert "max=5 MB" in end.advice


def test_a_short_job_that_found_no_namespaces_waits_once_for_other_nodes():
    progress = Progress(State.EXITED, "b", nodes=frozenset("ab"))
    result = Result(exit_code=1, misplaced=Misplaced("names /x", ""))
    retry = verdict(progress, result)
    assert retry.attempt.avoid == ("a", "b")
    assert "names /x" in verdict(progress, result, retry.attempt).failure
    result.ended = 3600
    assert "names /x" in verdict(progress, result).failure


def test_an_ad_tells_of_a_requeue_and_may_hold_anything():
    progress = Progress()
    why = {"VacateReason": "no room", "VacateReasonCode": 1024, "VacateReasonSubCode": 0}
    progress.reconcile({"JobStatus": 9} | why)
    assert progress.state is State.IDLE
    assert isinstance(verdict(progress), Retry)
    progress.reconcile({"JobStatus": 5, "HoldReason": "odd", "HoldReasonCode": "/Expr(x)/"})
    assert "odd" in verdict(progress).failure


def analysis(steps, refusing=0, willing=0):
    own = [
        (3, 'TARGET.Arch == "X86_64"'),
        (0, "splitSlotName(LastRemoteHost)[1] == TARGET.Machine"),
        (0, "time() - LastVacateTime < 30"),
        (0, 'TARGET.Machine == "gone"'),
        (0, "time() - QDate > 120"),
    ]
    rows = (f"[{n}]  {slots:10}  {text}" for n, (slots, text) in enumerate(own + steps))
    return "\n".join(
        [
            '    (TARGET.Machine == "gone" ||\n      time() - QDate > 120)',
            *rows,
            f"      {refusing} slots reject your job because of their own requirements",
            f"      {willing} slots match and are willing to run your job",
        ]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (analysis([(0, 'Site == "nowhere"')]), Analysis(unmet=('Site == "nowhere"',))),
        (analysis([(1, "A"), (2, "B"), (0, "[5] && [6]")]), Analysis(unmet_together=("A", "B"))),
        (analysis([(0, "TARGET.Memory >= RequestMemory")]), Analysis()),
        (analysis([(0, "A"), (2, "B")], willing=2), Analysis()),
        (analysis([], refusing=3), Analysis(is_refused_by_machines=True)),
        ("something else", Analysis()),
    ],
)
def test_only_real_obstacles_are_blamed(text, expected):
    assert read_analysis(text, fits_when_idle=True) == expected
