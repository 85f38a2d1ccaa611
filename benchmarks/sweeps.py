"""What a sweep and the commands on it cost, and a call with large values."""

import os
import subprocess
import sys
from functools import partial

from bench import Bench, show
from costs import PRINT_PEAK, Cost, cost_of

from support.cli import condorctl
from support.workflow import Project

ROW = "sleep 1; echo '{\"loss\": 0.5}' >metrics.json\n"
CALL = f"""
    import os, sys
    from condorctl_core import CondorExecutor
    argument, result = map(int, sys.argv[1:])
    with CondorExecutor() as executor:
        future = executor.submit(lambda _, size: os.urandom(size), os.urandom(argument), result)
        assert len(future.result()) == result
    {PRINT_PEAK}
    """
_LARGE_MB = 200
_LONGEST_SECONDS = 3600


def _figure(cost: Cost) -> str:
    return (
        f"{cost.seconds:.1f} s; CPU: laptop {cost.laptop_cpu:.1f} s, "
        f"access point {cost.access_point_cpu:.1f} s, nodes {cost.node_cpu:.1f} s; "
        f"{cost.bytes_up / 1024:,.0f} KB up, {cost.bytes_down / 1024:,.0f} KB down"
    )


def _time_commands(bench: Bench, case: str, rows: int, options: list[str], *later: str) -> None:
    project = bench.project()
    project.write(files={"row.sh": ROW})
    submit = ["submit", "row.sh", "--count", str(rows), *options, "--", "{index}"]
    for words in submit, *map(str.split, later):
        cost = cost_of(bench, project, partial(_type, project, words))
        show(f"{rows:,} {case}: `{words[0]}`", _figure(cost))


def _type(project: Project, words: list[str]) -> None:
    variables = {"CONDORCTL_CONFIG": project.config_file}
    done = condorctl(
        *words, cwd=project.folder, env=variables, timeout=_LONGEST_SECONDS, check=False
    )
    # With 2, `status` says that jobs still wait.
    assert done.returncode in (0, 2), done.stdout + done.stderr


def _sweep(bench: Bench, rows: int) -> None:
    """The first `status` waits for the jobs, so it has their cost."""
    _time_commands(
        bench, "one-second rows", rows, [], "status", "queue", "status", "pull", "report"
    )


def small_sweeps(bench: Bench) -> None:
    for rows in 10, 100:
        _sweep(bench, rows)


def medium_sweep(bench: Bench) -> None:
    _sweep(bench, 1000)


def large_sweep(bench: Bench) -> None:
    _sweep(bench, 5000)


def waiting_sweep(bench: Bench) -> None:
    never = ["--requirements", "HasUnicorn =?= true"]
    later = "queue", "status --pull-retries 0", "report", "rm row"
    _time_commands(bench, "rows that wait", 5000, never, *later)


def large_values(bench: Bench) -> None:
    project = bench.project()
    project.write(files={"main.py": CALL})
    peaks = []

    def call(*sizes: int) -> None:
        variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
        command = [sys.executable, "main.py", *map(str, sizes)]
        peaks.append(int(subprocess.check_output(command, cwd=project.folder, env=variables)))

    # This builds the software.
    call(0, 0)
    large = _LARGE_MB << 20
    for case, sizes in (
        ("small values", (0, 0)),
        (f"an argument of {_LARGE_MB} MB", (large, 0)),
        (f"a result of {_LARGE_MB} MB", (0, large)),
    ):
        cost = cost_of(bench, project, partial(call, *sizes))
        show(f"a call with {case}", f"{_figure(cost)}; {peaks[-1]} MB of memory")
