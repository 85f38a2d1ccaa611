"""A job that goes wrong is reported at once, in words that help, and leaves nothing behind."""

import re
import signal

import pytest

from support.pool import wait_for

SLEEPERS = """
    rule all:
        input: expand("{n}.txt", n=range(int(config.get("count", 1))))
    rule nap:
        output: "{n}.txt"
        shell: "echo started; sleep 600; touch {output}"
    """
FOREIGN_JOB = "executable=/bin/true\nhold=true\nqueue"


def test_a_failed_job_names_rule_node_code_id_and_stderr(project):
    project.write(
        r"""
        rule all:
            input: "o/a.txt", "slow.txt"
        rule align:
            output: "o/{sample}.txt"
            log: "logs/{sample}.log"
            shell: r"echo why >{log}; printf '\033]0;title\007boom\n' >&2; exit 3"
        rule slow:
            output: "slow.txt"
            resources: classad_Go=False, requirements="MY.Go"
            shell: "touch {output}"
        """
    )
    with project.start("--show-failed-logs") as snakemake:
        snakemake.await_text("boom\n")
        assert snakemake.poll() is None, "the report must not wait for other jobs"
        project.let_go()
        assert snakemake.wait(60) == 1
    output = snakemake.output()
    [ad] = project.ads("align")
    node, job_id = ad["LastRemoteHost"].split("@")[1], f"{ad['ClusterId']}.{ad['ProcId']}"
    assert f"Rule align (sample=a) failed on {node} with exit code 3 (job {job_id})." in output
    assert "\x1b" not in output
    assert (project / "logs/a.log").read_text() == "why\n"
    assert re.search(r"Logfile logs/a.log.*\n=*\n?why", output)
    assert project.queue() == []


def test_causes_that_only_the_laptop_knows(project):
    project.write(
        """
        rule all:
            input: "tool.txt", "side.out", "forgotten.txt", "stray.txt"
        rule tool:
            output: "tool.txt"
            shell: "samtools view >{output}"
        rule side:
            output: "side.out"
            script: "read.sh"
        rule forgotten:
            output: "forgotten.txt"
            shell: "true"
        rule stray:
            output: "stray.txt"
            shell: "pwd | sort >{output}; touch left.over"
        """,
        {
            "read.sh": "cat .git/HEAD >side.out",
            ".git/HEAD": "x",
        },
    )
    output = project.run("--keep-going", succeeds=False, env={"LANG": "de_DE.UTF-8", "LC_ALL": ""})
    assert "Rule stray sorts in the C locale on the pool" in output
    assert "Command not found on the node: samtools. Install it in a conda environment" in output
    assert '.git/HEAD exists here but was not sent. To send it, add ".git/HEAD" to' in output
    assert "is missing output files: forgotten.txt" in output
    assert "Rule stray also wrote left.over, which is kept in" in output


def test_held_removed_and_refused_jobs_fail_with_htcondors_reason(project):
    project.write(
        """
        rule all:
            input: "held.txt", "removed.txt", "refused.txt", "bad.txt"
        rule held:
            output: "held.txt"
            resources:
                htcondor_submit_periodic_hold="JobStatus == 2",
                htcondor_submit_periodic_hold_reason='"the site says no"',
            shell: "sleep 600"
        rule removed:
            output: "removed.txt"
            shell: "sleep 600"
        rule refused:
            output: "refused.txt"
            resources: requirements="(("
            shell: "true"
        rule bad:
            output: "bad.txt"
            resources: gpus="many"
            shell: "true"
        """
    )
    with project.start("--keep-going") as snakemake:
        snakemake.await_text("removed is job")
        project.pool.admin(
            "condor_rm -constraint 'JobBatchName == \"removed\"' -reason 'not today'"
        )
        assert snakemake.wait(120) == 1
    output = snakemake.output()
    assert re.search(r"Rule held was held on \S+ \(job \S+\): the site says no", output)
    assert re.search(r"Rule removed was removed from the queue \(job \S+\): not today", output)
    assert re.search(r"Rule refused could not be submitted.\n.*Parse error", output)
    assert "The resource `gpus`: 'many' is no count" in output
    assert project.queue() == []
    assert len(list((project.workdir / "jobs").iterdir())) == 2, "those that were queued remain"


def test_ctrl_c_removes_this_runs_jobs_at_once_and_no_others(project):
    project.count_tools()
    project.write(SLEEPERS)
    project.pool.shell(f"echo '{FOREIGN_JOB}' | condor_submit")
    with project.start("--jobs", 200, "--config", "count=200") as snakemake:
        snakemake.await_text(" is job ", 200)
        snakemake.send_signal(signal.SIGINT)
        assert snakemake.wait(60) == 1
    assert [ad["Cmd"] for ad in project.queue()] == ["/bin/true"]
    assert project.tool_calls()["condor_rm"] == 1
    assert list((project.workdir / "jobs").iterdir()) == []


def test_ctrl_c_without_a_link_says_what_remains(project):
    project.write(SLEEPERS)
    with project.behind_proxy() as proxy, project.start() as snakemake:
        snakemake.await_text(" is job ")
        proxy.refuse()
        proxy.cut()
        snakemake.await_text("Reconnecting")
        snakemake.send_signal(signal.SIGINT)
        assert snakemake.wait(60) == 1
    assert "1 job may still be in the queue" in snakemake.output()
    assert len(project.queue()) == 1
    project.pool.shell(re.search(r"condor_rm -constraint .*", snakemake.output())[0])
    wait_for(lambda: project.queue() == [], "the removal")


@pytest.mark.parametrize(
    ("rule", "flags", "message"),
    [
        ('cwl: "tool.cwl"', (), "Rule second uses `cwl:`"),
        (
            'conda: "mine"; shell: "true"',
            ("--sdm", "conda"),
            "There is no conda environment 'mine'",
        ),
        ("resources: gpus=1; run: print(rules)", (), "Rule second asks for a GPU, but its `run:`"),
    ],
)
def test_what_cannot_run_is_refused_by_name_before_any_submission(project, rule, flags, message):
    directives = rule.replace("; ", "\n            ").replace("run: ", "run:\n                ")
    project.write(
        f"""
        rule second:
            input: "first.txt"
            output: "second.txt"
            {directives}
        rule first:
            output: "first.txt"
            shell: "touch {{output}}"
        """
    )
    assert message in project.run(*flags, succeeds=False)
    assert project.ads() == []


def test_config_and_login_errors_are_one_message(project):
    project.write(SLEEPERS)
    project.configure(usrname="alice")
    assert "`usrname` is not a config key. Did you mean `username`?" in project.run(succeeds=False)
    project.configure(username="nobody")
    assert "nobody" in project.run(succeeds=False)
    assert project.ads() == []
