"""`--condorssh-detach`, under real DAGMan."""

import json
import re
import signal
import tempfile
from pathlib import Path

import pytest

from support.cli import condorctl
from support.dags import DETACH, await_dagman, detach, nodes
from support.pool import wait_for
from support.workflow import GATED, NEEDS_300_MB, TIGHT

FOUR_LEVELS = """
    rule all:
        input: "summary.txt"
    rule split:
        input: "in.txt"
        output: "parts/{n}.txt"
        shell: "sed -n {wildcards.n}p {input} >{output}"
    rule square:
        input: "parts/{n}.txt"
        output: temp("squares/{n}.txt")
        log: "logs/{n}.log"
        shell: "echo $(($(cat {input}) ** 2)) | tee {log} >{output}"
    rule add:
        input: lambda wildcards: expand("squares/{n}.txt", n=range(int(wildcards.k), 5, 2))
        output: "sums/{k}.txt"
        priority: 7
        shell: "echo $(($(cat {input} | paste -sd+))) >{output}"
    rule summary:
        input: expand("sums/{k}.txt", k=range(1, 3))
        output: "summary.txt"
        shell: "cat {input} >{output}"
    onsuccess:
        print("all is done")
    """
CHAIN = """
    rule second:
        input: "first"
        output: "second"
        shell: "cp first second"
    rule first:
        output: "first"
        shell: "echo made >first"
    """


def states(project):
    listing = condorctl("queue", "--all", "--json", "--config", project.config_file).stdout
    return {f"{job['name']} {job['label']}".strip(): job["state"] for job in json.loads(listing)}


def test_a_dag_finishes_with_no_connection_and_the_rerun_only_downloads(project):
    project.write(FOUR_LEVELS, {"in.txt": "".join(f"{n}\n" for n in range(1, 5))})
    expected = project.files_of_a_local_run()
    with project.behind_proxy() as proxy:
        _, output = detach(project)
        proxy.refuse()
        proxy.cut()
        assert "Handed 11 jobs to DAGMan" in output
        assert "all is done" not in output
        assert "next call" not in output
        await_dagman(project)
        assert [ad["ExitCode"] for ad in project.ads()] == [0] * 12
        assert {ad["JobPrio"] for ad in nodes(project, "add")} == {7}
        assert "-MaxJobs 20" in project.ads()[0]["Arguments"]
        assert not (project / "parts").exists()
        proxy.restore()
        output = project.run(verbose=True)
    assert output.count(" adopts job ") == 11, output
    assert len(project.ads()) == 12
    assert "all is done" in output
    assert project.files() == expected
    assert list(project.workdir.glob("jobs/*")) == []
    assert "Nothing to be done" in project.run()


@pytest.mark.newest
def test_every_kind_of_output_passes_from_job_to_job(project):
    project.write(
        """
        rule last:
            input: "tree", "it's a $name.bam", "link.txt", "linked", "flag", "twin.txt", "ref.bwt", "piped.txt"
            output: "last.txt"
            shell: '''
                find -L tree linked -not -name '.snakemake*' | sort >{output}
                cat {input[1]:q} {input[1]:q}.bai link.txt flag twin.txt ref.sa piped.txt tree/l >>{output}
                tree/run >>{output}'''
        rule tree:
            output: directory("tree")
            shell: "mkdir -p tree/empty; for n in $(seq 20); do echo $n >tree/$n; done; ln -s 3 tree/l; echo 'echo ran' >tree/run; chmod +x tree/run"
        rule with_index:
            output: "it's a $name.bam"
            shell: "echo bam >{output:q}; echo new index >{output:q}.bai"
        rule link:
            input: "in.txt", "tree"
            output: "link.txt", directory("linked")
            shell: "ln -s in.txt link.txt; ln -s $PWD/tree linked"
        rule flag:
            output: touch("flag")
            shell: "true"
        rule twin:
            input: "in.txt"
            output: "twin.txt", "ref.bwt", "ref.sa"
            shell: "tee {output} <{input}"
        rule write:
            input: "twin.txt"
            output: pipe("pipe")
            shell: "cat {input} >{output}"
        rule read:
            input: "pipe"
            output: "piped.txt"
            shell: "tr a-z A-Z <{input} >{output}"
        """,
        {"in.txt": "input\n", "it's a $name.bam.bai": "old index\n"},
    )
    expected = project.files_of_a_local_run()
    detach(project)
    await_dagman(project)
    output = project.run(verbose=True)
    assert project.files() == expected
    assert output.count(" adopts job ") == 7, output
    assert len(project.ads()) == 8


