"""Whole workflows, which must not have become slower since the last release."""

import statistics
from collections.abc import Callable

import scheduling
from bench import Bench, shell, show
from costs import Cost, cost_of

from support.workflow import Project

_MOST_SLOWDOWN = 1.1
_ROUNDS = 3


def _compare(
    bench: Bench, case: str, measure: Callable[[bool], Cost], rounds: int, has_target: bool = True
) -> None:
    """`measure` is told whether to take the release. The two take turns."""
    if not bench.with_release:
        return
    ours, theirs = zip(*((measure(False), measure(True)) for _ in range(rounds)), strict=True)
    now, then = (statistics.median(cost.seconds for cost in costs) for costs in (ours, theirs))
    cpu, old_cpu = (statistics.median(cost.cpu for cost in costs) for costs in (ours, theirs))
    figure = (
        f"{now / then:.2f} x the release's time ({now:.1f} s, {then:.1f} s); "
        f"{cpu / old_cpu:.2f} x its CPU in all ({cpu:.1f} s, {old_cpu:.1f} s)"
    )
    target = f"time at most {_MOST_SLOWDOWN}" if has_target else ""
    show(case, figure, target, now <= _MOST_SLOWDOWN * then)


def _run(bench: Bench, project: Project, snakefile: str) -> Cost:
    project.write(snakefile)
    return cost_of(bench, project, lambda: project.run("--jobs", 200))


def release_fan(bench: Bench) -> None:
    def measure(is_released: bool) -> Cost:
        return _run(bench, bench.project(is_released), scheduling.fan_of(200))

    _compare(bench, "200 one-line jobs", measure, _ROUNDS)


def release_unpacked_fan(bench: Bench) -> None:
    def measure(is_released: bool) -> Cost:
        return _run(bench, bench.project(is_released, scouts=False), scheduling.fan_of(200))

    _compare(bench, "200 one-line jobs, `scouts: false`", measure, rounds=1, has_target=False)


def release_chain(bench: Bench) -> None:
    def measure(is_released: bool) -> Cost:
        return _run(bench, bench.project(is_released), scheduling.CHAIN)

    _compare(bench, "a chain of 10", measure, _ROUNDS)


def release_large_file(bench: Bench) -> None:
    def measure(is_released: bool) -> Cost:
        # The slow link would hide what the node does.
        project = bench.project(is_released, is_far=False)
        shell(f"head -c 1G /dev/urandom >{project / 'in'} && sync")
        rule = 'rule a:\n input: "in"\n output: "out"\n shell: "echo | cat in - >out"'
        cost = _run(bench, project, rule)
        shell(f"rm -r {project.top} {project.workdir}")
        return cost

    _compare(bench, "1 GB through a node, with no delay on the link", measure, rounds=2)
