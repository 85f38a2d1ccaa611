"""Ten times the work must cost at most twelve times as much, everywhere."""

import os
from collections.abc import Callable, Sequence

from bench import Bench, shell, show
from costs import Cost, cost_of

from support.dags import DETACH
from support.pool import wait_for
from support.workflow import GATED, Project

# Each step leaves an output, a log, and five files on its node. Later steps see all their names.
CHAIN = """
    rule all:
        input: "out/LENGTH.txt"
    rule step:
        input: lambda wildcards: [f"out/{int(wildcards.n) - 1}.txt"] if wildcards.n != "1" else []
        output: "out/{n}.txt"
        log: "logs/{n}.log"
        shell: "echo {wildcards.n} | tee {log} .left{wildcards.n}{{a..e}} >{output}"
    """
FOLDER = """
    rule count:
        input: "data"
        output: "count"
        shell: "find data -type f | wc -l >count"
    """
_CHAIN_LENGTH, _FILE_COUNT = 30, 5000
_MOST_GROWTH = 12
_LONGEST_SECONDS = 3600
_TITLES = {
    "laptop_cpu": "the laptop's CPU",
    "access_point_cpu": "the access point's CPU",
    "node_cpu": "the nodes' CPU",
    "bytes_up": "bytes up",
    "bytes_down": "bytes down",
    "node_bytes": "bytes to and from nodes",
}


def _compare(
    bench: Bench,
    case: str,
    size: int,
    measure: Callable[[Project, int], Cost],
    fields: Sequence[str] = tuple(_TITLES),
) -> None:
    ours, *theirs = (
        [measure(bench.warm_project(is_released), count) for count in (size, 10 * size)]
        for is_released in bench.versions
    )
    for field in fields:
        small, large = (getattr(cost, field) for cost in ours)
        figure = _growth(ours, field) + "".join(
            f"; the release {_growth(costs, field)}" for costs in theirs
        )
        title = f"{case}, {10 * size:,} against {size:,}: {_TITLES[field]}"
        show(title, figure, f"at most {_MOST_GROWTH}", large <= _MOST_GROWTH * small)


def _growth(costs: list[Cost], field: str) -> str:
    small, large = (getattr(cost, field) for cost in costs)
    if "bytes" in field:
        return f"{large / small:.1f} x ({large / 1024:,.0f} KB, {small / 1024:,.0f} KB)"
    return f"{large / small:.1f} x ({large:.1f} s, {small:.1f} s)"


def deep_chain(bench: Bench) -> None:
    def measure(project: Project, length: int) -> Cost:
        project.write(CHAIN.replace("LENGTH", str(length)))
        return cost_of(bench, project, lambda: project.run(timeout=_LONGEST_SECONDS))

    _compare(bench, "a chain", _CHAIN_LENGTH, measure)


def deep_handover(bench: Bench) -> None:
    """The part of `deep_dag` that takes seconds."""

    def measure(project: Project, length: int) -> Cost:
        chain = CHAIN.replace("shell:", f"resources: {GATED}\n        shell:")
        project.write(chain.replace("LENGTH", str(length)))
        cost = cost_of(bench, project, lambda: project.run(DETACH))
        project.pool.admin("condor_rm -all")
        return cost

    fields = "laptop_cpu", "access_point_cpu", "bytes_up"
    _compare(bench, "handing a chain to DAGMan", _CHAIN_LENGTH, measure, fields)


def deep_dag(bench: Bench) -> None:
    def detach_and_collect(project: Project) -> None:
        project.run(DETACH)
        [log] = wait_for(lambda: list(project.workdir.glob("runs/*/dag/*.dagman.out")))
        # Asking the queue would cost CPU.
        wait_for(lambda: "EXITING WITH STATUS" in log.read_text(), seconds=_LONGEST_SECONDS)
        project.run()

    def measure(project: Project, length: int) -> Cost:
        project.write(CHAIN.replace("LENGTH", str(length)))
        return cost_of(bench, project, lambda: detach_and_collect(project))

    _compare(bench, "a detached chain", _CHAIN_LENGTH, measure)


def large_folder(bench: Bench) -> None:
    def measure(project: Project, count: int) -> Cost:
        project.write(FOLDER)
        for number in range(count):
            (folder := project / f"data/{number // 500}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.txt").write_text(os.urandom(50).hex())
        cost = cost_of(bench, project, lambda: project.run(timeout=_LONGEST_SECONDS))
        assert int((project / "count").read_text()) == count
        shell(f"rm -r {project.top} {project.workdir}")
        return cost

    _compare(bench, "a folder of files", _FILE_COUNT, measure)
