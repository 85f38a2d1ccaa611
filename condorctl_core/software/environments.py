"""The two kinds of environment on a laptop, and what a job gets of each."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import Software
from condorctl_core.software.commands import Uses
from condorctl_core.software.conda import OLDEST_USABLE_PYTHON
from condorctl_core.software.condarc import find_environment
from condorctl_core.software.installation import (
    TOOLING,
    Installation,
    own_python,
    python_started_by,
)
from condorctl_core.software.installed import Installed
from condorctl_core.software.pixi import PixiEnvironment
from condorctl_core.software.prefix import Prefix
from condorctl_core.software.python import python_layers
from condorctl_core.software.twin import twin_of

PYTHON = re.compile(r"python[\d.]*")

_EXPORT = re.compile(r"\bexport (\w+)")


@dataclass(frozen=True)
class VirtualEnvironment:
    """Also stands for a Python that is in no environment."""

    python: Installation

    def has(self, program: str) -> bool:
        return bool(PYTHON.fullmatch(program)) or program in self.python.by_program

    def is_the_users(self, program: str) -> bool:
        """Whether it was installed for its own sake, and not for Snakemake's."""
        found = self.python.by_program.get(program)
        return found is not None and found not in self._tooling

    def layers(self, programs: Collection[str], uses: Uses, cuda: bool) -> tuple[Software, ...]:
        others = (name for name in programs if not PYTHON.fullmatch(name))
        owners = frozenset(self.python.by_program[name] for name in others)
        roots = owners | self.python.providers(uses.modules)
        return python_layers(self.python, roots | self.python.plugins_of(roots), cuda)

    @cached_property
    def _tooling(self) -> set[Installed]:
        roots = [one for name, one in self.python.by_name.items() if TOOLING.fullmatch(name)]
        return set(self.python.with_dependencies(roots, None)[0])


@dataclass(frozen=True)
class CondaInstallation:
    """One that `is_alone` is a rule's own, and not the one around Snakemake."""

    prefix: Prefix
    is_alone: bool = False

    @property
    def python(self) -> Installation:
        return self.prefix.python

    def has(self, program: str) -> bool:
        """A link that the user has made to a program elsewhere does not count."""
        path = self.prefix.folder / "bin" / program
        is_inside = os.path.exists(path) and path.resolve().is_relative_to(self.prefix.folder)
        return is_inside or program in self.prefix.by_program

    @cached_property
    def variables(self) -> set[str]:
        """The names of those that its activation sets, apart from search paths."""
        folder, pixi = self.prefix.folder, PixiEnvironment.at(self.prefix.folder)
        scripts = [*folder.glob("etc/conda/activate.d/*.sh"), *(pixi.scripts if pixi else ())]
        texts = [file.read_text(errors="replace") for file in scripts if file.is_file()]
        exported = _EXPORT.findall(
            "\n".join([*texts, pixi.activation(with_secrets=True) if pixi else ""])
        )
        names = {"CONDA_PREFIX", *self.prefix.variables, *exported}
        return {name for name in names if not name.endswith("PATH")}

    def is_the_users(self, program: str) -> bool:
        owner = self.prefix.by_program.get(program)
        return owner in self.prefix.users_members if owner else self.has(program)

    def layers(self, programs: Collection[str], uses: Uses, cuda: bool) -> tuple[Software, ...]:
        prefix = self.prefix
        owners = {prefix.by_program[name] for name in programs if name in prefix.by_program}
        with_tools = uses.starts_processes or not all(map(PYTHON.fullmatch, programs))
        named = frozenset(owners | prefix.providers(uses.modules))
        return (twin_of(prefix, named, with_tools, cuda, self.is_alone),)


Environment = VirtualEnvironment | CondaInstallation


def own_environment() -> Environment:
    """The one whose Python runs this program."""
    return environment_at(Path(sys.prefix).resolve()) or _virtual(own_python())


def python_for(modules: frozenset[str], on_path: str | None) -> Environment:
    """For a Python of no environment, our own stands in, unless it has fewer of these modules."""
    running = own_environment()
    if on_path and (lacking := running.python.lacking(modules)):
        with suppress(SoftwareError):
            other = python_started_by(on_path)
            if other.version >= OLDEST_USABLE_PYTHON and other.lacking(modules) < lacking:
                return _virtual(other)
    return running


@cache
def installation_named(name: str, is_alone: bool = True) -> CondaInstallation:
    """By its name or its folder."""
    return CondaInstallation(prefix_at(find_environment(name)), is_alone)


@cache
def environment_at(folder: Path) -> Environment | None:
    if os.path.isdir(folder / "conda-meta"):
        return CondaInstallation(prefix_at(folder))
    if not os.path.isfile(folder / "pyvenv.cfg"):
        return None
    is_own = folder == Path(sys.prefix).resolve()
    return _virtual(own_python() if is_own else python_started_by(str(folder / "bin/python")))


prefix_at = cache(Prefix)
_virtual = cache(VirtualEnvironment)
