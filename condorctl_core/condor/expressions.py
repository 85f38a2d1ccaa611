"""The classifier of holds and the policy table as ClassAds, for when no laptop watches."""

from collections.abc import Iterable

from condorctl_core.condor.classad import all_of
from condorctl_core.model import holds, policy
from condorctl_core.model.holds import Cause
from condorctl_core.model.policy import POLICY, Remedy, Resource

_FAULT_NAMES = (
    *("TransferInputError", "TransferOutputError", "FailedToCreateProcess", "ScratchDirError"),
    *("SingularityTestFailed", "InvalidDockerImage", "ContainerError", "HookPrepareJobFailure"),
)
# How often a job was requeued for a fault. Older versions keep no such count, so all starts count.
FAULT_COUNT = "(NumVacatesByReason =?= undefined ? NumShadowStarts : {})".format(
    " + ".join(f"(NumVacatesByReason.{name} ?: 0)" for name in _FAULT_NAMES)
)


def is_held_by_user() -> str:
    return _is_one_of("HoldReasonCode", _codes_with(Remedy.WAIT))


def is_held_for_a_fault() -> str:
    lacks_room = all_of(
        [
            _is_one_of("HoldReasonCode", holds.WRITES_TO_ACCESS_POINT),
            _is_one_of("(HoldReasonSubCode ?: 0)", holds.NO_ROOM),
        ]
    )
    is_retried = _is_one_of("HoldReasonCode", _codes_with(Remedy.RETRY))
    return f"({is_retried} && !({lacks_room}) && !{_has_no_room_for_inputs('HoldReason')})"


def was_requeued_for_a_fault() -> str:
    first = holds.FIRST_REQUEUE_CODE
    return (
        f"{_is_one_of('VacateReasonCode', _codes_with(Remedy.RETRY))} && "
        f"(VacateReasonCode >= {first} || VacateReasonSubCode <= -{first}) "
        f'|| regexp("{holds.IMAGE_TEST}", VacateReason)'
    )


def lacks(resource: Resource, reason: str = "HoldReason") -> str:
    """Whether that is the cause of the hold. `reason` may also be "LastHoldReason"."""
    (cause,) = (cause for cause, row in POLICY.items() if row.resource is resource)
    code, subcode = f"{reason}Code", f"({reason}SubCode ?: 0)"
    cases = [
        (f"{subcode} == {number}", exceeded)
        for number, exceeded in holds.EXCEEDED_BY_SUBCODE.items()
    ]
    cases += [
        (f'regexp("{words}", {reason}, "is")', exceeded)
        for words, exceeded in holds.EXCEEDED_BY_WORDS.items()
    ]
    answers = "".join(f"{test} ? {str(exceeded is cause).lower()} : " for test, exceeded in cases)
    by_code = _is_one_of(code, holds.CODES.get(cause, ()))
    is_ours = f"{code} == {holds.JOB_POLICY} && {subcode} >= {holds.REQUEUED_TOO_OFTEN}"
    is_over = (
        f"({_is_one_of(code, holds.RESOURCE_POLICIES)} && !({is_ours}) && ({answers}{by_code}))"
    )
    if cause is Cause.DISK:
        return f"({is_over} || {_has_no_room_for_inputs(reason)})"
    return is_over


def may_grow(resource: Resource, ceiling_mb: int) -> str:
    return f"{lacks(resource)} && {_had(resource)} < {resource.per_mb * ceiling_mb}"


def request(resource: Resource, first: str, ceiling_mb: int) -> str:
    """In HTCondor's units, as `first` is. It grows after a hold for its lack."""
    had, step = _had(resource), policy.STEP_MB * resource.per_mb
    used = f"({resource.name.title()}Usage ?: 0)"
    wanted = f"max({{{policy.TIMES_WHAT_IT_HAD} * {had}, {policy.TIMES_WHAT_IT_USED} * {used}}})"
    grown = f"{step} * ceiling({wanted} / {step}.0)"
    # After a hold for something else, it keeps what an earlier hold may have given it.
    kept = f"(NumHolds ?: 0) > 1 ? {had} : 0"
    later = f"{lacks(resource, 'LastHoldReason')} =?= true ? {grown} : {kept}"
    bounded = f"max({{{first}, min({{{resource.per_mb * ceiling_mb}, {later}}})}})"
    return f"(LastHoldReason =?= undefined ? {first} : {bounded})"


def _has_no_room_for_inputs(reason: str) -> str:
    words = f'regexp("{holds.NO_ROOM_FOR_INPUTS}", {reason})'
    return f"({reason}Code == {holds.INPUT_TRANSFER} && {words})"


def _had(resource: Resource) -> str:
    return f"({resource.name.title()}Provisioned ?: 0)"


def _codes_with(remedy: Remedy) -> list[int]:
    causes: list[Cause] = [cause for cause, row in POLICY.items() if row.remedy is remedy]
    return sorted(code for cause in causes for code in holds.CODES.get(cause, ()))


def _is_one_of(attribute: str, codes: Iterable[int]) -> str:
    return f"member({attribute}, {{{','.join(map(str, codes))}}})"
