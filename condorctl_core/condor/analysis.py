"""Reads what `condor_q -better-analyze` says of a job that waits."""

import re
from dataclasses import dataclass

_STEP = re.compile(r"^\[\d+\] +(\d+) +(\S.*)$", re.MULTILINE)
_REFUSING = re.compile(r"(\d+) (?:slots )?reject your job because of their own")
_WILLING = re.compile(r"[1-9]\d* (?:slots )?(?:match|are able|would match)")
_EXPIRING = re.compile(r'(TARGET\.Machine == "[^"]+")\)*\s*\|\|\s*time\(\) - QDate')
# Steps that only join others, and parts of our own or HTCondor's clauses that need match no slot.
_NO_CAUSE = re.compile(
    r"^!? ?\[\d|RemoteHost|LastVacateTime|QDate|TARGET\.CondorVersion"
    r"|ExitCode|MachineAttrMachine|JobCurrentStartDate|LastRemoteWallClockTime"
)
_ABOUT_ROOM = re.compile(r"\bRequest(Memory|Disk|Cpus|GPUs)\b", re.IGNORECASE)
_OF_EVERY_JOB = re.compile(r"TARGET\.(Arch|OpSys|HasFileTransfer)\b")


@dataclass(frozen=True)
class Analysis:
    """`unmet` are conditions that no slot meets. `unmet_together` are each met somewhere."""

    unmet: tuple[str, ...] = ()
    unmet_together: tuple[str, ...] = ()
    is_refused_by_machines: bool = False


def read_analysis(text: str, fits_when_idle: bool) -> Analysis:
    """With `fits_when_idle`, a lack of room only means that the slots are busy."""
    refusing = _REFUSING.search(text)
    if not refusing or _WILLING.search(text):
        return Analysis()
    if int(refusing[1]):
        return Analysis(is_refused_by_machines=True)
    expiring = _EXPIRING.findall(" ".join(text.split()))
    steps = {
        condition: int(slots)
        for slots, condition in _STEP.findall(text)
        if not (_NO_CAUSE.search(condition) or condition in expiring)
        if not (fits_when_idle and _ABOUT_ROOM.search(condition))
    }
    if unmet := tuple(condition for condition, slots in steps.items() if not slots):
        return Analysis(unmet)
    return Analysis(unmet_together=tuple(one for one in steps if not _OF_EVERY_JOB.match(one)))
