"""What a job's software needs of its node."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass

from condorctl_core.text import printable

# Each can run the code of those before it. The names are HTCondor's, but for AVX.
PROCESSORS = ("x86_64-v1", "x86_64-v2", "AVX", "x86_64-v3", "x86_64-v4")
# Builds are made for this by default, so it is asked of no node.
USUAL_GLIBC = "2.28"


class Kind(enum.StrEnum):
    """The values are stored with a job."""

    CAPABILITY = "capability"
    CAPABILITY_BELOW = "capability below"
    CUDA = "cuda"
    PROCESSOR = "processor"
    GLIBC = "glibc"


_OF_THE_GPU = (Kind.CAPABILITY, Kind.CAPABILITY_BELOW, Kind.CUDA)
_WORDS = {
    Kind.CAPABILITY: "a GPU of capability {} or more",
    Kind.CAPABILITY_BELOW: "a GPU of capability below {}",
    Kind.CUDA: "a driver for CUDA {} or newer",
    Kind.PROCESSOR: "a processor with {}",
    Kind.GLIBC: "glibc {} or newer",
}
_FIRST_DRIVERS = {"11.0": 450, "12.0": 525, "13.0": 580}


@dataclass(frozen=True)
class Prerequisite:
    """`value` is a version, or one of PROCESSORS.

    If it `is_indirect`, the package only serves others, as CUDA's libraries do. It may be left
    over from an earlier build of those, so it counts only if no other package tells.
    """

    kind: Kind
    value: str
    package: str
    is_indirect: bool = False

    @property
    def is_of_the_gpu(self) -> bool:
        return self.kind in _OF_THE_GPU

    @property
    def strictness(self) -> tuple[int, ...]:
        if self.kind is Kind.PROCESSOR:
            return (PROCESSORS.index(self.value),)
        if self.kind is Kind.CAPABILITY_BELOW:
            return tuple(-number for number in numbers(self.value))
        return numbers(self.value)

    @property
    def wish(self) -> str:
        words = _WORDS[self.kind].format(self.value)
        if self.kind is Kind.CUDA and self.value in _FIRST_DRIVERS:
            return f"{words} (NVIDIA's {_FIRST_DRIVERS[self.value]})"
        return words


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def strictest(found: Iterable[Prerequisite]) -> tuple[Prerequisite, ...]:
    """At most one of each kind."""
    by_kind: dict[Kind, list[Prerequisite]] = {kind: [] for kind in Kind}
    for prerequisite in sorted(set(found), key=lambda prerequisite: prerequisite.package):
        by_kind[prerequisite.kind].append(prerequisite)
    return tuple(
        max(several, key=lambda each: (not each.is_indirect, each.strictness))
        for several in by_kind.values()
        if several
    )


def binding(found: Iterable[Prerequisite]) -> tuple[Prerequisite, ...]:
    """Of all that a job's packages need, what its node is asked for."""
    return tuple(each for each in strictest(found) if _is_asked_for(each))


def in_words(prerequisites: Iterable[Prerequisite]) -> str:
    """Such as "torch 2.11.0 needs a GPU of capability 7.5 or more"."""
    wishes: dict[str, list[str]] = {}
    for prerequisite in prerequisites:
        wishes.setdefault(prerequisite.package, []).append(prerequisite.wish)
    clauses = (f"{package} needs {', and '.join(some)}" for package, some in wishes.items())
    return printable("; ".join(clauses).replace(", and a GPU of capability below", " but below"))


def _is_asked_for(prerequisite: Prerequisite) -> bool:
    if prerequisite.kind is Kind.GLIBC:
        return numbers(prerequisite.value) > numbers(USUAL_GLIBC)
    if prerequisite.kind is Kind.PROCESSOR:
        # conda notes the laptop's own processor in a package that has no code.
        return prerequisite.value != PROCESSORS[0] and not prerequisite.is_indirect
    return True
