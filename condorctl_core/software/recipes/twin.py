"""The twin of a conda environment on the laptop: the same packages, for the nodes."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.model.prerequisites import Prerequisite
from condorctl_core.model.task import Bundle, Ingredient
from condorctl_core.software.builds.activation import activation_script, export_line
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs.editable import on_node
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.pixi import PixiEnvironment
from condorctl_core.software.installs.prefix import Member, Prefix
from condorctl_core.software.packing import signs
from condorctl_core.software.recipes.changes import Changes
from condorctl_core.software.recipes.twin_building import TwinBuilder
from condorctl_core.software.registries.package import Package
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.software.texts.secret_variables import public, secrets_among
from condorctl_core.text import counted, printable, some_of
from condorctl_core.units import MB

# As downloaded. Of a larger environment, such as Anaconda's, a job gets only what it names.
_LARGEST_WHOLE = 1024 * MB
_SMALL_TOOLS = 200 * MB
_NEVER_NEEDED = re.compile(r"snakemake.*|conda(-.*)?|(lib|micro)?mamba.*")
_MOST_SHOWN = 30

# What R depends on in order to build packages. Python depends on the linker.
COMPILER = re.compile(
    r"(?!ld_impl).*_(linux|osx)-\w+|libsanitizer|(clang|cctools|compiler-rt|ld64|llvm-tools).*"
)
# R's activation runs this script. On a node with Java it calls a compiler, and so its stand-in.
_NO_SEARCH_FOR_JAVA = """if [[ -f env/lib/R/bin/javareconf ]]; then
  echo '#!/bin/sh' >env/lib/R/bin/javareconf
