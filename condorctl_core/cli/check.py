"""`check`: what is idle in the pool, and where a GPU job would go."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import ConfigOption, JsonOption, connect
from condorctl_core.cli.output import print_json, print_table, say
from condorctl_core.text import counted, some_of

if TYPE_CHECKING:
    from condorctl_core.condor.slots import Machine

_MAX_ROWS = 60
_AMOUNTS = ("CPUS IDLE", "MEMORY GB IDLE", "GPUS IDLE")


def check(
    gpu: Annotated[bool, typer.Option("--gpu", help="Only machines with GPUs.")] = False,
    list_all: Annotated[
        bool, typer.Option("--all", help=f"List each machine, even if there are over {_MAX_ROWS}.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what is idle, and recommend a GPU machine.

    CPUs, memory and GPUs are shown as idle/total.

    \b
    Example:
      condorctl-core check --gpu
    """
    from condorctl_core.condor.balancer import place
    from condorctl_core.condor.collector import query_machines
    from condorctl_core.condor.schedd import read_defaults
    from condorctl_core.model.task import GpuRequest, Request

    with connect(config) as access_point:
        pool = access_point.config
        machines = query_machines(access_point)
        arch = pool.required_arch or read_defaults(access_point).arch
    one_gpu = Request(memory_mb=pool.default_memory, gpus=GpuRequest(1))
    [pick] = place(machines, [one_gpu], pool, arch)
    listed = [machine for machine in machines if machine.cards or not gpu]
    if as_json:
        entries = [_entry(machine, arch) for machine in listed]
        print_json({"arch": arch, "recommended": pick, "machines": entries})
    elif not machines:
        say("The pool shows no slots. Some pools get machines only once jobs wait, so try a job.")
    elif not listed:
        say(f"The pool shows {counted(len(machines), 'machine')}, and none has a GPU.")
    else:
        if list_all or len(listed) <= _MAX_ROWS:
            _print_machines(listed, arch)
        else:
            _print_summary(listed, arch)
        _print_advice(listed, arch, pick)


def _status(machine: "Machine", arch: str) -> str:
    if not machine.has_arch(arch):
        return "unreachable"
    has_room = any(slot.idle.cpus and slot.idle.memory_mb for slot in machine.slots)
    return machine.closed or ("available" if has_room else "busy")


def _entry(machine: "Machine", arch: str) -> dict[str, object]:
    idle, total = machine.idle, machine.total
    idle_cards = Counter(idle.cards)
    return {
        "name": machine.name,
        "arch": machine.arch,
        "status": _status(machine, arch),
        "cpus": {"idle": idle.cpus, "total": total.cpus},
        "memory_mb": {"idle": idle.memory_mb, "total": total.memory_mb},
        "gpus": {"idle": idle.gpus, "total": total.gpus},
        "cards": [
            {
                "name": card.name or None,
                "capability": card.capability or None,
                "memory_mb": card.memory_mb or None,
                "idle": idle_cards[card],
                "total": count,
            }
            for card, count in Counter(total.cards).items()
        ],
    }


def _amounts(machines: Sequence["Machine"]) -> list[str]:
    from condorctl_core.condor.slots import Capacity

    idle = Capacity.sum(machine.idle for machine in machines)
    total = Capacity.sum(machine.total for machine in machines)
    return [
        f"{idle.cpus}/{total.cpus}",
        f"{idle.memory_mb / 1024:.1f}/{total.memory_mb / 1024:.1f}",
        f"{idle.gpus}/{total.gpus}" if total.gpus else "-",
    ]


def _models(machine: "Machine") -> str:
    counts = Counter(card.title for card in machine.cards)
    if len(counts) == 1:
        return machine.cards[0].title
    idle = Counter(card.title for card in machine.idle.cards)
    return ", ".join(f"{title} ({idle[title]}/{count})" for title, count in counts.items())


def _print_machines(machines: Sequence["Machine"], arch: str) -> None:
    print_table(
        ("MACHINE", "ARCH", "STATUS", *_AMOUNTS, "GPU MODEL"),
        ((m.name, m.arch or "-", _status(m, arch), *_amounts([m]), _models(m)) for m in machines),
    )


def _print_summary(machines: Sequence["Machine"], arch: str) -> None:
    groups: dict[tuple[str, str], list[Machine]] = defaultdict(list)
    for machine in machines:
        models = ", ".join(sorted({card.title for card in machine.cards}))
        groups[machine.arch, models].append(machine)
    largest = sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    rows = [
        (
            len(group),
            its_arch or "-",
            ", ".join(
                f"{count} {status}"
                for status, count in Counter(_status(m, arch) for m in group).most_common()
            ),
            *_amounts(group),
            models,
        )
        for (its_arch, models), group in largest[:_MAX_ROWS]
    ]
    if others := [machine for _, group in largest[_MAX_ROWS:] for machine in group]:
        rows.append((len(others), "-", "-", *_amounts(others), "all others"))
    print_table(("MACHINES", "ARCH", "STATUS", *_AMOUNTS, "GPU MODEL"), rows)
    say(f"\n{counted(len(machines), 'machine')}, grouped by kind. --all lists each one.")


def _print_advice(machines: Sequence["Machine"], arch: str, pick: str | None) -> None:
    advice = []
    if unreachable := [machine.name for machine in machines if not machine.has_arch(arch)]:
        advice.append(f"Jobs ask for the architecture {arch}, so not {some_of(unreachable, 3)}.")
    if best := next((machine for machine in machines if machine.name == pick), None):
        idle = f"{best.idle.gpus} of {counted(best.total.gpus, 'GPU')} idle"
        advice.append(f"Recommended GPU machine: {best.name} ({_models(best)}, {idle})")
    elif any(machine.cards for machine in machines):
        advice.append("No GPU is free for a job now. A GPU job would wait for the next one.")
    if advice:
        say("\n" + "\n".join(advice))
