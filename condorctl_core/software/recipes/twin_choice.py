"""Which packages of a conda environment a job gets, and the stand-ins for the others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice, pairwise

from condorctl_core.software.installs import r_packages
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.prefix import Member, Prefix, name_of
from condorctl_core.software.installs.r_packages import LIBRARY, R
from condorctl_core.software.recipes import stand_ins
from condorctl_core.software.recipes.optional import optional_packages, run_at_start
from condorctl_core.software.recipes.selection import Selection, modules_added_by_300347a
from condorctl_core.software.recipes.stand_ins import StandIns
from condorctl_core.software.recipes.twin import COMPILER, Part, Twin, twin_of
from condorctl_core.software.texts.commands import ALL, Packages
from condorctl_core.units import MB

# The stand-ins of R's compilers have this name. A Mac has none of the nodes' programs.
_COMPILERS = "compilers"
_COMPILER_PROGRAMS = [
    f"{machine}-conda-linux-gnu-{name}"
    for machine in ("x86_64", "aarch64", "powerpc64le")
    for name in ("cc", "c++", "gcc", "g++", "gfortran")
]
# Each R package with C++ in it loads the first ones, but a script names them only to compile.
_COMPILE_IF_NAMED = frozenset({"Rcpp", "cpp11", "BiocManager", "remotes", "renv"})
_COMPILE = frozenset({"cmdstanr", "inline", "nimble", "pkgbuild"})
# As downloaded, with its dependencies.
_LARGEST_OPTIONAL = 150 * MB
_LARGEST_UNNOTICED = 20 * MB
_MOST_LATER_INSTALLS = 20


@dataclass(frozen=True)
class TwinChoice:
    """The job's texts name the modules or programs of the `named`, and lead to the `implied`.

    A job that `is_plain_r` runs R and basic tools, and nothing else.
    """

    prefix: Prefix
    named: Part
    implied: Part
    packages: Packages
    with_tools: bool
    is_plain_r: bool
    cuda: bool
    is_alone: bool

    def selection(self, with_optional: bool = True) -> Selection:
        twin = self._twin(self._unasked, self._optional if with_optional else frozenset())
        fallback = None
        # Any other package that Linux lacks is only left out.
        if with_optional and any(isinstance(one, Installed) for one in self._optional):
            fallback = self.selection(with_optional=False)
        return Selection(twin, twin.fingerprint, self._stand_ins(twin), self._other_keys, fallback)

    @cached_property
    def _wanted(self) -> Part:
        found = (members_named(self.prefix, name) for name in self.packages.wanted)
        in_r = r_packages.conda_packages_of(self.prefix, self._loaded_in_r)
        return self.named.union(self.implied, in_r, *found)

    @cached_property
    def _refused(self) -> Part:
        found = (members_named(self.prefix, name) for name in self.packages.refused)
        return frozenset[Member]().union(*found) - self.prefix.closure(self._wanted)

    @cached_property
    def _loaded_in_r(self) -> list[str]:
        prefix, packages = self.prefix, self.packages
        if ALL in packages.asked:
            return list(r_packages.r_packages(prefix))
        owners = {owner: name for name, owner in r_packages.r_packages(prefix).items()}
        wanted = [owners.get(name, name) for name in packages.wanted]
        # In other languages, the words that look like R's mean something else.
        may_run_r = R in prefix.closure(self.named | self.implied)
        return r_packages.with_needed(prefix, [*wanted, *packages.in_r] if may_run_r else wanted)

    @cached_property
    def _sent_in_r(self) -> set[str]:
        loaded = self._loaded_in_r
        return {*loaded, *r_packages.suggested(self.prefix, loaded, self.packages.refused)}

    @cached_property
    def _optional(self) -> Part:
        prefix, python = self.prefix, self.prefix.python
        if ALL in self.packages.asked:
            return prefix.members - self._refused
        found = set(r_packages.conda_packages_of(prefix, self._sent_in_r))
        needed = prefix.closure(self._wanted)
        if "python" in needed:
            installed = {one: prefix.member_of(one) for one in python.by_name.values()}
            named = frozenset(one for one, member in installed.items() if member in self._wanted)
            refused = [one for one, member in installed.items() if member in self._refused]
            optional = optional_packages(python, named, refused, self.packages.supplied)
            for member in map(prefix.member_of, optional):
                if prefix.size_of(prefix.closure([member]) - needed) <= _LARGEST_OPTIONAL:
                    found.add(member)
        return frozenset(found)

    @cached_property
    def _unasked(self) -> Part:
        """Those that go even if the job shows no use of them, unless they are too many."""
        prefix = self.prefix
        found = prefix.users_members - prefix.closure(r_packages.belongs_to_r(prefix))
        if self.is_plain_r and prefix.closure(self._wanted).isdisjoint({"python"}):
            found &= _without_stand_in(prefix)
        if self._refused:
            found = frozenset(
                one for one in found if prefix.closure([one]).isdisjoint(self._refused)
            )
        return found

    @cached_property
    def _unnoticed(self) -> Part:
        """No stand-in would tell of their lack, so they go even from a large environment."""
        prefix, needed = self.prefix, self.prefix.closure(self._wanted)
        found = {
            one
            for one in _without_stand_in(prefix)
            if prefix.size_of(prefix.closure([one]) - needed) <= _LARGEST_UNNOTICED
        }
        if "python" in needed:
            found.update(map(prefix.member_of, run_at_start(prefix.python)))
        return frozenset(found)

    def _twin(self, unasked: Part, optional: Part) -> Twin:
        prefix = self.prefix
        optional |= unasked & self._unnoticed
        twin = twin_of(
            prefix, self._wanted, self.with_tools, self.cuda, self.is_alone, unasked, optional
        )
        left = r_packages.r_packages(prefix).keys() - self._r_packages_in(twin)
        twin = replace(twin, left_strays=frozenset(f"{LIBRARY}/{name}" for name in left))
        if R not in twin.members or self._may_compile(twin):
            return twin
        compilers = {one for one in twin.members if COMPILER.fullmatch(name_of(one))}
        return replace(twin, members=twin.members - compilers, has_compilers=not compilers)

    def _r_packages_in(self, twin: Twin) -> set[str]:
        owners = r_packages.r_packages(self.prefix).items()
        return {
            name
            for name, owner in owners
            if (owner in twin.members if owner else name in self._sent_in_r)
        }

    def _may_compile(self, twin: Twin) -> bool:
        """R needs its compilers only to build a package, but another may need them to run."""
        if {ALL, _COMPILERS}.intersection(self.packages.wanted):
            return True
        # R finds Java by compiling a program for it.
        if "rJava" in self._r_packages_in(twin):
            return True
        if _COMPILE_IF_NAMED & self.packages.in_r or _COMPILE.intersection(self._loaded_in_r):
            return True
        others = (one for one in twin.members - {R} if isinstance(one, str))
        packages = (self.prefix.packages[one] for one in others if not COMPILER.fullmatch(one))
        needed = {name for package in packages for name in package.needs}
        return any(map(COMPILER.fullmatch, needed.union(map(name_of, self._wanted))))

    def _stand_ins(self, twin: Twin) -> StandIns:
        prefix = self.prefix
        left = prefix.members - twin.members - self._refused
        programs = {name: name_of(one) for name, one in prefix.by_program.items() if one in left}
        if not twin.has_compilers:
            programs |= dict.fromkeys(_COMPILER_PROGRAMS, _COMPILERS)
        programs = stand_ins.first_on_path(prefix.folder, programs, self.packages.refused)
        found = StandIns(prefix.python, programs=programs)
        if R in twin.members:
            sent = self._r_packages_in(twin) | self.packages.refused
            names = (name for name in r_packages.r_packages(prefix) if name not in sent)
            found = replace(found, r_folders=[prefix.folder / LIBRARY / name for name in names])
        if "python" not in twin.members:
            return found
        installed = {one: prefix.member_of(one) for one in prefix.python.by_name.values()}
        distributions = [one for one, member in installed.items() if member in left]
        return replace(
            found,
            distributions=distributions,
            supplied=self.packages.supplied,
            modules=_modules_without_metadata(prefix, left.difference(installed.values())),
            texts=stand_ins.jupyter_kernels(
                one for one, member in installed.items() if member in twin.members
            ),
        )

    def _other_keys(self, of_300347a: bool) -> Iterator[str]:
        prefix = self.prefix
        choices = [self, *(replace(self, packages=one) for one in self.packages.before_learning())]
        for later in _installed_later(prefix):
            for choice in choices:
                yield choice._twin(choice._unasked - later, choice._optional).fingerprint
            if of_300347a:
                yield from self._keys_of_300347a(prefix.users_members - later)

    def _keys_of_300347a(self, unasked: Part) -> Iterator[str]:
        def twin_with(modules: tuple[str, ...]) -> Twin:
            named = self.named | self.prefix.providers(modules)
            return twin_of(self.prefix, named, self.with_tools, self.cuda, self.is_alone, unasked)

        prefix, sent = self.prefix, twin_with(()).members
        for modules in modules_added_by_300347a(
            lambda library: not prefix.providers([library]).isdisjoint(sent),
            lambda module: not prefix.providers([module]) <= sent,
        ):
            yield from twin_with(modules).earlier_keys(of_300347a=True)


@cache
def selection_for(choice: TwinChoice) -> Selection:
    return choice.selection()


def members_named(prefix: Prefix, name: str) -> Part:
    """By conda's name for it, pip's, R's or that of its module. `lz4` may mean two."""
    found = {*map(prefix.member_of, prefix.python.named(name))} or prefix.providers([name])
    if name in prefix.records:
        found.add(name)
    if name in r_packages.r_packages(prefix):
        found |= prefix.records.keys() & {r_packages.r_packages(prefix)[name] or R}
    return frozenset(found)


