"""`logs` and `shell`, as a user meets them in a terminal."""

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import pexpect
import pytest

from support.cli import EXECUTABLE, condorctl, enter_project, submitted, write
from support.images import apptainer, busybox_image, container_pool
from support.pool import wait_for

PROMPT = r"\(job\) \w+:\S+[$#] "
WORKFLOW = """
    envvars: "FLAVOUR"
    rule all:
        input: expand("fit/{name}.txt", name=["a", "b"])
    rule fit:
        input: "data.txt"
        output: "fit/{name}.txt"
        log: "logs/{name}.log"
        resources: mem_mb=321, runtime=10
        shell:
            '''
            echo "begun {wildcards.name} $FLAVOUR" >{log}; echo aloud
            until test -e /mnt/%s; do sleep 0.2; done
            echo "going on" >>{log}
            grep good {input} >{output} 2>>{log}
            '''
"""


@contextmanager
def terminal(folder, program, *arguments, **environment):
    own = os.environ | {"TERM": "xterm", **environment}
    child = pexpect.spawn(
        str(program),
        list(map(str, arguments)),
        cwd=folder,
        env=own,
        timeout=120,
        encoding="utf-8",
    )
    child.setwinsize(31, 117)
    try:
        yield child
    finally:
        child.close(force=True)


def exit_code(child):
    child.expect(pexpect.EOF)
    return child.wait()


def open_gate(pool, name):
    (pool.folder / "shared" / name).touch()


@pytest.fixture
def fitting(project, tmp_path, monkeypatch):
    project.write(WORKFLOW % tmp_path.name, {"data.txt": "bad\n", "notes.md": "unrelated\n"})
    project.open_gate = lambda: open_gate(project.pool, tmp_path.name)
    monkeypatch.setenv("FLAVOUR", "lemon 'curd'")
    monkeypatch.chdir(project.folder)
    return project


@pytest.mark.slow
@pytest.mark.newest
def test_follow_a_log_fail_enter_fix_and_rerun(fitting):
    project, how = fitting, ("--executor", "condorssh", "--jobs", 2, "--keep-going")
    config = {"CONDORCTL_CONFIG": str(project.config_file)}
    with terminal(project.folder, sys.executable, "-m", "snakemake", *how, **config) as snakemake:
        snakemake.expect("Pool: 2 running")
        with terminal(project.folder, EXECUTABLE, "logs", "-f", "fit/b.txt") as logs:
            logs.expect("aloud")
            logs.expect("==> logs/b.log <==\r\nbegun b lemon 'curd'")
            project.open_gate()
            logs.expect("going on")
            assert exit_code(logs) == 0 and "begun" not in logs.before
        snakemake.expect(r"To step into it: condorctl-core (shell \S+)")
        step = snakemake.match[1].split()
        snakemake.expect(r"failed like rule fit")
        assert exit_code(snakemake) == 1

    with terminal(project.folder, EXECUTABLE, *step) as shell:
        shell.expect(PROMPT)
        [ad] = project.queue()
        assert (ad["RequestMemory"], ad["AllowedExecuteDuration"]) == (321, 7200)
        shell.sendline('echo "$FLAVOUR" $(stty size) $(ls); again; echo "code $?"')
        shell.expect("lemon 'curd' 31 117 Snakefile data.txt fit logs notes.md")
        shell.expect("code 1")
        # The program that speaks is the one that waits, so Ctrl-C cannot come before its start.
        shell.sendline("echo is$((1+1)) >two; cat two -")
        shell.expect("is2")
        shell.sendintr()
        shell.expect(PROMPT)
        shell.sendline("echo good one >data.txt; again; cat fit/*; exit 7")
        shell.expect("aloud\r\ngood one")
        assert exit_code(shell) == 7
    assert project.queue() == []
    assert (project / "data.txt").read_text() == "bad\n"

    project.write(files={"data.txt": "good\n"})
    project.run()
    assert not list((project.workdir / "jobs").iterdir())
    assert "after a success" in condorctl(*step, check=False).stderr
    assert condorctl("logs", "fit/a.txt").stdout == "aloud\nbegun a lemon 'curd'\ngoing on\n"


