"""A conda environment file as a recipe for software."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import Bundle, Ingredient
from condorctl_core.software.builds.activation import (
    EXPORT_PYTHON,
    activation_script,
    finishing_script,
    variable_lines,
)
from condorctl_core.software.builds.cache import cached, cached_build, find, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import Tree
from condorctl_core.software.installs import editable
from condorctl_core.software.installs.requirements import Requirements
from condorctl_core.software.registries.condarc import Condarc
from condorctl_core.software.registries.definition import MAX_DEFINITION_BYTES, parse_definition
from condorctl_core.software.registries.package import Package
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.software.texts.secret_variables import public, secrets_among
from condorctl_core.text import printable

OLDEST_USABLE_PYTHON = (3, 7)
_SUBDIRS = ("linux-64", "linux-aarch64", "linux-ppc64le")
_VERSIONS = "versions.json"


@dataclass(frozen=True)
class CondaEnvironment:
    """`name` is for messages, and relative paths in the `definition` start at `folder`.

    `pins` maps a conda subdir, such as linux-64, to an explicit list that replaces the solve.
    """

    name: str
    definition: bytes
    folder: Path | None = None
    pins: Mapping[str, bytes] = field(default_factory=dict, hash=False)
    post_deploy: bytes | None = None
    cuda: bool = False

    @classmethod
    def from_file(cls, path: Path | str, cuda: bool = False) -> Self:
        """Also reads the pin files and the post-deploy script that Snakemake looks for."""
        file = Path(path)
        try:
            with file.open("rb") as stream:
                definition = stream.read(MAX_DEFINITION_BYTES + 1)
            pin_files = {subdir: file.with_suffix(f".{subdir}.pin.txt") for subdir in _SUBDIRS}
            pins = {subdir: pin.read_bytes() for subdir, pin in pin_files.items() if pin.exists()}
            script = file.with_suffix(".post-deploy.sh")
            post_deploy = script.read_bytes() if script.exists() else None
        except OSError as error:
            raise SoftwareError(
                f"Cannot read {printable(str(error.filename or file))}: {error.strerror}. "
                "Name a conda environment file."
            ) from error
        return cls(str(path), definition, file.absolute().parent, pins, post_deploy, cuda)

    @cached_property
    def fingerprint(self) -> str:
        named: object = None
        # A file that cannot be read is reported by `build`.
        with suppress(SoftwareError, OSError, ValueError):
            definition = parse_definition(self.definition, self.folder)
            named = definition.channels, self._requirements.digests()
        pins = sorted(self.pins.items())
        return fingerprint_of("conda", self.definition, named, pins, self.post_deploy, self.cuda)

    @cached_property
    def sources(self) -> list[Path]:
        """The files of what it installs with `-e`, which each job must get."""
        with suppress(SoftwareError, OSError, ValueError):
            folders = self._requirements.editable_folders
            return [file for folder in folders for file in editable.project_modules(folder)]
        return []

    @cached_property
    def secrets(self) -> frozenset[str]:
        """Those of its `variables` that a node does not get."""
        with suppress(SoftwareError):
            return secrets_among(parse_definition(self.definition).variables)
        return frozenset()

    @cached_property
    def _requirements(self) -> Requirements:
        return Requirements(parse_definition(self.definition).pip, self.folder or Path())

    def describe(self) -> list[Ingredient]:
        title = f"the environment of {self.name}"
        return [Ingredient(title, "you have named it", prerequisites=None)]

    def build(self, arch: str) -> Bundle:
        target = Target.of(arch, self.cuda)
        title = f"the conda environment {self.name}"
        versions = find("versions", (self.fingerprint, target))

        def build_in(folder: Path) -> Bundle:
            # A build that has left the cache comes back the same, if its channels still allow that.
            if versions:
                rows, pip_pins = json.loads(versions.files[_VERSIONS].read_bytes())
                packages = [Package(url, checksum, tuple(needs)) for url, checksum, needs in rows]
                with suppress(SoftwareError):
                    return self._build(folder, target, packages, pip_pins)
            return self._build(folder, target, self._solve(target), [])

        return cached_build(title, self.fingerprint, target, build_in)

    def has_python(self, arch: str) -> bool:
        """Whether it has Python 3.7 or newer. Only a build can tell."""
        return EXPORT_PYTHON in self.build(arch).activate.splitlines()

    def _solve(self, target: Target) -> list[Package]:
        from condorctl_core.software.registries import channels

        definition = parse_definition(self.definition, self.folder, Condarc.read())
        if target.subdir in self.pins:
            return channels.pinned(self.pins[target.subdir])
        try:
            return channels.solve_for_most_nodes(definition.channels, definition.specs, target)
        except channels.UnsolvableError as error:
            raise SoftwareError(f"{definition.advice_for_an_export}{error}") from error

    def _build(
        self, folder: Path, target: Target, packages: Sequence[Package], pip_pins: Sequence[str]
    ) -> Bundle:
        from condorctl_core.software.packing import archive, wheels
        from condorctl_core.software.registries import linking

        definition = parse_definition(self.definition, self.folder, Condarc.read())
        with Tree(folder) as tree:
            linked = linking.link(tree, packages)
            if definition.pip and linked.python < OLDEST_USABLE_PYTHON:
                raise SoftwareError(
                    "Its `pip:` section needs Python 3.7 or newer in the environment. "
                    "Add that, or take those packages from a conda channel."
                )
            if definition.pip:
                site = wheels.Site(
                    tree, linked.site_packages, linked.python, target, from_conda_forge
                )
                wanted = self._requirements
                site.install(replace(wanted, lines=[*wanted.lines, *pip_pins]))
                pip_pins = site.pins()
            has_python = linked.python >= OLDEST_USABLE_PYTHON
            variables = variable_lines(tree, public(definition.variables))
            activate = activation_script(variables, has_python, is_alone=True)
            finish = finishing_script(tree, self.name, linked.records, self.post_deploy, activate)
            bundle = archive.pack(tree, target, activate, finish)

        def write_versions(folder: Path) -> Bundle:
            rows = [(without_logins(one.url), one.checksum, one.depends) for one in packages]
            (folder / _VERSIONS).write_text(json.dumps([rows, pip_pins]), "ascii")
            return Bundle({_VERSIONS: folder / _VERSIONS}, "", "")

        cached("versions", (self.fingerprint, target), write_versions)
        return bundle


def from_conda_forge(
    name: str, *dependencies: object, folder: Path | None = None
) -> CondaEnvironment:
    """Tools for a task of our own. `name` follows the words "the conda environment"."""
    definition = {"channels": ["conda-forge", "nodefaults"], "dependencies": dependencies}
    return CondaEnvironment(name, json.dumps(definition).encode(), folder)
