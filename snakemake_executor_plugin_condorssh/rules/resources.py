"""Rule resources as a request.

The official HTCondor plugin's names win over Snakemake's, and those over the Slurm plugin's.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from condorctl_core import units
from condorctl_core.errors import TaskError
from condorctl_core.model.task import GpuRequest, Request
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.rules.slurm import read_wishes

Resources = Mapping[str, object]
T = TypeVar("T")

GPU_RESOURCES = ("request_gpus", "gpus", "gpu", "gpu_model", "gpu_mem_mb", "gpu_capability")

_MEMORY_NAMES = ("htcondor_request_mem_mb", "request_memory", "mem_mb", "mem")
_PASSED_THROUGH = (
    *("requirements", "rank", "require_gpus", "getenv", "max_materialize", "max_idle"),
    *("max_retries", "retry_until", "allowed_job_duration", "cuda_version"),
    *("stream_output", "stream_error"),
)
_UNIVERSES_OF_OUR_OWN = ("vanilla", "container", "docker")
_MAX_PRIORITY = 2**31 - 1
_ENVIRONMENT_ENTRY = re.compile(r"(?:'(?:[^']|'')*'|[^\s'])+")


def known(resources: Resources) -> dict[str, object]:
    """Without those that are unset, or that Snakemake could not compute."""
    return {name: value for name, value in resources.items() if value not in (None, "", "<TBD>")}


def in_our_names(resources: Resources, guessed: Collection[str] = ()) -> dict[str, object]:
    """Add what Slurm's names ask for, where ours say nothing or are only `guessed`."""
    wishes, own = read_wishes(resources), dict(resources)
    if count := wishes.gpu_count():
        # To the Slurm plugin, gpu=0 says nothing. Profiles set it as a default.
        if not _first(own, _count, "gpu"):
            own["gpu"] = count
        own.setdefault("gpu_model", ",".join(wishes.gpu_models()))
    gpus = _gpus(own).count
    own["_cores"] = wishes.cpus(_first(own, _count, "_cores") or 1, gpus)
    memory = wishes.memory_mb(_cpus(own), gpus)
    for name, value in (
        ("mem_mb", memory),
        ("disk_mb", wishes.disk_mb),
        ("runtime", wishes.minutes),
    ):
        if value and (name in guessed or name not in own):
            own[name] = value
    return known(own)


def of_group(
    merged: Resources, layers: Sequence[Sequence[tuple[Resources, Collection[str]]]]
) -> dict[str, object]:
    """`layers` have the resources of the members that run side by side, and which are guessed.

    Snakemake's sums are no use for Slurm's names: it also adds up the memory for each CPU.
    """
    own = in_our_names(merged)
    before = [[resources for resources, _ in layer] for layer in layers]
    after = [[in_our_names(*member) for member in layer] for layer in layers]
    for name, read in (("_cores", _count), ("mem_mb", _megabytes)):
        amounts = _amounts(after, read, name)
        is_changed = amounts != _amounts(before, read, name)
        own[name] = max(map(sum, amounts)) if is_changed else merged.get(name)
    return known(own)


def remarks(resources: Resources, guessed: Collection[str]) -> Iterator[str]:
    """What a rule's Slurm resources do not get."""
    wishes = read_wishes(resources)
    if wishes.ignored:
        yield (
            f"HTCondor has no counterpart of {', '.join(f'`{name}`' for name in wishes.ignored)}, "
            "so that is ignored. To choose machines, use the resource `requirements`."
        )
    if wishes.nodes > 1:
        yield (
            "A job runs on one machine here, so with `nodes` above 1 it gets one node's share of "
            "CPUs and memory. Set `nodes=1` to ask for all of it."
        )
    if resources.get("mpi") == "srun":
        yield 'There is no Slurm on the nodes. If a command uses `srun`, set `mpi="mpiexec"`.'
    winners = [name for name in _MEMORY_NAMES if name in resources and name not in guessed]
    if winners and wishes.memory_mb(cpus=1, gpus=1):
        yield (
            f"`{winners[0]}` wins over Slurm's ways to ask for memory, such as `mem_mb_per_cpu`. "
            "Set only the one that you mean."
        )


def may_use_gpu(declared: Resources) -> bool:
    """From a rule's resources, of which the computed ones are `...`."""
    if any(map(declared.get, GPU_RESOURCES)) or declared.get("gres") is ...:
        return True
    fixed = {name: value for name, value in known(declared).items() if value is not ...}
    return read_wishes(fixed).gpu_count() > 0


def to_request(resources: Resources, priority: int = 0) -> Request:
    commands = {name: str(resources[name]) for name in _PASSED_THROUGH if name in resources}
    if str(resources.get("universe", "vanilla")).lower() not in _UNIVERSES_OF_OUR_OWN:
        commands["universe"] = str(resources["universe"])
    if runtime := _first(resources, _cuda_version, "gpus_minimum_runtime"):
        condition = f"MaxSupportedVersion >= {runtime}"
        own = commands.get("require_gpus")
        commands["require_gpus"] = f"({own}) && {condition}" if own else condition
    sizes = _without_expressions(resources, commands)
    attributes, raw_commands = _prefixed(resources)

    disk = _first(sizes, _megabytes, "htcondor_request_disk_mb")
    disk = disk or _first(sizes, lambda size: units.megabytes(str(size), "K"), "request_disk")
    seconds = _first(resources, lambda time: units.seconds(str(time)), "allowed_execute_duration")
    return Request(
        cpus=_cpus(resources),
        memory_mb=_first(sizes, _megabytes, *_MEMORY_NAMES) or None,
        disk_mb=disk or _first(sizes, _megabytes, "disk_mb", "disk") or None,
        runtime_seconds=seconds or _first(resources, _minutes, "runtime") or None,
        gpus=_gpus(resources),
        machine=_first(resources, str, "platform"),
        attributes=attributes,
        submit_commands=raw_commands | commands,
        priority=max(-_MAX_PRIORITY, min(int(priority), _MAX_PRIORITY)),
        pack=pack_size(resources),
        ignore_software_needs=bool(_first(resources, _switch, "ignore_software_needs")),
    )


