"""A conda environment on the laptop, as its records describe it. None of its programs is run."""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from condorctl_core.errors import SoftwareError
from condorctl_core.software.installs import conda_edits, layouts
from condorctl_core.software.installs.conda_edits import Stray
from condorctl_core.software.installs.edits import Edit
from condorctl_core.software.installs.installation import TOOLING, Installation, own_python
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.registries.package import Package, reachable
from condorctl_core.software.texts.imports import package_files
from condorctl_core.text import printable

# A conda package by its name, or one that pip has added.
Member = str | Installed

_IN_SITE = re.compile(rf"{layouts.SITE}/([^/]+)")
# conda's `matplotlib` is an empty package that adds Qt to `matplotlib-base`, and triples its size.
_FOR_A_SCREEN = ("pyside2", "pyside6", "pyqt", "pyqt6")
_VARIABLES = "etc/conda/env_vars.d"
# Where users put things by hand, as with `make install` or R's install.packages().
_PLACES_OF_STRAYS = ("bin", "lib/R/library", "etc/conda/activate.d")


@dataclass(frozen=True)
class CondaRecord:
    """`tops` are its entries in site-packages, and `placed` those in the places of strays."""

    package: Package
    size: int
    tops: frozenset[str]
    placed: frozenset[str]
    cached_file: str
    file_name: str


