"""What each rule asked for and used, and what it should ask for."""

import enum
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import yaml

from condorctl_core.model.holds import Cause
from condorctl_core.model.policy import grown
from condorctl_core.report.history import Fate, History, PastJob, Phase, grouped
from condorctl_core.units import MB, format_bytes

RESOURCES = ("memory", "disk", "CPU", "GPU")

# A measurement is thin if the job was shorter. The runner samples often, and HTCondor seldom.
_RUNNER_SECONDS = 5
_CONDOR_SECONDS = 600
_HEADROOM = 1.25
_STEP_MB = {"memory": 128, "disk": 1024}
_SETTINGS = {"memory": "mem_mb", "disk": "disk_mb"}
_SHORTAGES = {"memory": Cause.MEMORY.value, "disk": Cause.DISK.value}
# A request is far from its use at this ratio, if it also wastes this much.
_FAR = 4
_WASTE = {"memory": 1024, "disk": 4096, "CPU": 1.5, "GPU": 0.5}
_MANY_JOBS = 20
_SHORT_SECONDS = 30
_PACK_SECONDS = 300
_LARGEST_PACK = 50
# Packing should leave a rule this many jobs to run side by side.
_FEWEST_PACKS = 4


class Fit(enum.Enum):
    GOOD = "good"
    UNSURE = "unsure"
    TOO_LARGE = "too-large"
    TOO_SMALL = "too-small"
    # It was too small, and a retry with more succeeded.
    GROWN = "grown"


@dataclass(frozen=True)
class Measurement:
    """One job's use of one resource, in MB or in devices that were kept busy."""

    asked: float
    used: float | None
    is_solid: bool
    ran_out: bool = False
    # Whether it succeeded, or a later try did.
    ended_well: bool = False


@dataclass(frozen=True)
class Need:
    """A rule's largest request and use. `better` is an amount to ask for, in MB.

    `too_little` is the smallest request that a job has outgrown, and `note` explains the fit.
    `doubt` says why it is unsure.
    """

    asked: float
    used: float | None
    fit: Fit
    note: str = ""
    better: int | None = None
    complaint: str = ""
    too_little: float = 0
    doubt: str = ""


@dataclass
class Rule:
    name: str
    needs: dict[str, Need] = field(default_factory=dict)
    pack: int | None = None

    @property
    def settings(self) -> dict[str, int]:
        sizes = {_SETTINGS[name]: need.better for name, need in self.needs.items() if need.better}
        return sizes | ({"pack": self.pack} if self.pack else {})


def rules_of(history: History) -> list[Rule]:
    rules = []
    for name, jobs in grouped(history.jobs, lambda job: job.rule).items():
        readings: dict[str, list[Measurement]] = {}
        for job in jobs:
            fates = (job.last_tries.get(task.position) or job.fate(task) for task in job.job.tasks)
            ended_well = all(fate is Fate.SUCCEEDED for fate in fates)
            for resource, reading in _readings(job):
                if reading.asked:
                    judged = replace(reading, ended_well=ended_well)
                    readings.setdefault(resource, []).append(judged)
        needs = {resource: _need(resource, taken) for resource, taken in readings.items()}
        rules.append(Rule(name, needs, _pack(jobs)))
    return rules


def set_resources(rules: list[Rule]) -> str:
    """A block for a Snakemake profile, or nothing. Other names are those of groups."""
    block = {rule.name: rule.settings for rule in rules if rule.name.isidentifier()}
    block = {name: settings for name, settings in block.items() if settings}
    return yaml.dump({"set-resources": block}, sort_keys=False, allow_unicode=True) if block else ""


def amount(resource: str, value: float) -> str:
    return format_bytes(_rounded(value) * MB) if resource in _SETTINGS else f"{round(value, 2):g}"


def _rounded(megabytes: float) -> float:
    return round(megabytes) if megabytes >= 1 else round(megabytes * 1024) / 1024


