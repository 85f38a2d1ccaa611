"""Tar streams whose size is known before any file is read."""

import gzip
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


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _link(name: str, target: str) -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = tarfile.SYMTYPE, target
    return info.tobuf(tarfile.GNU_FORMAT)


def archive(
    files: Mapping[str, bytes],
    folders: Iterable[str] = (),
    links: Mapping[str, str] | None = None,
    mode: int = 0o600,
) -> bytes:
    members = [header(folder, mode=0o755, kind=tarfile.DIRTYPE) for folder in sorted(folders)]
    for name, data in files.items():
        members += header(name, len(data), mode), data, padding(len(data))
    members += (_link(name, target) for name, target in (links or {}).items())
    return b"".join(members) + END_OF_ARCHIVE


def compressed(files: Mapping[str, bytes], links: Mapping[str, str] | None = None) -> bytes:
    """Job folders are much alike, so the quickest level will do."""
    return gzip.compress(archive(files, links=links), compresslevel=1)
