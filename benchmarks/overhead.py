"""What a trivial job costs its node, and what a large project adds there and at the start."""

import os
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from bench import Bench, shell, show
from costs import children_cpu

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


class OnNode(NamedTuple):
    """`megabytes` are sent to it, and are of 1,000,000 bytes."""

    cpu: float
    megabytes: float
    task_count: int


def _runner_cpu(runner: Path, scratch: Path) -> float:
    before = children_cpu()
    os.chmod(program := shutil.copy(runner, scratch), 0o755)
    subprocess.run([program], cwd=scratch, env={}, check=True)
    return children_cpu() - before


def _one_job_project(bench: Bench, directive: str, is_released: bool = False) -> Project:
    """Its job stays in the queue."""
    project = bench.project(is_released)
    project.write(
        f'rule a:\n input: "in.csv"\n output: "a"\n resources: {GATED}\n {directive}', SCRIPTS
    )
    return project


def whole_job(project: Project, env: dict[str, str] | None = None, *options: str) -> OnNode:
    """Takes a real job's files from the access point, and runs them where the time can be read."""
    with project.start(
        "--forceall", "--sdm", "conda", *options, env=env, verbose=False
    ) as snakemake:
        [ad] = wait_for(project.queue, seconds=600)
        snakemake.kill()
        snakemake.wait()
    runner = project.workdir.joinpath(*Path(ad["Cmd"]).parts[-3:])
    job, samples = project.workdir / "jobs" / ad["CondorsshJob"], []
    sent = [job / name for name in ad["TransferInput"].split(",")]
    for _ in range(_SAMPLES):
        (scratch := project / "scratch").mkdir()
        for file in sent:
            shutil.copy(file, scratch)
        samples.append(_runner_cpu(runner, scratch))
        task_count = len(list(scratch.glob("out/*.result")))
        shutil.rmtree(scratch)
    megabytes = sum(file.stat().st_size for file in (runner, *sent)) / 1e6
    project.pool.admin("condor_rm -all")
    return OnNode(statistics.median(samples), megabytes, task_count)


def node_cpu(bench: Bench) -> None:
    for kind, (directive, target) in RULES.items():
        cpu = whole_job(_one_job_project(bench, directive)).cpu
        goal = (f"under {target}", cpu < target) if target else ()
        show(f"a {kind} job on its node", f"{cpu:.3f} CPU seconds", *goal)


def job_alone(bench: Bench) -> None:
    ours, *theirs = (
        whole_job(_one_job_project(bench, _SHELL, is_released)) for is_released in bench.versions
    )
    show("a job alone, on its node", f"{ours.cpu:.3f} CPU seconds, {ours.megabytes:.2f} MB sent")
    for released in theirs:
        cpu, megabytes = ours.cpu - released.cpu, ours.megabytes - released.megabytes
        figure = f"{cpu:.3f} CPU seconds and {megabytes:.2f} MB more than the release"
        show("the same", figure, "at most 0.15 and 5", cpu <= 0.15 and megabytes <= 5)


def _packed_task_cpu(bench: Bench, is_released: bool, stand_ins: int, count: int) -> float:
    """What `count` further tasks add, for each."""
    files = {f"data/{number // 50}/{number}.txt": "x" * 3000 for number in range(stand_ins)}
    cpu = []
    for size in 2, 2 + count:
        project = bench.project(is_released, scouts=False)
        project.write(
            f'rule all:\n input: expand("out/{{n}}", n=range({size}))\n'
            f'rule a:\n input: "in.csv"\n output: "out/{{n}}"\n'
            f" resources: {GATED}, pack={size}\n {_SHELL}",
            SCRIPTS | files,
        )
        job = whole_job(project, None, "--jobs", str(size))
        assert job.task_count == size, "not one whole pack"
        cpu.append(job.cpu)
    return (cpu[1] - cpu[0]) / count


def packed_task(bench: Bench) -> None:
    for stand_ins, count in (20, 100), (2000, 20):
        ours, *theirs = (_packed_task_cpu(bench, one, stand_ins, count) for one in bench.versions)
        case = f"a packed task's CPU on its node, among {stand_ins:,} stand-ins"
        if theirs:
            [released] = theirs
            figure = f"{1000 * ours:.1f} ms, {1000 * released:.1f} ms"
            figure = f"{ours / released:.2f} x the release's ({figure})"
            show(case, figure, "at most a third", 3 * ours <= released)
        else:
            show(case, f"{1000 * ours:.1f} ms")


def large_project(bench: Bench) -> None:
    bare, chance = whole_job(_one_job_project(bench, _SHELL)).cpu, random.Random(0)
    files = {
        f"folder{number // 50}/file{number}.txt": chance.randbytes(chance.randint(512, 4096)).hex()
        for number in range(2000)
    }
    for kind in "untracked", "tracked":
        project = _one_job_project(bench, _SHELL)
        project.write(files=files)
        if kind == "tracked":
            shell(f"cd {project.folder} && git init -q && git add .")
        cpu = whole_job(project).cpu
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
