"""How often a long run has the pool list its slots, on a clock of our own."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from condorctl_core.condor.waiting import Kind, Obstacle
from condorctl_core.config_file import make_config
from condorctl_core.model.prepared import Submission
from condorctl_core.model.records import JobId
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.run import status
from condorctl_core.run.machine.census import Waiter
from condorctl_core.run.pool import targeting

HOUR = 3600


class World:
    """Stands in for the clock and the pool, and notes when that is asked."""

    def __init__(self):
        self.now, self.asked = 0, []
        traffic = SimpleNamespace(under_way=dict)
        self.context = SimpleNamespace(
            **dict.fromkeys(("schedd", "access_point")),
            arch="X86_64",
            config=make_config({"transport": "local"}),
            store=SimpleNamespace(traffic=traffic),
        )

    def time(self):
        return self.now

    monotonic = time

    def find_obstacle(self, *_):
        self.asked.append(self.now)
        return Obstacle(Kind.CONDITIONS, "No slot has a unicorn.")

    def query_machines(self, _, only_with_gpus=False):
        self.asked.append((self.now, only_with_gpus))
        return []

    def reasons(self, seconds, waiter):
        loop = SimpleNamespace(ask=lambda _: ({}, waiter(self.now)))
        asker, reasons = status.Status(self.context, loop, None), {}
        for self.now in range(0, seconds, 10):
            reasons[self.now] = asker.overview().why
        return reasons


@pytest.fixture
def world(monkeypatch):
    world = World()
    for module in (status, targeting):
        monkeypatch.setattr(module, "time", world)
        monkeypatch.setattr(module, "query_machines", world.query_machines)
    monkeypatch.setattr(status, "find_obstacle", world.find_obstacle)
    return world


def waiter(number, queued):
    return Waiter(f"rule{number}", JobId(number, 0), Request(), queued, "")


def test_jobs_that_wait_two_rounds_of_matching_cost_nothing(world):
    reasons = world.reasons(HOUR, lambda now: waiter(now // 130, now - now % 130))
    assert world.asked == [] and set(reasons.values()) == {""}


def test_a_job_that_cannot_match_is_explained_soon_and_asked_about_ever_more_rarely(world):
    reasons = world.reasons(5 * HOUR, lambda _: waiter(1, 0))
    assert reasons[200] == reasons[4 * HOUR] == "rule1: No slot has a unicorn."
    pauses = [later - earlier for earlier, later in pairwise(world.asked)]
    assert pauses == [300, 600, 1200, 2400, 4800, 7200]


def test_many_rules_cost_no_more_than_one_and_get_no_reason_of_another(world):
    reasons = world.reasons(HOUR, lambda now: waiter(now // 60, now - 600))
    assert len(world.asked) == 4
    assert reasons[70] == "rule1: `condorctl-core why rule1` says why it waits."


def test_packing_lists_the_pool_ever_more_rarely(world):
    asker = status.Status(world.context, SimpleNamespace(ask=lambda _: 0), None)
    for world.now in range(HOUR):
        asker.slots_for(1, 100)
    assert len(world.asked) == 5


def test_a_stream_of_gpu_jobs_lists_only_their_machines_about_once_a_minute(world):
    chooser = targeting.Targeting(world.context)
    job = Submission("id", "train", Request(gpus=GpuRequest(1)), (), avoid=("bad",))
    for world.now in range(HOUR):
        chooser.pin([job], [], [])
    kinds = [only_with_gpus for _, only_with_gpus in world.asked]
    assert kinds.count(False) == 4 and 60 <= kinds.count(True) < 65
