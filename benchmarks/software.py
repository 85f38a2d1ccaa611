"""What each kind of software costs: its size, its time on a node, and a second run."""

import json
import sys
from pathlib import Path

from bench import Bench, show
from overhead import whole_job

from support import laptops
from support.workflow import GATED, Project

MIB = 1 << 20
_UV = Path(sys.executable).with_name("uv")
_PANDAS = "python -c 'import pandas'"
_PIXI_PROJECT = """
    [workspace]
    channels = ["conda-forge"]
    platforms = ["linux-64"]
    [dependencies]
    jq = "*"
    """
# What a job may see of its sandbox goes into its output.
_UNPACKED = "du -sm $_CONDOR_SCRATCH_DIR/sw* | awk '{{sum += $1}} END {{print sum}}'"


def _activated(project: Project, *specs: str) -> dict[str, str]:
    prefix = laptops.create(project.top.with_name("env"), *specs)
    return laptops.activated(prefix)


def _uv_project(project: Project) -> dict[str, str]:
    project.write(files=laptops.python_project("train", "def main(): import numpy", ["numpy"]))
    laptops.call(_UV, "sync", f"--python={sys.executable}", cwd=project.folder)
    return laptops.on_path(_UV)


def _pixi_project(project: Project) -> dict[str, str]:
    project.write(files={"pixi.toml": _PIXI_PROJECT})
    return laptops.on_path(laptops.program("pixi"))


def _environment_file(project: Project) -> dict[str, str]:
    dependencies = [f"python={laptops.MINOR}", "pandas"]
    project.write(files={"env.yaml": json.dumps({"dependencies": dependencies})})
    return {}


# For each kind, its command and what makes it on the laptop.
KINDS = {
    "a virtual environment, Python alone": ("python -c 'import json'", lambda _: {}),
    "a virtual environment, pandas": (_PANDAS, lambda _: {}),
    "`uv run`, numpy": ("uv run train", _uv_project),
    "`pixi run`, jq": ("pixi run jq -n 1", _pixi_project),
    "a conda environment, pandas and matplotlib": (
        "python -c 'import pandas, matplotlib.pyplot'",
        lambda project: _activated(project, f"python={laptops.MINOR}", "pandas", "matplotlib"),
    ),
    "a conda environment, R": ("Rscript -e 1", lambda project: _activated(project, "r-base")),
    "an environment file, pandas": (_PANDAS, _environment_file),
}


def _write_rule(project: Project, command: str, resources: str) -> None:
    conda = " conda: 'env.yaml'\n" * (project / "env.yaml").exists()
    project.write(f"rule a:\n output: 'a'\n{conda} resources: {resources}\n shell: {command!r}")


def software(bench: Bench) -> None:
    for kind, (command, make) in KINDS.items():
        project = bench.project()
        env = make(project)
        _write_rule(project, f"{command} >/dev/null; {_UNPACKED} >{{output}}", "disk_mb=1")
        project.run("--sdm", "conda", env=env)
        sent, unpacked = project.ads()[0]["BytesRecvd"] / MIB, int((project / "a").read_text())

        before = bench.proxy.bytes_up
        output = project.run("--sdm", "conda", "--forceall", env=env)
        again, builds = bench.proxy.bytes_up - before, output.count(" for linux-64 nodes.")

        _write_rule(project, f"{command} >{{output}}", GATED)
        figure = (
            f"{sent:.0f} MiB sent, {unpacked} MiB unpacked, {whole_job(project, env).cpu:.2f} CPU "
            f"seconds; second run: {builds} builds, {again / 1024:.0f} KB up"
        )
        show(kind, figure, "no build or upload again", not builds and again < MIB / 2)
