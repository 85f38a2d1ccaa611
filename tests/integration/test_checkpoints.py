"""A task's saved work survives whatever ends its job."""

import re
import signal
from pathlib import Path

import pytest

from support.cli import condorctl, enter_project, submitted, write
from support.pool import wait_for
from support.workflow import TIGHT

# Counts to 100, and notes in /mnt each start and each step that it has saved. At some steps it waits
# for a mishap, once. With CODE set, it leaves by that exit code every ten steps and on SIGTERM.
TRAIN = r"""#!/bin/bash
notes=/mnt/$1; mkdir -p $notes ckpt; step=$(cat ckpt/step 2>/dev/null || echo 0)
echo "start $step" | tee -a $notes/story
save() { echo $step >ckpt/new; mv ckpt/new ckpt/step; echo "saved $step" >>$notes/story; }
trap 'sleep 1; save; exit ${CODE:-143}' TERM
while ((step < 100)); do
  ((++step))
  for mishap in "${@:2}"; do
    [[ $mishap == *:$step && ! -e $notes/$mishap ]] || continue
    touch $notes/$mishap
    case $mishap in
      crash:*) save; echo "no luck at $step" >&2; exit 1 ;;
      memory:*) trap - TERM; dd if=/dev/zero bs=300M count=1 status=none | sleep 600 & wait; exit 1 ;;
      *) until [[ -e $notes/go-$step ]]; do sleep 0.2; done ;;
    esac
  done
  [[ $CODE ]] || save
  [[ ! $CODE ]] || ((step % 10 || step == 100)) || { save; exit $CODE; }
done
save
"""


class Training:
    def __init__(self, pool, name):
        self.pool, self.name = pool, name
        self.notes = pool.folder / "shared" / name

    def await_mishap(self, name):
        wait_for((self.notes / name).exists, name)

    def go_on(self, step):
        (self.notes / f"go-{step}").touch()

    def starts(self):
        """The steps from which it has started. Each is the last one that it had saved."""
        starts, saved = [], 0
        for kind, step in map(str.split, (self.notes / "story").read_text().splitlines()):
            if kind == "start":
                assert int(step) == saved, (self.notes / "story").read_text()
                starts.append(saved)
            saved = int(step)
        return starts

    def evict(self):
        self.pool.admin("condor_vacate_job -constraint 'JobStatus == 2 && JobUniverse == 5'")


@pytest.fixture
def training(pool, tmp_path):
    return Training(pool, tmp_path.name)


def write_rule(project, training, mishaps, resources='checkpoint_files="ckpt"', code=""):
    project.write(
        f"""
        rule train:
            output: "model"
            log: "train.log"
            resources: mem_mb=100, {TIGHT}, {resources}
            shell: "CODE={code} ./train.sh {training.name} {mishaps} >>{{log}}; cp ckpt/step {{output}}"
        """,
        {"train.sh": TRAIN},
    )


@pytest.mark.newest
def test_a_training_counts_to_100_through_every_mishap(project, training):
    mishaps = "evict:15 memory:35 crash:55 kill:75"
    write_rule(project, training, mishaps, 'checkpoint_files="ckpt", checkpoint_exit_code=85', "85")
    with project.start("--retries", 1) as snakemake:
        training.await_mishap("evict:15")
        training.evict()
        training.await_mishap("kill:75")
        snakemake.kill()
    assert "Trying again with" in snakemake.output()
    training.go_on(75)
    status = condorctl("status", "train", cwd=project.folder).stdout
    assert re.search(r"went on from a checkpoint 3 times", status), status
    project.run()
    assert (project / "model").read_text() == "100\n"
    assert {15, 55} <= set(training.starts()) and training.starts().count(0) == 1
    assert (project / "train.log").read_text().startswith("start 0\nstart 10\nstart 15\n")
    assert not list((project.workdir / "jobs").iterdir()), "a success drops all remains"


def test_without_an_exit_code_it_survives_an_eviction_ctrl_c_and_a_crash(project, training):
    write_rule(project, training, "evict:15 stop:35 crash:55")
    with project.start() as snakemake:
        training.await_mishap("evict:15")
        training.evict()
        training.await_mishap("stop:35")
        assert "evicted 1 time and" in condorctl("why", "train", cwd=project.folder).stdout
        live = condorctl("pull", "model", "--local-out", "../live", cwd=project.folder, check=False)
        assert live.returncode == 2
        [step] = project.top.glob("live/*.checkpoint/ckpt/step")
        [log] = project.top.glob("live/*.logs/train.log")
        assert (step.read_text(), log.read_text()) == ("34\n", "start 0\nstart 15\n")
        snakemake.send_signal(signal.SIGINT)
        snakemake.wait(60)
    assert (
        "Kept the checkpoints of 1 job"
        in condorctl("clean", "--config", project.config_file).stdout
    )
    output = project.run(succeeds=False)
    assert "train goes on from its checkpoint" in output and "Its next try goes on" in output
    project.run()
    assert training.starts() == [0, 15, 35, 55]


def test_an_edit_drops_the_checkpoint_with_a_notice_and_it_can_still_be_pulled(project):
    rule = """
        rule train:
            output: "model"
            resources: checkpoint_files="state"
            shell: "echo {} >>state; cat state >&2; false"
        """
    project.write(rule.format("old"))
    project.run(succeeds=False)
    project.write(rule.format("new"))
    output = project.run(succeeds=False)
    assert "  old" not in output
    [job] = re.findall(r"starts without its checkpoint, since its command.* pull (\S+)`", output)
    condorctl("pull", job, "--local-out", "got", cwd=project.top)
    assert (project.top / f"got/job-{job}.checkpoint/state").read_text() == "old\n"

    condorctl("rm", "--discard", job)
    assert "checkpoints of 1 job" in condorctl("clean", "--config", project.config_file).stdout
    assert len(list((project.workdir / "jobs").iterdir())) == 1
    assert "  new\n  new\n" in project.run(succeeds=False)


