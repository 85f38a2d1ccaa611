"""Tar streams whose size is known before any file is read."""

import os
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
    return _extended({"mtime": f"{mtime:.6f}"})


def access_time(seconds: int) -> bytes:
    """For all members that follow. Only GNU tar heeds it, and only with -G."""
    return _extended({"atime": str(seconds)}, tarfile.XGLTYPE)


def sparse_file(name: str, data: bytes, size: int, mode: int, mtime: int) -> bytes:
    """A member with a hole after its data. BusyBox's tar leaves that out."""
    info = tarfile.TarInfo("sparse")
    info.size, info.mode, info.mtime = len(data), mode, max(mtime, 0)
    holes = {"size": str(size), "numblocks": "2", "map": f"0,{len(data)},{size},0"}
    values = {f"GNU.sparse.{key}": value for key, value in holes.items()} | {"path": name}
    return _extended(values) + info.tobuf(tarfile.USTAR_FORMAT) + data + padding(len(data))


def link(name: str, target: str) -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = tarfile.SYMTYPE, target
    return info.tobuf(tarfile.GNU_FORMAT)


def _extended(values: Mapping[str, str], kind: bytes = tarfile.XHDTYPE) -> bytes:
    """tarfile would mark a name that is not UTF-8 in a way that GNU tar complains of."""
    records = b""
    for key, value in values.items():
        record = os.fsencode(f" {key}={value}\n")
        # The length in front counts its own digits.
        length = len(record) + len(str(len(record) + len(str(len(record)))))
        records += b"%d%s" % (length, record)
    return header("more", len(records), kind=kind) + records + padding(len(records))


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
