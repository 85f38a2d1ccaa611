"""What the resources of Snakemake's Slurm plugin ask of one machine."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from condorctl_core import units
from condorctl_core.errors import TaskError

# Options of sbatch, by the field of `Wishes` that they set.
_OPTIONS = {
    "--gres": "gres",
    "--gpus": "gpus",
    "-G": "gpus",
    "--gpus-per-node": "gpus",
    "--gpus-per-task": "gpus_per_task",
    "--cpus-per-task": "cpus_per_task",
    "-c": "cpus_per_task",
    "--cpus-per-gpu": "cpus_per_gpu",
    "--ntasks": "tasks",
    "-n": "tasks",
    "--ntasks-per-node": "tasks_per_node",
    "--ntasks-per-gpu": "tasks_per_gpu",
    "--nodes": "nodes",
    "-N": "nodes",
    "--mem": "mem_mb",
    "--mem-per-cpu": "mem_mb_per_cpu",
    "--mem-per-gpu": "mem_mb_per_gpu",
    "--tmp": "disk_mb",
    "--time": "minutes",
    "-t": "minutes",
}
_OPTION = re.compile(r"(--[\w-]+|-[A-Za-z])=?(.*)", re.DOTALL)
_RESOURCES = ("gres", "cpus_per_task", "cpus_per_gpu", "mem_mb_per_cpu")
# A workflow that was not written for Slurm may mean something else by these.
_COMMON_WORDS = ("tasks", "tasks_per_node", "tasks_per_gpu", "nodes")
_WITHOUT_COUNTERPART = ("constraint", "qos", "cluster", "clusters", "gpu_manufacturer")
_GRES = re.compile(r"(?:gres[:/])?(\w+)(?::(?!\d+[KMGTP]?$)(\w[\w.+-]*))?(?::(\d{1,9}[KMGTP]?))?")
_SHARES_OF_A_GPU = ("mps", "shard")
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d\d?))?(?::(\d\d?))?")


@dataclass(frozen=True)
class Gres:
    """One entry of a list of generic resources, such as `gpu:a100:2`."""

    text: str
    gpus: int | None = None
    model: str | None = None


@dataclass
class Wishes:
    """Zero stands for what was not asked for. `ignored` is what has no counterpart."""

    gres: tuple[Gres, ...] = ()
    gpus: tuple[Gres, ...] = ()
    gpus_per_task: tuple[Gres, ...] = ()
    cpus_per_task: int = 0
    cpus_per_gpu: int = 0
    tasks: int = 0
    tasks_per_node: int = 0
    tasks_per_gpu: int = 0
    nodes: int = 0
    mem_mb: int = 0
    mem_mb_per_cpu: int = 0
    mem_mb_per_gpu: int = 0
    disk_mb: int = 0
    minutes: int = 0
    is_mpi: bool = False
    ignored: list[str] = field(default_factory=list)

    def gpu_count(self) -> int:
        count = sum(card.gpus or 0 for card in self._cards())
        return count * self._tasks_per_machine() if self.gpus_per_task else count

    def gpu_models(self) -> tuple[str, ...]:
        """HTCondor has one condition for all of a job's cards, so each may be any of these."""
        models = [card.model for card in self._cards() if card.gpus]
        return tuple(dict.fromkeys(filter(None, models))) if all(models) else ()

    def cpus(self, threads: int, gpus: int) -> int:
        """Never fewer than `threads`, since the command uses that many."""
        if gpus and self.cpus_per_gpu and not self.cpus_per_task:
            return max(threads, self.cpus_per_gpu * gpus)
        tasks = self._tasks_per_machine()
        if gpus and self.tasks_per_gpu:
            tasks = self.tasks_per_gpu * gpus
        elif gpus and self.tasks and not (self.is_mpi or self.gpus_per_task):
            # The Slurm plugin hands this to --ntasks-per-gpu.
            tasks = self.tasks * gpus
        return max(threads, tasks * (self.cpus_per_task or threads))

    def memory_mb(self, cpus: int, gpus: int) -> int:
        return self.mem_mb or self.mem_mb_per_gpu * gpus or self.mem_mb_per_cpu * cpus

    def _cards(self) -> tuple[Gres, ...]:
        return self.gpus_per_task or self.gpus or self.gres

    def _tasks_per_machine(self) -> int:
        return self.tasks_per_node or math.ceil(self.tasks / (self.nodes or 1)) or 1


