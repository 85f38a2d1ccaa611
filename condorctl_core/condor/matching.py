"""Whether a request fits a slot, and why it fits none."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from condorctl_core.condor.gpus import Card, accepts
from condorctl_core.condor.slots import Capacity, Machine
from condorctl_core.condor.suitability import in_force, suits_card, suits_machine
from condorctl_core.model.prerequisites import Kind, Prerequisite, in_words
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.text import counted, printable, some_of

_OVERRULE = (
    "To send it there all the same, pass `--ignore-software-needs`, or give a rule or a call "
    "`ignore_software_needs=True`."
)


class Needs(NamedTuple):
    """The part of a request that one slot must hold."""

    cpus: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: GpuRequest = GpuRequest()
    prerequisites: tuple[Prerequisite, ...] = ()
    on_undescribed_cards: bool = False

    @classmethod
    def of(cls, request: Request) -> "Needs":
        memory_mb, disk_mb = request.memory_mb or 0, request.disk_mb or 0
        return cls(request.cpus, memory_mb, disk_mb, request.gpus, in_force(request))

    def share_of(self, free: Capacity) -> Capacity | None:
        """What the job would get of a slot, if it fits. Cards are handed out in their order."""
        cpus, memory_mb, disk_mb, gpus, *_ = self
        if free.cpus < cpus or free.memory_mb < memory_mb or free.disk_mb < disk_mb:
            return None
        cards = tuple(filter(self._accepts, free.cards))[: gpus.count]
        return Capacity(cpus, memory_mb, disk_mb, cards) if len(cards) == gpus.count else None

    def fit(self, machine: Machine) -> bool:
        """Whether it could run the job when idle."""
        has_room = any(self.share_of(slot.total) for slot in machine.slots)
        return has_room and suits_machine(self.prerequisites, machine)

    def _accepts(self, card: Card) -> bool:
        if any(prerequisite.is_of_the_gpu for prerequisite in self.prerequisites):
            is_in_reach = card.is_described != self.on_undescribed_cards
            if not (is_in_reach and suits_card(self.prerequisites, card)):
                return False
        return accepts(self.gpus, card)


class _Condition(NamedTuple):
    wish: str
    needs: Needs
    offer: Callable[[Collection[Capacity]], str]


def is_named(name: str, wanted: str) -> bool:
    return wanted.lower() in (name.lower(), name.lower().partition(".")[0])


def unmet_condition(machines: Sequence[Machine], request: Request, arch: str) -> str | None:
    """Say which condition no machine could meet even when idle. None if one could, or unknown."""
    return unmet_request(machines, request, arch) or unmet_prerequisite(machines, request, arch)


def unmet_prerequisite(machines: Sequence[Machine], request: Request, arch: str) -> str | None:
    """Say why none of the machines that meet the request can run the job's software."""
    needs = Needs.of(request)
    if not needs.prerequisites:
        return None
    candidates = _candidates(machines, request, arch)

    def are_met(prerequisites: tuple[Prerequisite, ...]) -> bool:
        is_undescribed = suit_only_undescribed_cards(prerequisites, request.machine, machines, arch)
        some = needs._replace(prerequisites=prerequisites, on_undescribed_cards=is_undescribed)
        return any(map(some.fit, candidates))

    if not candidates or are_met(needs.prerequisites):
        return None
    unmet = [each for each in needs.prerequisites if not are_met((each,))] or needs.prerequisites
    subject = "No machine that fits the request can"
    if request.machine:
        subject = f"{candidates[0].name} cannot"
    return (
        f"{subject} run its software: {in_words(unmet)}. {_on_offer(unmet, candidates)} "
        f"{_other_build(unmet[0])} {_OVERRULE}"
    )


def suit_only_undescribed_cards(
    prerequisites: tuple[Prerequisite, ...],
    name: str | None,
    machines: Sequence[Machine],
    arch: str,
) -> bool:
    """On the named machine, or on any. Sizes do not count, since those differ within a cluster."""
    request = Request(gpus=GpuRequest(1), machine=name, prerequisites=prerequisites)
    needs, candidates = Needs.of(request), _candidates(machines, request, arch)
    otherwise = needs._replace(on_undescribed_cards=True)
    return not any(map(needs.fit, candidates)) and any(map(otherwise.fit, candidates))


def _candidates(machines: Sequence[Machine], request: Request, arch: str) -> list[Machine]:
    """Those that would do, but for the job's software."""
    needs = Needs.of(request)._replace(prerequisites=())
    return [
        machine
        for machine in machines
        if machine.has_arch(arch) and needs.fit(machine)
        if not request.machine or is_named(machine.name, request.machine)
    ]


def _on_offer(unmet: Sequence[Prerequisite], machines: Sequence[Machine]) -> str:
    offers: set[str] = set()
    for machine in machines:
        for prerequisite in unmet:
            if prerequisite.is_of_the_gpu:
                offers.update(map(_describe_for_software, machine.cards))
            elif prerequisite.kind is Kind.GLIBC:
                offers.add(machine.system)
            else:
                levels = (name for name in machine.processors if name.startswith("x86"))
                offers.add(max(levels, default="x86_64-v1"))
    return f"On offer: {some_of(sorted(offers), limit=10)}."


def _describe_for_software(card: Card) -> str:
    facts = [f"capability {card.capability}"] if card.capability else []
    if card.cuda:
        facts.append(f"driver for CUDA {card.cuda // 1000}.{card.cuda % 1000 // 10}")
    if card.is_amd:
        facts = ["without CUDA"]
    return f"{card.title} ({', '.join(facts)})" if facts else card.title


def _other_build(prerequisite: Prerequisite) -> str:
    wanted = {
        Kind.CAPABILITY: "an older CUDA",
        Kind.CAPABILITY_BELOW: "a newer CUDA",
        Kind.CUDA: "an older CUDA",
        Kind.PROCESSOR: "older processors",
        Kind.GLIBC: "an older glibc",
    }
    name = printable(prerequisite.package.partition(" ")[0])
    return f"Use a build of {name} for {wanted[prerequisite.kind]}."


def unmet_request(machines: Sequence[Machine], request: Request, arch: str) -> str | None:
    """As `unmet_condition`, whatever the job's software is."""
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
    needs = Needs.of(request)._replace(prerequisites=())
    if any(map(needs.share_of, sizes)):
        return None
    reason = f"No {arch} slot of {scope} has {_shortfall(needs, sizes)}."
    elsewhere = [f"{machine.name} ({machine.arch})" for machine in filter(needs.fit, machines)]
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
