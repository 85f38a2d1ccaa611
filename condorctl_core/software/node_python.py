"""The runner's small Python. It brings its own C library, so any image will do."""

import gzip
import logging
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import folders, tars
from condorctl_core.model.task import Bundle
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import File, Tree
from condorctl_core.software.registries.package import reachable

# As in node/start.sh.
_FOLDER = "condorssh-python"
_VERSION = "3.12"
_LIBRARY = f"lib/python{_VERSION}"
# It runs on Linux from 3.2 on. With 2.17, Python crashes if the loader is called as a program.
_GLIBC = "2.28"
_PACKAGES = "python", "libffi", "libgcc", "libzlib", "libdeflate"
# The node's gzip would take longer for these than all else that a short job does. So start.sh
# first unpacks the rest, and then these with libdeflate.
_LARGE_FILES = "bin/python", "lib/libm.so.6"
# What these import at their top comes along.
_MODULES = (
    *("encodings", "encodings.aliases", "encodings.ascii", "encodings.utf_8", "os", "warnings"),
    *("collections.abc", "contextlib", "ctypes", "fcntl", "fnmatch", "functools", "glob", "json"),
    *("re", "select", "selectors", "shlex", "signal", "struct", "subprocess", "typing"),
    *("json.scanner", "json.decoder", "json.encoder", "ctypes._endian"),
    *("re._casefix", "re._compiler", "re._constants", "re._parser"),
    *("_json", "_posixsubprocess", "_sha2", "resource"),
)
_IMPORT = re.compile(r"^(?:from ([\w.]+) import|import ([\w., ]+))", re.MULTILINE)
# Raise it when this file would build another archive.
_RECIPE = 2

_log = logging.getLogger(__name__)


def node_python(arch: str) -> Path:
    """A tar for nodes of this HTCondor `Arch`. It is built at the first call on a laptop."""
    target = Target(Target.of(arch).machine, _GLIBC)

    def build(folder: Path) -> Bundle:
        _log.info("Fetching the small Python that jobs travel with. This happens once.")
        archive = folder / f"{_FOLDER}.tar"
        archive.write_bytes(_archive(_files(folder, target)))
        return Bundle({archive.name: archive}, "", "")

    title = "the small Python that every job needs"
    fingerprint = fingerprint_of("node python", _RECIPE, _VERSION, _MODULES)
    try:
        [archive] = cached_build(title, fingerprint, target, build, is_quiet=True).files.values()
    except SoftwareError as error:
        raise SoftwareError(
            f"{error}\nIt is made once, from conda-forge. Run this again where conda.anaconda.org "
            "can be reached, or name a mirror as `channel_alias` in ~/.condarc. Or copy the folder "
            f"{folders.cache_folder() / 'software'} from a machine that has run a job."
        ) from None
    return archive


def _files(folder: Path, target: Target) -> dict[str, bytes]:
    from condorctl_core.software.registries import channels, linking

    sysroot = f"sysroot_{target.subdir}"
    packages = channels.newest_of(f"python {_VERSION}.*", target)
    packages += channels.newest_of(f"{sysroot} {_GLIBC}.*", target)
    packages += channels.newest_of("libdeflate", target)
    with Tree(folder) as tree:
        wanted = {one.name: one for one in packages if one.name in (*_PACKAGES, sysroot)}
        linking.link(tree, list(wanted.values()))
        files = dict(_modules(tree))
        files["bin/python"] = _loaded_part(_read(tree, f"bin/python{_VERSION}"))
        # Only so that the folder exists, into which start.sh unpacks the runner.
        files["modules/.keep"] = b""
        files["bin/gzip"] = _loaded_part(_read(tree, "bin/libdeflate-gzip"))
        [system] = {path.rpartition("/")[0] for path in tree.files(r".*/lib64/libc-[\d.]+\.so")}
        loader = _loaded_part(_read(tree, f"{system}/ld-{_GLIBC}.so"))
        # What a node preloads into every program would not fit this C library.
        files[target.machine] = loader.replace(b"/etc/ld.so.preload\0", b"/etc/ld.so.nothing\0")
        programs = [data for data in files.values() if data.startswith(b"\x7fELF")]
        for program in programs:
            for name in _needed_libraries(program):
                if f"lib/{name}" not in files and not re.match(r"ld(-linux|64)", name):
                    place = system if f"{system}/{name}" in tree.entries else "lib"
                    files[f"lib/{name}"] = _loaded_part(_read(tree, f"{place}/{name}"))
                    programs.append(files[f"lib/{name}"])
    return files


