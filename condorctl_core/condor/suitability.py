"""Which nodes can run a job's software, here and in HTCondor alike.

What a node does not advertise is not held against it. The exceptions are a processor's features,
which HTCondor advertises only if they are there.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from condorctl_core.condor import submit_commands
from condorctl_core.condor.gpus import Card
from condorctl_core.condor.slots import Machine
from condorctl_core.model.config import Config
from condorctl_core.model.prerequisites import Kind, Prerequisite, binding, numbers
from condorctl_core.model.snapshot import Snapshot
from condorctl_core.model.task import Ingredient, Request

# `Microarch` came with HTCondor 9.12. For older nodes, one feature stands for each level.
PROCESSOR_CONDITIONS = {
    "x86_64-v2": '((TARGET.Microarch >= "x86_64-v2") ?: TARGET.has_sse4_2) =?= true',
    "AVX": "TARGET.has_avx =?= true",
    "x86_64-v3": '((TARGET.Microarch >= "x86_64-v3") ?: TARGET.has_avx2) =?= true',
    "x86_64-v4": '((TARGET.Microarch >= "x86_64-v4") ?: TARGET.has_avx512dq) =?= true',
}
# No attribute has the version of glibc, but `OpSysAndVer` tells it for the common systems.
_SYSTEMS_BY_GLIBC = {
    "2.17": "RedHat7 CentOS7 SL7",
    "2.27": "Ubuntu18",
    "2.28": "RedHat8 CentOS8 AlmaLinux8 Rocky8 Debian10",
    "2.31": "Debian11 Ubuntu20",
    "2.34": "RedHat9 CentOS9 AlmaLinux9 Rocky9",
    "2.35": "Ubuntu22",
    "2.36": "Debian12",
    "2.39": "RedHat10 CentOS10 AlmaLinux10 Rocky10 Ubuntu24",
}
_NAMES_AN_IMAGE = re.compile(r"\+?((want|desired)_?os|\w*image)", re.IGNORECASE)
# condor_submit drops each of these commands if `require_gpus` names its property.
_LIMITS_BY_COMMAND = {
    "gpus_minimum_capability": "Capability >= GPUsMinCapability",
    "gpus_maximum_capability": "Capability <= GPUsMaxCapability",
    "gpus_minimum_runtime": "MaxSupportedVersion >= GPUsMinRuntime",
}
_DESCRIBES_NO_CARD = "isClassAd(TARGET.AvailableGPUs[0]) =!= true"


def prerequisites_of(snapshots: Sequence[Snapshot], config: Config) -> tuple[Prerequisite, ...]:
    """For one job that runs these tasks."""
    bundles = (stored.bundle for snapshot in snapshots for stored in snapshot.software.values())
    found = binding(each for bundle in bundles for each in bundle.prerequisites)
    if found and _has_image(snapshots[0], config):
        return tuple(each for each in found if each.kind is not Kind.GLIBC)
    return found


def foreseen(ingredients: Iterable[Ingredient], config: Config) -> tuple[Prerequisite, ...]:
    """For a dry run, which builds nothing."""
    found = binding(each for part in ingredients for each in part.prerequisites or ())
    if (config.required_arch or "X86_64").upper() != "X86_64":
        return tuple(each for each in found if each.kind is not Kind.PROCESSOR)
    return found


def in_force(request: Request, has_gpus: bool = False) -> tuple[Prerequisite, ...]:
    """A job without a GPU runs a CUDA build on the processor."""
    if request.ignore_software_needs:
        return ()
    if request.gpus.count or has_gpus:
        return request.prerequisites
    return tuple(each for each in request.prerequisites if not each.is_of_the_gpu)


def suits_card(prerequisites: Iterable[Prerequisite], card: Card) -> bool:
    return all(_card_meets(card, each) for each in prerequisites if each.is_of_the_gpu)


def suits_machine(prerequisites: Iterable[Prerequisite], machine: Machine) -> bool:
    """Apart from its cards."""
    for prerequisite in prerequisites:
        if prerequisite.kind is Kind.PROCESSOR and prerequisite.value not in machine.processors:
            return False
        if prerequisite.kind is Kind.GLIBC and machine.system in _too_old(prerequisite.value):
            return False
    return True


def with_conditions(
    commands: Mapping[str, str], request: Request, on_undescribed_cards: bool
) -> dict[str, str]:
    """A job's submit commands, with what its software needs.

    `require_gpus` picks among a node's cards, but a node that has no ad for each of them refuses
    any job that has it. So a job goes either to such nodes or to the others.
    """
    prerequisites = in_force(request, has_gpus=commands.get("request_gpus", "0") != "0")
    of_the_gpu = [each for each in prerequisites if each.is_of_the_gpu]
    of_node, of_card = [], []
    for prerequisite in prerequisites:
        if prerequisite.kind is Kind.PROCESSOR:
            of_node.append(PROCESSOR_CONDITIONS[prerequisite.value])
        elif prerequisite.kind is Kind.GLIBC:
            systems = ",".join(_too_old(prerequisite.value))
            of_node.append(f'stringListMember(TARGET.OpSysAndVer, "{systems}") =!= true')
            # condor_submit adds this only if the requirements name no system.
            of_node.append('TARGET.OpSys == "LINUX"')
    if of_the_gpu and on_undescribed_cards:
        of_node += [_DESCRIBES_NO_CARD, *_card_conditions(of_the_gpu, "TARGET.CUDA")]
    elif of_the_gpu:
        # AMD's cards advertise a capability too.
        of_card += [*_card_conditions(of_the_gpu, ""), "Rocm =?= undefined"]
        of_card += [
            f"({limit}) =!= false" for name, limit in _LIMITS_BY_COMMAND.items() if name in commands
        ]
    added = {"requirements": " && ".join(of_node), "require_gpus": " && ".join(of_card)}
    return submit_commands.merge(commands, {name: text for name, text in added.items() if text})


def _has_image(snapshot: Snapshot, config: Config) -> bool:
    """Then the node's own system says nothing about the job's glibc."""
    request = snapshot.task.request
    names = *submit_commands.site_commands(config), *request.attributes, *request.submit_commands
    return bool(snapshot.image) or any(map(_NAMES_AN_IMAGE.fullmatch, names))


def _card_conditions(prerequisites: Sequence[Prerequisite], prefix: str) -> list[str]:
    conditions = []
    for prerequisite in prerequisites:
        if prerequisite.kind is Kind.CUDA:
            condition = f"MaxSupportedVersion >= {_as_advertised(prerequisite.value)}"
        elif prerequisite.kind is Kind.CAPABILITY:
            condition = f"Capability >= {prerequisite.value}"
        else:
            condition = f"Capability < {prerequisite.value}"
        conditions.append(f"({prefix}{condition}) =!= false")
    return conditions


def _card_meets(card: Card, prerequisite: Prerequisite) -> bool:
    if card.is_amd:
        return False
    if prerequisite.kind is Kind.CUDA:
        return not card.cuda or card.cuda >= _as_advertised(prerequisite.value)
    if prerequisite.kind is Kind.CAPABILITY:
        return not card.capability or card.capability >= float(prerequisite.value)
    return card.capability < float(prerequisite.value)


def _as_advertised(cuda: str) -> int:
    """12.4 is 12040. `DriverVersion` will not do: it has 12.40 for that, and 12.0 for 12.10."""
    major, minor = numbers(cuda)
    return major * 1000 + minor * 10


def _too_old(glibc: str) -> list[str]:
    older = (names for has, names in _SYSTEMS_BY_GLIBC.items() if numbers(has) < numbers(glibc))
    return " ".join(older).split()