def _readings(past: PastJob) -> Iterator[tuple[str, Measurement]]:
    job, ran = past.job, past.seconds(Phase.RUNNING)
    granted, tasks = job.record.granted, job.tasks
    usage = {name.lower(): value for name, value in job.progress.usage.items()}
    holds = {task.hold for task in tasks}
    # A job that failed may have stopped before it needed much.
    is_whole = all(past.fate(task) is Fate.SUCCEEDED for task in job.tasks)
    is_long = is_whole and ran >= _CONDOR_SECONDS
    # The commands of a group may run side by side, and the runner measures each alone.
    is_single = all(task.commands == 1 for task in tasks)
    lengths = [task.command_seconds for task in tasks]
    is_timed = is_whole and is_single and max(lengths) >= _RUNNER_SECONDS

    sampled = max(task.memory_mb for task in tasks)
    ran_out = _SHORTAGES["memory"] in holds
    # For a job that it never looked at, HTCondor gives the size of the executable.
    polled = usage.get("memory", 0) if ran >= _RUNNER_SECONDS or ran_out else 0
    memory = max(sampled, polled) or None
    is_solid = bool((sampled and is_timed) or (polled and is_long))
    yield "memory", Measurement(granted.get("memory", 0), memory, is_solid, ran_out)

    disk = usage.get("disk", 0) / 1024 or None
    is_solid = is_long and len(tasks) == 1
    yield "disk", Measurement(granted.get("disk", 0), disk, is_solid, _SHORTAGES["disk"] in holds)

    cores = None
    if is_single and sum(lengths) >= 1:
        cores = sum(task.cpu_seconds or 0 for task in tasks) / sum(lengths)
    elif "cpuseconds" in usage and ran >= _RUNNER_SECONDS:
        cores = usage["cpuseconds"] / ran
    yield "CPU", Measurement(job.record.cpus, cores, is_timed or is_long)
    yield "GPU", Measurement(job.record.gpus, usage.get("gpus"), is_long)


def _need(resource: str, readings: list[Measurement]) -> Need:
    asked = max(reading.asked for reading in readings)
    used = max((reading.used for reading in readings if reading.used is not None), default=None)
    is_solid = any(reading.is_solid and reading.used is not None for reading in readings)
    peak, step = used or 0, _STEP_MB.get(resource)
    better = math.ceil(_HEADROOM * peak / step) * step if step else None

    if shortages := [reading for reading in readings if reading.ran_out]:
        better = max(better or 0, *(grown(one.asked, one.used or 0) for one in shortages))
        first, last = min(one.asked for one in shortages), max(one.asked for one in shortages)
        complaint = f"ran out of {resource} at {amount(resource, last)}"
        note, fit = f"first asked for {amount(resource, first)} and ran out", Fit.TOO_SMALL
        if all(one.ended_well for one in shortages):
            note, fit = f"{note}; the retry succeeded", Fit.GROWN
        return Need(asked, used, fit, note, better, complaint, first)
    # Even a thin measurement proves that a request was exceeded.
    exceeded = [reading for reading in readings if (reading.used or 0) > reading.asked]
    if step and exceeded:
        worst = max(exceeded, key=lambda reading: reading.used or 0)
        complaint = _contrast(resource, worst.asked, worst.used or 0)
        note = f"used more than the {amount(resource, worst.asked)} that it asked for"
        return Need(asked, used, Fit.TOO_SMALL, note, better, complaint, worst.asked)
    is_far = asked >= _FAR * peak and asked - peak >= _WASTE[resource]
    if not is_solid:
        ended_well = any(reading.ended_well for reading in readings)
        note = "too short to judge" if ended_well else "not judged, since no job succeeded"
        return Need(
            asked, used, Fit.UNSURE, note if is_far and used is not None else "", doubt=note
        )
    if is_far:
        complaint = _contrast(resource, asked, peak)
        return Need(asked, used, Fit.TOO_LARGE, "far more than it needs", better, complaint)
    return Need(asked, used, Fit.GOOD, better=better)


def _contrast(resource: str, asked: float, used: float) -> str:
    unit = resource if asked == 1 else f"{resource}s"
    if resource in _SETTINGS:
        unit = f"of {resource}"
    return f"asked for {amount(resource, asked)} {unit} and used {amount(resource, used)}"


def _pack(jobs: list[PastJob]) -> int | None:
    if any(len(past.job.tasks) > 1 or past.job.record.checkpoints for past in jobs):
        return None
    tasks = [past.job.tasks[0] for past in jobs if past.fate(past.job.tasks[0]) is Fate.SUCCEEDED]
    lengths = [task.command_seconds for task in tasks if task.commands]
    if len(lengths) < _MANY_JOBS or (mean := statistics.fmean(lengths)) >= _SHORT_SECONDS:
        return None
    return min(_LARGEST_PACK, len(lengths) // _FEWEST_PACKS, int(_PACK_SECONDS / max(mean, 1)))