@pytest.mark.slow
def test_a_running_job_is_joined_and_its_visitor_does_not_hold_it_up(fitting):
    project = fitting
    project.write(files={"data.txt": "good\n"})
    with project.start("fit/a.txt") as snakemake:
        project.await_running()
        piped = condorctl("shell", "--", "printf", "%s|", "a  b", "*", "$FLAVOUR")
        assert (piped.stdout, piped.returncode) == ("a  b|*|$FLAVOUR|", 0)
        with terminal(project.folder, EXECUTABLE, "shell", "fit") as shell:
            shell.expect(PROMPT)
            shell.sendline("cat logs/a.log")
            shell.expect("begun a")
            project.open_gate()
            shell.expect("The job has ended")
            shell.expect(pexpect.EOF)
        assert snakemake.wait(120) == 0
    assert "in the background" not in snakemake.output()
    # HTCondor 23 lets only a terminal into a container, so a command runs in a copy there.
    is_copied = "only a terminal into a container" in piped.stderr
    assert len(project.ads()) == 1 + is_copied


@pytest.mark.slow
def test_a_site_that_allows_neither_says_so_and_still_runs_a_command(fitting):
    project, nodes = fitting, ("cpu1", "a100", "t4")
    with project.pool.configured("ENABLE_SSH_TO_JOB = False\nENABLE_PEEK_JOB = False", nodes):
        with project.start("fit/a.txt") as snakemake:
            project.await_running()
            assert "ENABLE_PEEK_JOB" in condorctl("logs").stderr
            refused = condorctl("shell", check=False)
            assert refused.returncode == 3 and "-- COMMAND" in refused.stderr
            project.open_gate()
            assert snakemake.wait(120) == 1
        with terminal(project.folder, EXECUTABLE, "shell", "--", "cat data.txt; exit 5") as shell:
            shell.expect("runs as a plain job instead")
            shell.expect("bad")
            assert exit_code(shell) == 5
    assert project.queue() == []


def test_here_lays_out_the_sandbox_on_this_machine(fitting):
    project = fitting
    project.open_gate()
    project.run("fit/a.txt", succeeds=False)
    project.write(files={"data.txt": "edited since\n"})
    done = condorctl("shell", "--here", "--", 'cat data.txt; echo "$FLAVOUR"; cat notes.md')
    assert done.stdout.startswith("bad\nlemon 'curd'\n#cond")
    with terminal(project.folder, EXECUTABLE, "shell", "fit", "--here") as shell:
        shell.expect("as you left it")
        shell.expect(PROMPT)
        shell.sendline("echo is$((1+1)); again")
        shell.expect("aloud")
        shell.sendintr()
        shell.expect(PROMPT)
        shell.sendline("exit 4")
        assert exit_code(shell) == 4
    assert len(project.ads()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "black hole"])
def test_a_lost_link_ends_the_visit(pool, project, monkeypatch, fault):
    monkeypatch.chdir(project.folder)
    with project.behind_proxy() as proxy:
        job = submitted("/bin/false", "--config", project.config_file)
        condorctl("status", job, check=False)
        with terminal(project.folder, EXECUTABLE, "shell", job) as shell:
            shell.expect(PROMPT)
            if fault == "cut":
                shell.kill(9)
            else:
                proxy.black_hole()
            wait_for(lambda: not project.queue(), "the visit to end", seconds=120)


