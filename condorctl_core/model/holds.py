"""Why HTCondor stopped a job. The codes are those of its condor_holdcodes.h."""

import enum
import errno
import re
from dataclasses import dataclass


class Cause(enum.Enum):
    USER = "held by the user"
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


CODES = {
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
_CAUSE_OF_CODE = {code: cause for cause, codes in CODES.items() for code in codes}

BY_HAND, JOB_POLICY, FOLDER_IS_GONE = 1, 3, 14
SHADOW_ERROR, STARTER_ERROR, NOT_RECONNECTED, VACATED = 1002, 1007, 1008, 1009
# A hold by our own policy has this subcode, plus the code of the requeue that led to it.
REQUEUED_TOO_OFTEN = 70_000
# HTCondor's subcode for a lack of disk.
OVER_DISK = 104

# From this code up, or from its negative down as a subcode, HTCondor requeues instead of holding.
FIRST_REQUEUE_CODE = 1000
INPUT_TRANSFER = 13
WRITES_TO_ACCESS_POINT = (9, 12, 22)
_CUTS_OUTPUT_SHORT = (11, 12, 18, 33)
RESOURCE_POLICIES = (3, 21, 26, 34)
# The second is EDQUOT, by Linux's number.
NO_ROOM = (errno.ENOSPC, 122)
# Only newer versions and stock policies set a subcode. Otherwise the words must tell, in this
# order. These patterns also go into submit text, so they have no backslash or dollar sign.
EXCEEDED_BY_SUBCODE = {102: Cause.MEMORY, OVER_DISK: Cause.DISK}
_PAST_THE_NODES_NAME = "^(Error from [^ ]+ )?+"
EXCEEDED_BY_WORDS = {
    f"{_PAST_THE_NODES_NAME}.*((?<![a-z0-9])disk|scratch)": Cause.DISK,
    f"{_PAST_THE_NODES_NAME}(?!.*gpu.?memory).*memory": Cause.MEMORY,
    f"{_PAST_THE_NODES_NAME}.*(run ?time|wall ?(clock|time)|duration|time limit|hours)": Cause.TIME,
}
# The last words are curl's. A plugin's subcode is no errno.
NO_ROOM_FOR_INPUTS = "No space left on device|Disk quota exceeded|Fail(ure|ed) writing"
_ABOUT_A_URL = re.compile(r"using protocol|transfer plugin|FILETRANSFER:|URL file =")
# HTCondor 23 gives this no code of its own.
IMAGE_TEST = "Singularity test failed"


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
        if self.code == STARTER_ERROR and IMAGE_TEST in self.reason:
            return Cause.IMAGE
        if self.code in RESOURCE_POLICIES and (exceeded := self._exceeded_resource()):
            return exceeded
        if self.code in WRITES_TO_ACCESS_POINT and self.subcode in NO_ROOM:
            return Cause.ACCESS_POINT_FULL
        if self.code == INPUT_TRANSFER and re.search(NO_ROOM_FOR_INPUTS, self.reason):
            return Cause.DISK
        if self.code == INPUT_TRANSFER and _ABOUT_A_URL.search(self.reason):
            return Cause.URL
        return _CAUSE_OF_CODE.get(self.code, Cause.UNKNOWN)

    @property
    def is_requeue(self) -> bool:
        """Whether HTCondor will start the job again. Other evictions are followed by a hold."""
        return self.code >= FIRST_REQUEUE_CODE or self.subcode <= -FIRST_REQUEUE_CODE

    @property
    def is_in_output(self) -> bool:
        return self.code in _CUTS_OUTPUT_SHORT

    def _exceeded_resource(self) -> Cause | None:
        patterns = EXCEEDED_BY_WORDS.items()
        by_words = (
            cause for words, cause in patterns if re.search(words, self.reason, re.I | re.S)
        )
        return EXCEEDED_BY_SUBCODE.get(self.subcode) or next(by_words, None)
