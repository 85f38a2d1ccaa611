"""Why HTCondor stopped a job, and what helps. The codes are those of its condor_holdcodes.h."""

import enum
import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass


class Cause(enum.Enum):
    USER = "held by hand"
    MEMORY = "over memory"
    DISK = "over disk"
    TIME = "over its time limit"
    TOTAL_TIME = "over its total time limit"
    INPUT = "input transfer failed"
    URL = "a URL could not be fetched"
    IMAGE = "its container did not start"
    NODE = "node fault"
    INPUT_CAP = "over the site's limit for inputs"
    OUTPUT_CAP = "over the site's limit for outputs"
    ACCESS_POINT_FULL = "access point full"
    FOLDER = "its folder cannot be used"
    CREDENTIAL = "a credential is missing or has expired"
    CHECKPOINT = "its checkpoint was not saved"
    SUBMIT_COMMAND = "stopped by a submit command"
    SITE = "stopped by the site"
    EVICTED = "evicted"
    CONTACT = "lost contact with its node"
    REFUSED = "no node would start it"
    UNKNOWN = "held"


_CODES = {
    Cause.USER: (1, 15, 16),
    Cause.MEMORY: (34,),
    Cause.TIME: (47,),
    Cause.TOTAL_TIME: (46,),
    Cause.INPUT: (13,),
    Cause.IMAGE: (35, 45, 1021),
    # The runner makes its output first of all, so a missing one (12) means that it never started.
    Cause.NODE: (6, 7, 8, 9, 10, 11, 12, 18, 19, 1020, 1024),
    Cause.INPUT_CAP: (32,),
    Cause.OUTPUT_CAP: (33,),
    Cause.FOLDER: (14, 22),
    Cause.CREDENTIAL: (4,),
    Cause.CHECKPOINT: (36,),
    Cause.SUBMIT_COMMAND: (2, 3, 5, 20, 25, *range(37, 45), 1000),
    Cause.SITE: (17, 21, 23, 24, *range(26, 32), 48, 49),
    Cause.EVICTED: (1001, 1004, 1009, 1010, 1011, *range(1013, 1020), 1022, 1023, 1025, 1037),
    Cause.CONTACT: (1002, 1005, 1007, 1008, 1012),
    Cause.REFUSED: (1003, 1006, *range(1026, 1037)),
}
_CAUSE_OF_CODE = {code: cause for cause, codes in _CODES.items() for code in codes}

# What another try, on another node and with the files sent again, may cure.
_FAULTS = (Cause.INPUT, Cause.URL, Cause.IMAGE, Cause.NODE)
_FAULT_CODES = sorted(code for cause in _FAULTS for code in _CODES.get(cause, ()))

_ASK_THE_SITE = "show the reason to the pool's administrators"
_RAISE_CAP = (
    "If the site permits it, raise the limit, as with `htcondor_submit_{0}=50000` in a rule or "
    "`--set {0}=50000` on the command line."
)
ADVICE = {
    Cause.USER: "It goes on when it is released. If someone else held it, ask them first.",
    Cause.MEMORY: "Ask for more memory (`mem_mb` in a rule, `--memory` on the command line).",
    Cause.DISK: "Ask for more disk (`disk_mb` in a rule, `--disk` on the command line).",
    Cause.TIME: "Ask for more time (`runtime` in a rule, `--runtime` on the command line). If "
    "the site allows no more, split the job or let it save checkpoints (`checkpoint_exit_code`).",
    Cause.TOTAL_TIME: "Raise `allowed_job_duration`, which counts file transfers too. If the "
    "site sets it, split the job.",
    Cause.INPUT: "Check that the input named there exists and can be read, and run it again.",
    Cause.URL: "Check that the nodes can fetch that URL, or `staging.url` if it is a staged file. "
    "Without `staging` in the pool's config, files travel from the access point instead.",
    Cause.IMAGE: "Check that `apptainer exec IMAGE bash -c true` works, and build or download "
    f"the image again if not. If it does, {_ASK_THE_SITE}.",
    Cause.NODE: "Run it again. Nodes and container images need bash, tar and coreutils. If it "
    f"repeats, {_ASK_THE_SITE}.",
    Cause.INPUT_CAP: "Send large inputs through `staging`, read them from `shared_paths`, or split "
    f"the job. {_RAISE_CAP.format('max_transfer_input_mb')}",
    Cause.OUTPUT_CAP: "Compress the outputs, write them to a folder in `shared_paths`, or split "
    f"the job. {_RAISE_CAP.format('max_transfer_output_mb')}",
    Cause.ACCESS_POINT_FULL: "Free space on the access point, as with `condorctl-core clean`.",
    Cause.FOLDER: "If the job's folder was deleted, run it again. Otherwise set `remote_workdir` "
    "to a folder that HTCondor itself may write to.",
    Cause.CREDENTIAL: "Renew it on the access point, as the site's documentation says, and run "
    "it again.",
    Cause.CHECKPOINT: "Check that the access point has room for the checkpoint's files, and run "
    "it again.",
    Cause.SUBMIT_COMMAND: "Correct the submit command that the reason names: in the rule's "
    "resources, in `--set`, or in the config's `submit_commands`.",
    Cause.SITE: f"Change the job as the reason says, or {_ASK_THE_SITE}.",
    Cause.EVICTED: "Make the job shorter, or let it save checkpoints more often "
    "(`checkpoint_exit_code`).",
    Cause.CONTACT: f"Run it again. If it repeats, {_ASK_THE_SITE}.",
    Cause.REFUSED: f"Run it again. If it repeats, {_ASK_THE_SITE}.",
    Cause.UNKNOWN: f"Correct what the reason names, or {_ASK_THE_SITE}.",
}

