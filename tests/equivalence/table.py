"""Each small project by itself, through each front end. `scripts/equivalence` starts this."""

import pytest

from support import front_ends
from support.small_projects import CASES

NOT_YET = pytest.mark.xfail(reason="it does not run in a copy of the project yet", run=False)


@pytest.mark.parametrize(
    "front_end",
    [
        front_ends.as_rules,
        front_ends.as_scripts,
        pytest.param(front_ends.as_calls, marks=NOT_YET),
    ],
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_table(project, case, front_end):
    front_ends.check(project, [case], front_end)
