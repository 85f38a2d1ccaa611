"""The installed packages that a job's packages use if they are there, as pandas uses pyarrow.

They go along, since the job would otherwise meet their stand-ins and need a second try. So a wrong
guess costs only time.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from packaging.utils import canonicalize_name

from condorctl_core.software.installs.installation import TOOLING, Installation
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.tried_imports import tried_by
from condorctl_core.units import MB

# What one may add, with all that comes with it. pyarrow is below this, and torch above.
_LARGEST = 250 * MB
# Of those that only some functions use: any, one that the job's own imports offer, and all such.
_SMALL = 5 * MB
_LARGEST_ON_DEMAND = 200 * MB
_MOST_ON_DEMAND = 300 * MB
# Nor do they make a job more than so many times larger.
_MOST_GROWTH = 40

# Neither metadata nor an import shows these, or they are too large to go on a guess.
_COMPANIONS = {
    "jupyter-client": "ipykernel",
    "lightning": "tensorboard",
    "pytorch-lightning": "tensorboard",
    "transformers": "torch",
}
_FOR_DEVELOPERS = re.compile(
    r"dev|test|doc|lint|typ(e|ing)|mypy|check|cover|bench|build|release|example|maint|style|ci$"
)
_FOR_ALL = re.compile(r"all|full|complete")
_FOR_A_SCREEN = re.compile(r"pyqt.*|pyside.*|qtpy|wxpython|pygobject")
_EXTRA = re.compile(r"""extra *== *['"]([^'"]+)""")
_HOOK = re.compile(r"^([^/,\n]+(?<!-nspkg)\.pth|sitecustomize\.py),", re.MULTILINE)


class _Extras(NamedTuple):
    for_users: set[str]
    for_developers: set[str]


def optional_packages(
    python: Installation,
    named: frozenset[Installed],
    refused: Collection[Installed],
    supplied: Iterable[str],
) -> frozenset[Installed]:
    """Large ones go only if they are loaded at once, or if one of the `named` offers them.

    The modules in `supplied` reach the job in another way, and may look for packages too.
    """
    needed = _closure(python, named)
    mine = (one.undeclared_imports for one in needed if one.pointers)
    named = named.union(*map(python.providers, mine))
    sent = set(needed)
    others = {one for one in python.providers(supplied) if not TOOLING.fullmatch(one.name)}
    for host in _sorted(needed | others):
        sent |= _loaded_by(python, host, sent, refused)

    def brought_by(one: Installed) -> set[Installed]:
        return _with_followers(python, one, sent, refused)

    offered = {name for host in named for name in _extras(host).for_users}
    left = min(_MOST_ON_DEMAND, _MOST_GROWTH * _size_of(needed))
    candidates = _sorted(_on_demand(python, needed))
    for one in sorted(candidates, key=lambda one: _size_of(brought_by(one))):
        size = _size_of(more := brought_by(one))
        if size <= _SMALL:
            sent |= more
        elif one.name in offered and size <= min(_LARGEST_ON_DEMAND, left):
            sent |= more
            left -= size
    for host in _sorted(sent - needed):
        for one in _sorted(_tried_on_demand(python, host)):
            if _size_of(more := brought_by(one)) <= _SMALL:
                sent |= more
    return frozenset(sent - needed)


def _with_followers(
    python: Installation, one: Installed, sent: set[Installed], refused: Collection[Installed]
) -> set[Installed]:
    """What it adds to those that are `sent`, or nothing if a part of that cannot go."""
    more = _closure(python, [one]) - sent
    if any(other in refused or _FOR_A_SCREEN.fullmatch(other.name) for other in more):
        return set()
    for host in _sorted(more):
        more |= _loaded_by(python, host, sent | more, refused)
    return more


def _loaded_by(
    python: Installation, host: Installed, sent: set[Installed], refused: Collection[Installed]
) -> set[Installed]:
    more = set[Installed]()
    if companion := python.by_name.get(_COMPANIONS.get(host.name, "")):
        more |= _with_followers(python, companion, sent, refused)
    for one in _sorted(python.providers(tried_by(host).at_once)):
        if _size_of(_closure(python, [one]) - sent - more) <= _LARGEST:
            more |= _with_followers(python, one, sent | more, refused)
    return more


@cache
def run_at_start(python: Installation) -> frozenset[Installed]:
    """Python runs their hooks without any import."""
    others = (one for one in python.by_name.values() if not (one.pointers or one in python.tooling))
    return frozenset(one for one in others if _HOOK.search(one.record))


def _on_demand(python: Installation, hosts: Iterable[Installed]) -> set[Installed]:
    found = set()
    for host in hosts:
        found |= _tried_on_demand(python, host) | python.plugins_of([host])
        found |= {python.by_name[name] for name in _extras(host).for_users & python.by_name.keys()}
    return found


def _tried_on_demand(python: Installation, host: Installed) -> set[Installed]:
    tried = python.providers(tried_by(host).on_demand)
    return {one for one in tried if one.name not in _extras(host).for_developers}


@cache
def _extras(host: Installed) -> _Extras:
    for_users, for_developers, for_all = set[str](), set[str](), set[str]()
    for requirement in host.requirements:
        name = canonicalize_name(requirement.name)
        for extra in _EXTRA.findall(str(requirement.marker)):
            if _FOR_DEVELOPERS.search(extra):
                for_developers.add(name)
            elif _FOR_ALL.fullmatch(extra):
                for_all.add(name)
            else:
                for_users.add(name)
    return _Extras(for_users | (for_all - for_developers), for_developers)


def _sorted(packages: Iterable[Installed]) -> list[Installed]:
    return sorted(packages, key=lambda one: one.name)


def _closure(python: Installation, roots: Iterable[Installed]) -> set[Installed]:
    return set[Installed]().union(*(_closure_of(python, root) for root in roots))


@cache
def _closure_of(python: Installation, root: Installed) -> list[Installed]:
    return python.with_dependencies([root], None)[0]


def _size_of(packages: Iterable[Installed]) -> int:
    return sum(map(_size, packages))


@cache
def _size(one: Installed) -> int:
    """By its record, which is much quicker than asking each file."""
    return sum(map(int, re.findall(r",(\d+)\s*$", one.record, re.MULTILINE))) or one.size
