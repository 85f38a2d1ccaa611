"""Puts outputs where HTCondor takes them from, by their digests."""

import os
import time

from condorctl_core.node import files
from condorctl_core.node.tools import Tools, digest_of

# HTCondor moves one archive much faster than many small files.
MOST_LOOSE_FILES = 8
_SMALL_BYTES = 1 << 20
# The access point may have AFS, where a folder holds only so many names.
_MOST_IN_ONE_FOLDER = 1000
_BUNDLE = "out/bundle.tar"
_BLOCK = 512
_END_OF_ARCHIVE = bytes(2 * _BLOCK)


def tar_header(digest: str, size: int, mtime: int = 0) -> bytes:
    """For a file below 8 GB. It is ten times quicker than tarfile's."""
    start = b"%s0000600\0" % digest.encode().ljust(100, b"\0") + b"0000000\0" * 2
    start += b"%011o\0%011o\0" % (size, mtime)
    rest = b" 0" + bytes(100) + b"ustar  "
    # The checksum's own bytes count as spaces.
    checksum = sum(start) + sum(rest) + 7 * ord(" ")
    return (b"%s%06o\0%s" % (start, checksum, rest)).ljust(_BLOCK, b"\0")


class Shipping:
    """`known` are the digests that the access point has, or will get."""

    def __init__(self, tools: Tools) -> None:
        self.known: set[str] = set()
        self._tools = tools
        self._loose_count = 0
        self._bundle: int | None = None
        self._bundle_size = 0

    def send(self, path: str, size: int, may_bundle: bool, unless: str = "") -> str:
        """Gives the file's digest. It stays here if that is `unless`."""
        data = files.read(path) if may_bundle and size < _SMALL_BYTES else None
        digest = self._tools.digest(path) if data is None else digest_of(data)
        if digest not in self.known and digest != unless:
            if data is None:
                self._send_loose(path, digest)
            else:
                self._add_to_bundle(data, digest)
            self.known.add(digest)
        return digest

    def _send_loose(self, path: str, digest: str) -> None:
        folder = "out/files"
        self._loose_count += 1
        if self._loose_count > _MOST_IN_ONE_FOLDER:
            folder += f"-{digest[:2]}"
            files.make_folder(folder)
        try:
            os.link(path, f"{folder}/{digest}")
        except OSError:
            self._tools.copy(path, f"{folder}/{digest}", 0o600, time.time())

    def _add_to_bundle(self, data: bytes, digest: str) -> None:
        """The archive is whole after each file, so earlier tasks keep theirs on a full disk."""
        if self._bundle is None:
            self._bundle = os.open(_BUNDLE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        member = tar_header(digest, len(data), int(time.time())) + data + bytes(-len(data) % _BLOCK)
        try:
            self._end_bundle_with(self._bundle, member)
        except OSError:
            if self._bundle_size:
                self._end_bundle_with(self._bundle, b"")
                os.ftruncate(self._bundle, self._bundle_size + len(_END_OF_ARCHIVE))
            else:
                os.unlink(_BUNDLE)
                self._bundle = None
            raise
        self._bundle_size += len(member)

    def _end_bundle_with(self, bundle: int, member: bytes) -> None:
        os.lseek(bundle, self._bundle_size, os.SEEK_SET)
        files.write_all(bundle, member + _END_OF_ARCHIVE)
