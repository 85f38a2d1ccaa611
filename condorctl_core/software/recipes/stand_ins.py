"""Stand-ins for the packages of an environment that a job is not sent.

Their metadata is real, so that packages, versions and entry points list as on the laptop. Whatever
else a job would open first is a link to a file that the runner watches (node/left_behind.py).
"""

import csv
import gzip
import io
import json
import os
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path

from condorctl_core.model.task import Bundle
from condorctl_core.node.laptop_tools import file_for
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs.installation import Installation
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.layouts import from_site, top_above
from condorctl_core.software.installs.loose import Loose
from condorctl_core.software.installs.r_packages import LIBRARY
from condorctl_core.software.texts.commands import is_basic

_ARCHIVE = "stand-ins.tar.gz"
_DISK_BLOCK = 4096
# Both sh and Python run it. The error is one that a job survives, so that it shows all it lacks.
_STAND_IN = """#!/bin/sh
"eval" 'echo "${0##*/} was not sent to this job." >&2; exit 127'
raise ModuleNotFoundError(f"{__name__} was not sent to this job.", name=__name__)
"""
_MODULE = re.compile(r"^((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd)),", re.MULTILINE)
# Python opens a .pth file at its start. The others serve only after an import, or a compiler.
_NO_DATA = re.compile(
    r"[^/]*\.pth|.*\.(py[cdix]?|px[di]|typed|[ch]|[ch]pp|cuh|(cpython-[\w-]+|abi3)\.so)"
    r"|(.*/)?(__pycache__|tests?|include|[^/]*\.(dist-info|egg-info|libs|dylibs))/.*"
    r"|(\.\./)+(bin|Scripts|man|share/(man|doc))/.*"
)
# A hard link takes a node a quarter of the time, but its package then needs a watch of its own.
_MOST_SYMBOLIC_LINKS = 20
# Filesystems limit the hard links of a file.
_MOST_DATA_FILES = 10_000

_R_METADATA = "DESCRIPTION", "Meta/package.rds"
_R_LOADS_FIRST = "NAMESPACE", "Meta/features.rds", "Meta/nsInfo.rds"
# The files in any other folder may be asked for with `system.file` or `data`.
_R_FOLDERS = {"Meta", "R", "doc", "help", "html", "include", "libs", "po", "tests"}


