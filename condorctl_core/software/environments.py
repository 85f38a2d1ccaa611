"""The two kinds of environment on a laptop, and what a job gets of each."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse, pairwise
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import Software
from condorctl_core.software.installs import layouts
from condorctl_core.software.installs.installation import (
    Installation,
    own_python,
    python_started_by,
)
from condorctl_core.software.installs.pixi import PixiEnvironment
from condorctl_core.software.installs.prefix import Prefix
from condorctl_core.software.recipes.conda import OLDEST_USABLE_PYTHON
from condorctl_core.software.recipes.python import PythonChoice, python_layers
from condorctl_core.software.recipes.twin_choice import TwinChoice, members_named, selection_for
from condorctl_core.software.registries.condarc import find_environment
from condorctl_core.software.texts.commands import ALL, Uses, is_basic
from condorctl_core.text import printable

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
        return found is not None and found not in self.python.tooling

    def has_package(self, name: str) -> bool:
        return name == ALL or bool(self.python.named(name))

    def layers(
        self, programs: Collection[str], uses: Uses, cuda: bool, has_stand_ins: bool = True
    ) -> tuple[Software, ...]:
        python = self.python
        others = (name for name in programs if not PYTHON.fullmatch(name))
        named = frozenset(python.by_program[name] for name in others)
        named |= python.providers(uses.modules)
        implied = frozenset(filter(None, map(python.by_program.get, _subcommands(uses))))
        choice = PythonChoice(
            python,
            named | python.plugins_of(named),
            implied,
            uses.packages if has_stand_ins else None,
            cuda,
            has_programs=True,
        )
        return python_layers(choice)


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
        texts = [file.read_text("utf-8", "replace") for file in scripts if file.is_file()]
        exported = _EXPORT.findall(
            "\n".join([*texts, pixi.activation(with_secrets=True) if pixi else ""])
        )
        names = {"CONDA_PREFIX", *self.prefix.variables, *exported}
        return {name for name in names if not name.endswith("PATH")}

    def is_the_users(self, program: str) -> bool:
        owner = self.prefix.by_program.get(program)
        return owner in self.prefix.users_members if owner else self.has(program)

    def has_package(self, name: str) -> bool:
        return name == ALL or bool(members_named(self.prefix, name))

    def layers(
        self, programs: Collection[str], uses: Uses, cuda: bool, has_stand_ins: bool = True
    ) -> tuple[Software, ...]:
        prefix = self.prefix
        owners = {prefix.by_program[name] for name in programs if name in prefix.by_program}
        tools = set(filterfalse(is_basic, programs))
        choice = TwinChoice(
            prefix,
            named=frozenset(owners | prefix.providers(uses.modules)),
            implied=frozenset(filter(None, map(prefix.by_program.get, _subcommands(uses)))),
            packages=uses.packages,
            with_tools=uses.starts_processes or not all(map(PYTHON.fullmatch, programs)),
            is_plain_r=bool(tools) and tools <= {"R", "Rscript"} and not uses.starts_processes,
            cuda=cuda,
            is_alone=self.is_alone,
        )
        selection = selection_for(choice)
        return (selection if has_stand_ins else selection.without_stand_ins(),)


Environment = VirtualEnvironment | CondaInstallation


def _subcommands(uses: Uses) -> set[str]:
    """`jupyter nbconvert` starts the program jupyter-nbconvert."""
    pairs = (pair for call in uses.calls for pair in pairwise(call))
    return {f"{os.path.basename(first)}-{second}" for first, second in pairs}


def environment_with(package: str, candidates: Iterable[Environment]) -> Environment:
    for environment in candidates:
        if environment.has_package(package):
            return environment
    raise SoftwareError(
        f"No package named {printable(package)} is installed in the job's environment. Install it "
        f"there, or correct the name. `{ALL}` stands for all of its packages."
    )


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
    return _virtual(own_python() if is_own else python_started_by(str(layouts.python_in(folder))))


prefix_at = cache(Prefix)
_virtual = cache(VirtualEnvironment)
