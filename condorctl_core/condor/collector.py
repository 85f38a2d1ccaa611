"""Asks the pool's collector for its machines, with one `condor_status` call."""

import functools
import logging
from collections import defaultdict
from typing import NamedTuple

from condorctl_core.condor.gpus import Card
from condorctl_core.condor.slots import Capacity, Claim, Machine, Slot
from condorctl_core.condor.suitability import PROCESSOR_CONDITIONS
from condorctl_core.errors import RemoteError
from condorctl_core.remote.access_point import AccessPoint, words
from condorctl_core.text import counted, printable

_log = logging.getLogger(__name__)
_NEXT_CARD = "\x1f"
# In the order of _card, each with what stands for it where it is not advertised.
_OF_A_CARD = {
    "Capability": "0",
    "GlobalMemoryMb": "0",
    "MaxSupportedVersion": "0",
    "Rocm": "0",
    "DeviceName": '""',
}
_NESTED = ", ".join(f"({name} ?: {none})" for name, none in _OF_A_CARD.items())
_FLAT = ", ".join(f"(GPUs_{name} ?: (CUDA{name} ?: {none}))" for name, none in _OF_A_CARD.items())
_PROCESSORS = ", ".join(PROCESSOR_CONDITIONS.values()).replace("TARGET.", "")
# `-json` would leave the references in AvailableGPUs unevaluated. The order is that of _read_row.
_COLUMNS = (
    "Name",
    "SlotID",
    "Arch",
    'ifThenElse(Offline =?= true, "Offline", ifThenElse(Draining =?= true, "Draining", State))',
    'ifThenElse(DynamicSlot =?= true, "d", ifThenElse(PartitionableSlot =?= true, "p", "s"))',
    "BackfillSlot",
    "JobId",
    *("Cpus", "Memory", "Disk", "GPUs"),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotDisk", "TotalSlotGPUs"),
    f'join("{_NEXT_CARD}", evalInEachContext(join("|", {_NESTED}), AvailableGPUs))',
    f'join("|", {_FLAT})',
    f'join("|", {_PROCESSORS})',
    "OpSysAndVer",
    "Machine",
)
STATUS_ARGUMENTS = ("-af:t", *_COLUMNS)
_HAS_GPUS = "TotalGPUs > 0 || TotalSlotGPUs > 0 || GPUs > 0"
_MAX_CARDS = 1024
_CLOSED_STATES = {
    "Offline": "offline",
    "Draining": "draining",
    "Drained": "draining",
    "Owner": "owner",
}
_IDLE_STATES = ("Unclaimed", "Backfill")


class _Row(NamedTuple):
    machine: str
    arch: str
    # Shared by a partitionable slot and its dynamic slots. One machine may run several startds.
    family: tuple[str, str]
    state: str
    kind: str
    is_backfill: bool
    job_id: str | None
    advertised: Capacity
    size: Capacity
    processors: str
    system: str


def query_machines(access_point: AccessPoint, only_with_gpus: bool = False) -> list[Machine]:
    """An empty list means unknown: some pools get their slots only once jobs wait."""
    command = ["condor_status"]
    if only_with_gpus:
        command += ["-constraint", _HAS_GPUS]
    try:
        output = access_point.call(words(*command, *STATUS_ARGUMENTS) + " </dev/null")
    except RemoteError as error:
        if "collector" not in error.stderr.lower():
            raise
        raise RemoteError(
            f"The pool's collector does not answer {access_point.config.address}. Try again "
            f"later. HTCondor said: {error.stderr.strip().splitlines()[0]}",
            error.stderr,
        ) from None
    return parse_machines(output)


def parse_machines(output: bytes) -> list[Machine]:
    """Read what `condor_status` prints for STATUS_ARGUMENTS. Machines come sorted by name."""
    lines = [line for line in output.decode(errors="replace").split("\n") if line]
    whole = [fields for line in lines if len(fields := line.split("\t")) == len(_COLUMNS)]
    if skipped := len(lines) - len(whole):
        _log.warning("Left out %s of condor_status that made no sense.", counted(skipped, "line"))
    by_machine: dict[str, list[_Row]] = defaultdict(list)
    for row in map(_read_row, whole):
        by_machine[row.machine].append(row)
    return [_machine(name, rows) for name, rows in sorted(by_machine.items())]


