"""When a job puts itself on hold, and when it goes on. The schedd applies this, with no laptop."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from condorctl_core.condor import expressions
from condorctl_core.condor.classad import all_of, literal
from condorctl_core.model.config import Config
from condorctl_core.model.holds import OVER_DISK, REQUEUED_TOO_OFTEN, VACATED
from condorctl_core.model.policy import DISK, MAX_EVICTIONS, MEMORY, Resource, ceiling
from condorctl_core.model.task import Request
from condorctl_core.node.exit_codes import DISK_FULL_EXIT_CODE
from condorctl_core.node.root import NEEDS_NAMESPACE_CODE

# A node may turn a job away before it runs. That costs little, and happens often on a busy pool.
_MAX_MATCHES = 100
_MOST_HOLDS = 10
# In search of a node that allows namespaces.
_MOST_NODES, _REMEMBERED_NODES, _SEARCH_SECONDS = 10, 4, 60
# A try that took longer is repeated only once.
_SHORT_TRY_SECONDS = 120


class HoldRule(NamedTuple):
    """Three ClassAd expressions, and the submit command that says when they are evaluated."""

    condition: str
    reason: str
    subcode: str = "0"
    command: str = "periodic_hold"


# HTCondor 23.9 overlooks the limit of a job that starts in the same second as its shadow.
TIME_LIMIT_BACKSTOP = HoldRule(
    "JobStatus == 2 && JobCurrentStartExecutingDate =?= ShadowBday "
    "&& time() - ShadowBday > AllowedExecuteDuration",
    '"The job exceeded its allowed execute duration"',
)
# A disk can be full before HTCondor notices, or through other jobs. This makes it the usual hold.
DISK_FULL = HoldRule(
    f"ExitBySignal =?= false && ExitCode =?= {DISK_FULL_EXIT_CODE}",
    '"The disk was full"',
    str(OVER_DISK),
    "on_exit_hold",
)


@functools.cache
def requeue_limit(node_retries: int, saves_checkpoints: bool = False) -> HoldRule:
    """HTCondor would start a job again for ever, whatever puts it back in the queue."""
    # Starts that were meant are free, and each checkpoint shows that the job gets on.
    free = (
        f"(NumHolds ?: 0) + (NumJobCompletions ?: 0) + {MAX_EVICTIONS} * "
        "(1 + (CheckpointNumber ?: -1))"
    )
    is_fault = expressions.was_requeued_for_a_fault()
    faults = f"(({is_fault}) =?= true ? {expressions.FAULT_COUNT} : 0) - {node_retries + 1}"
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


def retries(
    commands: Mapping[str, str], firsts: Mapping[Resource, str], asked: Request, config: Config
) -> dict[str, str]:
    """Commands that release a held job as the policy table says, with more of what it lacked.

    `commands` are its commands so far, and `firsts` its first requests in HTCondor's units.
    """
    limits = {resource: ceiling(resource, asked, config) for resource in (MEMORY, DISK)}
    requests = {
        f"request_{resource.name}": expressions.request(resource, firsts[resource], limit)
        for resource, limit in limits.items()
        if limit
    }
    chances = [expressions.may_grow(resource, limit) for resource, limit in limits.items()]
    chances.append(f"{expressions.is_held_for_a_fault()} && NumHolds <= {config.node_retries}")
    release = f"NumHolds <= {_MOST_HOLDS} && ({' || '.join(chances)})"
    if users := commands.get("periodic_release"):
        release = f"({users}) =?= true || {release}"
    return requests | {"periodic_release": release}


def with_search_for_namespaces(commands: Mapping[str, str]) -> dict[str, str]:
    """A job that needs one goes to other nodes, until it is back on one that it has tried.

    A job that has not run has none of these attributes, so jobs still match in bulk.
    """
    needs_one = f"MY.ExitCode =?= {NEEDS_NAMESPACE_CODE}"
    tried = ",".join(f"MachineAttrMachine{n + 1}" for n in range(_REMEMBERED_NODES))
    waited = "time() - JobCurrentStartDate - (LastRemoteWallClockTime ?: 0)"
    # A node evaluates the requirements once more, when the job has its new date and host.
    shuns = (
        f"{needs_one} && MY.RemoteHost =?= undefined && member(TARGET.Machine, {{{tried}}}) "
        f"&& {waited} < {_SEARCH_SECONDS}"
    )
    goes_on = (
        f"{needs_one} && NumJobCompletions < {_MOST_NODES} "
        f"&& (NumJobCompletions < 2 || time() - JobCurrentStartDate < {_SHORT_TRY_SECONDS}) "
        f"&& member(MachineAttrMachine0, {{{tried}}}) =!= true"
    )
    search = {
        "job_machine_attrs_history_length": str(_REMEMBERED_NODES + 1),
        **commands,
        "job_machine_attrs": f"Machine {commands.get('job_machine_attrs', '')}".strip(),
        "requirements": all_of([commands["requirements"], f"({shuns}) =!= true"]),
    }
    # With these, HTCondor repeats it anyway, and `on_exit_remove` could only end that.
    if commands.keys().isdisjoint(("max_retries", "retry_until", "success_exit_code")):
        is_over = commands.get("on_exit_remove") or "true"
        search["on_exit_remove"] = f"({goes_on}) =!= true && ({is_over})"
    return search


def with_hold_rule(commands: Mapping[str, str], rule: HoldRule) -> dict[str, str]:
    """The submit commands, with the rule in front of whatever rule of its kind they have."""
    names = rule.command, f"{rule.command}_reason", f"{rule.command}_subcode"
    if not commands.get(names[0]):
        values = rule.condition, rule.reason, rule.subcode
        return {**commands, **dict(zip(names, values, strict=True))}
    # HTCondor's own words would quote the whole expression, and ours in it would hide the cause.
    theirs = re.sub(r"[\\$]", "", commands[names[0]]).replace('"', "'")
    commands = {names[1]: literal(f"Its {rule.command} became true: {theirs}"), **commands}
    applies = f"({rule.condition}) =?= true"
    return commands | {
        name: f"{applies} ? {value} : ({commands.get(name) or 'undefined'})"
        for name, value in zip(names, ("true", rule.reason, rule.subcode), strict=True)
    }