@cache
def _without_stand_in(prefix: Prefix) -> Part:
    """Nothing would notice the lack of a font, or of the variables that a package sets."""
    needed = {name for package in prefix.packages.values() for name in package.needs}
    found = set[Member]()
    for name, record in prefix.records.items():
        sets_variables = any(path.startswith("etc/") for path in record.placed)
        is_passive = sets_variables or not (record.placed or name in needed)
        if is_passive and not any(map(prefix.has_modules, prefix.closure([name]))):
            found.add(name)
    return frozenset(found)


def _modules_without_metadata(prefix: Prefix, members: Part) -> dict[str, str]:
    return {
        re.sub(r"\..*", "", top): name
        for name in sorted(prefix.records.keys() & members)
        for top in prefix.records[name].tops
        if re.fullmatch(r"\w+(\.py|.*\.so)?", top)
    }


def _installed_later(prefix: Prefix) -> Iterator[Part]:
    """Nothing, then the packages of the last install, then those of the last two, and so on.

    A job may be older than those that go unasked. If it had one that is newer, its key differs.
    """
    times = {}
    for member in prefix.users_members:
        with suppress(OSError):
            times[member] = prefix.time_of(member)
    newest = sorted(times.values(), reverse=True)
    starts = (later for later, earlier in pairwise(newest) if later - earlier > 1)
    yield frozenset()
    for start in islice(starts, _MOST_LATER_INSTALLS):
        yield frozenset(member for member, time in times.items() if time >= start)
