"""Which machine a GPU job should go to. Pure functions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from condorctl_core.condor.gpus import rank
from condorctl_core.condor.matching import Needs, is_named
from condorctl_core.condor.slots import Capacity, Machine, Slot
from condorctl_core.condor.suitability import suits_machine
from condorctl_core.model.config import Config
from condorctl_core.model.task import Request

_OPAQUE_CONDITIONS = ("requirements", "require_gpus")

_Score = tuple[tuple[float, float, int], int, int, int]


@dataclass(frozen=True)
class PlacedJob:
    """One of this run's GPU jobs. `job_id` is "cluster.proc" once it is known."""

    machine: str
    request: Request
    job_id: str | None = None


def place(
    machines: Sequence[Machine],
    requests: Sequence[Request],
    config: Config,
    arch: str,
    active: Sequence[PlacedJob] = (),
    finished: Collection[str] = (),
) -> list[str | None]:
    """Pick the best free machine for each request in turn: by tier, then by free GPUs.

    The collector lags behind. So `active` jobs count even before it shows them, and slots that
    it still shows busy with a `finished` job are free. None leaves the choice to HTCondor.
    """
    with_gpus = [machine for machine in machines if machine.cards]
    ledger = _Ledger([m for m in with_gpus if m.has_arch(arch)], config.gpu_tiers, set(finished))
    # Job ids repeat between schedds; looking only at claims with GPUs makes a mix-up rare.
    shown = {
        claim.job_id
        for machine in with_gpus
        for slot in machine.slots
        for claim in slot.claims
        if claim.job_id and claim.resources.cards
    }
    for job in active:
        if job.job_id not in shown and job.job_id not in finished:
            ledger.expect(config.machine_name(job.machine), Needs.of(job.request))
    picks: list[str | None] = []
    for request in requests:
        if request.gpus.count and request.machine:
            ledger.take_on(config.machine_name(request.machine), Needs.of(request))
        picks.append(ledger.take_best(Needs.of(request)) if _wants_pick(request) else None)
    return picks


class _Ledger:
    """What is free in each slot with GPUs, as jobs are added."""

    def __init__(
        self, machines: Sequence[Machine], tiers: tuple[str, ...], finished: set[str]
    ) -> None:
        self._tiers = tiers
        self._machines = {machine.name: machine for machine in machines}
        self._slots = [(m.name, s) for m in machines for s in m.slots if s.total.cards]
        self._free = [_free(slot, finished) for _, slot in self._slots]
        self._by_machine: dict[str, list[int]] = {}
        self._between_jobs: dict[str, list[Capacity]] = {}
        for index, (name, slot) in enumerate(self._slots):
            self._by_machine.setdefault(name, []).append(index)
            waiting = [claim.resources for claim in slot.claims if not claim.job_id]
            self._between_jobs.setdefault(name, []).extend(waiting)
        # Most requests of a run are equal, and a pick changes the scores of one machine only.
        self._scores: dict[Needs, dict[str, _Score]] = {}

    def expect(self, machine: str, needs: Needs) -> None:
        """Count a job that no slot names yet. A claim that waits for its job is taken to be it."""
        for name in self._named(machine):
            claim = next((c for c in self._between_jobs[name] if needs.share_of(c)), None)
            if claim:
                self._between_jobs[name].remove(claim)
                return
        self.take_on(machine, needs)

    def take_on(self, machine: str, needs: Needs) -> None:
        for name in self._named(machine):
            if score := self._score(name, needs):
                self._take(score[-1], needs)

    def take_best(self, needs: Needs) -> str | None:
        if needs not in self._scores:
            scores = ((name, self._score(name, needs)) for name in self._by_machine)
            self._scores[needs] = {name: score for name, score in scores if score}
        best = min(self._scores[needs].values(), default=None)
        return self._take(best[-1], needs) if best else None

    def _named(self, machine: str) -> list[str]:
        if machine in self._by_machine:
            return [machine]
        return [name for name in self._by_machine if is_named(name, machine)][:1]

    def _score(self, name: str, needs: Needs) -> _Score | None:
        """That of the machine's best slot, whose index comes last. Lower is better."""
        if not suits_machine(needs.prerequisites, self._machines[name]):
            return None
        indices = self._by_machine[name]
        fitting = [
            (max(rank(card, self._tiers) for card in share.cards), index)
            for index in indices
            if (share := needs.share_of(self._free[index])) and share.cards
        ]
        if not fitting:
            return None
        tier, index = min(fitting)
        free = [self._free[index] for index in indices]
        return tier, -sum(part.gpus for part in free), -sum(part.cpus for part in free), index

    def _take(self, index: int, needs: Needs) -> str:
        name, slot = self._slots[index]
        free = self._free[index]
        share = (slot.is_partitionable and needs.share_of(free)) or free
        cards = list(free.cards)
        for card in share.cards:
            cards.remove(card)
        self._free[index] = Capacity(
            free.cpus - share.cpus,
            free.memory_mb - share.memory_mb,
            free.disk_mb - share.disk_mb,
            tuple(cards),
        )
        for other_needs, scores in self._scores.items():
            scores.pop(name, None)
            if score := self._score(name, other_needs):
                scores[name] = score
        return name


def _wants_pick(request: Request) -> bool:
    # Only HTCondor can evaluate a user's expression, and a pick against it would delay the job.
    is_opaque = any(name.lower() in _OPAQUE_CONDITIONS for name in request.submit_commands)
    gpus = request.gpus
    return gpus.count > 0 and gpus.auto_target and not request.machine and not is_opaque


def _free(slot: Slot, finished: set[str]) -> Capacity:
    released = [claim.resources for claim in slot.claims if claim.job_id in finished]
    if slot.closed or not released:
        return slot.idle
    # The parent's ad may be newer than its child's, and count the same resources as idle.
    free, total = Capacity.sum([slot.idle, *released]), slot.total
    busy = Capacity.sum(c.resources for c in slot.claims if c.job_id not in finished)
    return Capacity(
        min(free.cpus, total.cpus - busy.cpus),
        min(free.memory_mb, total.memory_mb - busy.memory_mb),
        min(free.disk_mb, total.disk_mb),
        free.cards[: max(total.gpus - busy.gpus, slot.idle.gpus)],
    )
