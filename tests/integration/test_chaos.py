import pytest

from support.chaos import FAULTS, run_with_faults


@pytest.mark.slow
def test_a_short_chaos_run(project):
    struck = run_with_faults(project, seed=1, parts=20, fault_count=len(FAULTS))
    assert struck.total() >= 3
