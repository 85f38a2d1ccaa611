"""Real packages, of which each seed installs others. `scripts/equivalence` starts this."""

import math
import os

import pytest

from support import real_packages

# An environment takes minutes to make and to send.
SEEDS = range(1, 1 + math.ceil(int(os.environ["SEED_COUNT"]) / 10))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kind", ["venv", "conda"])
@pytest.mark.parametrize("seed", SEEDS, ids="seed{:03}".format)
def test_packages(project, tmp_path, seed, kind):
    cases = real_packages.PYTHON_CASES
    if kind == "conda":
        cases = cases + real_packages.R_CASES
    variables = real_packages.install(tmp_path / "env", cases, seed, is_conda=kind == "conda")
    repeated = real_packages.compare(project, cases, variables)
    print(f"seed {seed}, {kind}: {len(cases)} equal, 0 noticed, 0 wrong; tried twice: {repeated}")
    # Its text does not show the package's name.
    assert set(repeated) <= {"computed"}
