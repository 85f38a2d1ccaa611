"""A DAG deletes a temp() file when its last user has ended."""

import hashlib

import pytest

from support.dags import await_dagman, detach, nodes

CHAIN = """
    rule last:
        input: "folder"
        output: "last"
        shell: "cat folder/* | %s >last"
    rule folder:
        input: "reads"
        output: temp(directory("folder"))
        shell: "mkdir folder; tac reads reads >folder/a; cp reads.bai folder/b"
    rule reads:
        output: temp("reads"), temp("unused")
        log: "reads.log"
        shell: "echo abc >reads; echo index >reads.bai; echo unused >unused; echo log >{log}"
    """
TWO_USERS = """
    rule all:
        input: "good", "bad"
    rule shared:
        output: temp("shared")
        shell: "%s >shared"
    rule good:
        input: "shared"
        output: "good"
        shell: "cat shared shared >good"
    rule bad:
        input: "shared"
        output: "bad"
        shell: "%s >bad"
    """


def is_stored(project, text):
    return any(project.workdir.rglob(hashlib.sha256(text.encode()).hexdigest()))


def run_detached(project, *arguments):
    detach(project, *arguments)
    await_dagman(project)


def test_they_are_deleted_on_the_pool_and_the_rest_is_collected(project):
    project.write(CHAIN % "sort")
    expected = project.files_of_a_local_run()
    run_detached(project)
    assert [is_stored(project, text) for text in ("abc\n", "abc\nabc\n", "unused\n")] == [False] * 3
    assert is_stored(project, "index\n")
    output = project.run(verbose=True)
    assert (output.count(" adopts job "), len(project.ads())) == (3, 4), output
    assert project.files() == expected
    assert list(project.workdir.glob("jobs/*")) == []


def test_they_are_made_again_for_a_rule_that_was_edited(project):
    project.write(CHAIN % "sort -r")
    expected = project.files_of_a_local_run()
    project.write(CHAIN % "sort")
    run_detached(project)
    project.write(CHAIN % "sort -r")
    output = project.run()
    assert "runs again, for a file that the DAG has deleted" in output
    assert project.files() == expected, output
    assert list(project.workdir.glob("jobs/*")) == []


def test_a_user_that_now_computes_a_value_from_one_gets_it(project):
    project.write(CHAIN % "sort")
    run_detached(project)
    computing = CHAIN.replace(
        'input: "reads"', "input: 'reads'\n        resources: n=lambda _, input: input.size"
    ).replace("tac reads", "echo {resources.n} >folder/n; tac reads")
    project.write(computing % "sort")
    output = project.run()
    assert (project / "last").read_text() == "4\nabc\nabc\nindex\n", output


def test_one_stays_for_a_user_that_has_failed(project):
    project.write(TWO_USERS % ("echo abc", "false"))
    run_detached(project, "--keep-going")
    project.run("--keep-going", succeeds=False)
    assert (project / "shared").read_text() == "abc\n"
    project.write(TWO_USERS % ("echo abc", "cat shared"))
    project.run()
    assert (project / "bad").read_text() == "abc\n"
    assert len(project.ads()) == 5


def test_results_of_two_different_versions_are_never_mixed(project):
    project.write(TWO_USERS % ("date +%N", "wc shared"))
    run_detached(project)
    project.write(TWO_USERS % ("date +%N", "cat shared"))
    assert "gave other contents" in project.run(succeeds=False)
    project.run()
    assert (project / "good").read_text() == 2 * (project / "bad").read_text()


@pytest.mark.slow
def test_a_collection_that_stops_halfway_costs_no_job(project):
    project.write(CHAIN % "sort")
    expected = project.files_of_a_local_run()
    run_detached(project)
    project.write(CHAIN % "{undefined}")
    assert "reads adopts job" in project.run("--keep-going", succeeds=False, verbose=True)
    project.write(CHAIN % "sort")
    output = project.run()
    assert len(project.ads()) == 4, output
    assert project.files() == expected


@pytest.mark.slow
@pytest.mark.parametrize("user", ["cat shared shared", "cat shared"], ids=["deleted", "stored"])
def test_collecting_one_target_costs_the_others_no_job(project, user):
    """A copy keeps the file in the store. It is then downloaded, and Snakemake deletes it."""
    project.write(TWO_USERS % ("date +%N", user))
    run_detached(project)
    project.run("good")
    project.run()
    assert (project / "good").read_text().startswith((project / "bad").read_text())
    assert len(project.ads()) == 4
    assert list(project.workdir.glob("jobs/*")) == []


def test_those_that_must_be_seen_here_are_kept(project):
    project.write(
        """
        rule make:
            output: temp("{name}.tmp")
            shell: "echo {output} >{output}"
        rule local:
            localrule: True
            input: "local.tmp"
            output: "local"
            shell: "cat {input} >{output}"
        rule param:
            input: "param.tmp"
            output: "param"
            params: lambda wildcards, input: os.path.exists(input[0])
            shell: "echo {params} | cat {input} - >{output}"
        rule sized:
            input: "sized.tmp"
            output: "sized"
            resources: mem_mb=lambda wildcards, input: 300 + int(input.size_mb)
            shell: "cat {input} >{output}"
        rule link:
            input: "link.tmp"
            output: "link"
            shell: "ln -s {input} {output}"
        """
    )
    targets = "local", "param", "sized", "link"
    expected = project.files_of_a_local_run(*targets)
    run_detached(project, *targets)
    project.run(*targets)
    assert project.files() == expected
    assert [ad["ExitCode"] for ad in nodes(project, "make")] == [0] * 4
    assert all("DAGNodeName" in ad for ad in project.ads("make"))
