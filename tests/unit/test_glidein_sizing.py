"""Which pilots `--from-queue` submits."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.errors import TaskError
from condorctl_core.glidein.demand import room_left, rooms_of
from condorctl_core.glidein.pilots import Pilot, PilotRecord
from condorctl_core.glidein.sizing import plan
from condorctl_core.glidein.specification import Glidein, Size


def job(cpus=1, memory=1024, gpus=0, disk=10, seconds=0):
    return Size(gpus, cpus, memory, disk, seconds)


SMALL, LARGE, ON_GPU = job(), job(4, 65536), job(2, 8192, gpus=1)


def planned(jobs, rooms=(), gpus=None, system_name="slurm", **fields):
    base = {"collector": "cm", "condor": "condor", "owner": "ada", "count": 10, "margin_percent": 0}
    options = Glidein(system_name=system_name, gpus=gpus or 0, **base | fields)
    return plan(Counter(jobs), rooms, options, gpus)


def shapes(*arguments, **fields):
    """Of each glidein: the count, CPUs, memory and GPUs."""
    glideins = planned(*arguments, **fields).glideins
    return [(one.count, one.granted_cpus, one.granted_memory, one.gpus) for one in glideins]


def test_an_empty_queue_needs_nothing():
    assert planned({}, [Size()]) == ([], [])


def test_without_limits_each_job_gets_a_pilot_of_its_size():
    found = shapes({SMALL: 3, LARGE: 1, ON_GPU: 2})
    assert found == [(2, 2, 8448, 1), (1, 4, 65792, 0), (3, 1, 1280, 0)]


@pytest.mark.parametrize(
    ("jobs", "limits", "expected"),
    [
        ({SMALL: 9}, {"cpus": 8}, [(2, 5, 5376, 0)]),
        ({SMALL: 9}, {"cpus": 8, "count": 1}, [(1, 8, 8448, 0)]),
        ({SMALL: 8}, {"cpus": 8, "memory": 4096}, [(2, 4, 4096, 0)]),
        ({SMALL: 8}, {"cpus": 8, "disk": 20}, [(4, 2, 2304, 0)]),
        ({job(memory=640): 1, SMALL: 1}, {"cpus": 8}, [(1, 2, 2304, 0)]),
        ({job(memory=30720): 2}, {"cpus": 8}, [(2, 1, 30976, 0)]),
        ({ON_GPU: 4}, {"cpus": 32}, [(4, 2, 8448, 1)]),
        ({ON_GPU: 4}, {"cpus": 32, "gpus": 2}, [(2, 4, 16640, 2)]),
        ({job(memory=9216): 1, SMALL: 2}, {"memory_per_cpu": 4096}, [(1, 3, 12288, 0)]),
        (
            {LARGE: 1, SMALL: 4},
            {"whole_node": True, "cpus": 8, "memory": 90000},
            [(1, 8, 90000, 0)],
        ),
    ],
)
def test_jobs_share_a_pilot_as_far_as_the_limits_allow(jobs, limits, expected):
    assert shapes(jobs, **limits) == expected


def test_the_margin_comes_on_top_of_what_jobs_need():
    [glidein] = planned({LARGE: 1}, margin_percent=5).glideins
    assert 0 <= glidein.offer.memory_mb - LARGE.memory_mb <= 1


def test_only_htcondor_is_asked_for_disk():
    jobs = {job(disk=9000): 2}
    assert planned(jobs, cpus=2).glideins[0].disk is None
    assert planned(jobs, cpus=2, system_name="htcondor").glideins[0].disk == 18000


def test_under_the_cap_every_kind_of_job_gets_its_turn():
    glideins, remarks = planned({SMALL: 10**6, LARGE: 50, ON_GPU: 1}, [Size(cpus=0)] * 4)
    assert [(one.meant_for, one.count) for one in glideins] == [(ON_GPU, 1), (LARGE, 3), (SMALL, 2)]
    assert remarks == [
        "1,000,045 jobs must wait for a turn, since --count allows 10 pilots at a time."
    ]
    assert shapes({SMALL: 1}, [Size(cpus=0)] * 11) == []


@pytest.mark.parametrize(
    ("room", "wish", "count"),
    [
        (Size(cpus=2), SMALL, 1),
        (Size(cpus=8, memory_mb=512), SMALL, 3),
        (Size(gpus=1, cpus=8, memory_mb=90000), SMALL, 3),
        (Size(gpus=1, cpus=8, memory_mb=90000), ON_GPU, 2),
        (Size(cpus=8, memory_mb=90000), ON_GPU, 3),
        (Size(cpus=2, seconds=100), job(seconds=200), 3),
    ],
)
def test_earlier_pilots_count_for_the_jobs_that_they_can_take(room, wish, count):
    assert shapes({wish: 3}, [room])[0][0] == count


@pytest.mark.parametrize(
    ("wish", "limits", "option"),
    [
        (ON_GPU, {"gpus": 0}, "--gpus"),
        (LARGE, {"cpus": 2}, "--cpus"),
        (LARGE, {"memory": 65536, "margin_percent": 5}, "--memory"),
        (LARGE, {"cpus": 8, "memory_per_cpu": 4096}, "--cpus"),
        (job(disk=99), {"disk": 50}, "--disk"),
        (job(seconds=4 * 3600), {}, "--walltime"),
    ],
)
def test_a_job_past_a_limit_is_named_and_keeps_no_other_from_its_pilot(wish, limits, option):
    glideins, remarks = planned({wish: 2, SMALL: 1}, **limits)
    assert [one.meant_for for one in glideins] == [SMALL]
    assert remarks == [f"No pilot is made for 2 jobs that would need more {option}."]


def test_a_whole_node_must_be_described():
    with pytest.raises(TaskError, match="Give --cpus and --memory"):
        planned({SMALL: 1}, whole_node=True)


JOBS = st.builds(
    job,
    cpus=st.sampled_from([1, 2, 7]),
    memory=st.integers(1, 200).map(lambda steps: 128 * steps),
    gpus=st.integers(0, 2),
    disk=st.integers(0, 9000),
)
LIMITS = st.fixed_dictionaries(
    {"system_name": st.sampled_from(["slurm", "htcondor"]), "margin_percent": st.integers(0, 20)},
    optional={
        "cpus": st.integers(1, 16),
        "memory": st.integers(1000, 40000),
        "memory_per_cpu": st.integers(500, 4000),
        "gpus": st.integers(0, 4),
        "disk": st.integers(1, 20000),
    },
)


@settings(max_examples=100)
@given(st.dictionaries(JOBS, st.integers(1, 9), max_size=6), LIMITS)
def test_pilots_keep_the_limits_and_a_second_call_adds_none(jobs, limits):
    glideins, remarks = planned(jobs, count=1000, **limits)
    assert not any("must wait" in remark for remark in remarks)
    for glidein in glideins:
        for name in {"cpus", "memory", "gpus", "disk"} & set(limits):
            assert getattr(glidein, name) <= limits[name]
        assert glidein.granted_cpus <= limits.get("cpus", 1000)
    rooms = [glidein.offer for glidein in glideins for _ in range(glidein.count)]
    assert len(rooms) <= sum(jobs.values())
    assert shapes(jobs, rooms, count=1000, **limits) == []


def test_what_room_a_pilot_has_in_each_state():
    record = PilotRecord.model_validate_json(
        '{"id":"1a2b3c4d","system":"slurm","host":null,"schedd":"","count":7,"collector":"cm",'
        '"submitted":0}'
    )
    states = [
        *[("waiting", ""), ("running", "Started on n1."), ("running", "Joined cm")],
        *[("running", "Joined cm"), ("held", ""), ("leaving", ""), ("ended", "")],
    ]
    pilots = [Pilot(record, n, state, message=said) for n, (state, said) in enumerate(states, 1)]
    rooms = rooms_of(pilots, {"1a2b3c4d.3": Size(cpus=5), "1a2b3c4d.7": Size(cpus=9)})
    assert [room.cpus for room in rooms] == [1, 1, 5, 0, 0]


def test_busy_slots_take_from_a_pilots_room():
    whole = job(8, 4096, gpus=2, disk=100, seconds=60)
    assert room_left(whole, [job(gpus=1, seconds=60), job(2)]) == job(5, 2048, 1, 80, 60)
    assert room_left(whole, [job(gpus=2)]).cpus == 0
    # The collector may still list a slot whose room another has taken.
    assert room_left(job(), [job(), job()]) == job(0, 0, disk=0)
