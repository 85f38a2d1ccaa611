"""The same projects through every front end. `scripts/equivalence` also runs each by itself."""

import pytest

from support import front_ends
from support.small_projects import CASES


@pytest.mark.parametrize(
    "front_end", [front_ends.as_rules, front_ends.as_a_sweep, front_ends.as_calls]
)
def test_small_projects_give_the_local_files_or_fail_and_name_the_file(project, front_end):
    front_ends.check(project, CASES, front_end)
