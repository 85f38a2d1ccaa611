"""The unit of software that is built, stored and uploaded: the files of one package.

A piece is a zstd frame with a tar archive that lacks its end, so pieces can be joined as they are.
It is cached by its contents, and no path is in two pieces of a tree, so their order is free.
"""

import hashlib
import importlib.util
import os
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import zstandard

from condorctl_core.laptop.tars import padding
from condorctl_core.model.task import Bundle
from condorctl_core.model.task_paths import folders_above
from condorctl_core.software.builds import building
from condorctl_core.software.builds.bytecode import MTIME, add_bytecode, bytecode_path
from condorctl_core.software.builds.cache import cached
from condorctl_core.software.builds.relocation import relocation_lines
from condorctl_core.software.builds.tree import NO_PACKAGE, File, Symlink, Tree
from condorctl_core.units import MB

_LEVEL = 6
_DISK_BLOCK = 4096

# Sites count a job's files, so smaller pieces than this are joined.
_SMALL_BYTES = 2 * MB
# What one more package can make the laptop upload again.
_LARGEST_GROUP_BYTES = 4 * MB
# A group is shared only with jobs that have all the same members. So a few packages stay apart.
_FEWEST_GROUP_BITS = 4
_FEWEST_MEMBERS = 4


class Piece(NamedTuple):
    file: Path
    size: int
    unpacked_bytes: int


def pieces_of(tree: Tree, in_one_piece: bool = False) -> dict[str, Piece]:
    """By package."""
    parts = _by_package(tree, in_one_piece)
    sizes = {name: _size_of(part.entries.values()) for name, part in parts.items()}
    progress = building.Progress("packing", sum(sizes.values()))

    def piece_of(name: str) -> Piece:
        part, counted = parts[name], 0

        def count_bytes(count: int) -> None:
            nonlocal counted
            count = min(count, sizes[name] - counted)
            counted += count
            progress.add(count)

        # Byte code is made by the laptop's Python.
        facts = importlib.util.MAGIC_NUMBER, name, list(part.entries.items())
        bundle = cached("piece", facts, lambda folder: _build(part, name, folder, count_bytes))
        count_bytes(sizes[name])
        [file] = bundle.files.values()
        return Piece(file, file.stat().st_size, bundle.unpacked_bytes)

    names = sorted(parts, key=sizes.__getitem__, reverse=True)
    return dict(zip(names, building.side_by_side(piece_of, names), strict=True))


def groups_of(sizes: Mapping[str, int]) -> list[list[str]]:
    """The packages that share a file.

    A digest of its name decides a package's group, so adding one changes no other group.
    """
    # What belongs to no package differs from job to job.
    alone = [name for name, size in sizes.items() if size >= _SMALL_BYTES or name == NO_PACKAGE]

    def split(names: list[str], bits: int) -> Iterator[list[str]]:
        is_small = sum(sizes[name] for name in names) <= _LARGEST_GROUP_BYTES
        is_crowded = bits >= _FEWEST_GROUP_BITS and len(names) >= _FEWEST_MEMBERS
        if len(names) == 1 or (is_small and is_crowded):
            yield names
            return
        for side in (0, 1):
            if half := [name for name in names if _number_of(name) >> bits & 1 == side]:
                yield from split(half, bits + 1)

    return [*([name] for name in sorted(alone)), *split(sorted(sizes.keys() - alone), 0)]


def joined(pieces: list[Piece]) -> Path:
    if len(pieces) == 1:
        return pieces[0].file

    def build(folder: Path) -> Bundle:
        file = folder / "tar.zst"
        file.write_bytes(b"".join(piece.file.read_bytes() for piece in pieces))
        return Bundle({file.name: file}, "", "")

    names = [(piece.file.parent.name, piece.size) for piece in pieces]
    [file] = cached("group", names, build).files.values()
    return file


def _number_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest())


def _size_of(entries: Iterable[File | Symlink]) -> int:
    return sum(entry.size for entry in entries if isinstance(entry, File))


def _by_package(tree: Tree, in_one_piece: bool) -> dict[str, Tree]:
    entries = dict(tree.entries)
    for folder in folders_above(tree.entries):
        entries.pop(folder, None)
    for path, source in tree.entries.items():
        # Byte code that came with another version of the source would be taken for fresh.
        cached_at = bytecode_path(path)
        if cached_at in entries and entries[cached_at].package != source.package:
            del entries[cached_at]
    parts: dict[str, dict[str, File | Symlink]] = defaultdict(dict)
    for path in sorted(entries):
        parts[NO_PACKAGE if in_one_piece else entries[path].package][path] = entries[path]
    return {name: tree.with_only(part) for name, part in parts.items()}


def _build(tree: Tree, name: str, folder: Path, count_bytes: Callable[[int], None]) -> Bundle:
    # The node's own .pyc files take up to twice the size of their sources.
    later_bytes = 2 * add_bytecode(tree, count_bytes)
    folders = {"", *folders_above(tree.entries)}
    file = folder / "tar.zst"
    # The number of threads does not change the result.
    compressor = zstandard.ZstdCompressor(_LEVEL, threads=-1, write_checksum=True)
    with zstandard.open(file, "wb", compressor) as stream:
        for path in sorted(folders):
            stream.write(_header(posixpath.join("env", path), tarfile.DIRTYPE))
        for chunk in _members(tree, f"relocate/{_number_of(name):064x}"):
            stream.write(chunk)
            count_bytes(len(chunk))
    sizes = [entry.size for entry in set(tree.entries.values()) if isinstance(entry, File)]
    blocks = len(folders) + len(tree.entries) + sum(size // _DISK_BLOCK for size in sizes)
    return Bundle({file.name: file}, "", "", blocks * _DISK_BLOCK + later_bytes)


def _members(tree: Tree, relocation_script: str) -> Iterator[bytes]:
    lines: list[str] = []
    first_paths: dict[File, str] = {}
    for path, entry in sorted(tree.entries.items()):
        place = f"env/{path}"
        if isinstance(entry, Symlink):
            yield _header(place, tarfile.SYMTYPE, link=entry.target)
        elif entry.size and first_paths.setdefault(entry, place) != place:
            yield _header(place, tarfile.LNKTYPE, link=first_paths[entry])
        else:
            if entry.placeholder:
                lines += relocation_lines(path, entry, tree.read(entry))
            yield _header(place, size=entry.size, mode=0o755 if entry.is_executable else 0o644)
            yield from tree.chunks(entry)
            yield padding(entry.size)
    if lines:
        script = os.fsencode("\n".join([*lines, ""]))
        yield _header(relocation_script, size=len(script)) + script + padding(len(script))


def _header(
    path: str, kind: bytes = tarfile.REGTYPE, size: int = 0, mode: int = 0o755, link: str = ""
) -> bytes:
    header = tarfile.TarInfo(path)
    header.type, header.size, header.mode, header.linkname = kind, size, mode, link
    header.mtime = MTIME
    return header.tobuf(tarfile.GNU_FORMAT, "utf-8")
