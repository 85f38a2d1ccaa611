"""What a trivial job costs its node, and what a large project adds there and at the start."""

import os
import random
import resource
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

from bench import Bench, shell, show

from support.pool import wait_for
from support.software import share_node_python
from support.workflow import GATED, Project

RULES = {
    "shell": ('shell: "cp {input} {output}"', None),
    "plain Python": ('script: "plain.py"', 2),
    "pandas": ('script: "table.py"', 4),
}
SCRIPTS = {
    "plain.py": "open(snakemake.output[0], 'w')",
    "table.py": "import pandas\npandas.read_csv(snakemake.input[0]).to_csv(snakemake.output[0])",
    "in.csv": "x\n1\n",
}
_SAMPLES = 5
_SHELL = RULES["shell"][0]
# Folders, and the files in each: 500,000 in all.
_HOME_FOLDER = {
    **{f"work/{number // 100}/{number % 100}": 100 for number in range(2500)},
    "downloads": 200_000,
    **{f".venv/lib/site-packages/package{number}": 100 for number in range(500)},
}


def _runner_cpu(runner: Path, scratch: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["/bin/sh", runner], cwd=scratch, env={}, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _one_job_project(bench: Bench, directive: str) -> Project:
    """Its job stays in the queue."""
    project = bench.project()
    project.write(
        f'rule a:\n input: "in.csv"\n output: "a"\n resources: {GATED}\n {directive}', SCRIPTS
    )
    return project


def whole_job(project: Project, env: dict[str, str] | None = None, *options: str) -> float:
    """Takes a real job's files from the access point, and runs them where the time can be read."""
    with project.start(
        "--forceall", "--sdm", "conda", *options, env=env, verbose=False
    ) as snakemake:
        [ad] = wait_for(project.queue, seconds=600)
        snakemake.kill()
        snakemake.wait()
    runner = project.workdir.joinpath(*Path(ad["Cmd"]).parts[-3:])
    job, samples = project.workdir / "jobs" / ad["CondorsshJob"], []
    for _ in range(_SAMPLES):
        (scratch := project / "scratch").mkdir()
        for name in ad["TransferInput"].split(","):
            shutil.copy(job / name, scratch)
        samples.append(_runner_cpu(runner, scratch))
        shutil.rmtree(scratch)
    project.pool.admin("condor_rm -all")
    return statistics.median(samples)


def node_cpu(bench: Bench) -> None:
    for kind, (directive, target) in RULES.items():
        cpu = whole_job(_one_job_project(bench, directive))
        goal = (f"under {target}", cpu < target) if target else ()
        show(f"a {kind} job on its node", f"{cpu:.3f} CPU seconds", *goal)


def packed_task(bench: Bench) -> None:
    count, cpu = 100, {}
    for size in 2, 2 + count:
        project = bench.project(scouts=False)
        project.write(
            f'rule all:\n input: expand("out/{{n}}", n=range({size}))\n'
            f'rule a:\n input: "in.csv"\n output: "out/{{n}}"\n'
            f" resources: {GATED}, pack={size}\n {_SHELL}",
            SCRIPTS | {f"data/{number}.txt": "x" * 3000 for number in range(20)},
        )
        cpu[size] = whole_job(project, None, "--jobs", str(size))
        [manifest] = project.workdir.glob("jobs/*/manifest.tar")
        assert f'"task_count":{size},'.encode() in manifest.read_bytes(), "not one whole pack"
    each = (cpu[2 + count] - cpu[2]) / count
    show("each further task of a pack, on its node", f"{each:.4f} CPU seconds")


def large_project(bench: Bench) -> None:
    bare, chance = whole_job(_one_job_project(bench, _SHELL)), random.Random(0)
    files = {
        f"folder{number // 50}/file{number}.txt": chance.randbytes(chance.randint(512, 4096)).hex()
        for number in range(2000)
    }
    for kind in "untracked", "tracked":
        project = _one_job_project(bench, _SHELL)
        project.write(files=files)
        if kind == "tracked":
            shell(f"cd {project.folder} && git init -q && git add .")
        cpu = whole_job(project)
        figure = f"{cpu - bare:.3f} CPU seconds more ({cpu:.3f}, {bare:.3f})"
        show(f"a shell job among 2,000 {kind} files", figure, "at most 0.2", cpu - bare <= 0.2)


def _seconds_until_queued(project: Project) -> float:
    """Each start is a first one: it finds no earlier job, and no cache but the runner's."""
    for name in "XDG_STATE_HOME", "XDG_CACHE_HOME":
        os.environ[name] = tempfile.mkdtemp(dir=project.top.parent)
    share_node_python()
    before, started = project.submissions(), time.perf_counter()
    with project.start(verbose=False) as snakemake:
        while project.submissions() == before:
            assert snakemake.poll() is None, snakemake.output()
            time.sleep(0.01)
        elapsed = time.perf_counter() - started
        snakemake.send_signal(signal.SIGINT)
        snakemake.wait(300)
    shutil.rmtree(project / ".snakemake")
    return elapsed


def home_folder(bench: Bench) -> None:
    projects = _one_job_project(bench, _SHELL), _one_job_project(bench, _SHELL)
    for name, count in _HOME_FOLDER.items():
        (folder := projects[1] / name).mkdir(parents=True)
        for number in range(count):
            os.mknod(f"{folder}/{number}.txt")
    (projects[1] / ".venv/pyvenv.cfg").write_text("home = /usr/bin\n")
    os.sync()
    with mock.patch.dict(os.environ):
        rounds = [[_seconds_until_queued(own) for own in projects] for _ in range(_SAMPLES)]
    empty, full = map(statistics.median, zip(*rounds, strict=True))
    figure = f"{full / empty:.2f} x an empty folder ({full:.1f} s, {empty:.1f} s)"
    show("the start, among 500,000 files", figure, "at most 1.25", full <= 1.25 * empty)
    shutil.rmtree(projects[1].top)
