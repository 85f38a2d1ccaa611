"""The laptop's Python and its installed packages, as recipes for software."""

import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from condorctl_core.model.key import keys_that_will_do, software_keys
from condorctl_core.model.task import Bundle, Ingredient, Software
from condorctl_core.software.builds.activation import EXPORT_PATH, EXPORT_PYTHON
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import Symlink, Tree
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.installs.installation import Installation, own_python
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.layouts import top_above
from condorctl_core.software.packing import signs
from condorctl_core.software.recipes.conda import CondaEnvironment, from_conda_forge
from condorctl_core.software.recipes.optional import optional_packages, run_at_start
from condorctl_core.software.recipes.selection import Selection, modules_added_by_300347a
from condorctl_core.software.recipes.stand_ins import StandIns, first_on_path, jupyter_kernels
from condorctl_core.software.texts.commands import ALL, Packages
from condorctl_core.text import some_of
from condorctl_core.units import MB

# Other programs, which would hide the node's own, and what only a compiler or a screen needs.
_NOT_FOR_SCRIPTS = (
    r"s?bin/(?!python[\d.]*$).*"
    r"|(include|conda-meta|compiler_compat|\w+-conda\w*-linux-gnu|share/doc|lib/pkgconfig)/.*"
    r"|lib/(libpython|lib(tcl|tk)\d|tcl|tk|itcl|tdbc|thread\d|sqlite3\.).*|.*\.a"
    r"|lib/python[\d.]+/(idlelib|turtledemo|test|config-[^/]+)/.*"
)

# Roughly, as it is sent.
_INTERPRETER_BYTES = 30 * MB

_ACTIVATE_INTERPRETER = f"unset PYTHONHOME\n{EXPORT_PATH}\n{EXPORT_PYTHON}\n"

_EMPTY_ENVIRONMENT = """mkdir -p env/bin env/lib/python{0}/site-packages || exit
ln -s python env/bin/python3 && ln -s python env/bin/python{0} || exit"""

# The packages are a virtual environment of the interpreter that was activated just before, so no
# other Python sees them. Commands of one stage may get here together, and all write the same.
_ACTIVATE_PACKAGES = f"""if [[ ! -L $CONDORSSH_SOFTWARE/env/bin/python ]]; then
  printf 'home = %s\\ninclude-system-site-packages = false\\n' "${{CONDORSSH_PYTHON%/*}}" \\
    1<>"$CONDORSSH_SOFTWARE/env/pyvenv.cfg" || return
  ln -s "$CONDORSSH_PYTHON" "$CONDORSSH_SOFTWARE/env/bin/python" 2>/dev/null ||
    [[ -L $CONDORSSH_SOFTWARE/env/bin/python ]] || return
fi
{EXPORT_PATH}
{EXPORT_PYTHON}
"""


def laptop_python(
    modules: Iterable[str],
    unless: CondaEnvironment | None = None,
    cuda: bool = False,
    packages: Packages | None = None,
) -> tuple[Software, ...]:
    """The laptop's Python version and then its packages, as for a `PythonChoice`.

    They build to nothing if the environment `unless` has a usable Python of its own.
    """
    python = own_python()
    layers = python_layers(
        PythonChoice(python, python.providers(modules), frozenset(), packages, cuda)
    )
    return tuple(_Fallback(layer, unless) for layer in layers) if unless else layers


