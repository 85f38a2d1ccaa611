"""Notices a full disk.

Nothing that was written to one can be trusted, since a command may ignore a write error. And no
record can be written there. So the task gets no result, and the job's exit code tells why.
"""

import errno
import os

from condorctl_core.node import files
from condorctl_core.node.exit_codes import DISK_FULL_EXIT_CODE

# A write that has failed can leave up to 2 MB free.
_LEAST_ROOM = 4 << 20
_NO_ROOM = errno.ENOSPC, errno.EDQUOT
_PROBE = ".probe"


class UnwritableError(Exception):
    pass


def spare_bytes() -> int | None:
    """How much may be written before the disk counts as full. None if it does not tell."""
    try:
        status = os.statvfs(".")
    except OSError:
        return None
    return status.f_bavail * status.f_frsize - _LEAST_ROOM if status.f_blocks else None


def check() -> None:
    """Only a write shows a user's quota, and only a new file a lack of inodes."""
    if (spare_bytes() or 0) < 0 or _try_to_write(1):
        raise UnwritableError


def check_closely() -> None:
    """After a failure it pays to find out whether a quota has only a little room left."""
    if _try_to_write(_LEAST_ROOM):
        raise UnwritableError


def raise_if_full(error: OSError) -> None:
    if error.errno in _NO_ROOM:
        raise UnwritableError from error


def exit_code() -> int:
    """A disk that fails in another way is the node's fault, as a job with no result is."""
    return DISK_FULL_EXIT_CODE if _try_to_write(1) in (None, *_NO_ROOM) else 1


def _try_to_write(size: int) -> int | None:
    """Gives the error's number."""
    try:
        files.write(_PROBE, bytes(size))
    except OSError as error:
        return error.errno
    finally:
        files.remove(_PROBE)
    return None