@dataclass(frozen=True, eq=False)
class StandIns:
    """`distributions` are those of `python`. Each of `modules` and `programs` comes with the
    name of its package. `texts` are real files, by their paths in the environment.

    The modules in `supplied` reach the job in another way, and must not be hidden.
    """

    python: Installation
    distributions: Sequence[Installed] = ()
    supplied: frozenset[str] = frozenset()
    modules: Mapping[str, str] = field(default_factory=dict)
    programs: Mapping[str, str] = field(default_factory=dict)
    r_folders: Sequence[Path] = ()
    texts: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        parts = self.distributions, self.modules, self.programs, self.r_folders, self.texts
        return any(parts)

    @cached_property
    def fingerprint(self) -> str:
        distributions = list(map(_identity, self.distributions))
        folders = [(str(one), one.stat().st_mtime_ns) for one in self.r_folders]
        named = [sorted(one.items()) for one in (self.modules, self.programs, self.texts)]
        facts = self.python.version, distributions, sorted(self.supplied), folders, named
        return fingerprint_of("stand-ins", _STAND_IN, _MOST_DATA_FILES, *facts)

    def build(self, arch: str) -> Bundle:
        """It is to be installed first, so that a real file replaces a stand-in."""
        target = Target(Target.of(arch).machine, "2.17")

        def build_in(folder: Path) -> Bundle:
            blocks = self._write(folder / _ARCHIVE)
            install = f"tar -xzf {_ARCHIVE} || exit"
            return Bundle({_ARCHIVE: folder / _ARCHIVE}, install, "", blocks * _DISK_BLOCK)

        title = "the list of your other packages"
        return cached_build(title, self.fingerprint, target, build_in, is_quiet=True)

    def _write(self, file: Path) -> int:
        """Gives the number of disk blocks that it takes on a node."""
        entries = {f"env/{path}": entry for path, entry in self._entries()}
        links = Counter(entry for entry in entries.values() if isinstance(entry, str))
        hard_linked = {name for name, count in links.items() if count > _MOST_SYMBOLIC_LINKS}
        watched = {name: file_for(name, name in hard_linked) for name in sorted(links)}
        # The kernel tells by which name in a folder a file was opened, so these can be one file.
        alike = [path for name, path in watched.items() if name not in hard_linked]
        blocks = len({posixpath.dirname(path) for path in (*entries, *watched.values())})
        with (
            gzip.GzipFile(file, "wb", compresslevel=6, mtime=0) as stream,
            tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar,
        ):
            targets = dict.fromkeys(watched.values(), _STAND_IN.encode())
            for path, entry in (*targets.items(), *sorted(entries.items())):
                header = tarfile.TarInfo(path)
                header.mode, header.mtime = 0o755, 1_600_000_000
                if isinstance(entry, str):
                    header.type, header.linkname = tarfile.LNKTYPE, watched[entry]
                    if entry not in hard_linked:
                        header.type = tarfile.SYMTYPE
                        header.linkname = "../" * path.count("/") + watched[entry]
                    tar.addfile(header)
                elif path in alike and path != alike[0]:
                    header.type, header.linkname = tarfile.LNKTYPE, alike[0]
                    tar.addfile(header)
                else:
                    header.size = len(entry)
                    tar.addfile(header, io.BytesIO(entry))
                    blocks += len(entry) // _DISK_BLOCK + 1
        return blocks

    def _entries(self) -> Iterator[tuple[str, str | bytes]]:
        """Each path has a real file's contents, or the name of the package that it stands for."""
        yield from ((f"bin/{program}", name) for program, name in self.programs.items())
        for folder in self.r_folders:
            for path, entry in _of_r_package(folder):
                yield f"{LIBRARY}/{folder.name}/{path}", entry
        if self.distributions or self.modules:
            site = "lib/python{}.{}/site-packages".format(*self.python.version)
            for path, entry in self._in_site_packages():
                if place := from_site(path, site):
                    yield place, entry
        yield from ((path, text.encode()) for path, text in self.texts.items())

    def _in_site_packages(self) -> Iterator[tuple[str, str | bytes]]:
        links = {f"{module}.py": name for module, name in self.modules.items()}
        for one in self.distributions:
            yield from _metadata(one)
            paths = *_first_imported(one, _shared_modules(self.python)), *_data_files(one)
            links |= dict.fromkeys(paths, one.name)
        for path, name in links.items():
            if re.split("[/.]", path)[0] not in self.supplied:
                yield path, name


@cache
def _identity(one: Installed) -> str:
    texts = one.record or _data_files(one), one.distribution.read_text("entry_points.txt")
    return fingerprint_of(one.name, one.version, sorted(one.modules), texts)


def _metadata(one: Installed) -> Iterator[tuple[str, str | bytes]]:
    read = one.distribution.read_text
    if not (metadata := read("METADATA") or read("PKG-INFO")):
        return
    name, version = one.name.replace("-", "_"), re.sub(r"[^\w.+!]", "_", one.version or "0")
    texts = {
        "METADATA": metadata,
        "entry_points.txt": read("entry_points.txt"),
        # Without it, those who map modules to packages would read each RECORD.
        "top_level.txt": read("top_level.txt") or "\n".join(sorted(one.modules)),
    }
    for file, text in texts.items():
        if text:
            yield f"{name}-{version}.dist-info/{file}", text.encode()
    if one.modules:
        yield f"{name}-{version}.dist-info/RECORD", one.name


@cache
def _shared_modules(python: Installation) -> frozenset[str]:
    """Several packages may bring the `__init__` of one namespace, such as `backports`."""
    counts = Counter(module for one in python.by_name.values() for module in _modules(one))
    return frozenset(module for module, count in counts.items() if count > 1)