BY_HAND, JOB_POLICY, FOLDER_IS_GONE = 1, 3, 14
SHADOW_ERROR, STARTER_ERROR, NOT_RECONNECTED, VACATED = 1002, 1007, 1008, 1009
# A hold by our own policy has this subcode, plus the code of the requeue that led to it.
REQUEUED_TOO_OFTEN = 70_000

# From this code up, or from its negative down as a subcode, HTCondor requeues instead of holding.
_REQUEUE = 1000
_INPUT_TRANSFER = 13
_WRITES_TO_ACCESS_POINT = (9, 12, 22)
_CUTS_OUTPUT_SHORT = (11, 12, 18, 33)
_RESOURCE_POLICIES = (3, 21, 26, 34)
_MEMORY_SUBCODE, _DISK_SUBCODE = 102, 104
_LINUX_EDQUOT = 122
_ABOUT_A_URL = re.compile(r"using protocol|transfer plugin|FILETRANSFER:|URL file =")
# HTCondor 23 gives this no code of its own.
_IMAGE_TEST = "Singularity test failed"


def _is_one_of(attribute: str, codes: Iterable[int]) -> str:
    return f"member({attribute}, {{{','.join(map(str, codes))}}})"


def _exceeds(words: str, subcode: int) -> str:
    by_words = f'HoldReasonSubCode < {_MEMORY_SUBCODE} && regexp("{words}", HoldReason, "i")'
    is_policy = _is_one_of("HoldReasonCode", _RESOURCE_POLICIES)
    return f"({is_policy} && (HoldReasonSubCode == {subcode} || {by_words}))"


# `Hold.cause`, as far as a job's own policy can tell it. NODE stands for every fault.
CAUSE_EXPRESSIONS = {
    Cause.USER: _is_one_of("HoldReasonCode", _CODES[Cause.USER]),
    Cause.MEMORY: _exceeds("^(?!.*gpu.?memory).*memory", _MEMORY_SUBCODE),
    Cause.DISK: _exceeds("disk", _DISK_SUBCODE),
    Cause.NODE: _is_one_of("HoldReasonCode", _FAULT_CODES),
}
# `Hold.is_fault and Hold.is_requeue`.
REQUEUED_FOR_A_FAULT = (
    f"{_is_one_of('VacateReasonCode', _FAULT_CODES)} && "
    f"(VacateReasonCode >= {_REQUEUE} || VacateReasonSubCode <= -{_REQUEUE}) "
    f'|| regexp("{_IMAGE_TEST}", VacateReason)'
)
# How often that happened. Older versions keep no such count, and then every start is counted.
_FAULT_NAMES = (
    *("TransferInputError", "TransferOutputError", "FailedToCreateProcess", "ScratchDirError"),
    *("SingularityTestFailed", "InvalidDockerImage", "ContainerError", "HookPrepareJobFailure"),
)
FAULT_COUNT = "(NumVacatesByReason =?= undefined ? NumShadowStarts : {})".format(
    " + ".join(f"(NumVacatesByReason.{name} ?: 0)" for name in _FAULT_NAMES)
)


@dataclass(frozen=True)
class Hold:
    """HTCondor's words and codes for a hold, or for putting a job back in the queue."""

    reason: str
    code: int = 0
    subcode: int = 0

    @property
    def cause(self) -> Cause:
        if self.code == JOB_POLICY and self.subcode >= REQUEUED_TOO_OFTEN:
            return Hold(self.reason, self.subcode - REQUEUED_TOO_OFTEN).cause
        if self.code == STARTER_ERROR and _IMAGE_TEST in self.reason:
            return Cause.IMAGE
        if self.code in _RESOURCE_POLICIES and (exceeded := self._exceeded_resource()):
            return exceeded
        if self.code in _WRITES_TO_ACCESS_POINT and self.subcode in (errno.ENOSPC, _LINUX_EDQUOT):
            return Cause.ACCESS_POINT_FULL
        if self.code == _INPUT_TRANSFER and _ABOUT_A_URL.search(self.reason):
            return Cause.URL
        return _CAUSE_OF_CODE.get(self.code, Cause.UNKNOWN)

    @property
    def is_fault(self) -> bool:
        return self.cause in _FAULTS

    @property
    def is_requeue(self) -> bool:
        """Whether HTCondor will start the job again. Other evictions are followed by a hold."""
        return self.code >= _REQUEUE or self.subcode <= -_REQUEUE

    @property
    def is_in_output(self) -> bool:
        return self.code in _CUTS_OUTPUT_SHORT

    @property
    def advice(self) -> str:
        return ADVICE[self.cause]

    def _exceeded_resource(self) -> Cause | None:
        """Only newer versions and stock policies set a subcode. Otherwise the words must tell."""
        by_subcode = {_MEMORY_SUBCODE: Cause.MEMORY, _DISK_SUBCODE: Cause.DISK}
        if self.subcode in by_subcode:
            return by_subcode[self.subcode]
        words = re.sub(r"^Error from \S+ ", "", self.reason).lower()
        if re.search(r"\bdisk|_disk|scratch", words):
            return Cause.DISK
        if "memory" in words and not re.search("gpu.?memory", words):
            return Cause.MEMORY
        if re.search(r"run ?time|wall ?(clock|time)|duration|time limit|hours", words):
            return Cause.TIME
        return None