def test_a_running_dag_can_be_seen_adopted_interrupted_and_removed(project, tmp_path):
    project.write(
        f"""
        rule third:
            input: "second"
            output: "third"
            shell: "cp second third"
        rule second:
            input: "first"
            output: "second"
            resources: {GATED}
            shell: "cp first second"
        rule first:
            output: "first"
            resources: gpus=1, gpu_model="T4"
            shell: "echo spoken; hostname >first"
        """
    )
    run, _ = detach(project)
    wait_for(lambda: nodes(project, "second"))
    assert states(project) == {"first": "done", "second": "idle", "third": "blocked"}
    assert condorctl("logs", f"{nodes(project, 'first')[0]['ClusterId']}.0").stdout == "spoken\n"
    why = condorctl("why", run).stdout
    assert "second is waiting" in why
    assert "third waits for DAGMan" in why
    condorctl("report", run, "--output", tmp_path / "report.html")
    assert "2 jobs (1 unfinished)" in (tmp_path / "report.html").read_text()
    assert "a DAG is still running" in project.run(DETACH)
    condorctl("clean", "--config", project.config_file)

    project.pool.admin("condor_hold -reason maintenance -constraint 'JobUniverse == 7'")
    wait_for(lambda: states(project)["third"] == "held")
    why = condorctl("why", run).stdout
    assert "DAGMan's own job is held: maintenance (by user " in why
    condorctl(*re.search(r"`condorctl-core (release \w+)`", why)[1].split())

    with project.start() as snakemake:
        snakemake.await_text("second adopts job")
        snakemake.send_signal(signal.SIGINT)
        snakemake.wait(60)
    assert "The DAG goes on" in snakemake.output()
    assert (project / "first").read_text().startswith("t4")

    with project.start() as snakemake:
        snakemake.await_text("second adopts job")
        project.let_go()
        assert snakemake.wait(100) == 0, snakemake.output()
    assert (project / "third").read_text().startswith("t4")
    assert len(nodes(project)) == len(project.ads()) - 1 == 3

    run, _ = detach(project, "--forcerun", "second")
    assert (project / "third").exists(), "its job has not started"
    wait_for(lambda: len(nodes(project, "second")) == 2)
    assert "Removed 2 jobs" in condorctl("rm", run).stdout
    await_dagman(project)
    assert "third was not started" in condorctl("why", run).stdout


FAILING = """
    rule all:
        input: "after_bad", "after_good"
    rule bad:
        output: "bad"
        log: "bad.log"
        retries: 1
        resources: mem_mb=lambda wildcards, attempt: 200 * attempt
        shell: "echo boom {resources.mem_mb} | tee {log} >&2; COMMAND"
    rule good:
        output: "good"
        resources: RESOURCES
        shell: "date +%N >good"
    rule after:
        input: "{name}"
        output: "after_{name,good|bad}"
        shell: "cp {input} {output}"
    """


