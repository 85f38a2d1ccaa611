"""Jobs of a DAG that share one HTCondor job."""

import hashlib

import pytest

from support.cli import condorctl
from support.dags import await_dagman, detach, nodes
from support.pool import wait_for
from support.workflow import GATED, NEEDS_300_MB, TIGHT

TWO_STEPS = """
    rule all:
        input: expand("second/{n}", n=range(COUNT))
    rule common:
        output: "common"
        shell: "echo common >{output}"
    rule first:
        input: "common"
        output: temp("first/{n}"), "extra/{n}"
        resources: RESOURCES
        shell: "COMMAND echo first {wildcards.n} | cat {input} - >{output[0]}; date +extra >{output[1]}"
    rule second:
        input: "first/{n}", "common"
        output: "second/{n}"
        resources: RESOURCES
        shell: "echo says {wildcards.n}; (cat {input}; ls $(echo EXTRA | tr A-Z a-z)/{wildcards.n}) >{output}"
    """


def two_steps(count=4, resources="pack=4", command=""):
    text = TWO_STEPS.replace("COUNT", str(count)).replace("RESOURCES", resources)
    return text.replace("COMMAND", command)


def jobs_of(project, *rules):
    return [len(nodes(project, rule)) for rule in rules]


@pytest.mark.newest
def test_packs_pass_files_on_and_are_collected(project):
    project.write(
        two_steps().replace("    rule common:\n", "    localrules: common\n    rule common:\n")
    )
    expected = project.files_of_a_local_run()
    detach(project)
    await_dagman(project)
    assert jobs_of(project, "first", "second") == [1, 1]
    spent = hashlib.sha256(b"common\nfirst 2\n").hexdigest()
    assert not list(project.workdir.rglob(spent))
    output = project.run(verbose=True)
    assert (output.count(" adopts job "), len(project.ads())) == (8, 3), output
    assert all(f"[second (n={n})] says {n}" in output for n in range(4)), output
    assert "8 jobs (packed into 2)" in output
    assert project.files() == expected
    assert list(project.workdir.glob("jobs/*")) == []


@pytest.mark.slow
def test_a_rule_that_the_journal_knows_as_short_is_packed_unasked(project):
    project.write(two_steps(12, "mem_mb=100"))
    project.run()
    expected = project.files()
    detach(project, "--forceall", "--jobs", 3)
    await_dagman(project)
    project.run()
    assert jobs_of(project, "first", "second") == [3, 3] and project.files() == expected


@pytest.mark.slow
def test_a_member_that_fails_is_retried_alone(project, tmp_path):
    once = f"(({{wildcards.n}} != 2)) || ! mkdir /mnt/{tmp_path.name} || exit 3;"
    project.write(two_steps(command=once))
    detach(project, "--retries", 1)
    await_dagman(project)
    project.run("--retries", 1)
    assert jobs_of(project, "first", "second") == [2, 1] and len(project.ads()) == 5


@pytest.mark.parametrize("flags", [pytest.param((), marks=pytest.mark.slow), ("--keep-going",)])
def test_a_member_that_fails_for_good_costs_the_others_nothing(project, flags):
    project.write(two_steps(command="(({wildcards.n} != 2)) || {{ echo oh >&2; exit 3; }};"))
    run, _ = detach(project, *flags)
    await_dagman(project)
    assert jobs_of(project, "first", "second") == [1, 3 if flags else 0]
    status = condorctl("status", run, check=False)
    assert status.returncode == 1 and (status.stdout + status.stderr).count("exit code 3") == 1
    assert condorctl("logs", "first/2", cwd=project.folder).stderr.endswith("oh\n")
    output = project.run("--keep-going", succeeds=False)
    # A pack that has stopped at the failure leaves its last member to this call.
    assert "Rule first (n=2) failed" in output and len(project.ads("first")) <= (1 if flags else 2)
    assert sorted(file.name for file in (project / "second").iterdir()) == ["0", "1", "3"]
    condorctl("clean", "--config", project.config_file)
    assert list(project.workdir.glob("jobs/*/members")) == []


@pytest.mark.slow
def test_the_members_of_a_pack_that_is_given_up_run_alone(project):
    project.configure(max_memory="256MB")
    needy = f"(({{wildcards.n}} != 1)) || {NEEDS_300_MB};"
    project.write(two_steps(2, f"pack=2, mem_mb=256, {TIGHT}", needy))
    detach(project, "--keep-going")
    await_dagman(project)
    assert jobs_of(project, "first") == [3]
    project.run("--keep-going", succeeds=False)
    assert [file.name for file in (project / "second").iterdir()] == ["0"]


def test_an_edit_takes_a_waiting_pack_out_of_the_queue(project):
    project.write(two_steps(resources=f"pack=4, {GATED}"))
    detach(project)
    (pack,) = wait_for(lambda: nodes(project, "first"), "the pack")
    listing = condorctl("queue", "--config", project.config_file).stdout
    assert listing.count(f"{pack['ClusterId']}.0") == 4
    project.write(two_steps(command="true;"))
    project.run()
    await_dagman(project)
    assert len(list((project / "second").iterdir())) == 4
    assert list(project.workdir.glob("jobs/*")) == []


@pytest.mark.slow
def test_the_task_that_a_pack_runs_can_be_watched_and_entered(project):
    first_passes = "! mkdir $(dirname $_CONDOR_JOB_AD)/begun 2>/dev/null || exec touch {output};"
    second_waits = "touch waits-{wildcards.n}; echo at {wildcards.n}; sleep 600;"
    project.write(two_steps(command=first_passes + second_waits))
    run, _ = detach(project)

    def speaker():
        said = (condorctl("logs", f"first/{n}", cwd=project.folder).stdout for n in range(4))
        return {n: text for n, text in enumerate(said) if text}

    ((n, text),) = wait_for(speaker, "a task's output").items()
    assert text == f"at {n}\n"
    assert f"waits-{n}" in condorctl("shell", f"first/{n}", "--", "ls", cwd=project.folder).stdout
    condorctl("rm", run)
    await_dagman(project)
    condorctl("clean", "--config", project.config_file)
    assert list(project.workdir.glob("jobs/*/members")) == []