def _read(tree: Tree, path: str) -> bytes:
    if not isinstance(file := tree.entries.get(tree.resolve(path)), File):
        raise SoftwareError(f"conda-forge's packages lack {path}. Please report that.")
    return tree.read(file)


def _modules(tree: Tree) -> Iterator[tuple[str, bytes]]:
    """As bytecode without the sources, where the package has that."""
    extensions = tree.files(rf"{_LIBRARY}/lib-dynload/.*\.so")
    compiled = {path.rpartition("/")[2].partition(".")[0]: path for path in extensions}

    def source_of(module: str) -> str | None:
        stem = f"{_LIBRARY}/{module.replace('.', '/')}"
        return next(filter(tree.entries.__contains__, (f"{stem}.py", f"{stem}/__init__.py")), None)

    def imported_by(module: str) -> Iterator[str]:
        yield module.partition(".")[0]
        if source := source_of(module):
            for origin, names in _IMPORT.findall(_read(tree, source).decode()):
                yield from (name.split()[0] for name in (origin or names).split(","))

    for module in reachable(_MODULES, imported_by):
        if module in compiled:
            yield compiled[module], _loaded_part(_read(tree, compiled[module]))
        elif source := source_of(module):
            folder, _, name = source.removesuffix(".py").rpartition("/")
            bytecode = f"{folder}/__pycache__/{name}.cpython-{_VERSION.replace('.', '')}.pyc"
            if bytecode in tree.entries:
                yield f"{source}c", _read(tree, bytecode)
            else:
                yield source, _read(tree, source)


def _segments(program: bytes) -> list[tuple[int, int, int, int]]:
    """Of a 64-bit, little-endian ELF file: the kind, offset, address and size of each."""
    start, size, count = struct.unpack_from("<Q14xHH", program, 32)
    return [struct.unpack_from("<I4xQQ8xQ", program, start + size * at) for at in range(count)]


def _section(program: bytes, name: bytes) -> tuple[int, int] | None:
    """Its offset and size."""
    start, size, count, names_index = struct.unpack_from("<Q10xHHH", program, 40)
    sections = [struct.unpack_from("<I20xQQ", program, start + size * at) for at in range(count)]
    for name_offset, offset, length in sections:
        if program.startswith(name + b"\0", sections[names_index][1] + name_offset):
            return offset, length
    return None


def _loaded_part(program: bytes) -> bytes:
    """Without its sections for debuggers, as `strip` would leave it, which a laptop may lack."""
    end = max(offset + size for _, offset, _, size in _segments(program))
    # Only threads that are cancelled, and C++, would read this. Zeros take no room in the archive.
    if unwinding := _section(program, b".eh_frame"):
        offset, size = unwinding
        program = program[:offset] + bytes(size) + program[offset + size :]
    return program[:40] + bytes(8) + program[48:58] + bytes(6) + program[64:end]


def _needed_libraries(program: bytes) -> list[str]:
    loadable, dynamic, needed, string_table = 1, 2, 1, 5
    segments = _segments(program)
    [table] = (program[at : at + size] for kind, at, _, size in segments if kind == dynamic)
    entries = list(struct.iter_unpack("<qQ", table))
    address = next(value for tag, value in entries if tag == string_table)
    strings = next(
        offset + address - start
        for kind, offset, start, size in segments
        if kind == loadable and start <= address < start + size
    )
    starts = (strings + value for tag, value in entries if tag == needed)
    return [program[start : program.index(0, start)].decode() for start in starts]


def _archive(files: dict[str, bytes]) -> bytes:
    """Equal packages give equal bytes, so the store holds it once for all laptops."""
    first = {name: data for name, data in files.items() if name not in _LARGE_FILES}
    members = {f"{name}.gz": files[name] for name in _LARGE_FILES} | {"first.tar.gz": _tar(first)}
    return _tar({name: gzip.compress(data, mtime=0) for name, data in members.items()})


def _tar(files: dict[str, bytes]) -> bytes:
    return tars.archive({f"{_FOLDER}/{name}": files[name] for name in sorted(files)}, mode=0o755)