def test_after_a_failure_and_a_fix_only_what_is_affected_runs(project):
    snakefile = FAILING.replace("RESOURCES", "mem_mb=100")
    project.write(snakefile.replace("COMMAND", "exit 3"))
    run, _ = detach(project, "--keep-going")
    await_dagman(project)
    assert [ad["MemoryProvisioned"] // 200 for ad in nodes(project, "bad")] == [1, 2]
    assert states(project) == {
        "bad": "failed",
        "good": "done",
        "after name=good": "done",
        "after name=bad": "not run",
    }
    assert re.search(r"bad failed on .* exit code 3 .*\n  boom 400", condorctl("why", run).stdout)

    output = project.run("--keep-going", succeeds=False)
    assert "with exit code 3" in output
    assert (project / "bad.log").read_text() == "boom 400\n"
    assert len(project.ads()) == 5, "DAGMan has used up the retry"

    project.write(snakefile.replace("COMMAND", "touch bad"))
    assert "Handed 2 jobs" in detach(project)[1]
    assert project.run(verbose=True).count(" adopts job ") == 2
    assert len(nodes(project, "good")) == 1
    assert (project / "after_good").read_text() == (project / "good").read_text()


@pytest.mark.slow
def test_a_failure_stops_new_jobs_and_an_edit_replaces_what_depends_on_it(project):
    snakefile = FAILING.replace("RESOURCES", GATED)
    project.write(snakefile.replace("COMMAND", "exit 3"))
    detach(project)
    wait_for(lambda: states(project)["bad"] == "failed")
    project.let_go()
    await_dagman(project)
    assert states(project)["good"] == "done"
    assert nodes(project, "after") == []

    project.write(snakefile.replace("COMMAND", "touch bad"))
    output = project.run(verbose=True)
    assert "good adopts job" in output
    assert output.count(" is job ") == 3


@pytest.mark.lowest
def test_a_finished_job_is_not_adopted_once_its_input_has_changed(project):
    project.write(CHAIN)
    detach(project)
    await_dagman(project)
    project.run("first")
    (project / "first").write_text("edited\n")
    assert "second does not adopt" in project.run()
    assert (project / "second").read_text() == "edited\n"


@pytest.mark.parametrize("has_history", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_log_that_cannot_be_understood_costs_no_work(project, has_history):
    project.write(CHAIN)
    detach(project)
    await_dagman(project)
    [log] = project.workdir.glob("runs/*/dag/events.log")
    log.write_text(log.read_text().replace("DAG", "Graph") if has_history else "")
    with project.pool.configured("" if has_history else "TOOL.HISTORY = /var/none\n"):
        assert set(states(project).values()) == {"done" if has_history else "lost"}
        condorctl("clean", "--config", project.config_file)
        assert project.run(verbose=True).count(" adopts job ") == 2
    assert (project / "second").read_text() == "made\n"
    assert len(project.ads()) == 3


@pytest.mark.slow
def test_an_edit_replaces_a_job_that_waits_in_the_dag(project):
    snakefile = f"""
        rule second:
            input: "first"
            output: "second"
            resources: {GATED}
            shell: "cp first second"
        rule first:
            output: "first"
            shell: "echo made >first"
        """
    project.write(snakefile)
    detach(project)
    wait_for(lambda: nodes(project, "second"))
    project.write(snakefile.replace(GATED, "mem_mb=100"))
    assert "it still waits, and the request has changed" in project.run()
    assert (project / "second").read_text() == "made\n"
    await_dagman(project)


def test_an_output_that_is_written_in_place_is_awaited_and_kept(project, tmp_path):
    """Only /mnt is shared by the hosts, and the laptop sees it through the storage provider."""
    name, gate = f"/mnt/{tmp_path.name}", project.pool.folder / "shared" / f"{tmp_path.name}.go"
    project.configure(shared_paths=["/mnt"])
    project.write(
        f"""
        rule copy:
            localrule: True
            input: "{name}"
            output: local("copy")
            shell: "cp {{input}} {{output}}"
        rule slow:
            output: "{name}"
            shell: "umask 0; echo half >{{output}}; until test -e {name}.go; do sleep 0.2; done; echo whole >>{{output}}"
        """
    )
    default = (
        "--default-storage-provider",
        "condorssh",
        "--default-storage-prefix",
        "condorssh://in-place",
    )
    detach(project, *default)
    wait_for(gate.with_suffix("").exists)
    with project.start(*default) as snakemake:
        snakemake.await_text("slow adopts job")
        gate.touch()
        assert snakemake.wait(100) == 0, snakemake.output()
    assert (project / "copy").read_text() == "half\nwhole\n"


@pytest.mark.slow
def test_memory_grows_and_a_lasting_hold_fails_without_the_laptop(project):
    project.write(
        f"""
        rule all:
            input: "hungry", "slow"
        rule hungry:
            output: touch("hungry")
            resources: mem_mb=100, {TIGHT}
            shell: "{NEEDS_300_MB}"
        rule slow:
            output: touch("slow")
            resources: allowed_execute_duration=2
            shell: "sleep 600"
        """
    )
    run, _ = detach(project, "--keep-going")
    await_dagman(project)
    [hungry] = nodes(project, "hungry")
    assert hungry["ExitCode"] == 0
    assert 300 < hungry["MemoryProvisioned"] < 1024
    assert "slow was stopped, over its time limit" in condorctl("why", run).stdout
    assert "Ask for more time" in project.run("--keep-going", succeeds=False)
    assert (project / "hungry").exists()
    assert len(project.ads()) == 3


def test_what_cannot_be_known_waits_and_no_old_output_passes_for_new(project):
    project.write(
        """
        rule all:
            input: "local", "sized", "read", "updated", "gathered", "guessed", "behind", "logged"
        rule source:
            localrule: True
            output: "source"
            shell: "cat setting >source"
        rule made:
            input: "source"
            output: "made"
            log: "made.log"
            shell: "tee made <source >{log}"
        rule logged:
            input: "made"
            output: "logged"
            shell: "cat made.log >logged || true"
        rule guessed:
            input: "made"
            output: "guessed"
            shell: "cp made guessed"
        rule local:
            localrule: True
            input: "made"
            output: "local"
            shell: "cp made local"
        rule sized:
            input: "made"
            output: "sized"
            resources: mem_mb=lambda wildcards, input: 100 + int(input.size_mb * 2**20)
            shell: "echo {resources.mem_mb} >sized"
        rule read:
            input: "made"
            output: "read"
            params: text=lambda wildcards, input: open(input[0]).read().strip()
            shell: "echo {params.text} >read"
        rule updated:
            input: "made"
            output: update("updated")
            shell: "cat made >>updated"
        rule behind:
            input: "read"
            output: "behind"
            shell: "cp read behind"
        checkpoint decide:
            input: "made"
            output: "decision"
            shell: "cp made decision"
        rule gathered:
            input: lambda wildcards: checkpoints.decide.get().output[0]
            output: "gathered"
            shell: "cp {input} gathered"
        """,
        {"setting": "old\n"},
    )
    project.run(local=True)
    project.write(files={"setting": "newer\n"})
    _, output = detach(project, "--forceall", "--default-resources")
    assert "Handed 3 jobs" in output
    assert "cannot see the inputs of decide, guessed yet" in output
    assert dict(re.findall(r"1 job of rule (\w+), which (.*)", output)) == {
        "local": "runs on this machine",
        "sized": "computes `mem_mb` from an input not yet made",
        "read": "has params that read an input not yet made",
        "updated": "updates an output in place",
        "gathered": "depends on a checkpoint's result",
        "behind": "needs a job that waits",
        "logged": "cannot be worked out without its inputs: it names made.log, which another job is yet to write",
    }
    await_dagman(project)

    _, output = detach(project, "--default-resources")
    assert sum(map(int, re.findall(r"Picked up (\d+) job", output))) == 3
    assert "Handed 5 jobs" in output
    output = project.run("--default-resources", verbose=True)
    assert output.count(" is job ") == 1, "only the update runs with the laptop"
    for name in "local", "read", "gathered", "guessed", "behind", "logged":
        assert (project / name).read_text() == "newer\n"
    assert (project / "sized").read_text() == "106\n"
    assert (project / "updated").read_text() == "old\nnewer\n"


@pytest.mark.slow
def test_jobs_that_a_local_checkpoint_adds_are_handed_over(project):
    project.write(
        """
        rule all:
            input: lambda wildcards: open(checkpoints.choose.get().output[0]).read().split()
        checkpoint choose:
            localrule: True
            output: "choice"
            shell: "echo a.txt b.txt >choice"
        rule make:
            output: touch("{name}.txt")
            resources: licences=2
            shell: "true"
        """
    )
    assert "Handed 2 jobs" in detach(project, "--resources", "licences=3")[1]
    await_dagman(project)
    first, second = nodes(project)
    assert second["QDate"] >= first["CompletionDate"], "--resources allows one at a time"
    assert project.run(verbose=True).count(" adopts job ") == 2


def test_a_bad_request_is_refused_before_anything_starts(project):
    project.write(
        """
        rule second:
            input: "first"
            output: touch("second")
            resources: requirements="Memory >"
            shell: "true"
        rule first:
            output: touch("first")
            shell: "true"
        """
    )
    assert "HTCondor refuses the jobs of second" in project.run(DETACH, succeeds=False)
    assert project.ads() == []
    assert list(project.workdir.glob("jobs/*")) == []


@pytest.fixture
def other_disk():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_a_refused_hand_over_deletes_nothing(project, other_disk):
    (project / "far").symlink_to(other_disk)
    project.write(
        """
        rule make:
            output: "out/file", directory("out/folder"), touch("far/file")
            log: "out/log"
            resources: htcondor_submit_max_retries="no number"
            shell: "echo old | tee {output[0]} >{log}; mkdir {output[1]}; touch {output[1]}/x"
        """
    )
    project.run(local=True)
    before = project.files()
    output = project.run("--condorssh-detach", "--forceall", succeeds=False)
    assert "nothing was handed over" in output
    assert project.files() == before and list(other_disk.iterdir()) == [other_disk / "file"]
    assert "Nothing to be done" in project.run(local=True)