@dataclass(frozen=True)
class PythonChoice:
    """The job's texts name the modules or programs of the `named`, and lead to the `implied`.

    With `packages`, the others get stand-ins. So do their programs, if it `has_programs`.
    """

    python: Installation
    named: frozenset[Installed]
    implied: frozenset[Installed]
    packages: Packages | None
    cuda: bool
    has_programs: bool = False

    def selection(self, with_optional: bool = True) -> Selection:
        optional = self._optional if with_optional else frozenset()
        sent = _packages(self.python, self._wanted, self.cuda, optional)
        fallback = self.selection(with_optional=False) if optional else None
        return Selection(sent, sent.key, self._stand_ins(sent), self._other_keys, fallback)

    @cached_property
    def _wanted(self) -> frozenset[Installed]:
        names = self.packages.wanted if self.packages else []
        if ALL in names:
            return frozenset(self.python.by_name.values()) - self._refused | self.named
        return self.named.union(
            self.implied, self.python.for_all_jobs, *map(self.python.named, names)
        )

    @cached_property
    def _refused(self) -> frozenset[Installed]:
        names = self.packages.refused if self.packages else ()
        return frozenset[Installed]().union(*map(self.python.named, names))

    @cached_property
    def _optional(self) -> frozenset[Installed]:
        return self._used_if_there | (run_at_start(self.python) - self._refused)

    @cached_property
    def _used_if_there(self) -> frozenset[Installed]:
        supplied = self.packages.supplied if self.packages else ()
        return optional_packages(self.python, self._wanted, self._refused, supplied)

    def _stand_ins(self, sent: "_Packages") -> StandIns | None:
        if not self.packages:
            return None
        without = self._refused.union(sent.members)
        left = [one for one in self.python.by_name.values() if one not in without]
        found = StandIns(
            self.python, left, self.packages.supplied, texts=jupyter_kernels(sent.members)
        )
        if not self.has_programs:
            return found
        programs: dict[str, str] = {}
        for one in left:
            names = dict.fromkeys(one.programs, one.name)
            programs |= first_on_path(top_above(one.site), names, self.packages.refused)
        return replace(found, programs=programs)

    def _other_keys(self, of_300347a: bool) -> Iterator[str]:
        python = self.python
        # A job may be older than a package with a hook, such as coverage.
        for hook in sorted(run_at_start(python), key=lambda one: one.name):
            optional = self._used_if_there | (self._optional - {hook})
            yield _packages(python, self._wanted, self.cuda, optional).key
        for packages in self.packages.before_learning() if self.packages else ():
            choice = replace(self, packages=packages)
            yield _packages(python, choice._wanted, self.cuda, choice._optional).key
        if not of_300347a:
            return
        sent = _packages(python, self.named, self.cuda).members
        for modules in modules_added_by_300347a(
            lambda library: not python.providers([library]).isdisjoint(sent),
            lambda module: not python.providers([module]) <= sent,
        ):
            added = python.providers(modules)
            yield _packages(python, self.named | added, self.cuda).key_of_300347a
            if plugins := python.plugins_of(added):
                yield _packages(python, self.named | added | plugins, self.cuda).key_of_300347a


@cache
def python_layers(choice: PythonChoice) -> tuple[Software, ...]:
    interpreter, selection = (
        _Interpreter("{}.{}".format(*choice.python.version)),
        choice.selection(),
    )
    return (interpreter, selection) if selection.key or selection.stand_ins else (interpreter,)


@dataclass(frozen=True)
class _Fallback:
    software: Software
    environment: CondaEnvironment

    @cached_property
    def fingerprint(self) -> str:
        return self._around(self.software.fingerprint)

    @property
    def key(self) -> str:
        return self._around("".join(software_keys([self.software])))

    def earlier_keys(self, of_300347a: bool) -> Iterator[str]:
        return (self._around(key) for [key] in keys_that_will_do([self.software], of_300347a))

    def _around(self, key: str) -> str:
        return key and fingerprint_of(key, "unless", self.environment.fingerprint)

    @property
    def sources(self) -> list[Path]:
        return sources_of([self.software])

    def describe(self) -> list[Ingredient]:
        unless = f", unless {self.environment.name} has a Python"
        return [replace(part, reason=part.reason + unless) for part in self.software.describe()]

    def build(self, arch: str) -> Bundle:
        if self.environment.has_python(arch):
            return Bundle({}, "", "")
        return self.software.build(arch)


