import pytest

from condorctl_core.condor.balancer import PlacedJob, place
from condorctl_core.condor.gpus import Card
from condorctl_core.condor.matching import unmet_condition
from condorctl_core.condor.slots import Capacity, Claim, Machine, Slot
from condorctl_core.model.config import Config
from condorctl_core.model.task import GpuRequest, Request

A100 = Card("NVIDIA A100-SXM4-80GB", 8.0, 81037)
T4 = Card("Tesla T4", 7.5, 14931)
CONFIG = Config(host="ap")


def machine(name, cards=(), cpus=4, arch="X86_64", jobs=()):
    """Each of `jobs` holds one CPU, 2000 MB and one of the first cards."""
    claims = tuple(Claim(job, Capacity(1, 2000, 10, (cards[n],))) for n, job in enumerate(jobs))
    busy = len(jobs)
    idle = Capacity(cpus - busy, 16000 - 2000 * busy, 9000 - 10 * busy, tuple(cards[busy:]))
    return Machine(name, arch, (Slot(Capacity(cpus, 16000, 9000, tuple(cards)), idle, claims),))


def pool(on_a100=(), on_t4=()):
    return [
        machine("a100", [A100] * 2, jobs=on_a100),
        machine("cpu1", cpus=16),
        machine("grace", [Card("NVIDIA GH200 480GB", 9.0, 97280)], arch="aarch64"),
        machine("t4", [T4] * 4, jobs=on_t4),
    ]


def gpu(count=1, models=(), **fields):
    return Request(**{"memory_mb": 2000, "disk_mb": 10, "gpus": GpuRequest(count, models)} | fields)


def picks(machines, requests, **options):
    return place(machines, requests, CONFIG, "x86_64", **options)


def test_tier_by_tier_until_nothing_is_free():
    assert picks(pool(), [gpu()] * 7) == ["a100"] * 2 + ["t4"] * 4 + [None]


def test_within_a_tier_the_most_free_gpus_win():
    assert picks([machine("a", [T4]), machine("b", [T4] * 3)], [gpu()] * 2) == ["b", "b"]


def test_architecture_and_tiers_are_the_configs():
    assert place(pool(), [gpu()] * 2, CONFIG, "aarch64") == ["grace", None]
    assert place(pool(), [gpu()], Config(host="ap", gpu_tiers=("T4",)), "X86_64") == ["t4"]


@pytest.mark.parametrize("big", [{"cpus": 3}, {"memory_mb": 9000}, {"disk_mb": 5000}])
def test_a_free_card_needs_room_beside_it(big):
    assert picks(pool(), [gpu(**big)] * 3 + [gpu()]) == ["a100", "t4", None, "a100"]


def test_requests_that_get_no_pick():
    requests = [
        Request(),
        gpu(gpus=GpuRequest(1, auto_target=False)),
        gpu(submit_commands={"Requirements": "HasData"}),
        gpu(models=("H100",)),
    ]
    assert picks(pool(), requests) == [None] * 4
    assert picks([], [gpu()]) == [None]


def test_a_named_machine_is_counted():
    assert picks(pool(), [gpu(2, machine="A100"), gpu()]) == [None, "t4"]


def test_mixed_cards_are_counted_by_model():
    mixed = [machine("mixed", [T4, A100])]
    assert picks(mixed, [gpu(models=("A100",))] * 2 + [gpu()]) == ["mixed", None, "mixed"]


def test_a_job_fits_one_slot_and_takes_a_static_one_whole():
    size = Capacity(4, 8000, 100, (T4, T4))
    static = [Machine("s", "X86_64", (Slot(size, size, is_partitionable=False),) * 2)]
    assert picks(static, [gpu(3), gpu(), gpu(), gpu()]) == [None, "s", "s", None]
    assert unmet_condition(static, gpu(3), "X86_64").endswith("3 GPUs; the most is 2.")


@pytest.mark.parametrize(
    ("shown", "job_id", "finished", "free_a100s"),
    [
        ({}, None, [], 1),
        ({}, "7.0", [], 1),
        ({"on_a100": ["7.0"]}, "7.0", [], 1),
        ({"on_a100": [None]}, "7.0", [], 1),
        ({"on_t4": ["7.0"]}, "7.0", [], 2),
        ({"on_a100": ["3.0"]}, "7.0", [], 0),
        ({"on_a100": ["3.0", "4.0"]}, "7.0", ["3.0", "4.0"], 1),
        ({}, "7.0", ["7.0"], 2),
    ],
)
def test_an_active_job_counts_once(shown, job_id, finished, free_a100s):
    active = [PlacedJob("a100", gpu(), job_id)]
    assert picks(pool(**shown), [gpu()] * 3, active=active, finished=finished).count("a100") == (
        free_a100s
    )


def test_a_finished_job_frees_nothing_twice_and_nothing_on_a_draining_machine():
    size = Capacity(4, 16000, 9000, (A100,))
    stale = (Claim("3.0", Capacity(1, 2000, 0, (A100,))),)
    machines = [
        Machine("ahead", "X86_64", (Slot(size, size, stale),)),
        Machine("draining", "X86_64", (Slot(size, Capacity(), stale, closed="draining"),)),
    ]
    assert picks(machines, [gpu(disk_mb=0)] * 2, finished=["3.0"]) == ["ahead", None]


@pytest.mark.parametrize(
    ("request_", "sentence"),
    [
        (Request(cpus=17), "17 CPUs; the most is 16 CPUs."),
        (Request(memory_mb=20000), "20,000 MB of memory; the most is 16,000 MB"),
        (Request(disk_mb=9001), "9,001 MB of disk; the most is 9,000 MB"),
        (gpu(5), "5 GPUs; the most is 4."),
        (gpu(3, ("A100",)), "3 GPUs of model A100; the most is 2."),
        (gpu(models=("H100",)), "model H100; the cards are NVIDIA A100-SXM4-80GB (81,037 MB"),
        (gpu(gpus=GpuRequest(1, memory_mb=200000)), "at least 200,000 MB of GPU memory"),
        (gpu(gpus=GpuRequest(1, capability=9.0)), "another architecture fits: grace (aarch64)."),
        (gpu(cpus=8), "8 CPUs together with 1 GPU; there, the most is 4 CPUs."),
        (gpu(machine="cpu1"), "slot of cpu1 has 1 GPU; none has a GPU."),
        (gpu(machine="grace"), "architecture X86_64; grace has aarch64."),
        (gpu(machine="t5"), "no machine named t5; it has a100, cpu1, grace, t4."),
    ],
)
def test_the_unmet_condition_is_named(request_, sentence):
    assert sentence in unmet_condition(pool(), request_, "X86_64")


def test_a_busy_or_unknown_pool_meets_the_conditions():
    assert unmet_condition(pool(on_a100=["1.0", "2.0"]), gpu(2, ("A100",)), "x86_64") is None
    assert unmet_condition([], gpu(99), "X86_64") is None
