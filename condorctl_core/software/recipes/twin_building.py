"""Builds the packages and files that were chosen for the twin of a conda environment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.model.task import Bundle
from condorctl_core.software.builds.activation import (
    activation_script,
    finishing_script,
    variable_lines,
)
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import Tree
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.prefix import Member, Prefix, name_of
from condorctl_core.software.recipes.conda import from_conda_forge
from condorctl_core.software.registries.package import Package, in_order
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.text import some_of


@dataclass(frozen=True)
class TwinBuilder:
    """`available` has the nodes' package for each name."""

    prefix: Prefix
    title: str
    available: Mapping[str, Package]
    target: Target

    def build(self, members: Collection[Member]) -> Bundle:
        """Its `activate` only sets the packages' variables."""
        available, target = self.available, self.target
        packages = in_order(available, [one for one in members if isinstance(one, str)])
        installed = sorted((one for one in members if isinstance(one, Installed)), key=name_of)
        python = available["python"].version_numbers[:2] if "python" in available else ()
        sources = [(without_logins(one.url), one.checksum) for one in packages]
        fingerprint = fingerprint_of("twin", sources, [one.contents for one in installed], python)

        def build_in(folder: Path) -> Bundle:
            from condorctl_core.software.packing import archive, wheels
            from condorctl_core.software.registries import linking

            with Tree(folder) as tree:
                linked = linking.link(tree, list(map(self._nearest_copy, packages)), python)
                if installed:
                    _, lacking = self.prefix.python.with_dependencies(installed, target.machine)
                    site = wheels.Site(tree, linked.site_packages, python, target, from_conda_forge)
                    site.mirror(installed, lacking)
                variables = variable_lines(tree, {})
                activate = activation_script(variables, has_python=False, is_alone=True)
                finish = finishing_script(tree, "your environment", linked.records, None, activate)
                return archive.pack(tree, target, variables, finish)

        needed = {name for one in packages for name in one.needs}
        names = {*(one.name for one in packages), *(one.name for one in installed)} - needed
        title = f"{some_of(sorted(names), 3)} of {self.title}" if names else self.title
        # Whether the nodes have a GPU matters only for packages that are yet to be chosen.
        cuda = target.cuda if any(one.is_cpu_build for one in installed) else ""
        return cached_build(title, fingerprint, replace(target, cuda=cuda), build_in)

    def _nearest_copy(self, package: Package) -> Package:
        record = self.prefix.records.get(package.name)
        if record and record.cached_file and record.package == package:
            return replace(package, url=Path(record.cached_file).as_uri())
        return package
