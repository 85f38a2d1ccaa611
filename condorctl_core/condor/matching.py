"""Whether a request fits a slot, and why it fits none."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from condorctl_core.condor.gpus import Card, accepts
from condorctl_core.condor.slots import Capacity, Machine
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.text import counted, printable, some_of


class Needs(NamedTuple):
    """The part of a request that one slot must hold."""

    cpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: GpuRequest = GpuRequest()

    @classmethod
    def of(cls, request: Request) -> "Needs":
        return cls(request.cpus, request.memory_mb or 0, request.disk_mb or 0, request.gpus)

    def share_of(self, free: Capacity) -> Capacity | None:
        """What the job would get of a slot, if it fits. Cards are handed out in their order."""
        cpus, memory_mb, disk_mb, gpus = self
        if free.cpus < cpus or free.memory_mb < memory_mb or free.disk_mb < disk_mb:
            return None
        cards = tuple(card for card in free.cards if accepts(gpus, card))[: gpus.count]
        return Capacity(cpus, memory_mb, disk_mb, cards) if len(cards) == gpus.count else None


class _Condition(NamedTuple):
    wish: str
    needs: Needs
    offer: Callable[[Collection[Capacity]], str]


def is_named(name: str, wanted: str) -> bool:
    return wanted.lower() in (name.lower(), name.lower().partition(".")[0])


def unmet_condition(machines: Sequence[Machine], request: Request, arch: str) -> str | None:
    """Say which condition no machine could meet even when idle. None if one could, or unknown."""
    if not machines:
        return None
    scope = "the pool"
    if request.machine:
        named = [machine for machine in machines if is_named(machine.name, request.machine)]
        if not named:
            return (
                f"The pool has no machine named {printable(request.machine)}; "
                f"it has {some_of([machine.name for machine in machines])}."
            )
        machines, scope = named, named[0].name
    arch = printable(arch)
    sizes = {slot.total for machine in machines if machine.has_arch(arch) for slot in machine.slots}
    if not sizes:
        others = some_of(sorted({machine.arch or "none" for machine in machines}))
        return f"No slot of {scope} has the architecture {arch}; {scope} has {others}."
    needs = Needs.of(request)
    if any(map(needs.share_of, sizes)):
        return None
    reason = f"No {arch} slot of {scope} has {_shortfall(needs, sizes)}."
    elsewhere = [
        f"{machine.name} ({machine.arch})"
        for machine in machines
        if any(needs.share_of(slot.total) for slot in machine.slots)
    ]
    if elsewhere:
        reason += f" Only another architecture fits: {some_of(elsewhere)}."
    return reason


def _shortfall(needs: Needs, sizes: Collection[Capacity]) -> str:
    conditions = _conditions(needs)
    for condition in conditions:
        if not any(map(condition.needs.share_of, sizes)):
            return f"{condition.wish}; {condition.offer(sizes)}"
    met: list[str] = []
    for condition in conditions:
        narrowed = [size for size in sizes if condition.needs.share_of(size)]
        if not narrowed:
            break
        sizes = narrowed
        met.append(condition.wish)
    return f"{condition.wish} together with {' and '.join(met)}; there, {condition.offer(sizes)}"


def _conditions(needs: Needs) -> list[_Condition]:
    def amount(field: str, unit: Callable[[int], str]) -> _Condition:
        wanted = getattr(needs, field)
        return _Condition(
            unit(wanted),
            Needs()._replace(**{field: wanted}),
            lambda sizes: f"the most is {unit(max(getattr(size, field) for size in sizes))}",
        )

    conditions = [
        amount("cpus", lambda count: counted(count, "CPU")),
        amount("memory_mb", lambda size: f"{size:,} MB of memory"),
        amount("disk_mb", lambda size: f"{size:,} MB of disk"),
    ]
    if (gpus := needs.gpus).count:
        cards = _Condition(_gpu_wish(gpus), Needs(gpus=gpus), lambda sizes: _gpu_offer(gpus, sizes))
        conditions.insert(0, cards)
    return conditions


def _gpu_wish(gpus: GpuRequest) -> str:
    wish = counted(gpus.count, "GPU")
    if gpus.models:
        wish += f" of model {printable(' or '.join(gpus.models))}"
    minimums = [f"{gpus.memory_mb:,} MB of GPU memory"] if gpus.memory_mb else []
    if gpus.capability:
        minimums.append(f"capability {gpus.capability}")
    return f"{wish} with at least {' and '.join(minimums)}" if minimums else wish


def _gpu_offer(gpus: GpuRequest, sizes: Collection[Capacity]) -> str:
    if most := max(sum(accepts(gpus, card) for card in size.cards) for size in sizes):
        return f"the most is {most}"
    cards = sorted({_describe(card) for size in sizes for card in size.cards})
    return f"the cards are {some_of(cards, limit=10)}" if cards else "none has a GPU"


def _describe(card: Card) -> str:
    if not card.is_selectable:
        return f"{card.title} (advertised in an old form, which jobs cannot select by)"
    return f"{card.title} ({card.memory_mb:,} MB, capability {card.capability})"
