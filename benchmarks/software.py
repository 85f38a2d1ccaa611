"""What each kind of software costs on a node, and what a small change to it costs."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench import Bench, show
from overhead import OnNode, whole_job

from support import laptops
from support.software import share_node_python
from support.workflow import GATED, Project

MIB = 1 << 20
_UV = Path(sys.executable).with_name("uv")
_PANDAS = "python -c 'import pandas'"
_PIXI_PROJECT = """
    [workspace]
    channels = ["conda-forge"]
    platforms = ["linux-64"]
    conda-pypi-map = {}
    [dependencies]
    jq = "*"
    """
_SMALL = "colorama"
_LIBRARIES = ("pandas", "scipy", "matplotlib", "requests", "pyyaml", "jinja2", "rich", "networkx")
_SCRIPTS = [
    *("numpy, yaml", "pandas", "pandas, requests", "pandas, matplotlib", "scipy, rich"),
    *("scipy, matplotlib, yaml", "requests, jinja2", "requests, rich, yaml"),
    *("networkx, matplotlib", "pandas, scipy, jinja2"),
]
# It sets up the laptop, and gives the variables of its shell.
_Make = Callable[[Project], dict[str, str]]
# The command for its Python, the shell's variables, and what adds the small package.
_Growing = tuple[str, dict[str, str], Callable[[], object]]
# What a job may see of its sandbox goes into its output.
_UNPACKED = "du -sm $_CONDOR_SCRATCH_DIR/sw* | awk '{{sum += $1}} END {{print sum}}'"


def _activated(project: Project, *specs: str) -> dict[str, str]:
    prefix = laptops.create(project.top.with_name("env"), *specs)
    # Those that it leaves alone differ for the release.
    return dict(laptops.activated(prefix).items() - os.environ.items())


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


def _without_software(bench: Bench) -> list[OnNode]:
    """For each version. The runners differ, and that is measured by `job_alone`."""
    projects = list(map(bench.project, bench.versions))
    for project in projects:
        _write_rule(project, "touch {output}", GATED)
    return list(map(whole_job, projects))


def _compare_on_node(
    bench: Bench, case: str, command: str, make: _Make, bare: list[OnNode], most: float
) -> None:
    costs = []
    for is_released, without in zip(bench.versions, bare, strict=True):
        project = bench.project(is_released, is_far=False)
        env = make(project)
        _write_rule(project, f"{command} >{{output}}", GATED)
        job = whole_job(project, env)
        costs.append((job.cpu - without.cpu, job.megabytes - without.megabytes))
        shutil.rmtree(project.top.with_name("env"), ignore_errors=True)
    (cpu, megabytes), *released = costs
    if not released:
        show(case, f"{cpu:.2f} CPU seconds and {megabytes:.0f} MB on its node")
    for old_cpu, old_megabytes in released:
        figure = (
            f"{cpu / old_cpu:.2f} x the release's CPU on its node ({cpu:.2f} s, {old_cpu:.2f} s); "
            f"{megabytes / old_megabytes:.2f} x its bytes "
            f"({megabytes:.0f} MB, {old_megabytes:.0f} MB)"
        )
        is_met = cpu <= most * old_cpu and megabytes <= most * old_megabytes
        show(case, figure, f"at most {most}", is_met)


def software(bench: Bench) -> None:
    for kind, (command, make) in KINDS.items():
        project = bench.project()
        env = make(project)
        _write_rule(project, f"{command} >/dev/null; {_UNPACKED} >{{output}}", "disk_mb=1")
        project.run("--sdm", "conda", env=env)
        [ad, *_], unpacked = project.ads(), int((project / "a").read_text())
        sent, files = ad["BytesRecvd"] / MIB, len(ad["TransferInput"].split(","))

        before = bench.proxy.bytes_up
        output = project.run("--sdm", "conda", "--forceall", env=env)
        again, builds = bench.proxy.bytes_up - before, output.count(" for linux-64 nodes.")

        _write_rule(project, f"{command} >{{output}}", GATED)
        figure = (
            f"{sent:.0f} MiB sent in {files} files, {unpacked} MiB unpacked, "
            f"{whole_job(project, env).cpu:.2f} CPU seconds; "
            f"second run: {builds} builds, {again / 1024:.0f} KB up"
        )
        show(kind, figure, "no build or upload again", not builds and again < MIB / 2)


def software_on_nodes(bench: Bench) -> None:
    bare = _without_software(bench)
    for kind, (command, make) in KINDS.items():
        _compare_on_node(bench, kind, command, make, bare, most=1.1)


def base_r(bench: Bench) -> None:
    def make(project: Project) -> dict[str, str]:
        return _activated(project, "r-base", "r-tidyverse", "r-data.table")

    case = "a base-R job in a large R environment"
    _compare_on_node(bench, case, "Rscript -e 1", make, _without_software(bench), most=0.5)


def _venv(project: Project, *requirements: str) -> Path:
    laptops.call(_UV, "venv", f"--python={sys.executable}", venv := project / ".venv")
    laptops.pip_install(venv, *requirements)
    return venv


def _growing_venv(project: Project) -> _Growing:
    venv = _venv(project, "pandas", "matplotlib")
    return ".venv/bin/python", {}, lambda: laptops.pip_install(venv, _SMALL)


def _growing_conda(project: Project) -> _Growing:
    env = _activated(project, f"python={laptops.MINOR}", "pandas", "matplotlib")
    install = laptops.program("micromamba"), "install", "--yes", f"--prefix={env['CONDA_PREFIX']}"
    options = "--override-channels", "--channel=conda-forge", "--freeze-installed"
    return "python", env, lambda: laptops.call(*install, *options, _SMALL)


def _growing_pixi(project: Project) -> _Growing:
    env, pixi = _pixi_project(project), laptops.program("pixi")
    specs = f"python={laptops.MINOR}", "pandas", "matplotlib-base"
    laptops.call(pixi, "add", *specs, cwd=project.folder)
    add = pixi, "add", "--pypi", _SMALL
    return "pixi run python", env, lambda: laptops.call(*add, cwd=project.folder)


def _upload_and_build(bench: Bench, project: Project, env: dict[str, str]) -> tuple[int, float]:
    """In bytes, and in seconds of the longest build. The release does not tell those."""
    before = bench.proxy.bytes_up
    output = project.run("--forceall", env=env, verbose=True, timeout=1200)
    seconds = map(float, re.findall(r"Built .* in ([\d.]+) s\.", output))
    return bench.proxy.bytes_up - before, max(seconds, default=0)


def one_more_package(bench: Bench) -> None:
    kinds = {"a venv": _growing_venv, "conda": _growing_conda, "pixi": _growing_pixi}
    for kind, make in kinds.items():
        costs = []
        for is_released in bench.versions:
            project = bench.project(is_released)
            python, env, add = make(project)
            # Nothing is built, but the downloads stay, so that a fast network makes no difference.
            if not is_released:
                shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "condorctl/software"))
                share_node_python()
            imports = "import pandas, matplotlib"
            _write_rule(project, f"{python} -c '{imports}' >{{output}}", "disk_mb=1")
            _, first = _upload_and_build(bench, project, env)
            add()
            _write_rule(project, f"{python} -c '{imports}, {_SMALL}' >{{output}}", "disk_mb=1")
            costs.append((*_upload_and_build(bench, project, env), first))
        (upload, rebuild, first), *released = costs
        figure = f"{upload / 1e6:.2f} MB up"
        figure += "".join(f" (the release: {other / 1e6:.0f} MB)" for other, _, _ in released)
        figure += f"; {rebuild / first:.2f} x the first build ({rebuild:.1f} s, {first:.1f} s)"
        is_met = upload <= 5e6 and rebuild <= first / 5
        show(f"{_SMALL} added to {kind}", figure, "at most 5 MB and a fifth", is_met)


def _stored_for(project: Project, venv: Path, scripts: list[str]) -> int:
    (project / ".venv").symlink_to(venv)
    rules = [f"rule all:\n input: expand('{{n}}.out', n=range({len(scripts)}))\n"]
    for number, imports in enumerate(scripts):
        project.write(files={f"s{number}.py": f"import {imports}"})
        command = f".venv/bin/python s{number}.py >{{output}}"
        rules.append(f"rule s{number}:\n output: '{number}.out'\n shell: {command!r}\n")
    project.write("".join(rules))
    project.run(timeout=1200)
    return sum(file.stat().st_size for file in project.workdir.glob("store/**/*") if file.is_file())


def overlapping_imports(bench: Bench) -> None:
    venv = _venv(bench.project(), *_LIBRARIES)
    figures, is_met = [], True
    for is_released in bench.versions:
        ten, union = (
            _stored_for(bench.project(is_released, is_far=False), venv, scripts)
            for scripts in (_SCRIPTS, [", ".join(_SCRIPTS)])
        )
        figures.append(
            f"{ten / union:.2f} x their union ({ten / 1e6:.0f} MB, {union / 1e6:.0f} MB)"
        )
        is_met = is_met and (is_released or ten <= 1.3 * union)
    show("the store after ten scripts", "; the release: ".join(figures), "at most 1.3", is_met)


SHARING = one_more_package, overlapping_imports, base_r, software_on_nodes
