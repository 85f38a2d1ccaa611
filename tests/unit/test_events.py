from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.condor.schedd import Receipt
from condorctl_core.model.events import MAX_EVENT_LINES, MAX_LINE_BYTES, EventReader
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import JobId

LOG = b"""\
000 (002.001.000) 2026-03-01 12:00:00 Job submitted from host: <10.0.0.1:9618?alias=ap.pool.test>
...
001 (002.001.000) 2026-03-01 12:00:05 Job executing on host: <10.0.0.2:9618?alias=t4.pool.test>
\tSlotName: slot1_1@t4.pool.test
...
004 (002.001.000) 2026-03-01 12:00:06 Job was evicted.
\t(0) CPU times
...
001 (002.001.000) 2026-03-01T12:00:10.123Z Job executing on host: <10.0.0.3:9618?addrs=x>
...
005 (002.001.000) 2026-03-01 12:01:10 Job terminated.
\t(1) Normal termination (return value 3)
\tPartitionable Resources :    Usage  Request Allocated
\t   Cpus                 :                 1         1
\t   Disk (KB)            :       12   102400    103424
\t   Memory (MB)          :      267      101       128
...
036 (002.-01.000) 03/01 12:01:11 Cluster removed
...
"""
EVENTS = EventReader().feed(LOG)


def folded(events):
    progress = Progress()
    for event in events:
        progress.apply(event)
    return progress


def test_a_jobs_story():
    assert [event.code for event in EVENTS] == [0, 1, 4, 1, 5, 36]
    assert EVENTS[-1].job_id == JobId(2, -1)
    assert folded(EVENTS[:2]).node == "t4.pool.test"
    assert folded(EVENTS[:3]).state is State.IDLE
    progress = folded([*EVENTS[:5], EVENTS[4], EVENTS[1]])
    assert (progress.state, progress.exit_code, progress.evictions) == (State.EXITED, 3, 1)
    assert progress.node == "10.0.0.3"
    assert progress.usage == {"Disk": 12, "Memory": 267}
    assert progress.moments["ended"] - progress.moments["started"] == 60


@given(st.lists(st.integers(0, len(LOG) + 200)), st.binary(max_size=200), st.integers(0, len(LOG)))
def test_events_do_not_depend_on_how_the_bytes_are_split(cuts, garbage, position):
    data = LOG[:position] + garbage + LOG[position:]
    edges = [0, *sorted(cuts), len(data) + 200]
    reader = EventReader()
    pieces = (data[start:end] for start, end in pairwise(edges))
    events = [event for piece in pieces for event in reader.feed(piece)]
    assert events == EventReader().feed(data)
    folded(events)


@given(st.binary(max_size=500), st.integers(0, len(LOG)))
def test_the_reader_finds_its_way_after_garbage(garbage, cut):
    assert EventReader().feed(LOG[:cut] + garbage + b"\n" + LOG)[-len(EVENTS) :] == EVENTS


def test_an_oversized_event_is_cut_short():
    reader = EventReader()
    reader.feed(b"012 (1.0.0) 2026-13-41 12:00:00 Job was held.\n")
    for _ in range(100):
        reader.feed(b"x" * 100_000)
    [event] = reader.feed(b"\nline\n" * 5000 + b"...\n")
    assert (len(event.body[0]), len(event.body), event.time) == (
        MAX_LINE_BYTES,
        MAX_EVENT_LINES,
        None,
    )


@pytest.mark.parametrize(
    ("reply", "job_ids", "is_certain"),
    [
        (b"0\nWARNING: unused\n7.0 - 7.1\n", [JobId(7, 0), JobId(7, 1)], True),
        (b"1\nERROR: Parse error in expression", [], True),
        (b"void\n", [], True),
        (b"0\n1 job(s) submitted to cluster 7.\n", [], False),
        (b"1\nERROR: Failed to connect to local queue manager", [], False),
        (b"1\n\nERROR: \n", [], False),
        (b"1\nERROR: Failed to commit job submission into the queue.\n", [], False),
        (b"1\nERROR: Failed to commit job submission into the queue.\nERROR: too big", [], True),
        (b"", [], False),
    ],
)
def test_what_a_receipt_proves(reply, job_ids, is_certain):
    receipt = Receipt.parse(reply)
    assert (receipt.job_ids, receipt.is_certain) == (job_ids, is_certain)