@pytest.mark.slow
def test_a_packed_task_a_group_and_a_dag_node(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write(
        f"""
        rule packed:
            output: "p{{n}}"
            log: "p{{n}}.log"
            resources: pack=3
            shell:
                "echo said {{wildcards.n}}; echo noted {{wildcards.n}} >{{log}}; touch {{output}}; "
                "test -e /mnt/{tmp_path.name}-1 || {{{{{{{{ touch /mnt/{tmp_path.name}-1; exit; }}}}}}}}; "
                "until test -e /mnt/{tmp_path.name}; do sleep 0.2; done; test {{wildcards.n}} = 0"
        rule first:
            output: "first"
            group: "both"
            shell: "echo one >{{output}}"
        rule second:
            input: "first"
            output: "second"
            group: "both"
            shell: "cat {{input}}; false"
        rule maker:
            output: "made"
            shell: "echo by the maker >{{output}}"
        rule taker:
            input: "made"
            output: "taken"
            log: "taker.log"
            shell: "cat {{input}} | tee {{log}}; false"
        """.replace("{{{{", "{{").replace("}}}}", "}}")
    )
    with project.start("p1", "p2", "p3", "--keep-going") as snakemake:
        project.await_running()
        shown = wait_for(lambda: condorctl("logs", "packed").stdout)
        [current] = re.findall(r"said (\d)\nnoted \1\n", shown)
        assert condorctl("shell", "packed", "--", "cat *.log").stdout == f"noted {current}\n"
        assert "with other tasks" in condorctl("rm", "p1", check=False).stderr
        open_gate(project.pool, tmp_path.name)
        snakemake.wait(120)
    codes = [condorctl("status", f"p{n}", check=False).returncode for n in "123"]
    assert sorted(codes) == [0, 1, 1]
    assert (
        condorctl("shell", f"p{current}", "--", "again", check=False).stdout == f"said {current}\n"
    )

    project.run("second", succeeds=False)
    again = condorctl("shell", "both", "--", "again", check=False)
    assert (again.stdout, again.returncode) == ("one\n", 1)

    project.run("taken", "--condorssh-detach")
    condorctl("status", "taker", check=False)
    assert condorctl("logs", "taken").stdout == "by the maker\n" * 2
    for where in (), ("--here",):
        assert condorctl("shell", "taken", *where, "--", "cat made").stdout == "by the maker\n"


def test_a_submitted_script_is_unbuffered_and_can_be_entered(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "here", monkeypatch, store_limit=1)
    write(
        Path(), {"fit.sh": "echo $PYTHONUNBUFFERED; touch half; exit 3\n", "big": os.urandom(2**19)}
    )
    job = submitted("fit.sh", "--input", "big")
    said = condorctl("status", "fit", check=False).stdout
    assert "It left half, which" in said and f"condorctl-core shell {job}.0" in said
    assert condorctl("logs").stdout == "1\n"
    again = condorctl("shell", "--", "wc -c <big; again", check=False)
    assert (again.stdout, again.returncode) == (f"{2**19}\n1\n", 3)
    assert f"job {job}.0" in condorctl("logs").stderr, "a visit is not the latest job"


@pytest.mark.slow
def test_what_a_failed_job_needs_gives_way_to_the_stores_limit(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    # The runner's Python takes almost 5 MB of that.
    project.configure(store_limit=8)
    rule = 'rule a:\n input: "{n}.in"\n output: "{n}.out"\n shell: "false"'
    project.write(rule, {f"{n}.in": os.urandom(2**21) for n in "ab"})
    for name in "a.out", "b.out":
        assert "beyond" not in project.run(name, succeeds=False)
    assert "`store_limit`" in condorctl("shell", "a.out", "--", "true", check=False).stderr
    condorctl("shell", "b.out", "--", "true")
    condorctl("clean", "--config", project.config_file)
    assert not list((project.workdir / "jobs").iterdir())


@pytest.mark.slow
def test_a_job_in_a_container_is_entered_there(tmp_path, monkeypatch):
    with container_pool() as pool:
        enter_project(pool, tmp_path / "here", monkeypatch)
        write(Path(), {"wait.sh": "echo waiting; sleep $1; false\n"})
        for seconds in 600, 0:
            job = submitted("wait.sh", "--container", busybox_image(), "--", seconds)
            wait_for(lambda job=job: condorctl("logs", job).stdout)
            assert condorctl("shell", job, "--", "cat /in-the-image").stdout == "inside\n"
            with terminal(Path.cwd(), EXECUTABLE, "shell", job) as shell:
                shell.expect(PROMPT)
                shell.sendline("cat /in-the-image; ls; exit")
                shell.expect("inside\\s+.*wait.sh")
                shell.expect(pexpect.EOF)
        monkeypatch.setenv("PATH", f"{apptainer().parent}:{os.environ['PATH']}")
        monkeypatch.setenv("APPTAINER_NO_PRIVS", "1")
        assert condorctl("shell", job, "--here", "--", "cat /in-the-image").stdout == "inside\n"
