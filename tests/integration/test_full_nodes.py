"""A node's disk is full. That is never a success, and the job gets more."""

import os
import re
import subprocess
import sys

import pytest

from support.cli import condorctl, enter_project, submitted, write
from support.dags import DETACH, await_dagman, detach
from support.pool import Pool, wait_for
from support.software import share_software_cache
from support.workflow import Project

# Keeps a job out of a larger slot that another has left.
_TIGHT = {"requirements": "PartitionableSlot =?= true || Disk < RequestDisk + 20000"}
FILL = "head -c 60M /dev/zero"
# Each lacks room with 40 MB, and has enough with the next try's 128 MB.
RULES = f"""
def small(**others):
    return dict(disk_mb=40, **others)

rule fails:
    output: "fails.out"
    resources: **small()
    shell: "{FILL} >x; wc -c <x >{{output}}"
rule ignores:
    output: "ignores.out"
    resources: **small()
    shell: "echo 0 >{{output}}; {FILL} >x || exit 0; wc -c <x >{{output}}"
rule tidies:
    output: "tidies{{wait}}.out"
    resources: **small()
    shell: "trap 'rm x' EXIT; sleep {{wildcards.wait}}; {FILL} >x; wc -c <x >{{output}}"
rule inodes:
    output: "inodes.out"
    resources: **small()
    shell: '''echo 0 >{{output}}; mkdir .many; seq -f .many/%g 3000 | xargs touch 2>/dev/null || exit 0
        echo 62914560 >{{output}}'''
rule writer:
    output: pipe("piped")
    resources: disk_mb=20
    shell: "{FILL} >x; cat x >{{output}}"
rule reader:
    input: "piped"
    output: "reader.out"
    resources: disk_mb=20
    shell: "wc -c <{{input}} >{{output}}"
rule packed:
    output: "packed{{n}}.out"
    resources: disk_mb=13, pack=3
    shell: "[ {{wildcards.n}} != 1 ] || {FILL} >x || exit 0; echo 62914560 >{{output}}"
rule bundled:
    output: directory("bundled")
    resources: **small()
    shell: "mkdir {{output}}; for n in {{{{1..26}}}}; do head -c $((900000 + n)) /dev/zero >{{output}}/$n; done"
rule saves:
    output: "saves.out"
    resources: **small(checkpoint_files="state", checkpoint_exit_code=85)
    shell: '''
        [ -e state ] || {{{{ echo first >state; exit 85; }}}}
        [ $(wc -c <state) -gt 6 ] || {{{{ head -c 50M /dev/zero >>state || true; exit 85; }}}}
        echo $(($(wc -c <state) - 6 + 10485760)) >{{output}}'''
rule own:
    output: "own{{code}}.out"
    resources: **small()
    shell: "head -c 9M /dev/zero >x; echo >/dev/full || exit {{wildcards.code}}"
"""
COUNTS = [
    f"{name}.out"
    for name in ("fails", "ignores", "tidies0", "tidies1", "inodes", "reader", "saves")
]
COUNTS += [f"packed{number}.out" for number in range(3)]


@pytest.fixture(scope="module")
def pool():
    with Pool(POOL_SITE="volumes", POOL_NODES="cpu1|16|64000|X86_64|0|||") as pool:
        yield pool


@pytest.fixture
def project(project):
    project.configure(submit_commands=_TIGHT)
    return project


def assert_all_are_whole(project):
    assert {name: (project / name).read_text() for name in COUNTS} == dict.fromkeys(
        COUNTS, f"{60 << 20}\n"
    )
    assert len(list((project / "bundled").glob("[0-9]*"))) == 26


def test_a_rule_that_fills_its_volume_gets_more_and_one_that_only_fails_does_not(project):
    project.write(RULES)
    targets = *COUNTS, "bundled", "own1.out", "own215.out"
    output = project.run(*targets, "--keep-going", succeeds=False)
    assert_all_are_whole(project)
    assert re.search(r"fails.* 40 MB of disk .* Trying again with 128 MB", output), output
    assert sorted(re.findall(r"failed on \S+ with exit code (\d+)", output)) == ["1", "215"]
    assert len(project.ads("own")) == 2