def _machine(name: str, rows: list[_Row]) -> Machine:
    # Backfill slots advertise the hardware of the primary slots again, and yield to them.
    rows = [row for row in rows if not row.is_backfill] or rows
    children: dict[tuple[str, str], list[Claim]] = defaultdict(list)
    for row in rows:
        if row.kind == "d":
            children[row.family].append(Claim(row.job_id, row.advertised))
    slots = [
        _partitionable(row, children.pop(row.family, [])) if row.kind == "p" else _static(row)
        for row in rows
        if row.kind != "d"
    ]
    # The collector gets each ad on its own, so a parent's may be missing.
    for claims in children.values():
        slots.append(Slot(Capacity.sum(c.resources for c in claims), Capacity(), tuple(claims)))
    first = rows[0]
    answers = zip(PROCESSOR_CONDITIONS, first.processors.split("|"), strict=False)
    processors = frozenset(processor for processor, answer in answers if answer == "true")
    return Machine(
        printable(name), printable(first.arch), tuple(slots), processors, printable(first.system)
    )


def _static(row: _Row) -> Slot:
    closed = _CLOSED_STATES.get(row.state)
    if row.state in _IDLE_STATES:
        return Slot(row.advertised, row.advertised, (), False)
    if closed:
        return Slot(row.advertised, Capacity(), is_partitionable=False, closed=closed)
    claim = Claim(row.job_id, row.advertised)
    return Slot(row.advertised, Capacity(), (claim,), is_partitionable=False)


def _partitionable(row: _Row, claims: list[Claim]) -> Slot:
    seen = Capacity.sum([row.advertised, *(claim.resources for claim in claims)])
    size = row.size
    total = Capacity(
        size.cpus or seen.cpus,
        size.memory_mb or seen.memory_mb,
        size.disk_mb or seen.disk_mb,
        (seen.cards + size.cards)[: size.gpus or None],
    )
    idle = row.advertised if row.state in _IDLE_STATES else Capacity()
    return Slot(total, idle, tuple(claims), True, _CLOSED_STATES.get(row.state))


def _read_row(fields: list[str]) -> _Row:
    name, slot_id, arch, state, kind, backfill, job_id = fields[:7]
    *cards, processors, system, machine = fields[15:]
    startd = name.partition("@")[2] or name
    return _Row(
        machine if _is_set(machine) else startd.rpartition("@")[2],
        arch if _is_set(arch) else "",
        (startd, slot_id),
        state,
        kind,
        backfill == "true",
        job_id if _is_set(job_id) else None,
        _resources(*fields[7:11], *cards),
        _resources(*fields[11:15], *cards) if kind == "p" else Capacity(),
        processors,
        system if _is_set(system) else "",
    )


@functools.lru_cache(maxsize=4096)
def _resources(cpus: str, memory: str, disk: str, gpus: str, nested: str, flat: str) -> Capacity:
    count = min(int(_number(gpus)), _MAX_CARDS)
    cards: list[Card] = []
    if count:
        cards = [card for text in nested.split(_NEXT_CARD) if (card := _card(text))]
        # A slot whose cards are all in use lists none, but still tells what they have in common.
        is_nested = bool(cards) or nested == ""
        common = (_card(flat) or Card())._replace(is_selectable=is_nested)
        cards = (cards + [common] * count)[:count]
    return Capacity(
        int(_number(cpus)), int(_number(memory)), int(_number(disk)) // 1024, tuple(cards)
    )


def _card(text: str) -> Card | None:
    values = text.split("|", len(_OF_A_CARD) - 1)
    if len(values) < len(_OF_A_CARD):
        return None
    capability, memory_mb, cuda, rocm = map(_number, values[:-1])
    name = printable(values[-1])
    card = Card(name, capability, int(memory_mb), cuda=int(cuda), is_amd=bool(rocm))
    return None if card == Card() else card


def _number(text: str) -> float:
    """Zero for whatever no job could match, such as `undefined`."""
    try:
        number = float(text)
    except ValueError:
        return 0
    return number if 0 < number < 2**63 else 0


def _is_set(text: str) -> bool:
    return text not in ("", "undefined", "error")
