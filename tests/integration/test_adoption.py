"""Whatever kills the driver, the same command finishes the workflow and queues nothing twice."""

import re
import signal
import sys

import pytest

from support import crashing
from support.dags import await_dagman, detach
from support.pool import wait_for
from support.workflow import GATED


def job_id(ad):
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def test_a_rerun_adopts_collects_and_replaces(project):
    snakefile = f"""
        NAMES = ["running", "finished", "edited", "removed", "resized"]
        rule all:
            input: expand("{{name}}.out", name=NAMES) + (["dropped.out"] if os.path.exists("more") else [])
        rule running:
            output: "running.out"
            params: order={{"a", "set", "has", "none"}}
            script: "wait.py"
        rule finished:
            output: "finished.out"
            resources: {GATED}
            shell: "echo finished >{{output}}"
        rule waiting:
            input: "{{name}}.in"
            output: "{{name}}.out"
            resources: {GATED}, mem_mb=lambda wildcards: 111 if wildcards.name == "resized" else 100
            shell: "cp {{input}} {{output}}"
        """
    gate = f"/home/gate-{project.top.parent.name}"
    wait = f"import os, time\nwhile not os.path.exists({gate!r}): time.sleep(0.2)\nopen('running.out', 'w')"
    inputs = {f"{name}.in": "old" for name in ("edited", "removed", "resized", "dropped")}
    project.write(snakefile, inputs | {"wait.py": wait, "more": ""})
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 6)
        [running] = project.await_running()
        snakemake.kill()
    first = dict(
        line.split(" is job ")
        for line in snakemake.output().replace(".\n", "\n").splitlines()
        if " is job " in line
    )
    project.pool.admin(
        f"condor_qedit {first['finished']} Go true; condor_rm {first['waiting (name=removed)']}"
    )
    wait_for(lambda: len(project.queue()) == 4, "one job to finish")
    project.write(snakefile.replace("111", "222"), {"edited.in": "new"})
    (project / "more").unlink()

    with project.start() as snakemake:
        snakemake.await_text(" is job ", 3)
        snakemake.await_text(f"running adopts job {job_id(running)}")
        project.pool.admin(f"condor_qedit {first['waiting (name=dropped)']} Go 0")
        project.let_go()
        project.pool.path(gate, running["RemoteHost"].split("@")[1].split(".")[0]).touch()
        assert snakemake.wait(90) == 0, snakemake.output()
    for reason in ("inputs or software have changed", "it was removed", "the request has changed"):
        assert snakemake.output().count(reason) == 1
    assert (project / "edited.out").read_text() == "new"
    assert [len(project.ads(name)) for name in ("running", "finished", "waiting")] == [1, 1, 7]
    assert project.queue() == []
    assert list((project.workdir / "jobs").iterdir()) == []

    with project.start("--forceall", "finished.out") as snakemake:
        snakemake.await_text("finished is job")


@pytest.mark.parametrize(
    ("how", "flags"), [(signal.SIGHUP, ()), (signal.SIGINT, ("--condorssh-keep-running",))]
)
def test_a_closed_terminal_and_keep_running_leave_the_job(project, how, flags):
    project.write(f'rule a:\n output: "a"\n resources: {GATED}\n shell: "echo x >{{output}}"')
    with project.start(*flags) as snakemake:
        snakemake.await_text(" is job ")
        snakemake.send_signal(how)
        snakemake.wait(60)
    project.let_go()
    assert "a adopts job" in project.run(*flags, verbose=True)
    assert (project / "a").read_text() == "x\n"
    assert len(project.ads()) == 1


def test_another_goal_neither_removes_nor_withholds_a_killed_runs_job(project):
    project.write(
        f"""
        rule all:
            input: "long.txt", "a.bam.bai"
        rule long:
            input: "a.bam"
            output: "long.txt"
            resources: {GATED}
            shell: "cp {{input}} {{output}}; cat {{input}}.* || true"
        rule index:
            input: "a.bam"
            output: "a.bam.bai"
            shell: "touch {{output}} {{output}}.log"
        """,
        {"a.bam": "x"},
    )
    with project.start() as snakemake:
        snakemake.await_text("long is job")
    assert "1 task of an earlier run" in project.run("--until", "index")
    project.let_go()
    # The index exists by now and would be sent along, which must not outdate the job.
    assert "long adopts job" in project.run(verbose=True)
    assert len(project.ads("long")) == 1


def test_only_the_lock_of_our_own_dead_process_is_cleared(project):
    project.write(f'rule a:\n output: "a"\n resources: {GATED}\n shell: "touch {{output}}"')
    with project.start() as snakemake:
        snakemake.await_text(" is job ")
        assert "LockException" in project.run(succeeds=False)
    elsewhere = {"XDG_STATE_HOME": str(project.top / "another laptop")}
    assert "LockException" in project.run(succeeds=False, env=elsewhere)


