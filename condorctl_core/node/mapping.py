"""Whether a file that was opened, and neither read nor written, may have been used.

Mapping a file into memory has no event in inotify. On most disks it shows in the access time.
"""

import ctypes
import os
from functools import cache

from condorctl_core.node import files

_PROBE = ".mapped"
_READABLE = _SHARED = 1


def may_have_been_mapped(path: str, before: os.stat_result) -> bool:
    now = files.status_of(path)
    if not now or (now.st_ino, now.st_atime_ns) != (before.st_ino, before.st_atime_ns):
        return True
    # It could stay if it is as new as the file, or with `relatime`, later than the last write.
    could_stay = now.st_atime_ns > now.st_mtime_ns or abs(now.st_ctime - now.st_atime) < 0.05
    return could_stay or not _mapping_shows()


@cache
def _mapping_shows() -> bool:
    try:
        files.create(_PROBE, b"x", 0o600, mtime=1)
        with open(_PROBE, "r+b") as file:
            size, start = ctypes.c_size_t(1), ctypes.c_long(0)
            ctypes.CDLL(None).mmap(None, size, _READABLE, _SHARED, file.fileno(), start)
        return os.stat(_PROBE).st_atime > 1
    except OSError:
        return False
    finally:
        files.remove(_PROBE)
