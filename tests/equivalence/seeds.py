"""The long run, which `scripts/equivalence` starts: for each seed 44 cases, plain and detached,
and four ways to break a rerun off."""

import os

import pytest

from support import what_is_left
from support.equivalence import check_seed

SEEDS = range(1, 1 + int(os.environ["SEED_COUNT"]))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", ["plain", "detached"])
@pytest.mark.parametrize("seed", SEEDS, ids="seed{:03}".format)
def test_seed(project, seed, way):
    check_seed(project, seed, count=44, detached=way == "detached")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", what_is_left.WAYS)
@pytest.mark.parametrize("seed", SEEDS, ids="seed{:03}".format)
def test_what_is_left(project, seed, way):
    what_is_left.check_seed(project, seed, way)
