"""When a rule's jobs follow its scouts, and how large their packs are."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core import Config, Request, Task, TaskOutput
from condorctl_core.model.prepared import PreparedTask
from condorctl_core.model.records import Attempt, RuleRecord
from condorctl_core.model.scouts import Scouting, plan_pack
from condorctl_core.model.snapshot import Snapshot, StoredFile
from condorctl_core.run.dag.packs import companions
from condorctl_core.run.dag.step import Step
from condorctl_core.run.machine import learning
from condorctl_core.run.machine.actions import ToPlan
from condorctl_core.run.prepare.job_preparer import prepare_job
from condorctl_core.run.workers.sending import packs
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.schedule.selection import always_calls


@pytest.mark.parametrize(
    ("facts", "now", "is_enough"),
    [
        ({}, 119, False),
        ({}, 120, True),
        ({"successes": 2}, 1, False),
        ({"successes": 3}, 1, True),
        ({"running_since": 50}, 64, False),
        ({"running_since": 50}, 65, True),
        ({"successes": 1, "faults": [None] * 3}, 1, False),
        ({"successes": 1, "faults": [None] * 4}, 1, True),
    ],
)
def test_when_the_scouts_have_shown_enough(facts, now, is_enough):
    scouting = Scouting(0, **facts)
    scouting.end_if_enough(now)
    assert scouting.is_over == is_enough


def test_five_go_first_and_may_go_again_and_the_rest_follow_once_those_have_shown_enough():
    scouting = Scouting(0)
    scouting.scouts.update(scouting.admit(range(20), 1, lambda: False))
    assert scouting.scouts == set(range(5))
    assert scouting.admit([*range(5, 20), 3], 2, lambda: True) == [3]
    assert scouting.admit(range(5, 20), 20, lambda: True) == list(range(5, 20))


@pytest.mark.parametrize(
    ("successes", "faults", "common"),
    [
        (0, ["bwa"] * 5, "bwa"),
        (0, ["bwa"] * 4, None),
        (0, ["bwa"] * 4 + [None], None),
        (1, ["bwa"] * 5, None),
    ],
)
def test_only_a_fault_of_all_scouts_dooms_the_rule(successes, faults, common):
    assert Scouting(0, successes=successes, faults=faults).common_fault == common


@pytest.mark.parametrize(
    ("seconds", "size", "ready", "limit", "slots", "expected"),
    [
        (0.01, 0, 2000, 20, 5000, 100),
        (0.01, 0, 200, 200, 24, 9),
        (0.01, 0, 200, 200, 5000, 1),
        (0.01, 0, 200, None, 0, 10),
        (29.95, 0, 10**5, 20, 0, 6),
        (100, 0, 10**5, 20, 0, 1),
        (0.01, 200 * MB, 10**5, 20, 0, 2),
    ],
)
def test_sizes(seconds, size, ready, limit, slots, expected):
    assert plan_pack(seconds, size, ready, limit, slots).size == expected


@given(st.floats(0, 10**4), st.integers(1, 10**5), st.integers(1, 10**4), st.integers(0, 10**4))
def test_a_pack_is_no_larger_than_its_share_and_has_time_for_its_tasks(
    seconds, ready, limit, slots
):
    pack = plan_pack(seconds, 0, ready, limit, slots)
    assert pack.size >= 1 and (pack.size - 1) * min(limit, slots) < ready
    assert pack.size == 1 or pack.size * seconds <= pack.seconds


def test_a_pack_is_cut_where_its_inputs_grow_beyond_what_was_measured():
    def to_plan(number, size):
        task = Task("rule", (), request=Request(pack=4, pack_seconds=15))
        snapshot = Snapshot(task, {"in": StoredFile("0" * 64, size * MB, 0o644)}, {}, None)
        return ToPlan(number, PreparedTask(task, snapshot, ""), Attempt(), None)

    tasks = [to_plan(*pair) for pair in enumerate([1, 1, 1, 1, 1, 300, 300, 900, 1])]
    numbers = [[task.number for task in pack] for pack in packs(tasks)]
    assert numbers == [[0, 1, 2, 3], [4, 5], [6], [7], [8]]


def test_tasks_of_like_sizes_share_a_job_that_asks_for_the_largest():
    def to_plan(number, memory_mb):
        task = Task("rule", (), request=Request(pack=9, memory_mb=memory_mb, disk_mb=2 * memory_mb))
        return ToPlan(number, PreparedTask(task, Snapshot(task, {}, {}, None), ""), Attempt(), None)

    found = list(packs([to_plan(*pair) for pair in enumerate([600, 4000, 1000, 700, 1024])]))
    assert [[task.number for task in pack] for pack in found] == [[0, 2, 3], [1], [4]]
    snapshots = [task.prepared.snapshot for task in found[0]]
    request = prepare_job(snapshots, Attempt(), Config(transport="local")).submission.request
    assert (request.memory_mb, request.disk_mb) == (1000, 3056)


def request_of_a_pack(count, request, **settings):
    snapshots = [Snapshot(Task("rule", (), request=request), {}, {}, None)] * count
    config = Config(transport="local", **settings)
    return prepare_job(snapshots, Attempt(), config).submission.request


@pytest.mark.parametrize(
    ("count", "each", "disk_mb"), [(1, 40, 40), (10, 40, 400), (100, 50_000, 51_056)]
)
def test_a_pack_has_room_for_the_outputs_of_all_its_tasks(count, each, disk_mb):
    assert request_of_a_pack(count, Request(disk_mb=each)).disk_mb == disk_mb


@pytest.mark.parametrize(
    ("own", "pack_seconds", "seconds"),
    [(7200, 15, 7200), (600, 15, 615), (7200, None, 21600), (86400, None, 172800)],
)
def test_packing_unasked_keeps_a_job_in_its_class_of_length(own, pack_seconds, seconds):
    classes = {"name": "Length", "classes": {"short": "2h", "long": "2d"}}
    request = Request(runtime_seconds=own, pack_seconds=pack_seconds)
    assert request_of_a_pack(3, request, runtime_attribute=classes).runtime_seconds == seconds


def test_a_need_is_remembered_for_requests_that_differ_by_job():
    def remembered(memory_mb):
        task = Task("rule", (), request=Request(memory_mb=memory_mb))
        return learning.remembered(rule, task, Config(transport="local")).memory_mb

    rule = RuleRecord("project", "rule")
    for asked, needed, is_same in (220, 900, False), (200, 400, True), (50, 900, True):
        learning.note_need(rule, Request(memory_mb=asked), Attempt(memory_mb=needed), is_same)
    assert list(map(remembered, [50, 199, 200, 210, 220, 333])) == [0, 0, 900, 900, 900, 0]
    learning.note_need(rule, Request(memory_mb=100), Attempt(memory_mb=250), False)
    assert list(map(remembered, [100, 200])) == [250, 0]


@pytest.mark.parametrize(
    ("pack_seconds", "groups"), [(15, [[2, 3], [4], [5, 6], [7]]), (None, [[2, 3, 4], [5, 6, 7]])]
)
def test_in_a_dag_no_job_waits_for_a_long_one_unless_the_user_packs(pack_seconds, groups):
    def after(parent):
        inputs = {"in": TaskOutput(parent, "out")}
        return Task("short", (), inputs=inputs, request=Request(pack=9, pack_seconds=pack_seconds))

    long_ones = [Task("long", ()), Task("long", ())]
    second = [after(long_ones[0]), after(long_ones[0]), after(long_ones[1])]
    steps = list(map(Step, [*long_ones, *second, *map(after, second)]))
    assert list(companions(steps, keep_going=False)) == [[0, 1], *groups]


@pytest.mark.parametrize(
    ("command", "is_sure"),
    [
        ("tool {input} >{output}", True),
        ("mkdir -p out && cd out && tool x", True),
        ("cat x|tool && touch y", True),
        ("[ {wildcards.n} -lt 5 ] && tool; touch {output}", False),
        ("grep -q x {input} && exit; tool", False),
        ("for file in {input}; do tool $file; done", False),
        ("if test -s x; then tool; fi", False),
        ("test -e x || tool", False),
        ("export PATH=$PWD/{input}/bin:$PATH; tool", False),
        ("module load x/{wildcards.version} && tool", False),
        (". {params.env}/setup.sh; tool", False),
        ("module load x/1 && cd {output} && tool", True),
        ("bash tool.sh; {params.tool}", False),
    ],
)
def test_only_a_program_that_every_job_calls_dooms_them_all(command, is_sure):
    assert always_calls(command, "tool") is is_sure
