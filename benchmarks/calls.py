"""Calls of functions, beside dask-jobqueue in its best case: on the access point and the nodes.

Both get four jobs. The times include Python's start, the wait for nodes and the end.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from bench import Bench, seconds, show
from costs import PRINT_PEAK

from support import conda_tools

FUNCTIONS = """
def trivial(x):
    return x + 1
def with_pandas(x):
    import pandas
    return int(pandas.Series([x, 1]).sum())
"""
OURS = """
from condorctl_core import CondorExecutor
with CondorExecutor(max_workers=4) as executor:
    assert sum(executor.map({function}, range({count}))) == sum(range({count} + 1))
"""
DASK = """
from dask_jobqueue import HTCondorCluster
from distributed import Client
with HTCondorCluster(
    cores=1, memory="2GB", disk="2GB", nanny=False,
    scheduler_options={{"host": "127.0.0.1", "dashboard_address": None, "dashboard": False}},
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
) as cluster, Client(cluster) as client:
    cluster.scale(jobs=4)
    assert sum(client.gather(client.map({function}, range({count})))) == sum(range({count} + 1))
"""


def install_dask() -> Path:
    prefix: Path = conda_tools.install("dask", ["python=3.11"], conda_tools.FOR_JOBS)
    command = "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", prefix
    subprocess.run([*command, "dask-jobqueue", "pandas"], check=True)
    return prefix


def ours(bench: Bench, function: str, count: int) -> tuple[float, int]:
    """The seconds and the MB of the laptop. Its software is built, and in the store."""
    project, printed = bench.project(), []
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}

    def run(calls: int) -> float:
        script = FUNCTIONS + OURS.format(function=function, count=calls) + PRINT_PEAK
        project.write(files={"main.py": script})
        bench.await_idle()
        command = sys.executable, "main.py"
        return seconds(
            lambda: printed.append(
                subprocess.check_output(command, cwd=project.folder, env=variables)
            )
        )

    run(1)
    return run(count), int(printed[-1])


def beside_dask(bench: Bench, case: str, function: str, count: int, target: float) -> None:
    taken, _ = ours(bench, function, count)
    if not bench.with_peer:
        show(case, f"{taken:.1f} s")
        return
    script = shlex.quote(FUNCTIONS + DASK.format(function=function, count=count))
    dask = bench.on_access_point(f"timeout 300 {install_dask()}/bin/python -c {script}")
    figure = f"{taken / dask:.2f}x dask-jobqueue ({taken:.1f} s, {dask:.1f} s)"
    show(case, figure, f"{target}x", taken <= target * dask)


def trivial_calls(bench: Bench) -> None:
    beside_dask(bench, "1,000 trivial calls", "trivial", 1000, 2)


def pandas_calls(bench: Bench) -> None:
    beside_dask(bench, "200 calls that import pandas", "with_pandas", 200, 3)


def many_calls(bench: Bench) -> None:
    beside_dask(bench, "20,000 trivial calls", "trivial", 20_000, 0.7)


def most_calls(bench: Bench) -> None:
    fifth, _ = ours(bench, "trivial", 20_000)
    taken, memory = ours(bench, "trivial", 100_000)
    figure = f"{memory} MB, {taken:.0f} s, {taken / fifth:.1f}x the time of 20,000"
    show("100,000 calls", figure, "500 MB, 5.5x", memory < 500 and taken <= 5.5 * fifth)


BESIDE_DASK = trivial_calls, pandas_calls, many_calls
