"""The simulation of tests/unit/test_simulation.py, at length."""

import pytest

from support.simulation import play

EACH = 25_000


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("part", "abcd")
def test_simulated(part):
    first = EACH * "abcd".index(part)
    assert play(range(first, first + EACH))["complete"] == EACH
