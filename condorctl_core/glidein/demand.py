"""What `--from-queue` asks the pool: which jobs are idle, and what room our pilots have left."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce

from condorctl_core.condor.classad import all_of
from condorctl_core.condor.schedd import Schedd, read_defaults
from condorctl_core.condor.submit import IN_PACK_ATTRIBUTE
from condorctl_core.errors import RemoteError
from condorctl_core.glidein.daemons import is_owned_by
from condorctl_core.glidein.pilots import Pilot
from condorctl_core.glidein.specification import MEMORY_STEP_MB, Size
from condorctl_core.glidein.systems import PILOT_ATTRIBUTE, PilotState
from condorctl_core.remote.access_point import AccessPoint, words
from condorctl_core.text import printable

# Vanilla, which includes containers, and Java. The others never run on a pilot.
_WAITS_FOR_A_NODE = (
    f"JobStatus == 1 && member(JobUniverse, {{5, 10}}) && {PILOT_ATTRIBUTE} =?= undefined "
    f"&& {IN_PACK_ATTRIBUTE} =!= true"
)
# In the order of a Size. A request that depends on the node is undefined here.
_OF_A_JOB = (
    *("RequestGPUs ?: 0", "RequestCpus ?: 1", "RequestMemory ?: 1"),
    *("(RequestDisk ?: 0) / 1024.0", "AllowedExecuteDuration ?: 0"),
)
_OF_A_SLOT = (
    *("TotalSlotGPUs ?: 0", "TotalSlotCpus", "TotalSlotMemory", "TotalSlotDisk / 1024"),
    "CondorsshPilotLeaves - time()",
)
# A job is still idle when its slot is carved out, and runs by the time that the slot is busy.
_IS_WHOLE_OR_BUSY = (
    'CondorsshPilot =!= undefined && (PartitionableSlot =?= true || Activity != "Idle")'
)
# Nearly every job has a disk request of its own, and planning takes time for each size.
_DISK_STEP_MB = 256
_NO_ROOM = Size(cpus=0)


def read_idle_jobs(pool: AccessPoint, owner: str | None) -> Counter[Size]:
    """Those of the `owner`, or else of the login."""
    schedd = Schedd(pool, pool.config.schedd or read_defaults(pool).schedd)
    constraint = all_of([_WAITS_FOR_A_NODE, is_owned_by(owner) if owner else "true"])
    whose = "-allusers" if owner else '"$(id -un)"'
    question = words("-constraint", constraint, "-af", *map(_whole_number, _OF_A_JOB))
    answer = schedd.run(f"{schedd.command('condor_q')} {whose} {question}")
    jobs: Counter[Size] = Counter()
    for line in printable(answer).splitlines():
        gpus, cpus, memory, disk, seconds = _numbers(line, "condor_q")
        memory, disk = _in_steps(memory, MEMORY_STEP_MB), _in_steps(disk, _DISK_STEP_MB)
        jobs[Size(gpus, max(1, cpus), memory, disk, seconds)] += 1
    return jobs


def read_rooms(pool: AccessPoint, pilots: Iterable[Pilot], collector: str) -> list[Size]:
    """Ask this before the jobs. One that starts in between would else be idle and take up room."""
    in_pool = [pilot for pilot in pilots if pilot.record.collector == collector]
    wholes: dict[str, Size] = {}
    busy: dict[str, list[Size]] = {}
    if any(pilot.state == PilotState.RUNNING for pilot in in_pool):
        columns = "CondorsshPilot", "SlotType", *map(_whole_number, _OF_A_SLOT)
        answer = pool.call(
            words("condor_status", "-constraint", _IS_WHOLE_OR_BUSY, "-af", *columns)
        )
        for line in printable(answer).splitlines():
            name, _, rest = line.partition(" ")
            kind, _, amounts = rest.partition(" ")
            slot = Size(*_numbers(amounts, "condor_status"))
            if kind == "Partitionable":
                wholes[name] = slot
            else:
                busy.setdefault(name, []).append(slot)
    free = {name: room_left(whole, busy.get(name, [])) for name, whole in wholes.items()}
    return rooms_of(in_pool, free)


def room_left(whole: Size, busy: Iterable[Size]) -> Size:
    room = reduce(Size.without, busy, whole)
    # A pilot that is meant for GPU jobs takes no others.
    return _NO_ROOM if whole.gpus and not room.gpus else room


def rooms_of(pilots: Iterable[Pilot], free: Mapping[str, Size]) -> list[Size]:
    """One for each pilot that is alive. `free` is what the pool says of those that it lists."""
    rooms = []
    for pilot in pilots:
        if pilot.state in (PilotState.ENDED, PilotState.LEAVING):
            continue
        is_coming = pilot.state != PilotState.HELD and (
            pilot.state == PilotState.WAITING
            or not pilot.message.startswith(("Joined", "Left", "Failed"))
        )
        rooms.append(free.get(pilot.id, pilot.record.offer if is_coming else _NO_ROOM))
    return rooms


def _in_steps(amount: int, step: int) -> int:
    return step * max(1, math.ceil(amount / step))


def _whole_number(expression: str) -> str:
    return f"isError(int({expression})) ? 0 : max({{0, ceiling({expression})}})"


def _numbers(line: str, tool: str) -> list[int]:
    if not re.fullmatch(r"\d+( \d+){4} *", line):
        raise RemoteError(
            f"`{tool} -af` answered {line[:200]!r} in place of numbers. If the site wraps that "
            "tool, put the real one first on the PATH with `setup_command`."
        )
    return list(map(int, line.split()))
