"""The laptop's Python and its installed packages, as recipes for software."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from condorctl_core.model.task import Bundle, Ingredient, Software
from condorctl_core.software.activation import EXPORT_PATH, EXPORT_PYTHON
from condorctl_core.software.cache import cached_build, fingerprint_of
from condorctl_core.software.conda import CondaEnvironment, from_conda_forge
from condorctl_core.software.editable import sources_of
from condorctl_core.software.installation import Installation, own_python
from condorctl_core.software.installed import Installed
from condorctl_core.software.target import Target
from condorctl_core.software.tree import Symlink, Tree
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
    modules: Iterable[str], unless: CondaEnvironment | None = None, cuda: bool = False
) -> tuple[Software, ...]:
    """The laptop's Python version and then, if these modules need any, its packages.

    They build to nothing if the environment `unless` has a usable Python of its own.
    """
    layers = python_layers(own_python(), own_python().providers(modules), cuda)
    return tuple(_Fallback(layer, unless) for layer in layers) if unless else layers


def python_layers(
    python: Installation, roots: frozenset[Installed], cuda: bool
) -> tuple[Software, ...]:
    interpreter = _Interpreter("{}.{}".format(*python.version))
    roots |= python.for_all_jobs
    return (interpreter, _packages(python, roots, cuda)) if roots else (interpreter,)


@dataclass(frozen=True)
class _Fallback:
    software: Software
    environment: CondaEnvironment

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.software.fingerprint, "unless", self.environment.fingerprint)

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
            from condorctl_core.software import archive, channels, linking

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

    @cached_property
    def fingerprint(self) -> str:
        kind = "packages for CUDA" if self._differs_for_cuda else "packages"
        return fingerprint_of(kind, self._version, sorted(one.fingerprint for one in self._all))

    @cached_property
    def sources(self) -> list[Path]:
        return sorted(file for one in self._all for file in one.sources)

    def describe(self) -> list[Ingredient]:
        others = self._all - self.roots
        found = [
            Ingredient(f"{root.name} {root.version}", "it imports or calls that", root.size)
            for root in self.roots
        ]
        if others:
            names = some_of(sorted(package.name for package in others))
            size = sum(package.size for package in others)
            found.append(Ingredient(names, "those packages depend on them", size))
        return found

    def build(self, arch: str) -> Bundle:
        target = Target.of(arch, self._differs_for_cuda)
        title = f"the laptop's {some_of(sorted(root.name for root in self.roots))}"
        name = fingerprint_of(self.fingerprint, sorted(one.contents for one in self._all))
        return cached_build(title, name, target, lambda to: self._build(to, target))

    @property
    def _differs_for_cuda(self) -> bool:
        """Otherwise jobs with and without a GPU share one build."""
        return self.cuda and any(one.is_cpu_build for one in self._all)

    @property
    def _version(self) -> str:
        return "{}.{}".format(*self.python.version)

    @cached_property
    def _all(self) -> set[Installed]:
        machines = {platform.machine(), "x86_64", "aarch64", "ppc64le"}
        return {
            one
            for machine in machines
            for one in self.python.with_dependencies(self.roots, machine)[0]
        }

    def _build(self, folder: Path, target: Target) -> Bundle:
        from condorctl_core.software import archive, wheels

        with Tree(folder) as tree:
            path = f"lib/python{self._version}/site-packages"
            site = wheels.Site(tree, path, self.python.version, target, from_conda_forge)
            site.mirror(*self.python.with_dependencies(self.roots, target.machine))
            for name in ("python3", f"python{self._version}"):
                tree.entries[f"bin/{name}"] = Symlink("python")
            return archive.pack(tree, target, _ACTIVATE_PACKAGES)


_packages = cache(_Packages)
