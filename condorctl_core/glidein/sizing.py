"""Which pilots idle jobs need. Pure: jobs and the room of earlier pilots in, glideins out."""

import math
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from condorctl_core.errors import TaskError
from condorctl_core.glidein.specification import (
    DEFAULT_MB_PER_CPU,
    SANDBOX_MB,
    SHARED,
    UNLIMITED,
    Glidein,
    Size,
)
from condorctl_core.text import counted

# The margin of a small pilot would not hold HTCondor's daemons.
_DAEMONS_MB = 256
_OPTIONS = {
    "gpus": "--gpus",
    "cpus": "--cpus",
    "memory_mb": "--memory",
    "disk_mb": "--disk",
    "seconds": "--walltime",
}


class PilotPlan(NamedTuple):
    glideins: list[Glidein]
    remarks: list[str]


def plan(
    jobs: Counter[Size], rooms: Sequence[Size], options: Glidein, most_gpus: int | None
) -> PilotPlan:
    """`rooms` has an entry for each pilot that is alive, oldest first. The count and the amounts
    in `options` are upper limits.

    Old and new pilots are filled in the same way and order, so a second call adds nothing.
    """
    largest = _largest_pilot(options, most_gpus)
    waiting = Counter(dict(sorted(jobs.items(), reverse=True)))
    for room in rooms:
        _fill(room, waiting)
    remarks = []
    if served := jobs.total() - waiting.total():
        remarks.append(f"The pilots that already wait or run have room for {served:,} of them.")
    remarks += _drop_too_large(waiting, largest, options)

    allowed = max(0, options.count - len(rooms))
    wanted = _pilots_for(waiting.copy(), options, largest, allowed) if allowed else []
    glideins = _within(allowed, wanted)
    for glidein in glideins:
        for _ in range(glidein.count):
            _fill(glidein.offer, waiting)
    if waiting:
        remarks.append(
            f"{counted(waiting.total(), 'job')} must wait for a turn, since --count allows "
            f"{counted(options.count, 'pilot')} at a time."
        )
    return PilotPlan(glideins, remarks)


def _largest_pilot(options: Glidein, most_gpus: int | None) -> Size:
    if options.whole_node:
        if not (options.cpus and options.granted_memory):
            raise TaskError(
                "--from-queue cannot know what a whole node has. Give --cpus and --memory too."
            )
        return options.offer
    return Size(
        UNLIMITED if most_gpus is None else most_gpus,
        options.cpus or UNLIMITED,
        options.without_margin(_most_memory(options)),
        options.disk or UNLIMITED,
        options.offer.seconds,
    )


def _most_memory(options: Glidein) -> int:
    by_cpus = options.cpus and options.memory_per_cpu and options.cpus * options.memory_per_cpu
    return min(options.memory or UNLIMITED, by_cpus or UNLIMITED)


def _drop_too_large(waiting: Counter[Size], largest: Size, options: Glidein) -> list[str]:
    """Gives a remark for each option that is too low."""
    dropped: Counter[str] = Counter()
    for job in list(waiting):
        if lacking := [name for name in _OPTIONS if getattr(job, name) > getattr(largest, name)]:
            option = _OPTIONS[lacking[0]]
            if option == "--memory" and options.memory_per_cpu and options.cpus:
                option = "--cpus and --memory" if options.memory else "--cpus"
            dropped[option] += waiting.pop(job)
    return [
        f"No pilot is made for {counted(count, 'job')} that would need more {option}."
        for option, count in dropped.items()
    ]


def _pilots_for(
    waiting: Counter[Size], options: Glidein, largest: Size, allowed: int
) -> list[Glidein]:
    """A glidein for each kind of job, largest first. Smaller jobs take the room that is left."""
    glideins = []
    while waiting:
        first = next(iter(waiting))
        alike = [job for job in waiting if _kind(job) == _kind(first)]
        each = replace(first, disk_mb=max(job.disk_mb for job in alike))
        total, most = sum(waiting[job] for job in alike), _jobs_per_pilot(each, options, largest)
        # Nine jobs get two pilots for five, rather than two for eight.
        evenly = math.ceil(total / min(allowed, math.ceil(total / most)))
        glidein = _sized(options, each, min(most, evenly))
        count = 0
        while count < allowed and any(job in waiting for job in alike):
            _fill(glidein.offer, waiting)
            count += 1
        for job in alike:
            waiting.pop(job, None)
        glideins.append(replace(glidein, count=count))
    return glideins


def _kind(job: Size) -> tuple[int, int, int]:
    """Jobs of one kind differ in memory by less than a factor of two."""
    return job.gpus, job.cpus, (job.memory_mb - 1).bit_length()


def _jobs_per_pilot(job: Size, options: Glidein, largest: Size) -> int:
    """Jobs share a pilot only as far as the options say that the cluster has such nodes."""
    cpus = options.cpus or 1
    memory = options.memory or cpus * (options.memory_per_cpu or DEFAULT_MB_PER_CPU)
    shared = replace(
        largest, gpus=options.gpus, cpus=cpus, memory_mb=min(memory, largest.memory_mb)
    )
    return max(1, _times(job, shared))


def _sized(options: Glidein, job: Size, jobs: int) -> Glidein:
    glidein = replace(options, id=secrets.token_hex(4), meant_for=job, gpus=job.gpus * jobs)
    if options.whole_node:
        return replace(glidein, gpus=options.gpus if job.gpus else 0)
    memory = job.memory_mb * jobs
    memory = max(options.with_margin(memory), memory + _DAEMONS_MB)
    # Other batch systems are asked for no disk: many do not know how much their nodes have.
    disk = max(SANDBOX_MB, job.disk_mb * jobs) if options.system.has_schedd else None
    return replace(
        glidein,
        cpus=job.cpus * jobs,
        memory=min(memory, _most_memory(options)),
        disk=options.disk or disk,
    )


def _within(allowed: int, glideins: list[Glidein]) -> list[Glidein]:
    """The glideins get their pilots in turn, so that no kind of job is left without."""
    turns = sorted(
        (turn, place) for place, glidein in enumerate(glideins) for turn in range(glidein.count)
    )
    counts = Counter(place for _, place in turns[:allowed])
    return [replace(glideins[place], count=count) for place, count in counts.items()]


def _fill(room: Size, waiting: Counter[Size]) -> None:
    """Take the jobs that fit out of `waiting`. A pilot with GPUs is kept for jobs that use one."""
    has_gpus = room.gpus > 0
    for job in list(waiting):
        if not room.cpus or (has_gpus and not job.gpus):
            break
        if taken := min(waiting[job], _times(job, room)):
            room = room.without(job, taken)
            waiting[job] -= taken
            if not waiting[job]:
                del waiting[job]


def _times(job: Size, room: Size) -> int:
    """How many such jobs fit."""
    if job.seconds > room.seconds:
        return 0
    needs = ((getattr(room, name), getattr(job, name)) for name in SHARED)
    return int(min(has // need for has, need in needs if need))