@pytest.mark.parametrize("backend", ["db", pytest.param("file", marks=pytest.mark.slow)])
def test_the_same_command_recovers_under_another_host_name(project, backend):
    project.write(
        f'rule a:\n output: update("{{name}}")\n resources: {GATED}\n shell: "echo job >>{{output}}"'
    )
    flags = "--persistence-backend", backend
    renamed = ("unshare", "--uts", "sh", "-c", 'hostname cafe && exec snakemake "$@"', "sh")

    def is_locked(name):
        with project.start(name, *flags, launcher=renamed) as snakemake:
            return snakemake.wait(60) != 0 and "LockException" in snakemake.output()

    with project.start("alive", *flags) as alive:
        alive.await_text(" is job ")
        with project.start("killed", *flags) as killed:
            killed.await_text(" is job ")
        with project.start("killed", *flags, launcher=renamed) as snakemake:
            snakemake.await_text("adopts job")
            assert is_locked("alive")
            # Two Snakemakes that end at once trip over each other as they delete their locks.
            alive.kill()
            project.let_go()
            assert snakemake.wait(90) == 0, snakemake.output()
    assert (project / "killed").read_text() == "job\n"
    assert len(project.ads()) == 2


@pytest.mark.parametrize(
    ("when", "step"),
    [
        pytest.param("after", "condorctl_core.run.workers.sending:stage", marks=pytest.mark.slow),
        pytest.param("after", "condorctl_core.remote.store:Store.upload", marks=pytest.mark.slow),
        pytest.param(
            "before", "condorctl_core.condor.schedd:Schedd.submit", marks=pytest.mark.slow
        ),
        ("after", "condorctl_core.condor.schedd:Schedd.submit"),
        pytest.param("after", "condorctl_core.remote.store:Store.download", marks=pytest.mark.slow),
        ("after", "condorctl_core.project.delivery:_replace"),
        ("after", "condorctl_core.project.delivery:Delivery.finish"),
        ("before", "condorctl_core.run.run:Run.release"),
    ],
)
def test_a_kill_at_each_step(project, when, step):
    project.write(
        """
        rule a:
            input: "in"
            output: "file", directory("folder"), update("notes")
            shell: "cp in file; mkdir folder; cp in folder/x; echo more >>notes"
        """,
        {"in": "data", "notes": "old\n"},
    )
    with project.start(launcher=(sys.executable, crashing.__file__, when, step)) as snakemake:
        assert snakemake.wait(90) == -signal.SIGKILL, snakemake.output()
    for name in ("file", "folder/x"):
        assert not (project / name).exists() or (project / name).read_text() == "data"
    project.run()
    assert [(project / name).read_text() for name in ("file", "folder/x", "notes")] == [
        "data",
        "data",
        "old\nmore\n",
    ]
    assert len(project.ads()) == 1
    assert list((project.workdir / "jobs").iterdir()) == []


INDEXED = """
    rule all:
        input: expand("{name}.sam", name=["same", "changed", "grown"]), "scripted"
    rule index:
        input: "{name}.fa"
        output: "ref/{name}.1.bt2", touch("ref/{name}-done")
        shell: "cp {input} {output[0]}; echo side >{output[0]}.txt"
    rule align:
        input: "ref/{name}-done"
        output: "{name}.sam"
        params: idx="ref/{name}", tmp=lambda wildcards, resources: resources.tmpdir
        resources: GATE
        shell: "test -d {params.tmp}; cat {params.idx}.1.bt2* >{output}"
    rule scripted:
        output: "scripted"
        resources: GATE, level=int(os.path.exists("higher"))
        run: shell("echo {resources.level} >{output}")
    """


def test_a_job_is_replaced_if_a_file_that_it_never_declared_has_changed(project):
    genomes = dict.fromkeys(("same.fa", "changed.fa", "grown.fa"), "old\n")
    project.write(INDEXED.replace("GATE", GATED), genomes)
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 7)
    project.write(files={"changed.fa": "new\n", "ref/grown.2.bt2": "", "higher": ""})
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 4)
        project.let_go()
        assert snakemake.wait(90) == 0, snakemake.output()
    assert "ref/changed.1.bt2 has changed" in snakemake.output()
    assert re.findall(r"(.*) adopts job", snakemake.output()) == ["align (name=same)"]
    assert (project / "changed.sam").read_text() == "new\nside\n"
    assert (project / "scripted").read_text() == "1\n"


def test_so_is_one_of_a_dag(project):
    """With the other persistence backend, and a param that only the node can know."""
    project.write(
        INDEXED.replace("GATE", "pack=1"),
        dict.fromkeys(("same.fa", "changed.fa", "grown.fa"), "old\n"),
    )
    targets = "same.sam", "changed.sam", "grown.sam"
    db = "--persistence-backend", "db"
    detach(project, *targets, *db)
    await_dagman(project)
    assert project.run(*targets, "--until", "index", *db, verbose=True).count(" adopts job ") == 3
    project.write(files={"ref/changed.1.bt2": "new\n", "ref/grown.1.bt2.txt": "edited\n"})
    assert re.findall(r"(.*) adopts job", project.run(*targets, *db, verbose=True)) == [
        "align (name=same)"
    ]
    results = [(project / name).read_text() for name in targets]
    assert results == ["old\nside\n", "new\nside\n", "old\nedited\n"]