fi"""

Part = frozenset[Member]
_Packages = dict[str, Package]


@cache
def twin_of(
    prefix: Prefix,
    named: Part,
    with_tools: bool,
    cuda: bool,
    is_alone: bool,
    unasked: Part,
    optional: Part = frozenset(),
) -> "Twin":
    """It has what is `named` or `optional`, and the Python packages among the `unasked`.

    `with_tools` adds the others of those, which any program may call. If they are small
    they come anyway, since a library may look for one and quietly do without.
    """
    libraries = prefix.closure(filter(prefix.has_modules, unasked))
    tools = prefix.closure(unasked)
    with_tools = with_tools or prefix.size_of(tools - libraries) <= _SMALL_TOOLS
    tools = tools if with_tools else frozenset()
    members = prefix.closure(named | optional)
    if prefix.size_of(libraries | tools) <= _LARGEST_WHOLE:
        members |= libraries | tools
    return Twin(prefix, members, named, with_tools, cuda, is_alone)


@dataclass(frozen=True)
class Twin:
    """Its `members` have all that they need, but for R's compilers unless it `has_compilers`."""

    prefix: Prefix
    members: Part
    named: Part
    with_strays: bool
    cuda: bool
    is_alone: bool
    # R packages that R itself has installed, by their folders.
    left_strays: frozenset[str] = frozenset()
    has_compilers: bool = True

    @cached_property
    def fingerprint(self) -> str:
        contents = (
            one.contents if isinstance(one, Installed) else self.prefix.packages[one].checksum
            for one in self.members
        )
        return self._fingerprint_with([self._changes.edits, sorted(contents)])

    def earlier_keys(self, of_300347a: bool) -> Iterator[str]:
        if of_300347a and (stamps := self._changes.as_300347a_counted()) is not None:
            yield self._fingerprint_with(stamps)

    def _fingerprint_with(self, changes: object) -> str:
        members = sorted(map(self._identity, self.members))
        variables = self._variable_lines(with_secrets=True)
        return fingerprint_of("twin", members, changes, variables, self.cuda, self.is_alone)

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The variables that it sets on the laptop, and not on a node."""
        of_pixi = self._pixi.secrets if self._pixi else ()
        return secrets_among(self.prefix.variables).union(self._changes.secrets, of_pixi)

    @property
    def surrounds(self) -> bool:
        """Whether, on the laptop, it is active before the workflow sets its own variables."""
        return not self.is_alone

    @cached_property
    def sources(self) -> list[Path]:
        installed = (one for one in self.members if isinstance(one, Installed))
        scripts = self._pixi.sent_scripts if self._pixi else []
        return sorted({*scripts, *(file for one in installed for file in one.sources)})

    def describe(self) -> list[Ingredient]:
        size = sum(
            member.size if isinstance(member, Installed) else self.prefix.records[member].size
            for member in self.members
        )
        named = sorted(getattr(member, "name", str(member)) for member in self.named)
        reason = f"it uses {some_of(named)}" if named else "it is activated"
        title = f"{counted(len(self.members), 'package')} of {self._title}"
        return [Ingredient(title, reason, size, self._foreseen()), *self._changes.describe()]

    def _foreseen(self) -> tuple[Prerequisite, ...] | None:
        prefix, members = self.prefix, self.members
        installed = [
            one for one in prefix.python.by_name.values() if prefix.member_of(one) in members
        ]
        packages = [one for name, one in prefix.packages.items() if name in members]
        return signs.foreseen(installed, self.cuda, packages)

    def build(self, arch: str) -> Bundle:
        from condorctl_core.software.packing.counterparts import linux_name

        target = Target.of(arch, self.cuda)
        available, remarks = self._packages_for(target)
        if not self.has_compilers:
            available = {
                name: one for name, one in available.items() if not COMPILER.fullmatch(name)
            }
        names: dict[Member, Member] = {
            one: linux_name(one, target) for one in self.members if isinstance(one, str)
        }
        if lacking := sorted(
            str(one) for one in names if one in self.named and names[one] not in available
        ):
            raise SoftwareError(
                f"There is no build of {some_of(lacking)}, from {self._title}, "
                f"for {target.subdir} nodes. Use another package, or add `localrule: True`."
            )
        builder = TwinBuilder(self.prefix, self._title, available, target)
        bundles = [builder.build([names.get(one, one) for one in self.members])]
        if self._changes.edits:
            bundles.append(self._changes.build(available, target))
        if not self.has_compilers:
            bundles.append(Bundle({}, _NO_SEARCH_FOR_JAVA, ""))
        return self._joined(bundles, remarks)

    @cached_property
    def _pixi(self) -> PixiEnvironment | None:
        return PixiEnvironment.at(self.prefix.folder)

    @property
    def _title(self) -> str:
        return printable(f"the environment {self.prefix.folder}")

    def _variable_lines(self, with_secrets: bool) -> str:
        folders = {str(self.prefix.folder): '"$CONDA_PREFIX"', str(self._cwd): on_node(self._cwd)}
        variables = self.prefix.variables if with_secrets else public(self.prefix.variables)
        lines = [export_line(name, value, folders) for name, value in variables.items()]
        return "\n".join([*lines, self._pixi.activation(with_secrets) if self._pixi else ""])

    @cached_property
    def _cwd(self) -> Path:
        return Path.cwd()

    @cached_property
    def _changes(self) -> Changes:
        names = frozenset(one for one in self.members if isinstance(one, str))
        return Changes(self.prefix, names, self.with_strays, self.left_strays)

    def _identity(self, member: Member) -> str:
        if isinstance(member, Installed):
            return member.fingerprint
        return without_logins(self.prefix.packages[member].url)

    def _packages_for(self, target: Target) -> tuple[dict[str, Package], list[str]]:
        """Of the whole environment, so that all its jobs agree. With how they differ from it."""
        from condorctl_core.software.packing import counterparts

        installed = self.prefix.packages
        if counterparts.fit(installed, target):
            return self._for_most_processors(installed, target), []
        wanted = {name: one for name, one in installed.items() if not _NEVER_NEEDED.fullmatch(name)}
        found = self._pixi.locked(target.subdir) if self._pixi else {}
        if not counterparts.fit(found, target):
            found = self._solved(counterparts.solve_alike, wanted, target)
        return found, counterparts.differences(wanted, found, target)

    def _for_most_processors(self, installed: _Packages, target: Target) -> _Packages:
        """Where no other build can be had, the job's requirements find a node for this one."""
        from condorctl_core.software.packing import counterparts

        names = counterparts.for_newer_processors(installed, target)
        if self.members.isdisjoint(names) or any(map(self.prefix.edits_of, names)):
            return installed
        try:
            return self._solved(counterparts.for_older_processors, installed, target)
        except SoftwareError:
            return installed

    def _solved(
        self, solve: Callable[[_Packages, Target], _Packages], wanted: _Packages, target: Target
    ) -> _Packages:
        def solve_in(folder: Path) -> Bundle:
            found = solve(wanted, target).values()
            rows = [astuple(replace(one, url=without_logins(one.url))) for one in found]
            (folder / "packages.json").write_text(json.dumps(rows), "ascii")
            return Bundle({"packages.json": folder / "packages.json"}, "", "")

        fingerprint = fingerprint_of(solve.__name__, sorted(map(self._identity, wanted)))
        title = f"the list of packages for {self._title}"
        (file,) = cached_build(title, fingerprint, target, solve_in).files.values()
        rows = json.loads(file.read_bytes())
        found = (Package(url, checksum, tuple(depends)) for url, checksum, depends in rows)
        return {package.name: package for package in found}

    def _joined(self, bundles: Sequence[Bundle], remarks: list[str]) -> Bundle:
        variables = "\n".join(
            [*(one.activate for one in bundles), self._variable_lines(with_secrets=False)]
        )
        remarks = [*remarks, *(line for one in bundles for line in one.remarks.splitlines())]
        shown = f"Linux lacks some of {self._title}. Jobs get {some_of(remarks, _MOST_SHOWN)}."
        return Bundle(
            {name: file for one in bundles for name, file in one.files.items()},
            "\n".join(one.install for one in bundles),
            activation_script(variables, "python" in self.members, self.is_alone),
            sum(one.unpacked_bytes for one in bundles),
            shown if remarks else "",
            tuple(each for one in bundles for each in one.prerequisites),
        )
