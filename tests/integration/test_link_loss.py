"""A network fault is never a job state."""

import os
import sys

import pexpect
import pytest

from condorctl_core import Command, Output, Run, Task
from condorctl_core.errors import LinkError
from condorctl_core.remote.ssh.session import Session
from support.pool import wait_for
from support.sshd import Sshd
from support.workflow import GATED

MB = 2**20
WAITING = f'rule a:\n output: "a"\n resources: {GATED}\n shell: "echo x >{{output}}"'


def test_cuts_during_upload_waiting_and_download_cost_nothing(project):
    data = os.urandom(60 * MB)
    project.write(
        f'rule a:\n input: "in"\n output: "a"\n resources: {GATED}\n shell: "echo | cat - in >a"',
        {"in": data},
    )
    with project.behind_proxy() as proxy:
        proxy.cut_after(up=40 * MB)
        with project.start() as snakemake:
            snakemake.await_text(" is job ")
            proxy.cut()
            snakemake.await_text("is back", 2)
            proxy.cut_after(down=40 * MB)
            project.let_go()
            assert snakemake.wait(90) == 0, snakemake.output()
        assert proxy.cuts == 3
        # Starting over would take 100 MB each way.
        assert proxy.bytes_up < 70 * MB
        assert proxy.bytes_down < 85 * MB
    assert (project / "a").read_bytes() == b"\n" + data
    assert len(project.ads()) == 1


@pytest.mark.slow
def test_vanishing_packets_are_noticed_and_said_once(project):
    project.write(WAITING)
    with project.behind_proxy() as proxy, project.start() as snakemake:
        snakemake.await_text(" is job ")
        proxy.black_hole()
        project.let_go()
        snakemake.await_text("Reconnecting")
        wait_for(lambda: project.queue() == [], "the job to end unseen")
        proxy.restore()
        assert snakemake.wait(90) == 0, snakemake.output()
    assert snakemake.output().count("Reconnecting") == 1
    assert len(project.ads()) == 1


def test_a_lost_answer_to_a_submission_makes_no_second_job(project, monkeypatch):
    request, lost = Session.request, []

    def lose_the_first_answer(session, script, payload=None):
        reply = request(session, script, payload)
        if "submit_once" in script and not lost:
            lost.append(reply.read())
            raise LinkError("The answer was lost.")
        return reply

    monkeypatch.setattr(Session, "request", lose_the_first_answer)
    task = Task("a", ((Command("echo x >a"),),), outputs=(Output("work/a", project / "a"),))
    with Run(project.pool.config(**project.settings)) as run:
        assert run.submit(task).result().succeeded
    assert len(lost) == len(project.ads()) == 1


def test_a_refused_login_is_not_tried_again_and_loses_no_job(project):
    project.write(WAITING)
    keys = project.pool.path("/home/alice/.ssh/authorized_keys")
    log = project.pool.path("/var/sshd.log")
    with project.behind_proxy() as proxy:
        with project.start() as snakemake:
            snakemake.await_text(" is job ")
            connections = log.read_text().count("Connection from")
            keys.rename(keys.with_name("away"))
            try:
                proxy.cut()
                assert snakemake.wait(60) == 1
            finally:
                keys.with_name("away").rename(keys)
        assert log.read_text().count("Connection from") == connections + 1
        project.let_go()
        assert "adopts job" in project.run(verbose=True)


def test_a_second_factor_is_asked_once_and_again_after_a_cut(project, laptop_home):
    project.configure(username="carol", scouts=False)
    project.write(
        f"""
        rule all:
            input: expand("{{n}}.txt", n=range(3))
        rule one:
            output: "{{n}}.txt"
            resources: {GATED}
            shell: "id -un >{{output}}"
        """
    )
    arguments = ["-m", "snakemake", "--executor", "condorssh", "--jobs", "3", "--verbose"]
    with project.behind_proxy() as proxy:
        arguments += ["--condorssh-config", str(project.config_file)]
        terminal = pexpect.spawn(sys.executable, arguments, cwd=project.folder, timeout=120)
        try:
            terminal.expect("Password:")
            terminal.sendline("424242")
            for _ in range(3):
                assert terminal.expect([" is job ", "Password:", "424242"]) == 0
            proxy.cut()
            terminal.expect("Password:")
            project.let_go()
            wait_for(lambda: project.queue() == [], "the jobs to end while the prompt waits")
            terminal.sendline("424242")
            assert terminal.expect([pexpect.EOF, "Password:", "424242"]) == 0
        finally:
            terminal.close(force=True)
    assert terminal.exitstatus == 0
    assert (project / "2.txt").read_text() == "carol\n"
    stored = [*(laptop_home / ".local").rglob("*"), *(project / ".snakemake/log").iterdir()]
    assert not any(b"424242" in file.read_bytes() for file in stored if file.is_file())


@pytest.mark.slow
def test_one_session_is_enough(project):
    project.write(
        """
        rule second:
            input: "first"
            output: "second"
            shell: "cp {input} {output}"
        rule first:
            output: "first"
            shell: "head -c 20M /dev/zero >{output}"
        """
    )
    with Sshd(project.pool, "MaxSessions 1") as sshd:
        project.configure(**sshd.overrides())
        project.run()
        assert sshd.logins() == 1
    assert (project / "second").stat().st_size == 20 * MB