def read_wishes(resources: Mapping[str, object]) -> Wishes:
    wishes = Wishes(is_mpi=bool(resources.get("mpi")))
    for name, value in resources.items():
        # Profiles switch a default off with a pair of quotes.
        if name == "slurm_extra" or not str(value).strip("'\" "):
            continue
        if name in _RESOURCES or (name in _COMMON_WORDS and _is_number(value)):
            setattr(wishes, name, _read(name, str(value), f"The resource `{name}`"))
        elif name in (*_COMMON_WORDS, *_WITHOUT_COUNTERPART) or name.startswith("slurm_"):
            wishes.ignored.append(name)
    # They come last on sbatch's command line, and so they win.
    for option, value in _options(str(resources.get("slurm_extra", ""))):
        if name := _OPTIONS.get(option, ""):
            setattr(wishes, name, _read(name, value, f"`{option}` in the resource `slurm_extra`"))
        else:
            wishes.ignored.append(f"slurm_extra={option}")
    wishes.ignored += [f"gres={entry.text}" for entry in wishes.gres if entry.gpus is None]
    return wishes


def _options(text: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(text) if text else []
        # Profiles often put a second pair of quotes around the whole.
        if len(words) == 1 and text.strip()[0] in "'\"":
            words = shlex.split(words[0])
    except ValueError:
        raise TaskError(
            f"The resource `slurm_extra`: {text!r} has an open quote. Close it."
        ) from None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if match := _OPTION.fullmatch(word):
            yield match[1], match[2] or following


def _read(name: str, value: str, source: str) -> Any:
    readers: dict[str, Callable[[str], object]] = {
        "gres": _gres,
        "gpus": _gpus,
        "gpus_per_task": _gpus,
        "nodes": _fewest_nodes,
        "minutes": _minutes,
    }
    read = units.megabytes if "_mb" in name else readers.get(name, _count)
    try:
        return read(value.strip().strip("'\""))
    except ValueError as error:
        raise TaskError(f"{source}: {error}.") from None


def _is_number(value: object) -> bool:
    return re.fullmatch(r"-?\d{1,9}", str(value).strip()) is not None


def _count(text: str) -> int:
    """With a negative one, the Slurm plugin leaves the option out."""
    if not _is_number(text):
        raise ValueError(f"{text!r} is no count. Write a whole number, such as 1")
    return max(0, int(text))


def _fewest_nodes(text: str) -> int:
    return _count(re.sub(r"(?<=\d)-\d+$", "", text))


def _gres(text: str) -> tuple[Gres, ...]:
    if text.lower() in ("none", "0"):
        return ()
    entries = []
    for entry in map(str.strip, text.split(",")):
        match = _GRES.fullmatch(entry)
        name, model, count = match.groups() if match else ("", None, None)
        if not name or name.isdigit() or (name.lower() == "gpu" and not _is_number(count or 1)):
            raise ValueError(f"{text!r} is no generic resource. Write it like gpu:1 or gpu:a100:2")
        if name.lower() == "gpu":
            entries.append(Gres(entry, int(count or 1), model))
        else:
            entries.append(Gres(entry, 1 if name in _SHARES_OF_A_GPU else None))
    return tuple(entries)


def _gpus(text: str) -> tuple[Gres, ...]:
    entries = [entry.rpartition(":") for entry in text.split(",")]
    return tuple(Gres(text, _count(count), model or None) for model, _, count in entries)


def _minutes(text: str) -> int:
    if text.lower() in ("unlimited", "infinite"):
        return 0
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"{text!r} is no time. Write it like 90, 1:30:00 or 2-12")
    days, first, second, third = (int(part or 0) for part in match.groups())
    # The first number counts hours after days, or before minutes and seconds.
    if match[1] or match[4]:
        return (days * 24 + first) * 60 + second + math.ceil(third / 60)
    return first + math.ceil(second / 60)
