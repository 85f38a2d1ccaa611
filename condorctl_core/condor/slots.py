"""The pool's machines and what is idle on them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from condorctl_core.condor.gpus import Card


class Capacity(NamedTuple):
    cpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    cards: tuple[Card, ...] = ()

    @property
    def gpus(self) -> int:
        return len(self.cards)

    @classmethod
    def sum(cls, parts: Iterable["Capacity"]) -> "Capacity":
        cpus, memory_mb, disk_mb, cards = zip(cls(), *parts, strict=True)
        all_cards = tuple(card for some in cards for card in some)
        return cls(sum(cpus), sum(memory_mb), sum(disk_mb), all_cards)


class Claim(NamedTuple):
    """A part of a slot that is taken. It has no `job_id` just before and after a job."""

    job_id: str | None
    resources: Capacity


@dataclass(frozen=True)
class Slot:
    """A static slot, or a partitionable one with its dynamic slots as claims.

    A job must fit in one. A slot that takes no jobs says why in `closed`, and has nothing idle.
    """

    total: Capacity
    idle: Capacity
    claims: tuple[Claim, ...] = ()
    is_partitionable: bool = True
    closed: str | None = None


@dataclass(frozen=True)
class Machine:
    """`processors` are those whose code it can run, and `system` is such as AlmaLinux9."""

    name: str
    arch: str
    slots: tuple[Slot, ...]
    processors: frozenset[str] = frozenset()
    system: str = ""

    @functools.cached_property
    def total(self) -> Capacity:
        return Capacity.sum(slot.total for slot in self.slots)

    @functools.cached_property
    def idle(self) -> Capacity:
        return Capacity.sum(slot.idle for slot in self.slots)

    @property
    def cards(self) -> tuple[Card, ...]:
        return self.total.cards

    @property
    def closed(self) -> str | None:
        """`draining`, `offline` or `owner` if none of its slots takes jobs."""
        return self.slots[0].closed if all(slot.closed for slot in self.slots) else None

    def has_arch(self, arch: str) -> bool:
        return self.arch.lower() == arch.lower()
