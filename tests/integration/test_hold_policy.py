"""The rule by which a job holds itself, as HTCondor's own evaluator reads it."""

import shlex

import pytest

from condorctl_core.condor.policy_commands import requeue_limit
from support.cli import condorctl, enter_project, submitted

IDLE = "JobStatus = 1; LastJobStatus = 2"
FAULT = "VacateReasonCode = 13; VacateReasonSubCode = -1004"


def counts(starts, executions, **vacates):
    by_reason = "; ".join(f"{name} = {count}" for name, count in vacates.items())
    known = f"; NumVacatesByReason = [{by_reason}]" if vacates else ""
    return f"NumShadowStarts = {starts}; NumJobStarts = {executions}{known}"


def test_only_faults_count_against_node_retries(running_pool):
    is_held = {
        f"{FAULT}; {counts(6, 3, StartdShutdown=3, JobNotStarted=2, TransferInputError=1)}": False,
        f"{FAULT}; {counts(3, 0, TransferInputError=2, ScratchDirError=1)}": True,
        f"{FAULT}; {counts(2, 0)}": False,
        f"{FAULT}; {counts(3, 0)}": True,
        f"{FAULT}; {counts(100, 0, Unheard=100)}": True,
        counts(9, 9): False,
        counts(10, 10): True,
        f"{counts(30, 30)}; NumHolds = 21": False,
        f"{counts(30, 30)}; CheckpointNumber = 2": False,
    }
    condition = requeue_limit(node_retries=2).condition
    cases = (f"[{IDLE}; {ad}; Holds = {condition}].Holds" for ad in is_held)
    answers = running_pool.shell(shlex.join(["condor_status", "-limit", "1", "-af", *cases]))
    assert answers.split() == [str(one).lower() for one in is_held.values()]


@pytest.mark.slow
def test_a_users_own_rule_is_named_without_ours(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "here", monkeypatch)
    rule = 'JobStatus == 1 && Owner != "nobody"'
    never = ("--requirements", "false", "--runtime", "1h")
    job = submitted("/bin/true", "--set", f"periodic_hold={rule}", *never)
    said = condorctl("status", job, check=False).stdout
    assert "is on hold, stopped by a submit command" in said
    assert "Owner != 'nobody'" in said and "NumShadowStarts" not in said