@pytest.mark.slow
def test_a_dag_gives_more_with_no_laptop(project):
    project.write(RULES)
    detach(project, *COUNTS, "bundled")
    await_dagman(project)
    jobs = len(project.ads())
    project.run(*COUNTS, "bundled")
    assert_all_are_whole(project)
    assert len(project.ads()) == jobs


@pytest.mark.newest
def test_a_command_is_held_or_retried(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "here", monkeypatch, submit_commands=_TIGHT)
    write(tmp_path / "here", {"fill.sh": f"#!/bin/sh\n{FILL} >x; wc -c <x >count; true"})
    job = submitted("fill.sh", "--disk", "40MB", "--output", "count")
    condorctl("run", "fill.sh", "--disk", "40MB", "--output", "count", "--auto-retry")
    assert int(next(tmp_path.glob("here/runs/*/count")).read_text()) == 60 << 20
    said = condorctl("status", job, check=False)
    assert said.returncode and f"resubmit {job}.0 --disk 128MB" in said.stdout


@pytest.mark.slow
def test_calls_get_more_for_what_they_write(project):
    project.write(
        files={
            "main.py": """
            from pathlib import Path
            from tempfile import TemporaryFile
            from condorctl_core import CondorExecutor
            def spill():
                with TemporaryFile() as file:
                    return sum(file.write(bytes(1 << 20)) for _ in range(2500))
            with CondorExecutor(disk="2GB") as pool:
                Path("count").write_text(str(pool.submit(spill).result() >> 20))
            """
        }
    )
    config = {"CONDORCTL_CONFIG": str(project.config_file)}
    subprocess.run([sys.executable, "main.py"], cwd=project.folder, env=os.environ | config)
    assert (project / "count").read_text() == "2500"


@pytest.mark.parametrize("option", [(), pytest.param((DETACH,), marks=pytest.mark.slow)])
def test_inputs_that_leave_no_inodes_get_more(project, option):
    folder = f"/home/alice/many{len(option)}"
    project.pool.shell(f"mkdir {folder}; cd {folder}; seq 3000 | xargs touch")
    project.write(
        f"""
        rule count:
            input: storage.condorssh("condorssh://{folder}")
            output: "count"
            resources: disk_mb=40
            shell: "ls {{input}} | wc -l >{{output}}"
        """
    )
    project.run(*option)
    await_dagman(project)
    project.run()
    assert (project / "count").read_text() == "3000\n"
    assert len(project.ads("count")) == 2 - len(option)


def test_another_tenant_fills_the_disk(tmp_path):
    share_software_cache()
    node = "cpu1|4|16000|X86_64|0|||"
    with Pool(POOL_SITE="ospool", POOL_NODES=node, POOL_DISK_MB="500") as pool:
        project = Project(tmp_path / "top", pool, tmp_path / "pool.yaml")
        project.write(
            """
            rule count:
                output: "count"
                resources: disk_mb=100
                shell: "touch /mnt/begun; until [ -e /mnt/full ]; do sleep 0.1; done; seq 8000000 >{output}"
            """
        )
        others = "/var/condor/execute/others"
        with project.start() as snakemake:
            wait_for((pool.folder / "shared/begun").exists, "the job")
            leave_20_mb = f"fallocate -l $(($(stat -fc %a*%S {others}/..) - 20000000)) {others}/x"
            pool.inside("cpu1", "sh", "-ec", f"mkdir {others}; {leave_20_mb}; touch /mnt/full")
            snakemake.await_text("Trying again with 256 MB")
            pool.inside("cpu1", "rm", "-r", others)
            assert snakemake.wait(200) == 0, snakemake.output()
    assert (project / "count").read_text().endswith("\n8000000\n")
