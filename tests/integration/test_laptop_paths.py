"""A job sees the laptop's paths. Where a node forbids that, one that needs them goes elsewhere."""

import pytest

from support.cli import condorctl, enter_project, submitted, write
from support.pool import Pool, wait_for
from support.workflow import Project

SNAKEFILE = """
    import os
    rule all:
        input: "seen.txt", "pickled.txt", "link", "plain.txt"
    rule listed:
        input: "data/a.txt", os.path.abspath("../raw/r.fq")
        output: "list.txt"
        shell: "realpath {input} >{output}"
    rule seen:
        input: "list.txt", "data/a.txt", raw=os.path.abspath("../raw/r.fq")
        output: "seen.txt"
        params: top=os.path.abspath("..")
        shell: '''(pwd; echo ~; xargs cat <list.txt; sed 's|{params.top}/raw/||' list.txt
            echo {input.raw} | md5sum) >$TMPDIR/seen; ln $TMPDIR/seen {output}; rm $TMPDIR/seen'''
    rule pickled:
        input: "data/a.txt"
        output: "pickled.txt"
        run:
            import pickle
            Path(output[0]).write_bytes(pickle.dumps([os.path.abspath(input[0]), os.getcwd()]))
    rule linked:
        input: "data/a.txt"
        output: "link"
        shell: "ln -s $PWD/{input} {output}"
    rule plain:
        output: "plain.txt"
        shell: "pwd; echo plain >{output}"
    """
FILES = {"data/a.txt": "a\n", "../raw/r.fq": "reads\n"}


def test_a_job_sees_the_laptops_paths(project):
    project.write(SNAKEFILE, FILES)
    project.compare()


@pytest.fixture(scope="module")
def strict_pool():
    """Every job is first offered the node that forbids namespaces."""
    nodes = "cpu1|8|16000|X86_64|0|||\ncpu2|8|16000|X86_64|0|||"
    with Pool(POOL_SITE="strict", POOL_NODES=nodes) as pool:
        rank = 'NEGOTIATOR_PRE_JOB_RANK = MY.Machine == "cpu1.pool.test"'
        with pool.configured(rank):
            yield pool


@pytest.fixture
def strict(strict_pool, tmp_path):
    return Project(tmp_path / "top", strict_pool, tmp_path / "pool.yaml")


def test_a_dags_jobs_go_to_a_node_that_has_the_paths(strict):
    strict.write(SNAKEFILE, FILES)
    expected = strict.files_of_a_local_run("seen.txt")
    strict.run("seen.txt", "--condorssh-detach")
    wait_for(lambda: not strict.queue(), "the DAG to end", seconds=200)
    strict.run("seen.txt")
    assert strict.files() == expected
    assert [ad["NumJobCompletions"] for ad in (*strict.ads("listed"), *strict.ads("seen"))] == [
        1,
        2,
    ]


def test_a_submitted_script_goes_there_with_no_laptop(strict_pool, tmp_path, monkeypatch):
    enter_project(strict_pool, here := tmp_path / "here", monkeypatch)
    write(here, {"job.sh": "realpath job.sh | cut -c2- >where\n"})
    job = submitted("job.sh")
    [ad] = wait_for(lambda: strict_pool.history(f"ClusterId == {job}"), "the job's end")
    condorctl("pull", job, "--local-out", "pulled")
    assert [file.read_text() for file in here.glob("pulled/**/where")] == [f"{here}/job.sh\n"[1:]]
    assert ad["NumJobCompletions"] == 2


def test_a_job_that_finds_no_such_node_fails_and_says_what_to_do(strict):
    strict.write(SNAKEFILE, FILES)
    options = "--keep-going", "--default-resources", "platform='cpu1'"
    output = strict.run("seen.txt", "plain.txt", *options, succeeds=False)
    assert (strict / "plain.txt").read_text() == "plain\n"
    assert (strict / "list.txt").read_text().startswith(f"{strict / 'data/a.txt'}\n")
    assert "it uses a path of your machine as mere text" in output
    assert "Use relative paths" in output and not (strict / "seen.txt").exists()


@pytest.mark.slow
def test_a_job_waits_for_a_busy_node_that_has_the_paths(strict):
    strict.write(
        """
        rule all:
            input: "busy", "cut"
        rule busy:
            output: "busy"
            threads: 8
            resources: platform="cpu2"
            shell: "sleep 100; touch {output}"
        rule cut:
            output: "cut"
            shell: "pwd | cut -c2- >{output}"
        """
    )
    output = strict.run("--cores", "16")
    assert (strict / "cut").read_text() == f"{strict.folder}\n"[1:]
    assert "waits for other nodes" in output


@pytest.mark.slow
def test_a_shell_in_a_failed_job_has_the_same_paths(project):
    project.write('rule a:\n    output: "out"\n    shell: "pwd >&2; exit 3"')
    project.run(succeeds=False)
    [job] = project.ads()
    wish, config = "pwd; again", {"CONDORCTL_CONFIG": project.config_file}
    done = condorctl("shell", job["ClusterId"], "--", wish, check=False, env=config)
    assert (done.stdout + done.stderr).split().count(str(project.folder)) == 2
