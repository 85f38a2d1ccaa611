"""A Python on the laptop, with its packages. Each is read once in a process."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from condorctl_core.software.builds.programs import checked
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.loose import Loose, loose_in

_DESCRIBE = "import json, sys; print(json.dumps([sys.version_info[:2], sys.path]))"

# What is installed to run workflows and to manage environments, and not for a rule's sake.
TOOLING = re.compile(
    r"snakemake.*|conda(-.*)?|(lib|micro)?mamba.*|pixi|uv|pip|setuptools|wheel|python"
)
_SENT_BY_THE_PLUGIN = "snakemake"
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


class Installation:
    """`folders` are those that its Python imports from."""

    def __init__(self, version: Sequence[int], folders: Sequence[str]) -> None:
        self.version = tuple(version[:2])
        self._folders = list(folders)

    @cached_property
    def by_name(self) -> dict[str, Installed]:
        found: dict[str, Installed] = {}
        for distribution in distributions(path=self._folders):
            if name := canonicalize_name("".join(distribution.metadata.get_all("Name", [])[:1])):
                found.setdefault(name, Installed(name, distribution))
        return found | {one.name: one for one in self._loose if one.name not in found}

    @cached_property
    def for_all_jobs(self) -> frozenset[Installed]:
        """What no import needs to name, such as a sitecustomize.py."""
        return frozenset(self.by_name[one.name] for one in self._loose if one.is_for_all_jobs)

    @cached_property
    def _loose(self) -> list[Loose]:
        sites = (Path(folder) for folder in self._folders if folder.endswith("-packages"))
        return [one for site in sites for one in loose_in(site)]

    @cached_property
    def by_program(self) -> dict[str, Installed]:
        return {name: one for one in self.by_name.values() for name in one.programs}

    def providers(self, modules: Iterable[str]) -> frozenset[Installed]:
        """The distributions that hold these top-level modules."""
        # If setuptools is there, its distutils takes the place of Python's.
        names = {"_distutils_hack" if name == "distutils" else name for name in modules}
        names -= sys.stdlib_module_names | {_SENT_BY_THE_PLUGIN}
        return frozenset(one for name in names for one in self._by_module.get(name, ()))

    def named(self, name: str) -> frozenset[Installed]:
        """By the name that installs it, or else by the one that imports it."""
        found = self.by_name.get(name) or self.by_name.get(canonicalize_name(name))
        return frozenset([found]) if found else self.providers([name])

    @cached_property
    def tooling(self) -> frozenset[Installed]:
        """What is installed for the sake of Snakemake and the installers."""
        roots = [one for name, one in self.by_name.items() if TOOLING.fullmatch(name)]
        return frozenset(self.with_dependencies(roots, None)[0])

    def plugins_of(self, hosts: Iterable[Installed]) -> frozenset[Installed]:
        """Those with entry points in a group that is named after one, such as `pytest11`."""
        names = {name for host in hosts for name in host.modules}
        return frozenset(one for name in names for one in self._by_host.get(name, ()))

    def lacking(self, modules: frozenset[str]) -> frozenset[str]:
        return modules - sys.stdlib_module_names - self._by_module.keys()

    def with_dependencies(
        self, roots: Iterable[Installed], machine: str | None
    ) -> tuple[list[Installed], list[str]]:
        """What is needed on Linux, or without `machine` here: the installed distributions, and
        requirements for the rest."""
        here = {"python_version": "{}.{}".format(*self.version)}
        here["python_full_version"] = here["python_version"] + f".{sys.version_info.micro}"
        there = here | _LINUX | {"platform_machine": machine} if machine else here
        needed, linux_only = [(root, "") for root in roots], set()
        seen = set(needed)
        for one, extra in needed:
            wanted = [(found, "") for found in self.providers(one.undeclared_imports)]
            for requirement in one.requirements:
                marker, name = requirement.marker, canonicalize_name(requirement.name)
                if marker and not marker.evaluate(there | {"extra": extra}):
                    continue
                if found := self.by_name.get(name):
                    wanted += [(found, further) for further in ("", *requirement.extras)]
                elif marker and not marker.evaluate(here | {"extra": extra}):
                    linux_only.add(str(requirement).partition(";")[0].strip())
            needed += [
                one for one in wanted if one not in seen and one[0].name != _SENT_BY_THE_PLUGIN
            ]
            seen.update(wanted)
        return sorted({one for one, _ in needed}, key=lambda one: one.name), sorted(linux_only)

    @cached_property
    def _by_host(self) -> dict[str, list[Installed]]:
        found = defaultdict(list)
        for one in self.by_name.values():
            if TOOLING.fullmatch(one.name):
                continue
            groups = one.distribution.entry_points.groups
            for start in {group.partition(".")[0] for group in groups}:
                for name in {start, re.split(r"[\d_]", start)[0]}:
                    found[name].append(one)
        return found

    @cached_property
    def _by_module(self) -> dict[str, list[Installed]]:
        found = defaultdict(list)
        for one in self.by_name.values():
            for module in one.modules:
                found[module].append(one)
        return found


@cache
def own_python() -> Installation:
    return Installation(sys.version_info[:2], sys.path)


@cache
def python_started_by(*command: str) -> Installation:
    """The command ends in an interpreter."""
    version, folders = json.loads(checked([*command, "-c", _DESCRIBE]).stdout.splitlines()[-1])
    return Installation(version, list(filter(None, folders)))
