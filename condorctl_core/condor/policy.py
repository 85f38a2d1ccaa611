"""When a job puts itself on hold. The schedd applies this, so it needs no laptop."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from condorctl_core.condor.classad import literal
from condorctl_core.condor.expressions import FAULT_COUNT, was_requeued_for_a_fault
from condorctl_core.model.holds import REQUEUED_TOO_OFTEN, VACATED
from condorctl_core.model.policy import MAX_EVICTIONS

# A node may turn a job away before it runs. That costs little, and happens often on a busy pool.
_MAX_MATCHES = 100


class HoldRule(NamedTuple):
    """Three ClassAd expressions."""

    condition: str
    reason: str
    subcode: str = "0"


# HTCondor 23.9 overlooks the limit of a job that starts in the same second as its shadow.
TIME_LIMIT_BACKSTOP = HoldRule(
    "JobStatus == 2 && JobCurrentStartExecutingDate =?= ShadowBday "
    "&& time() - ShadowBday > AllowedExecuteDuration",
    '"The job exceeded its allowed execute duration"',
)


@functools.cache
def requeue_limit(node_retries: int, saves_checkpoints: bool = False) -> HoldRule:
    """HTCondor would start a job again for ever, whatever puts it back in the queue."""
    # Starts that were meant are free, and each checkpoint shows that the job gets on.
    free = (
        f"(NumHolds ?: 0) + (NumJobCompletions ?: 0) + {MAX_EVICTIONS} * "
        "(1 + (CheckpointNumber ?: -1))"
    )
    faults = f"(({was_requeued_for_a_fault()}) =?= true ? {FAULT_COUNT} : 0) - {node_retries + 1}"
    # The ad does not count the checkpoints that come back with an eviction.
    starts = _MAX_MATCHES if saves_checkpoints else MAX_EVICTIONS
    excess = f"max({{{faults}, NumShadowStarts - {_MAX_MATCHES}, NumJobStarts - {starts}}})"
    return HoldRule(
        # A job that was just released gets another try.
        f"JobStatus == 1 && LastJobStatus =!= 5 && NumShadowStarts > 0 && {excess} >= {free}",
        'strcat("It was put back in the queue ", NumShadowStarts, " times. The last reason: ", '
        'VacateReason ?: "none was given")',
        f"{REQUEUED_TOO_OFTEN} + (VacateReasonCode ?: {VACATED})",
    )


def with_hold_rule(commands: Mapping[str, str], rule: HoldRule) -> dict[str, str]:
    """The submit commands, with the rule in front of whatever `periodic_hold` they have."""
    names = "periodic_hold", "periodic_hold_reason", "periodic_hold_subcode"
    if not commands.get(names[0]):
        return {**commands, **dict(zip(names, rule, strict=True))}
    # HTCondor's own words would quote the whole expression, and ours in it would hide the cause.
    theirs = re.sub(r"[\\$]", "", commands[names[0]]).replace('"', "'")
    commands = {names[1]: literal(f"Its periodic_hold became true: {theirs}"), **commands}
    applies = f"({rule.condition}) =?= true"
    return commands | {
        name: f"{applies} ? {own} : ({commands.get(name) or 'undefined'})"
        for name, own in zip(names, ("true", rule.reason, rule.subcode), strict=True)
    }
