"""The files on the access point, named by SHA-256; store.sh is the other side."""

import hashlib
import os
import re
import shutil
import tarfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from condorctl_core.errors import NoRoomError
from condorctl_core.laptop import tars
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.node.shipping import tar_header
from condorctl_core.remote.access_point import MOST_NAMES, AccessPoint, in_chunks, in_workdir, words
from condorctl_core.remote.ssh.session import Payload, Reply
from condorctl_core.remote.traffic import Traffic
from condorctl_core.text import printable
from condorctl_core.units import MB, format_bytes

# A file of this size travels alone and can resume. Smaller ones travel in batches.
LARGE_FILE_BYTES = 8 * MB
_BATCH_BYTES = 32 * MB
# The session must read a failed request's payload to its end, so no request is larger than this.
_PART_BYTES = 512 * MB
_CHUNK = MB
_FITTED = re.compile(r"^(\d+) bytes fitted$", re.MULTILINE)
_LISTING = re.compile(r"^-\S+ +\d+ +\S+ +\S+ +(\d+) +(\d+) ([0-9a-f]{64})$", re.MULTILINE)


@dataclass(frozen=True)
class Holding:
    digest: str
    size: int
    last_used: int


class Store:
    def __init__(self, access_point: AccessPoint, traffic: Traffic | None = None) -> None:
        self._access_point = access_point
        self.traffic = traffic or Traffic()
        # As last counted, with what this run has added since.
        self.size = 0

    def upload(self, files: Collection[StoredFile]) -> set[str]:
        """Send files. Give the digests that did not arrive, because their origin has changed."""
        failed: set[str] = set()
        with self.traffic.expecting("up", sum(file.size for file in files)):
            for batch in _batches(files):
                if batch[0].size >= LARGE_FILE_BYTES:
                    reply = self._access_point.patiently(partial(self._upload_large, batch[0]))
                else:
                    reply = self._upload_small(batch)
                failed.update(reply.decode().split())
        return failed

    def download(
        self, copies: Mapping[str, Sequence[Path]], sizes: Mapping[str, int], first: Sequence[str]
    ) -> set[str]:
        """Write each digest's contents to its paths, going on from where an earlier try stopped.

        The silent requests `first` run before that. Give the digests that are missing from the
        store or damaged there.
        """
        files = [
            StoredFile(digest, sizes[digest], 0, origin=copies[digest][0]) for digest in copies
        ]
        with self.traffic.expecting("down", sum(file.size for file in files)):
            failed = self._download(files, first)
        _multiply(copies[digest] for digest in copies.keys() - failed)
        return failed

    def _download(self, files: Sequence[StoredFile], first: Sequence[str]) -> set[str]:
        left = []
        for batch in _batches(files):
            if batch[0].size >= LARGE_FILE_BYTES:
                left += batch
            else:
                left += self._access_point.patiently(partial(self._download_small, batch, first))
                first = ()
        if first:
            self._access_point.call(in_workdir(*first))
        # A second try starts from nothing, in case the damage was on this side.
        for _ in range(2):
            fetch = self._access_point.patiently
            left = [file for file in left if not fetch(partial(self._download_large, file))]
        return {file.digest for file in left}

    def download_unadmitted(
        self, copies: Mapping[str, Sequence[Path]], jobs: Collection[str]
    ) -> set[str]:
        """Take files from the folders of the jobs that made them. Give the digests found there."""
        found: set[str] = set()

        def receive(archive: tarfile.TarFile) -> None:
            for member in archive:
                digest = member.name.rpartition("/")[2]
                source = archive.extractfile(member) if member.isreg() else None
                if source and digest in copies and digest not in found:
                    file = StoredFile(digest, member.size, 0, origin=copies[digest][0])
                    if self._receive(source, file, 0):
                        found.add(digest)

        self._access_point.receive_archive(in_workdir(words("job_send_outputs", *jobs)), receive)
        _multiply(copies[digest] for digest in found)
        return found

    def missing(self, digests: Collection[str], first: Sequence[str] = ()) -> set[str]:
        if not (digests or first):
            return set()
        reply = self._access_point.call(in_workdir(*first, *in_chunks("store_missing", digests)))
        return set(reply.decode().split())

    def holdings(self) -> tuple[list[Holding], set[str]]:
        """All that the store holds, and the digests that some job needs."""
        reply = self._access_point.call(in_workdir("store_list", "echo needed", "store_pins"))
        listing, _, needed = reply.decode(errors="replace").rpartition("needed\n")
        rows = _LISTING.findall(listing)
        return [Holding(name, int(size), int(used)) for size, used, name in rows], {*needed.split()}

    def drop(self, digests: Collection[str]) -> None:
        """Delete files, except those that a job has come to need meanwhile."""
        self._call_for_each("store_drop", digests, unpublish="dropped")

    def purge_damaged(self, digests: Collection[str]) -> None:
        """Delete what no longer matches its digest, so that it is sent again."""
        self._call_for_each("store_purge_damaged", digests, unpublish="all")

    def _call_for_each(self, request: str, digests: Collection[str], unpublish: str) -> None:
        self._access_point.ask_about(request, digests)
        if staging := self._access_point.config.staging:
            self._access_point.ask_about("store_unpublish", digests, staging.folder, unpublish)

    def _upload_small(self, files: Sequence[StoredFile]) -> bytes:
        def chunks() -> Iterator[bytes]:
            gathered = bytearray()
            for file in files:
                gathered += tar_header(file.digest, file.size)
                gathered += b"".join(self._read(file, 0, file.size)) + tars.padding(file.size)
                if len(gathered) >= _CHUNK:
                    yield bytes(gathered)
                    gathered.clear()
            yield bytes(gathered) + tars.END_OF_ARCHIVE

        size = sum(512 + file.size + -file.size % 512 for file in files) + len(tars.END_OF_ARCHIVE)
        return self._access_point.call(in_workdir("store_receive"), Payload(size, chunks))

    def _upload_large(self, file: StoredFile) -> bytes:
        def attempt(*requests: str, payload: Payload | None = None) -> bytes:
            return self._access_point.attempt(in_workdir(*requests), Reply.read, payload)

        for start in range(
            int(attempt(words("upload_offset", file.digest))), file.size, _PART_BYTES
        ):
            size = min(_PART_BYTES, file.size - start)
            part = Payload(size, partial(self._read, file, start, size))
            try:
                attempt(words("upload_part", file.digest, start), payload=part)
            except NoRoomError as error:
                raise _too_large(file, error) from None
        return attempt(words("upload_finish", file.digest), words("store_missing", file.digest))

    def _read(self, file: StoredFile, start: int, size: int) -> Iterator[bytes]:
        """Exactly `size` bytes. Zeros stand in for what has vanished, and then fail the digest."""
        with suppress(OSError), open(file.origin or os.devnull, "rb", buffering=0) as stream:
            stream.seek(start)
            while size and (chunk := stream.read(min(size, _CHUNK))):
                size -= len(chunk)
                self.traffic.add("up", len(chunk))
                yield chunk
        for offset in range(0, size, _CHUNK):
            yield bytes(min(_CHUNK, size - offset))

    def _download_small(
        self, files: Sequence[StoredFile], first: Sequence[str]
    ) -> list[StoredFile]:
        def receive(reply: Reply) -> list[StoredFile]:
            return [file for file in files if not self._receive(reply, file, 0)]

        request = words("store_send", *(f"{file.digest}:{file.size}" for file in files))
        return self._access_point.attempt(in_workdir(*first, request), receive)

    def _download_large(self, file: StoredFile) -> bool:
        assert file.origin
        start = file.origin.stat().st_size if file.origin.exists() else 0
        request = in_workdir(words("store_send_from", file.digest, start))
        return self._access_point.attempt(request, lambda reply: self._receive(reply, file, start))

    def _receive(self, reply: Reply | IO[bytes], file: StoredFile, start: int) -> bool:
        """Complete the laptop's copy from `start` on, and keep it only if its digest is right."""
        assert file.origin
        with file.origin.open("a+b") as stream:
            # Needless truncation makes ext4 write the file out as it is closed.
            if stream.tell() > start:
                stream.truncate(start)
            stream.seek(0)
            digest = hashlib.file_digest(stream, "sha256") if start else hashlib.sha256()
            left = file.size - start
            while left > 0 and (chunk := reply.read(min(left, _CHUNK))):
                left -= len(chunk)
                digest.update(chunk)
                stream.write(chunk)
                self.traffic.add("down", len(chunk))
            if file.size >= LARGE_FILE_BYTES:
                stream.flush()
                os.fsync(stream.fileno())
        if digest.hexdigest() != file.digest:
            file.origin.unlink()
            return False
        return True


def _multiply(copies: Iterable[Sequence[Path]]) -> None:
    for first, *others in copies:
        for other in others:
            shutil.copyfile(first, other)


def _too_large(file: StoredFile, error: NoRoomError) -> NoRoomError:
    fitted = _FITTED.search(error.stderr)
    room = format_bytes(int(fitted[1]) if fitted else 0)
    return NoRoomError(
        f"{printable(str(file.origin))} has {format_bytes(file.size)}, and there was room for "
        f"{room}. {error}",
        error.stderr,
    )


def _batches(files: Iterable[StoredFile]) -> Iterator[list[StoredFile]]:
    batch: list[StoredFile] = []
    size = 0
    for file in sorted(files, key=lambda file: file.size):
        is_full = size + file.size > _BATCH_BYTES or len(batch) == MOST_NAMES
        if batch and (is_full or file.size >= LARGE_FILE_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
