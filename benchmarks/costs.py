"""What a workflow costs the laptop, the access point and the nodes."""

import json
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from bench import Bench, seconds

from support.workflow import Project

# The last line of a script, in MB. The peak that getrusage gives starts at the benchmark's own.
PRINT_PEAK = 'print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)'


class Cost(NamedTuple):
    """The link joins the laptop and the access point. The CPU seconds include HTCondor's."""

    seconds: float
    laptop_cpu: float
    access_point_cpu: float
    node_cpu: float
    bytes_up: int
    bytes_down: int
    node_bytes: int

    @property
    def cpu(self) -> float:
        return self.laptop_cpu + self.access_point_cpu + self.node_cpu


def cost_of(bench: Bench, project: Project, action: Callable[[], object]) -> Cost:
    folder, proxy = bench.pool.folder, bench.proxy
    nodes = [file.parent for file in folder.glob("*/info.json") if file.parent.name != "ap"]

    def counters() -> list[float]:
        hosts = _host_cpu(folder / "ap"), sum(map(_host_cpu, nodes))
        return [children_cpu(), *hosts, proxy.bytes_up, proxy.bytes_down]

    moved_before, before = _node_bytes(project), counters()
    elapsed = seconds(action)
    laptop, access_point, on_nodes, up, down = (
        end - start for start, end in zip(before, counters(), strict=True)
    )
    moved = _node_bytes(project) - moved_before
    return Cost(elapsed, laptop, access_point, on_nodes, int(up), int(down), moved)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _host_cpu(host: Path) -> float:
    """Each process counts with those that it has seen end."""
    first = psutil.Process(json.loads((host / "info.json").read_text())["child-pid"])
    total = 0.0
    for process in first, *first.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _node_bytes(project: Project) -> int:
    return int(sum(ad.get("BytesRecvd", 0) + ad.get("BytesSent", 0) for ad in project.ads()))
