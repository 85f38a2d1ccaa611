"""What happens next depends on why a job ended."""

import re

from support.pool import wait_for
from support.workflow import NEEDS_300_MB, TIGHT


def constraint(rule):
    return f"-constraint 'JobBatchName == \"{rule}\"'"


def await_start(project, rule, count=1):
    """The rule's job, once it is running for the `count`th time."""

    def running():
        ads = [ad for ad in project.await_running() if ad["JobBatchName"] == rule]
        # The event log has shown the first start, which the queue's count can lag behind.
        return ads and max(ads[0]["NumJobStarts"], 1) >= count and ads[0]

    return wait_for(running, rule)


def test_only_memory_grows_eviction_is_free_and_a_failure_uses_a_retry(project):
    project.write(
        f"""
        rule all:
            input: "2.hungry", "evicted", "failing", "paused"
        rule hungry:
            input: lambda wildcards: ["1.hungry"] if wildcards.n == "2" else []
            output: "{{n}}.hungry"
            resources: mem_mb=100, {TIGHT}
            shell: "echo {{resources.mem_mb}} >{{output}}; test {{wildcards.n}} = 2 || {NEEDS_300_MB}"
        rule evicted:
            output: "evicted"
            shell: "grep -q ^LastRemoteHost $_CONDOR_JOB_AD || sleep 600; hostname >{{output}}"
        rule paused:
            output: touch("paused")
            shell: "grep -q ^LastHoldReason $_CONDOR_JOB_AD || sleep 600"
        rule failing:
            output: "failing"
            shell: "exit 1"
        """
    )
    with project.start("--retries", 1, "--keep-going") as snakemake:
        first_node = await_start(project, "evicted")["RemoteHost"].split("@")[1]
        project.pool.admin(f"condor_vacate_job {constraint('evicted')}")
        await_start(project, "paused")
        project.pool.admin(f"condor_hold -reason 'disk abuse' {constraint('paused')}")
        snakemake.await_text(": disk abuse (by user condor)")
        project.pool.admin(f"condor_release {constraint('paused')}")
        assert snakemake.wait(120) == 1
    output = snakemake.output()
    assert output.count("Trying to restart") == 1
    assert [len(project.ads(rule)) for rule in ("evicted", "paused", "failing")] == [1, 1, 2]
    assert (project / "evicted").read_text().strip() != first_node
    assert (project / "paused").exists()

    *outgrown, first, second = project.ads("hungry")
    enough = first["RequestMemory"]
    assert (outgrown[0]["RequestMemory"], outgrown[0]["JobStatus"]) == (100, 3)
    assert second["RequestMemory"] == enough > 300
    assert (project / "1.hungry").read_text() == (project / "2.hungry").read_text() == f"{enough}\n"
    assert f"Set `mem_mb={enough}`" in output
    assert project.queue() == []


def test_limits_end_a_job_with_the_fix_and_its_output_so_far(project):
    project.configure(max_memory="128MB")
    project.write(
        """
        rule all:
            input: "hungry", "slow", "bulky"
        rule hungry:
            output: "hungry"
            resources: mem_mb=100, TIGHT
            shell: "echo was loading >/dev/stderr; dd if=/dev/zero bs=300M count=1 | sleep 600"
        rule slow:
            output: "slow"
            log: "slow.log"
            resources: allowed_execute_duration=15
            shell: "echo partial >{output}; echo so far >{log}; echo was working >&2; sleep 600"
        rule bulky:
            output: touch("bulky")
            resources: disk_mb=20, TIGHT
            shell: "head -c 60M /dev/zero >$TMPDIR/x; test {resources.disk_mb} -gt 60 || sleep 600"
        """.replace("TIGHT", TIGHT)
    )
    output = project.run("--keep-going", succeeds=False)
    assert re.search(
        r"Rule hungry was held .*memory.*\n  was loading\nIt had 128 MB. Set `mem_mb=", output
    )
    assert re.search(
        r"Rule slow was held .*duration.*\n  was working\n(.*\n){,3}Ask for more time", output
    )
    assert (project / "slow.log").read_text() == "so far\n"
    assert not (project / "slow").exists()
    assert "Set `disk_mb=128`" in output
    assert (project / "bulky").exists()
    assert project.queue() == []


def test_a_node_that_cannot_start_the_runner_is_avoided_a_bounded_number_of_times(project):
    project.configure(node_retries=2)
    project.write(
        """
        rule all:
            input: "moved", "stuck"
        rule moved:
            output: "moved"
            shell: "hostname >{output}"
        rule stuck:
            output: "stuck"
            resources: platform="t4"
            shell: "hostname >{output}"
        """
    )
    # The negotiator fills the small machines first, so the broken ones get the first try.
    with project.pool.configured("USER_JOB_WRAPPER = /bin/false", hosts=("a100", "t4")):
        output = project.run("--keep-going", succeeds=False)
    assert (project / "moved").read_text() == "cpu1.pool.test\n"
    nodes = [ad["LastRemoteHost"].split("@")[1] for ad in project.ads("moved")]
    assert len(nodes) == len(set(nodes)) > 1
    assert len(project.ads("stuck")) == 3
    assert "Rule stuck was held on t4.pool.test" in output
    assert project.queue() == []


def test_a_checkpoint_resumes_on_another_node(project):
    project.write(
        """
        rule train:
            input: "data"
            output: "model"
            resources: checkpoint_exit_code=85, checkpoint_files="state/steps"
            shell:
                '''
                mkdir -p state; hostname >>state/steps
                test $(wc -l <state/steps) -gt 1 || exit 85
                grep -q ^LastRemoteHost $_CONDOR_JOB_AD || sleep 600
                cat {input} state/steps >{output}
                '''
        """,
        {"data": "data\n"},
    )
    with project.start() as snakemake:
        first_node = await_start(project, "train")["RemoteHost"].split("@")[1]
        spool = project.pool.path("/var/condor/spool")
        wait_for(lambda: list(spool.glob("*/*/*subproc0/checkpoint.tar")), "the checkpoint")
        project.pool.admin(f"condor_vacate_job {constraint('train')}")
        assert snakemake.wait(120) == 0, snakemake.output()
    data, before, after = (project / "model").read_text().split()
    assert (data, before) == ("data", first_node)
    assert after != first_node
    assert len(project.ads()) == 1


def test_each_packed_task_has_its_own_sandbox_result_log_and_retry(project):
    project.write(
        """
        rule all:
            input: expand("{n}.out", n=range(6))
        rule short:
            input: "big"
            output: "{n}.out"
            log: "{n}.log"
            resources: pack=3, attempt=lambda wildcards, attempt: attempt
            shell:
                "echo attempt {resources.attempt} >{log}; echo said {wildcards.n} >&2; "
                "test {wildcards.n}{resources.attempt} != 41; ls >$TMPDIR/x; wc -c <big >>$TMPDIR/x; "
                "echo changed >big; mv $TMPDIR/x {output}"
        """,
        {"big": bytes(2**21)},
    )
    output = project.run("--retries", 1)
    assert len(project.ads()) == 3
    assert re.search(r"Rule short \(n=4\) failed .*\n  said 4\n", output)
    for n in range(6):
        assert (project / f"{n}.out").read_text() == f"{n}.log\nSnakefile\nbig\n{2**21}\n"
        assert (project / f"{n}.log").read_text() == f"attempt {1 + (n == 4)}\n"
