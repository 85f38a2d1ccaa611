"""Finds the nodes' packages that come closest to those of an environment on the laptop."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from condorctl_core.model.prerequisites import PROCESSORS, Kind, Prerequisite, numbers, strictest
from condorctl_core.software.builds.target import Target
from condorctl_core.software.packing import signs
from condorctl_core.software.registries import channels
from condorctl_core.software.registries.package import Package

_COMPILERS = {"clang": "gcc", "clangxx": "gxx"}
_FOR_ONE_PLATFORM = re.compile(r"(\w+?)_(osx|linux|win)-\w+")
# Their versions say nothing about results, and differ from platform to platform.
_OF_THE_SYSTEM = re.compile(
    r"_.*|.*_(osx|linux|win)-\w+|lib(cxx|gcc|gfortran|gomp|stdcxx|intl|llvm|clang).*|llvm-.*|clang.*"
    r"|compiler-rt|ld64|cctools|tapi|sigtool|appnope|pyobjc-.*|python\.app|ca-certificates"
    r"|ucrt|vc(\d+_runtime)?|vcomp\d+|vs20\d\d_runtime|m2(w64)?-.*|msys2-.*|libwinpthread|win_.*"
    r"|pywin32.*|winpty|pywinpty|intel-openmp"
)


def fit(packages: Mapping[str, Package], target: Target) -> bool:
    """Whether the nodes can use these very builds."""
    cuda = _most_needed(packages.values(), Kind.CUDA) if target.is_cuda_known else None
    if cuda and numbers(cuda.value) > numbers(f"{target.cuda}.0"):
        return False
    return bool(packages) and all(
        one.subdir in (target.subdir, "noarch")
        and channels.can_run(one, target)
        and not (target.cuda and "cpu" in one.file_name.rsplit("-", 1)[1])
        for one in packages.values()
    )


def for_newer_processors(packages: Mapping[str, Package], target: Target) -> list[str]:
    """The names of those that were built for a newer processor than the target's."""
    level = PROCESSORS.index(signs.processor_named(target.archspec))

    def are_too_new(some: Iterable[Package]) -> bool:
        processor = _most_needed(some, Kind.PROCESSOR)
        return processor is not None and PROCESSORS.index(processor.value) > level

    if not are_too_new(packages.values()):
        return []
    return [name for name, package in packages.items() if are_too_new([package])]


def for_older_processors(packages: Mapping[str, Package], target: Target) -> dict[str, Package]:
    """With the target's builds of those, at the same versions. Nothing else changes.

    If there are none, the packages are given back as they are.
    """
    names, specs, constraints = for_newer_processors(packages, target), [], []
    for name, package in packages.items():
        if name not in names:
            constraints.append(f"{name} =={package.version} {package.build}")
        elif name == signs.MICROARCH_LEVEL:
            specs.append(name)
        else:
            specs.append(f"{name} =={package.version}")
    places = sorted({package.channel for package in packages.values()})
    try:
        solved = channels.Solver(places, target, is_strict=False).solve(specs, constraints)
    except channels.UnsolvableError:
        return dict(packages)
    new = {one.name: one for one in solved if one.name in names or one.name not in packages}
    return {**packages, **new}


def solve_alike(wanted: Mapping[str, Package], target: Target) -> dict[str, Package]:
    """Keeps as many names, and then as many versions, as can be had together."""
    places = sorted({one.channel for one in wanted.values()})
    solver = channels.Solver(places, target, is_strict=False)
    best: list[Package] = []

    def works(specs: Sequence[str], constraints: Sequence[str] = ()) -> bool:
        with suppress(channels.UnsolvableError):
            best[:] = solver.solve(specs, constraints)
            return True
        return False

    def specs_of(names: Sequence[str]) -> list[str]:
        return [linux_name(name, target) for name in names]

    def pins_of(names: Sequence[str]) -> list[str]:
        return [f"{name} =={wanted[name].version}" for name in names]

    left = dict(wanted)
    while True:
        roots = _roots(left)
        ranked = dict.fromkeys([*{"python", "r-base"} & left.keys(), *roots, *sorted(left)])
        pinned = [name for name in ranked if not _OF_THE_SYSTEM.fullmatch(name)]
        if works(specs_of(roots), pins_of(pinned)):
            break
        kept = most_that_work(roots, lambda some: works(specs_of(some)))
        if kept == roots:
            most_that_work(pinned, lambda some: works(specs_of(roots), pins_of(some)))  # noqa: B023
            break
        # What a lacking package needed may be wanted for its own sake.
        left = {name: one for name, one in left.items() if name in kept or name not in roots}
    return {package.name: package for package in best}


def most_that_work(wishes: Sequence[str], work: Callable[[Sequence[str]], bool]) -> list[str]:
    """Earlier wishes win. The last call that succeeds is with those that are given back."""
    kept: list[str] = []
    waiting = [list(wishes)]
    while waiting:
        some = waiting.pop()
        if work([*kept, *some]):
            kept += some
        elif len(some) > 1:
            waiting += [some[len(some) // 2 :], some[: len(some) // 2]]
    return kept


def linux_name(name: str, target: Target) -> str:
    found = _FOR_ONE_PLATFORM.fullmatch(name)
    return f"{_COMPILERS.get(found[1], found[1])}_{target.subdir}" if found else name


def differences(
    wanted: Mapping[str, Package], found: Mapping[str, Package], target: Target
) -> list[str]:
    """A library that Linux's builds do without is no difference."""
    lines, roots = [], _roots(wanted)
    for name, package in sorted(wanted.items()):
        other = found.get(linux_name(name, target))
        if other is None and name in roots:
            lines.append(f"nothing in place of {name} {package.version}")
        elif other and other.name != name and name in roots:
            lines.append(f"{other.name} {other.version} in place of {name} {package.version}")
        elif other and other.version != package.version and not _OF_THE_SYSTEM.fullmatch(name):
            lines.append(f"{name} {other.version} in place of {package.version}")
    return lines


def _most_needed(packages: Iterable[Package], kind: Kind) -> Prerequisite | None:
    return next(
        (each for each in strictest(signs.of_packages(packages)) if each.kind is kind), None
    )


def _roots(packages: Mapping[str, Package]) -> list[str]:
    """Those that no other needs. Python and pip may need each other, but only on the laptop."""
    needed = {name for one in packages.values() for name in one.needs} - {"python", "pip"}
    unneeded = sorted(packages.keys() - needed)
    return [
        name
        for name in unneeded
        if _FOR_ONE_PLATFORM.fullmatch(name) or not _OF_THE_SYSTEM.fullmatch(name)
    ]