@pytest.mark.parametrize("detach", [(), ("--condorssh-detach",)])
def test_a_retry_finds_what_the_try_before_it_has_left(project, detach):
    project.write(
        """
        rule flaky:
            output: "out/model"
            resources: pack=2
            shell:
                "echo half >>{output}; mkdir -p ckpt; echo try >>ckpt/last; echo try >>notes; "
                "test $(wc -l <ckpt/last) = 3; cat ckpt/last notes >>{output}; rm -r ckpt notes"
        """
    )
    expected = project.files_of_a_local_run("--retries", 2)
    if detach:
        project.run("--retries", 2, *detach)
    project.run("--retries", 2)
    assert project.files() == expected


def test_a_dag_node_keeps_its_checkpoint_through_retries_and_into_the_next_dag(project, training):
    write_rule(project, training, "evict:15 crash:35 stop:55")
    run_id = re.search(r"rm (\w{16})", project.run("--retries", 1, "--condorssh-detach"))[1]
    training.await_mishap("evict:15")
    training.evict()
    training.await_mishap("stop:55")
    condorctl("rm", run_id)
    wait_for(lambda: not project.pool.queue(), "the DAG to leave")
    assert "goes on from its checkpoint" in project.run("--condorssh-detach")
    project.run()
    assert training.starts() == [0, 15, 35, 55]
    assert not list((project.workdir / "jobs").iterdir())


def test_a_submitted_job_keeps_its_checkpoint_when_held_removed_and_resubmitted(
    pool, training, tmp_path, monkeypatch
):
    enter_project(pool, tmp_path / "here", monkeypatch)
    write(Path(), {"train.sh": TRAIN})
    options = "--checkpoint-exit-code", 85, "--checkpoint-file", "ckpt", "--env", "CODE=85"
    tight = "--memory", 100, "--requirements", TIGHT.split('"')[1]
    job = submitted("train.sh", *options, *tight, "--", training.name, "memory:25", "stop:45")
    advice = condorctl("status", job, check=False).stdout
    condorctl("pull", job, "--local-out", "held")
    assert Path(f"held/job-{job}.0.checkpoint/ckpt/step").read_text() == "20\n"

    job = condorctl(*re.search(r"`condorctl-core (resubmit .*)`", advice)[1].split()).stdout.strip()
    training.await_mishap("stop:45")
    condorctl("pull", job, "--local-out", "running", check=False)
    assert Path(f"running/job-{job}.0.checkpoint/ckpt/step").read_text() == "40\n"
    assert "start 40" in Path(f"running/job-{job}.0.out").read_text()
    condorctl("rm", job)
    assert f"checkpoints of 1 job: {job}.0" in condorctl("clean").stdout
    condorctl("pull", job, "--local-out", "removed")
    assert Path(f"removed/job-{job}.0.checkpoint/ckpt/step").read_text() == "45\n"
    assert "start 40" in Path(f"removed/job-{job}.0.out").read_text()

    job = condorctl("resubmit", job).stdout.strip()
    assert "went on from a checkpoint 2 times" in condorctl("status", job).stdout
    assert training.starts().count(0) == 1 and 45 in training.starts()


def test_more_time_goes_on_from_what_was_saved_at_the_limit(project, training):
    limit = 'checkpoint_files="ckpt", allowed_execute_duration='
    write_rule(project, training, "wait:15", f"{limit}15")
    assert "Ask for more time" in project.run(succeeds=False)
    write_rule(project, training, "wait:15", f"{limit}300")
    project.run()
    assert training.starts() == [0, 15]


def test_a_dag_that_gives_up_on_memory_keeps_the_checkpoint(project, training):
    project.configure(max_memory=100)
    write_rule(
        project, training, "memory:35", 'checkpoint_files="ckpt", checkpoint_exit_code=85', "85"
    )
    project.run("--condorssh-detach")
    wait_for(lambda: not project.queue(), "the DAG's end")
    assert "memory" in project.run(succeeds=False)
    project.run()
    assert training.starts().count(0) == 1


@pytest.mark.slow
def test_a_kill_takes_what_was_saved_without_an_exit_code_and_that_is_said(project, training):
    write_rule(project, training, "memory:35")
    assert "HTCondor brings nothing back from a job that it kills" in project.run()


def test_a_run_body_that_raises_keeps_its_checkpoint_and_so_does_a_command_that_names_its_memory(
    project,
):
    rules = """
        rule body:
            output: "body"
            resources: checkpoint_files="state.*", mem_mb=MEMORY
            run:
                print("x", file=open("state.1", "a"), flush=True)
                raise MemoryError(f"{len(open('state.1').read()) // 2} tries")
        rule java:
            output: "java"
            resources: checkpoint_files="heap", mem_mb=MEMORY
            shell: "echo -Xmx{resources.mem_mb}m >>heap; cat heap >&2; false"
        """
    for memory in "200", "400":
        project.write(rules.replace("MEMORY", memory))
        output = project.run("body", "java", "--keep-going", succeeds=False)
    assert "does not declare" not in output
    assert "MemoryError: 2 tries" in output and "  -Xmx200m\n  -Xmx400m" in output
    assert len(project.ads()) == 4
