"""The simulation of tests/unit/test_simulation.py, at length."""

import pytest

from support.simulation import play, play_dags

EACH, EACH_WITH_DAGS = 25_000, 5_000


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("part", "abcd")
def test_simulated(part):
    first = EACH * "abcd".index(part)
    assert play(range(first, first + EACH))["complete"] == EACH


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("part", "abcd")
def test_simulated_with_dags(part):
    first = EACH_WITH_DAGS * "abcd".index(part)
    assert play_dags(range(first, first + EACH_WITH_DAGS))["workflow done"] == EACH_WITH_DAGS