class Prefix:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._edits: dict[str, list[Edit]] = {}

    @cached_property
    def records(self) -> dict[str, CondaRecord]:
        found = map(_read, sorted((self.folder / "conda-meta").glob("*.json")))
        return {record.package.name: record for record in found}

    @cached_property
    def packages(self) -> dict[str, Package]:
        return {name: record.package for name, record in self.records.items()}

    @cached_property
    def python(self) -> Installation:
        """Without Python, it has no version and no packages."""
        if "python" not in self.packages:
            return Installation((), [])
        if self.folder == Path(sys.prefix).resolve():
            return own_python()
        version = self.packages["python"].version_numbers[:2]
        site = self.folder / layouts.site_of(version)
        return Installation(version, [str(site)])

    @cached_property
    def by_program(self) -> dict[str, Member]:
        found: dict[str, Member] = {
            path.removeprefix("bin/"): name
            for name, record in self.records.items()
            for path in record.placed
            if path.startswith("bin/")
        }
        if "python" in found:
            found.setdefault("python3", found["python"])
        return found | {name: one for one in self._from_pip for name in one.programs}

    def providers(self, modules: Iterable[str]) -> set[Member]:
        found = {self.member_of(one) for one in self.python.providers(modules)}
        return found.union(*(self._by_module.get(name, ()) for name in {*modules} - {"snakemake"}))

    def closure(self, members: Iterable[Member]) -> frozenset[Member]:
        return frozenset(reachable(members, self._needs))

    @cached_property
    def members(self) -> frozenset[Member]:
        return frozenset([*self.records, *self._from_pip])

    def size_of(self, members: Iterable[Member]) -> int:
        """Of the conda packages among them, as downloaded."""
        return sum(self.records[one].size for one in members if isinstance(one, str))

    def time_of(self, member: Member) -> float:
        """When it was installed."""
        if isinstance(member, Installed):
            return member.time
        return (self.folder / "conda-meta" / self.records[member].file_name).stat().st_mtime

    @cached_property
    def users_members(self) -> frozenset[Member]:
        """All but what is there only for Snakemake, Python, the installers and a screen."""
        members = self.members
        tooling = [one for one in members if TOOLING.fullmatch(name_of(one))]
        unasked = self.closure([*tooling, *members.intersection(_FOR_A_SCREEN)])
        return members - unasked - {"matplotlib"}

    def has_modules(self, member: Member) -> bool:
        return isinstance(member, Installed) or bool(self.records[member].tops)

    def edits_of(self, name: str) -> list[Edit]:
        """Of the files that a conda package has installed."""
        if name not in self._edits:
            found = conda_edits.edits_of(self.folder, self.records[name].file_name)
            # pip has removed its files, and brings its own.
            self._edits[name] = [] if name in self._replacements else found
        return self._edits[name]

    @cached_property
    def strays(self) -> list[Stray]:
        return conda_edits.strays_in(self.folder)

    @cached_property
    def strays_of_300347a(self) -> dict[str, list[Path]]:
        """The files of each program, R package or activation script that its keys count."""
        known = {path for record in self.records.values() for path in record.placed}
        known |= {f"bin/{name}" for name in self.by_program}
        return {
            path: sorted(package_files(entry)) if entry.is_dir() else [entry]
            for place in _PLACES_OF_STRAYS
            for entry in sorted((self.folder / place).glob("[!._]*"))
            if (path := f"{place}/{entry.name}") not in known and not entry.is_symlink()
        }

    @cached_property
    def variables(self) -> dict[str, str]:
        """Those of `conda env config vars`, and of an environment file's `variables` or by hand."""
        file = self.folder / "conda-meta/state"
        stored = json.loads(file.read_bytes()).get("env_vars", {}) if file.exists() else {}
        placed = {path for record in self.records.values() for path in record.placed}
        for file in sorted(self.folder.glob(f"{_VARIABLES}/*.json"), reverse=True):
            if f"{_VARIABLES}/{file.name}" not in placed:
                with suppress(OSError, TypeError, ValueError):
                    stored = dict(json.loads(file.read_bytes())) | stored
        return {name: str(value) for name, value in stored.items() if value != "***unset***"}

    @cached_property
    def _owners(self) -> dict[str, str]:
        return {top: name for name, record in self.records.items() for top in record.tops}

    @cached_property
    def _by_module(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for name, record in self.records.items():
            for top in record.tops:
                found[top.partition(".")[0]].add(name)
        return found

    def member_of(self, installed: Installed) -> Member:
        """The INSTALLER file will not do: many conda packages say pip there."""
        return self._by_distribution.get((installed.name, installed.version), installed)

    @cached_property
    def _by_distribution(self) -> dict[tuple[str, str], str]:
        pattern = re.compile(r"([^-]+)-([^-]+?)(-py[\d.]+)?\.(dist|egg)-info")
        found = ((pattern.fullmatch(top), owner) for top, owner in self._owners.items())
        return {(canonicalize_name(at[1]), at[2]): owner for at, owner in found if at}

    @cached_property
    def _from_pip(self) -> list[Installed]:
        installed = self.python.by_name.values()
        return [one for one in installed if self.member_of(one) is one and not one.is_from_conda]

    @cached_property
    def _replacements(self) -> dict[str, Installed]:
        """What pip has installed over a conda package."""
        by_name = {one.name: one for one in self._from_pip}
        owners = self._by_distribution.items()
        return {owner: by_name[name] for (name, _), owner in owners if name in by_name}

    def _needs(self, member: Member) -> Iterator[Member]:
        if isinstance(member, Installed):
            yield "python"
            yield from map(self.member_of, self.python.with_dependencies([member], None)[0])
            yield from (name for name, one in self._replacements.items() if one is member)
        else:
            yield from filter(self.records.__contains__, self.packages[member].needs)
            yield from filter(None, [self._replacements.get(member)])
            if member == "python":
                yield from self.python.for_all_jobs


def name_of(member: Member) -> str:
    return member if isinstance(member, str) else member.name


def _read(file: Path) -> CondaRecord:
    try:
        record = json.loads(file.read_bytes())
        checksum = record.get("sha256") or record.get("md5") or ""
        package = Package(record["url"], checksum, tuple(record.get("depends") or ()))
        if package.name != record["name"]:
            raise ValueError(package.name)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SoftwareError(
            f"{printable(str(file))} does not say where its package is from. Install that again."
        ) from error
    files = [layouts.as_on_linux(path, [3]) for path in record.get("files") or ()]
    tops = {found[1] for found in map(_IN_SITE.match, files) if found} - {
        "__pycache__",
        "README.txt",
    }
    placed = {
        f"{place}/{path[len(place) + 1 :].partition('/')[0]}"
        for place in (*_PLACES_OF_STRAYS, _VARIABLES)
        for path in files
        if path.startswith(f"{place}/")
    }
    cached = record.get("package_tarball_full_path") or ""
    cached = cached if os.path.isfile(cached) and checksum else ""
    return CondaRecord(
        package, record.get("size") or 0, frozenset(tops), frozenset(placed), cached, file.name
    )
