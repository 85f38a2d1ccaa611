import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.condor.gpus import Card, accepts, is_model, rank, require_gpus
from condorctl_core.errors import TaskError
from condorctl_core.model.config import DEFAULT_GPU_TIERS
from condorctl_core.model.task import GpuRequest

H200 = Card("NVIDIA H200", 9.0, 143167)
A100 = Card("NVIDIA A100-SXM4-40GB", 8.0, 40377)
T4 = Card("Tesla T4", 7.5, 14931)


@pytest.mark.parametrize(
    ("model", "name", "expected"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("A100", "NVIDIA RTX A1000", False),
        ("A10", "NVIDIA A100 80GB PCIe", False),
        ("A10", "NVIDIA A10G", True),
        ("A10G", "NVIDIA A10", False),
        ("V100", "Tesla V100S-PCIE-32GB", True),
        ("T4", "NVIDIA T400", False),
        ("L40", "NVIDIA L40S", False),
        ("A100 80 GB", "NVIDIA A100-SXM4-80GB", True),
        ("A100-80GB", "NVIDIA A100-SXM4-40GB", False),
        ("rtx4090", "NVIDIA GeForce RTX 4090", True),
        ("A100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", False),
        ("1g.5gb", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", True),
        ("A.*", "NVIDIA A100", False),
    ],
)
def test_models_match_by_whole_words(model, name, expected):
    assert is_model(name, model) is expected


def test_default_order_with_unlisted_cards():
    best_first = [
        H200,
        Card("NVIDIA H100 80GB HBM3", 9.0, 81008),
        A100,
        Card("NVIDIA A100-SXM4-80GB MIG 7g.80gb", 8.0, 80000),
        Card("NVIDIA L40S", 8.9, 45373),
        Card("NVIDIA A40", 8.6, 45403),
        Card("NVIDIA A10G", 8.6, 22598),
        Card("Tesla V100S-PCIE-32GB", 7.0, 32501),
        T4,
        Card("NVIDIA RTX A1000", 8.6, 7800),
        Card("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 8.0, 4864),
        Card(),
    ]
    ranks = [rank(card, DEFAULT_GPU_TIERS) for card in best_first]
    assert ranks == sorted(set(ranks))


def test_a_known_model_needs_no_properties():
    assert rank(Card("NVIDIA H200"), DEFAULT_GPU_TIERS) < rank(T4, DEFAULT_GPU_TIERS)


@pytest.mark.parametrize(
    ("tiers", "expected"), [(("T4",), [T4, H200, A100]), (("A100", "T4"), [A100, H200, T4])]
)
def test_the_first_of_ones_own_tiers_stays_first(tiers, expected):
    assert sorted([H200, A100, T4], key=lambda card: rank(card, tiers)) == expected


def test_memory_means_the_nominal_size():
    assert accepts(GpuRequest(1, memory_mb=16 * 1024), T4)
    assert accepts(GpuRequest(1, memory_mb=40 * 1024), A100)
    assert not accepts(GpuRequest(1, memory_mb=48 * 1024), A100)


def test_no_property_means_no_expression():
    assert require_gpus(GpuRequest(2)) is None


@given(st.text(max_size=30))
def test_a_model_stays_text(text):
    expression = require_gpus(GpuRequest(1, models=(f"A{text}",)))
    assert expression.isascii()
    assert expression.count('"') == 4
    assert not set(expression) & set("\\$\n\r\0")


@pytest.mark.parametrize(
    "wish", [{"models": (".*",)}, {"models": ("A" * 101,)}, {"capability": float("nan")}]
)
def test_nonsense_is_refused(wish):
    with pytest.raises(TaskError, match="Write it like"):
        require_gpus(GpuRequest(1, **wish))