@dataclass(frozen=True)
class _Interpreter:
    version: str

    @property
    def fingerprint(self) -> str:
        return fingerprint_of("python", self.version)

    def describe(self) -> list[Ingredient]:
        return [Ingredient(f"Python {self.version}", "it runs Python", _INTERPRETER_BYTES)]

    def build(self, arch: str) -> Bundle:
        target = Target.of(arch)

        def build_in(folder: Path) -> Bundle:
            from condorctl_core.software.packing import archive
            from condorctl_core.software.registries import channels, linking

            with Tree(folder) as tree:
                linking.link(tree, channels.newest_of(f"python {self.version}.*", target))
                tree.drop(_NOT_FOR_SCRIPTS)
                return archive.pack(tree, target, _ACTIVATE_INTERPRETER, in_one_piece=True)

        return cached_build(f"Python {self.version}", self.fingerprint, target, build_in)


@dataclass(frozen=True)
class _Packages:
    python: Installation
    roots: frozenset[Installed]
    cuda: bool
    optional: frozenset[Installed] = frozenset()

    @property
    def key(self) -> str:
        """Without packages, it is only a place for stand-ins."""
        return self.fingerprint if self.members else ""

    @cached_property
    def fingerprint(self) -> str:
        return self._fingerprint_with(one.contents for one in self.members)

    @property
    def key_of_300347a(self) -> str:
        return self.key and self._fingerprint_with(one.fingerprint for one in self.members)

    def _fingerprint_with(self, packages: Iterable[str]) -> str:
        kind = "packages for CUDA" if self._differs_for_cuda else "packages"
        return fingerprint_of(kind, self._version, sorted(packages))

    @cached_property
    def sources(self) -> list[Path]:
        return sorted(file for one in self.members for file in one.sources)

    def describe(self) -> list[Ingredient]:
        others = self.members - self.roots
        found = [
            Ingredient(
                f"{root.name} {root.version}",
                "it imports or calls that",
                root.size,
                signs.foreseen([root], self.cuda),
            )
            for root in self.roots
        ]
        if others:
            names = some_of(sorted(package.name for package in others))
            size = sum(package.size for package in others)
            found.append(
                Ingredient(
                    names,
                    "those packages need or use them",
                    size,
                    signs.foreseen(others, self.cuda),
                )
            )
        return found

    def build(self, arch: str) -> Bundle:
        if not self.members:
            return Bundle({}, _EMPTY_ENVIRONMENT.format(self._version), _ACTIVATE_PACKAGES)
        target = Target.of(arch, self._differs_for_cuda)
        title = f"the laptop's {some_of(sorted(root.name for root in self.roots or self.optional))}"
        return cached_build(title, self.fingerprint, target, lambda to: self._build(to, target))

    @property
    def _differs_for_cuda(self) -> bool:
        """Otherwise jobs with and without a GPU share one build."""
        return self.cuda and any(one.is_cpu_build for one in self.members)

    @property
    def _version(self) -> str:
        return "{}.{}".format(*self.python.version)

    @cached_property
    def members(self) -> set[Installed]:
        machines = {platform.machine(), "x86_64", "aarch64", "ppc64le"}
        return {
            one
            for machine in machines
            for one in self.python.with_dependencies(self.roots | self.optional, machine)[0]
        }

    def _build(self, folder: Path, target: Target) -> Bundle:
        from condorctl_core.software.packing import archive, wheels

        with Tree(folder) as tree:
            path = f"lib/python{self._version}/site-packages"
            site = wheels.Site(tree, path, self.python.version, target, from_conda_forge)
            site.mirror(*self.python.with_dependencies(self.roots | self.optional, target.machine))
            for name in ("python3", f"python{self._version}"):
                tree.entries[f"bin/{name}"] = Symlink("python")
            return archive.pack(tree, target, _ACTIVATE_PACKAGES)


_packages = cache(_Packages)
