"""Each small project by itself, through each front end. `scripts/equivalence` starts this."""

import pytest

from support import front_ends
from support.small_projects import CASES


@pytest.mark.parametrize(
    "front_end",
    [
        front_ends.as_rules,
        front_ends.as_scripts,
        front_ends.as_calls,
    ],
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_table(project, case, front_end):
    front_ends.check(project, [case], front_end)