def _modules(one: Installed) -> set[str]:
    """As paths without an ending."""
    if one.pointers or not one.record:
        return {f"{name}/__init__" for name in one.modules}
    return set(_MODULE.findall(one.record))


def _first_imported(one: Installed, shared: frozenset[str]) -> set[str]:
    """The files through which any import of it must pass. In a namespace, they lie deeper."""
    modules = _modules(one)
    exclusive, found = modules - shared, set()
    for module in modules:
        parts = module.split("/")
        above = ("/".join([*parts[:depth], "__init__"]) for depth in range(1, len(parts)))
        found.add(next(filter(exclusive.__contains__, above), module))
    # Since Python 3.12 only a hook of setuptools provides it.
    if "_distutils_hack" in one.modules:
        found.add("distutils/__init__")
    return {f"{module}.py" for module in found}


def _data_files(one: Installed) -> list[str]:
    """A job may find them without any import, as by `find_spec` or below `sys.prefix`."""
    if isinstance(one, Loose):
        paths = [edit.path for edit in one.edits if edit.kind == "added"]
    else:
        paths = [row[0] for row in csv.reader(one.record.splitlines()) if row]
    data = sorted(filterfalse(_NO_DATA.fullmatch, paths), key=lambda path: path.count("/"))
    return [path for path in data[:_MOST_DATA_FILES] if (one.site / path).exists()]


def _of_r_package(folder: Path) -> Iterator[tuple[str, str | bytes]]:
    files = []
    for parent, subfolders, names in os.walk(folder):
        if Path(parent) == folder:
            subfolders[:] = set(subfolders) - _R_FOLDERS
        else:
            files += [Path(parent, one).relative_to(folder).as_posix() for one in names]
    files.sort(key=lambda path: (path.count("/"), path))
    yield from ((path, folder.name) for path in (*_R_LOADS_FIRST, *files[:_MOST_DATA_FILES]))
    for path in _R_METADATA:
        with suppress(OSError):
            yield path, (folder / path).read_bytes()


def first_on_path(
    prefix: Path, programs: Mapping[str, str], refused: Container[str]
) -> dict[str, str]:
    """Those of an environment's programs whose stand-ins would hide no other from the job."""
    if not programs:
        return {}
    folders = list(map(os.path.realpath, os.get_exec_path()))
    ours = os.path.realpath(prefix / "bin")
    earlier = folders[: folders.index(ours)] if ours in folders else []
    return {
        program: name
        for program, name in programs.items()
        if not (is_basic(program) or program == "git" or program in refused)
        if not any(os.path.exists(os.path.join(folder, program)) for folder in earlier)
    }


def jupyter_kernels(sent: Iterable[Installed]) -> dict[str, str]:
    """If Jupyter is sent, the kernels that start a program of its environment, as `texts`.

    `ipykernel install` writes them, so they may belong to no package.
    """
    client = next((one for one in sent if one.name == "jupyter-client"), None)
    if not client:
        return {}
    prefix = top_above(client.site)
    places = [Path.home() / ".local/share/jupyter", Path.home() / "Library/Jupyter"]
    places += map(Path, filter(None, [os.environ.get("JUPYTER_DATA_DIR")]))
    places.append(prefix / "share/jupyter")
    found = {}
    for file in (file for place in places for file in sorted(place.glob("kernels/*/kernel.json"))):
        with suppress(OSError, ValueError, LookupError, TypeError):
            kernel = json.loads(file.read_bytes())
            folder, program = os.path.split(kernel["argv"][0])
            is_ours = not folder or Path(folder).resolve().is_relative_to(prefix.resolve())
            # Its variables may be secret.
            if is_ours and not kernel.get("env"):
                kernel["argv"][0] = program
                found[f"share/jupyter/kernels/{file.parent.name}/kernel.json"] = json.dumps(kernel)
    return found
