"""Packs a tree as a bundle: one archive, the program that unpacks it, and the steps to do so."""

import io
import os
import posixpath
import shutil
import tarfile
from pathlib import Path

import zstandard

from condorctl_core.model.task import Bundle
from condorctl_core.software import building, channels
from condorctl_core.software.bytecode import MTIME, add_bytecode
from condorctl_core.software.cache import cached_build
from condorctl_core.software.linking import link
from condorctl_core.software.relocation import PREAMBLE, relocation_lines
from condorctl_core.software.target import Target
from condorctl_core.software.tree import File, Symlink, Tree

_LEVEL = 7
_DISK_BLOCK = 4096
_UNPACKER = ("bin/zstd", "lib/libzstd.so.1", "lib/libz.so.1")

# Manuals, terminals that no job has, and libraries' own tests. A node pays for each file.
_UNUSED = (
    r"(share/(man|info|gtk-doc)|man)/.*"
    r"|share/terminfo/\w+/(?!(ansi|dumb|linux|screen|unknown|vt100|xterm|xterm-256color)$).*"
    r"|lib/python[^/]+/site-packages/.*/tests/(.*/)?test_[^/]*\.pyc?"
)

_UNPACK = """set -o pipefail
if ! unpacker/bin/zstd -dcq {archive} | tar -xf -; then
  echo "The software could not be unpacked. It needs disk space, and {machine} with glibc." >&2
  exit 1
fi
(cd env && LC_ALL=C "$BASH" ../relocate "$CONDORSSH_SOFTWARE/env") || exit
"""


def pack(
    tree: Tree, folder: Path, target: Target, activate: str, finish: str = "", stem: str = "env"
) -> Bundle:
    """The tree becomes $CONDORSSH_SOFTWARE/env. `finish` is bash that runs once it is there."""
    archive = f"{stem}.tar.zst"
    files = {archive: folder / archive}
    for name, source in _unpacker(target).files.items():
        files[name] = folder / name
        files[name].parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, files[name])
    building.current().phase = f"packing {len(tree.entries):,} files"
    tree.drop(_UNUSED)
    # The node's own .pyc files take up to twice the size of their sources.
    later_bytes = 2 * add_bytecode(tree)
    compressor = zstandard.ZstdCompressor(_LEVEL, threads=-1, write_checksum=True)
    with (
        zstandard.open(files[archive], "wb", compressor) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        _write(tree, tar)
        blocks = sum(member.size // _DISK_BLOCK + 1 for member in tar.getmembers())
    install = _UNPACK.format(archive=archive, machine=target.machine) + finish
    return Bundle(files, install, activate, blocks * _DISK_BLOCK + later_bytes)


def _write(tree: Tree, tar: tarfile.TarFile) -> None:
    paths = {f"env/{path}": entry for path, entry in sorted(tree.entries.items())}
    folders = {"env"}
    for path in paths:
        while (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    for path in sorted(folders):
        tar.addfile(_header(path, tarfile.DIRTYPE))
    lines = [PREAMBLE]
    first_paths: dict[File, str] = {}
    for path, entry in paths.items():
        if path in folders:
            continue
        if isinstance(entry, Symlink):
            tar.addfile(_header(path, tarfile.SYMTYPE, link=entry.target))
        elif entry.size and first_paths.setdefault(entry, path) != path:
            tar.addfile(_header(path, tarfile.LNKTYPE, link=first_paths[entry]))
        else:
            if entry.placeholder:
                lines += relocation_lines(path.removeprefix("env/"), entry, tree.read(entry))
            header = _header(path, size=entry.size, mode=0o755 if entry.is_executable else 0o644)
            tar.addfile(header, tree.open(entry))
    script = os.fsencode("\n".join([*lines, ""]))
    tar.addfile(_header("relocate", size=len(script)), io.BytesIO(script))


def _header(
    path: str, kind: bytes = tarfile.REGTYPE, size: int = 0, mode: int = 0o755, link: str = ""
) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path)
    header.type, header.size, header.mode, header.linkname = kind, size, mode, link
    header.mtime = MTIME
    return header


def _unpacker(target: Target) -> Bundle:
    """conda-forge's zstd. All bundles send the same files, so the store holds them once."""

    def build(folder: Path) -> Bundle:
        files = {}
        with Tree(folder) as tree:
            link(tree, channels.newest_of("zstd >=1.5.7", target))
            for path in _UNPACKER:
                if isinstance(file := tree.entries.get(tree.resolve(path)), File):
                    copy = files[f"unpacker/{path}"] = folder / "unpacker" / path
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(tree.read(file))
                    copy.chmod(0o755)
        return Bundle(files, "", "")

    return cached_build("zstd", "zstd", Target(target.machine, "2.17"), build, is_quiet=True)