def environment(resources: Resources) -> dict[str, str]:
    """The `environment` resource, in either of HTCondor's two syntaxes."""
    text = str(resources.get("environment", "")).strip()
    if text.startswith('"') and text.endswith('"'):
        entries = _ENVIRONMENT_ENTRY.findall(text[1:-1].replace('""', '"'))
    elif ";" in text and "'" not in text:
        entries = [entry.strip() for entry in text.split(";") if entry.strip()]
    else:
        entries = _ENVIRONMENT_ENTRY.findall(text)
    variables = {}
    for entry in entries:
        entry = re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), entry)
        name, is_pair, variables[name] = entry.partition("=")
        if not is_pair:
            raise TaskError(f"The resource `environment` holds {entry!r}. Write NAME=value.")
    return variables


def listed(value: object) -> list[str]:
    """A resource is one string, so lists are written with commas."""
    return [item.strip() for item in str(value or "").split(",") if item.strip()]


def named_files(job: Job, resource: str) -> list[str]:
    """Wildcards may be written as `{sample}` in these resources."""
    names = listed(job.resources.get(resource))
    for wildcard, value in job.wildcards.items():
        names = [name.replace(f"{{{wildcard}}}", value) for name in names]
    return names


def pack_size(resources: Resources) -> int:
    return _first(resources, _count, "pack") or 1


def checkpoint_exit_code(resources: Resources) -> int | None:
    code = _first(resources, _count, "checkpoint_exit_code")
    if code is not None and not 0 < code < 256:
        raise TaskError(f"The resource `checkpoint_exit_code` is {code}. Use 1 to 255, such as 85.")
    return code


def _cpus(resources: Resources) -> int:
    return _first(resources, _count, "request_cpus", "_cores") or 1


def _amounts(
    layers: Sequence[Sequence[Resources]], read: Callable[[object], int], name: str
) -> list[list[int]]:
    return [[_first(member, read, name) or 0 for member in layer] for layer in layers]


def _gpus(resources: Resources) -> GpuRequest:
    memory_names = "htcondor_gpus_min_mem_mb", "gpus_minimum_memory", "gpu_mem_mb"
    models = tuple(listed(resources.get("gpu_model")))
    memory = _first(resources, _megabytes, *memory_names)
    capability = _first(resources, _number, "gpus_minimum_capability", "gpu_capability")
    count = _first(resources, _count, "request_gpus", "gpus", "gpu")
    if count is None:
        count = int(bool(models or memory or capability))
    return GpuRequest(count, models, memory, capability) if count else GpuRequest()


def _without_expressions(resources: Resources, commands: dict[str, str]) -> Resources:
    """A request may be a ClassAd expression, which HTCondor gets as it is."""
    sizes = dict(resources)
    for name, explicit in (("request_memory", "mem"), ("request_disk", "disk")):
        is_expression = re.search(r"[()*+?]|^[A-Za-z]", str(sizes.get(name, "")))
        if is_expression and f"htcondor_request_{explicit}_mb" not in sizes:
            commands[name] = str(sizes.pop(name))
    return sizes


def _prefixed(resources: Resources) -> tuple[dict[str, object], dict[str, str]]:
    attributes, commands = {}, {}
    for name, value in resources.items():
        command = name.removeprefix("htcondor_submit_").replace("__", ".")
        if name.startswith("classad_"):
            attributes[name.removeprefix("classad_")] = value
        elif name.startswith("htcondor_submit_") and command.upper().startswith("MY."):
            attributes[command[3:]] = value
        elif name.startswith("htcondor_submit_") and command not in resources:
            commands[command] = str(value)
    return attributes, commands


def _first(resources: Resources, read: Callable[[object], T], *names: str) -> T | None:
    for name in names:
        if name in resources:
            try:
                return read(resources[name])
            except ValueError as error:
                raise TaskError(f"The resource `{name}`: {error}.") from None
    return None


def _count(value: object) -> int:
    if not re.fullmatch(r"\d{1,9}", str(int(value) if isinstance(value, bool) else value).strip()):
        raise ValueError(f"{value!r} is no count. Write a whole number, such as 1")
    return int(value) if isinstance(value, int) else int(str(value))


def _switch(value: object) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ValueError(f"{value!r} is neither True nor False. Write one of these")
    return str(value).lower() in ("true", "1")


def _number(value: object) -> float:
    if not re.fullmatch(r"\d{1,3}(\.\d+)?", str(value).strip()):
        raise ValueError(f'{value!r} is no version. Write it in quotes, such as "8.0"')
    return float(str(value))


def _megabytes(value: object) -> int:
    return units.megabytes(str(value))


def _minutes(value: object) -> int:
    return units.seconds(str(value), "m")


def _cuda_version(value: object) -> int:
    """As cards advertise it: 12.4 is 12040."""
    major, _, minor = str(value).partition(".")
    return (
        _count(major) if _count(major) >= 1000 else _count(major) * 1000 + _count(minor or 0) * 10
    )
