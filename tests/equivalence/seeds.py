"""The long run, which `scripts/equivalence` starts: 44 cases for each seed, plain and detached."""

import os

import pytest

from support.equivalence import check_seed


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", ["plain", "detached"])
@pytest.mark.parametrize(
    "seed", range(1, 1 + int(os.environ["SEED_COUNT"])), ids="seed{:03}".format
)
def test_seed(project, seed, way):
    check_seed(project, seed, count=44, detached=way == "detached")
