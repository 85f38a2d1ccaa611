"""Tar streams whose size is known before any file is read."""

import tarfile
from collections.abc import Iterable, Mapping

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


def header(
    name: str, size: int = 0, mode: int = 0o600, mtime: int = 0, kind: bytes = tarfile.REGTYPE
) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime, info.type = size, mode, max(mtime, 0), kind
    # The GNU format keeps a name's bytes as they are, and BusyBox reads it too.
    return info.tobuf(tarfile.GNU_FORMAT)


def exact_time(mtime: float) -> bytes:
    """Goes before a header, which holds only whole seconds. BusyBox passes it over."""
    record = f" mtime={mtime:.6f}\n".encode()
    record = b"%d%s" % (len(record) + 2, record)
    return header("time", len(record), kind=tarfile.XHDTYPE) + record + padding(len(record))


_BLANK = header("")
# A checksum adds up the header's bytes, with its own eight taken as spaces.
_SUM_AFTER_SIZE = sum(_BLANK[135:148] + b" " * 8 + _BLANK[156:])


def digest_header(digest: str, size: int) -> bytes:
    """Like `header`, for a file below 8 GB that is named by its digest, and ten times quicker."""
    start = b"%s%s%011o" % (digest.encode(), _BLANK[64:124], size)
    return b"%s%s%06o%s" % (start, _BLANK[135:148], sum(start) + _SUM_AFTER_SIZE, _BLANK[154:])


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def archive(files: Mapping[str, bytes], folders: Iterable[str] = ()) -> bytes:
    members = [header(folder, mode=0o755, kind=tarfile.DIRTYPE) for folder in sorted(folders)]
    members += (header(name, len(data)) + data + padding(len(data)) for name, data in files.items())
    return b"".join(members) + END_OF_ARCHIVE
