"""Builds the packages and files that were chosen for the twin of a conda environment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.model.task import Bundle
from condorctl_core.software.activation import activation_script, finishing_script, variable_lines
from condorctl_core.software.cache import cached_build, fingerprint_of
from condorctl_core.software.conda import from_conda_forge
from condorctl_core.software.installed import Installed
from condorctl_core.software.logins import without_logins
from condorctl_core.software.package import Package, in_order
from condorctl_core.software.prefix import Member, Prefix
from condorctl_core.software.target import Target
from condorctl_core.software.tree import Tree
from condorctl_core.text import some_of


@dataclass(frozen=True)
class TwinBuilder:
    """`available` has the nodes' package for each name."""

    prefix: Prefix
    title: str
    available: Mapping[str, Package]
    target: Target

    def parts(self, parts: Iterable[Sequence[Member]]) -> list[Bundle]:
        bundles, sent = [], set[Package | Installed]()
        for part in parts:
            packages = in_order(self.available, [one for one in part if isinstance(one, str)])
            packages = [one for one in packages if one not in sent]
            installed = [one for one in part if isinstance(one, Installed) and one not in sent]
            sent.update(packages, installed)
            if packages or installed:
                bundles.append(self._part(packages, installed))
        return bundles

    def _part(self, packages: Sequence[Package], installed: Sequence[Installed]) -> Bundle:
        available, target = self.available, self.target
        python = available["python"].version_numbers[:2] if "python" in available else ()
        urls = [without_logins(one.url) for one in packages]
        fingerprint = fingerprint_of(
            "part", urls, sorted(one.contents for one in installed), python
        )

        def build_in(folder: Path) -> Bundle:
            from condorctl_core.software import archive, linking, wheels

            with Tree(folder) as tree:
                linked = linking.link(tree, list(map(self._nearest_copy, packages)), python)
                if installed:
                    _, lacking = self.prefix.python.with_dependencies(installed, target.machine)
                    site = wheels.Site(tree, linked.site_packages, python, target, from_conda_forge)
                    site.mirror(sorted(installed, key=lambda one: one.name), lacking)
                variables = variable_lines(tree, {})
                activate = activation_script(variables, has_python=False, is_alone=True)
                finish = finishing_script(tree, "your environment", linked.records, None, activate)
                return archive.pack(tree, folder, target, variables, finish, fingerprint[:16])

        needed = {name for one in packages for name in one.needs}
        names = {*(one.name for one in packages), *(one.name for one in installed)} - needed
        title = f"{some_of(sorted(names) or ['python'], 3)} of {self.title}"
        # Whether the nodes have a GPU matters only for packages that are yet to be chosen.
        cuda = target.cuda if any(one.is_cpu_build for one in installed) else ""
        return cached_build(title, fingerprint, replace(target, cuda=cuda), build_in)

    def _nearest_copy(self, package: Package) -> Package:
        record = self.prefix.records.get(package.name)
        if record and record.cached_file and record.package == package:
            return replace(package, url=Path(record.cached_file).as_uri())
        return package
