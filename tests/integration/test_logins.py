"""Keys, prompts, host keys and jump hosts, against real sshd."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pexpect
import psutil
import pytest

from condorctl_core.config_file import make_config
from condorctl_core.errors import LinkError, LoginError
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.ssh.transport import Transport
from support.pool import wait_for
from support.proxy import Proxy
from support.sshd import Sshd

CLIENT = str(Path(__file__).parents[1] / "support" / "login_client.py")
CODE = "424242"
only_paramiko = pytest.mark.parametrize("transport", ["paramiko"])
only_openssh = pytest.mark.parametrize("transport", ["openssh"])


@pytest.fixture(params=["paramiko", "openssh"])
def transport(request):
    return request.param


@pytest.fixture
def pool(running_pool):
    """Nothing here queues a job."""
    return running_pool


@pytest.fixture
def settings(pool, transport):
    return pool.settings(transport=transport)


@pytest.fixture
def dot_ssh(laptop_home):
    (laptop_home / ".ssh").mkdir(mode=0o700)
    return laptop_home / ".ssh"


@pytest.fixture(scope="module")
def jump(running_pool):
    with Sshd(running_pool, "KbdInteractiveAuthentication no") as sshd:
        yield sshd


@pytest.fixture
def agent(monkeypatch, tmp_path):
    """An agent that holds more wrong keys than sshd allows tries."""
    command = ["ssh-agent", "-D", "-s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        monkeypatch.setenv("SSH_AUTH_SOCK", process.stdout.readline().split(";")[0].split("=")[1])
        run("ssh-add", *(new_key(tmp_path / f"wrong{n}") for n in range(20)))
        yield
        process.terminate()


def run(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)


def new_key(file, kind="ed25519"):
    run("ssh-keygen", "-t", kind, "-N", "", "-f", file)
    return file


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def locked_key(pool, file):
    shutil.copy(pool.folder / "id_ed25519", file)
    run("ssh-keygen", "-p", "-a", "1", "-N", "open sésame", "-f", file)
    return str(file)


def user(settings):
    with closing(Transport(make_config(settings))) as link:
        return link.open("id -un").read(100).decode().strip()


def without_terminal(settings):
    done = subprocess.run(
        [sys.executable, CLIENT, json.dumps(settings), "once"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
    )
    assert done.stderr == ""
    return done.stdout


@contextmanager
def on_terminal(settings, scenario="once"):
    arguments = [CLIENT, json.dumps(settings), scenario]
    with pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=60) as terminal:
        terminal.logfile_read = io.StringIO()
        terminal.delayafterclose = 0.01
        yield terminal
        terminal.expect(pexpect.EOF)
        terminal.wait()
        assert "Traceback" not in screen(terminal)


def screen(terminal):
    return terminal.logfile_read.getvalue()


def answer(terminal, question, text):
    terminal.expect(question)
    terminal.sendline(text)


def write_hosts(dot_ssh, pool, jump, lines):
    """An SSH config in which `ap` is the pool and `jump` another server."""
    (dot_ssh / "known_hosts").write_text(
        (pool.folder / "known_hosts").read_text() + jump.known_hosts.read_text()
    )
    (dot_ssh / "config").write_text(
        f"Host ap\n Port {pool.port}\n {lines}\nHost jump\n Port {jump.port}\n"
        f"Host *\n HostName 127.0.0.1\n User alice\n IdentityFile {pool.folder}/id_ed25519\n"
        f" UserKnownHostsFile {dot_ssh}/known_hosts\n"
    )


def test_the_usual_files_in_home_are_found(pool, transport, dot_ssh):
    shutil.copy(pool.folder / "id_ed25519", dot_ssh)
    shutil.copy(pool.folder / "known_hosts", dot_ssh)
    login = {"host": "127.0.0.1", "port": pool.port, "username": "alice"}
    assert user(login | {"transport": transport}) == "alice"


def test_an_included_alias_works_and_config_keys_win(pool, transport, dot_ssh):
    key = (pool.folder / "known_hosts").read_text().split(maxsplit=1)[1]
    (dot_ssh / "odd 100% name").write_text(f"site {key}")
    (dot_ssh / "config").write_text(f"Include {dot_ssh}/site\n")
    (dot_ssh / "site").write_text(
        "Host ap\n HostName 127.0.0.1\n User nobody\n Port 1\n HostKeyAlias site\n"
        f" IdentityFile {pool.folder}/id_ed25519\n"
    )
    wins = {"username": "alice", "port": pool.port, "known_hosts": str(dot_ssh / "odd 100% name")}
    assert user({"host": "ap", "transport": transport} | wins) == "alice"


@pytest.mark.parametrize(
    ("line", "hops"),
    [("ProxyJump jump,bob@jump", 2), ("ProxyCommand ssh -F ~/.ssh/config -W %h:%p jump", 1)],
)
def test_jump_hosts_carry_the_login(pool, jump, transport, dot_ssh, line, hops):
    write_hosts(dot_ssh, pool, jump, line)
    logins = jump.logins()
    with AccessPoint(make_config({"host": "ap", "transport": transport})) as access_point:
        assert access_point.call("head -c 12000000 /dev/zero") == bytes(12_000_000)
        assert int(access_point.call('echo "${SSH_CONNECTION##* }"')) == pool.port
    assert jump.logins() - logins == hops


@pytest.mark.parametrize(
    "line", ["ProxyJump nobody@jump", "ProxyCommand ssh -F ~/.ssh/config -qW %h:%p nobody@jump"]
)
def test_a_refusal_at_the_jump_host_is_a_refused_login(pool, jump, transport, dot_ssh, line):
    write_hosts(dot_ssh, pool, jump, line)
    with pytest.raises(LoginError, match="nobody@"):
        user({"host": "ap", "transport": transport})


def test_a_crowded_agent_does_not_use_up_the_tries(pool, settings, agent, tmp_path):
    assert user(settings) == "alice"
    run("ssh-add", pool.folder / "id_ed25519")
    assert user(settings | {"key_file": locked_key(pool, tmp_path / "locked")}) == "alice"
    with pytest.raises(LoginError, match="Too many authentication failures"):
        user(settings | {"key_file": None})


@pytest.mark.lowest
def test_a_key_may_be_in_the_agent_alone(pool, settings, agent):
    run("ssh-add", "-D")
    run("ssh-add", pool.folder / "id_ed25519")
    assert user(settings | {"key_file": None}) == "alice"


def test_each_host_uses_the_agent_that_the_ssh_config_names(
    pool, jump, transport, dot_ssh, agent, monkeypatch
):
    """The agent of SSH_AUTH_SOCK has only wrong keys."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        socket = Path(folder, "Group Containers alice")
        command = ["ssh-agent", "-D", "-a", socket]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process, ExitStack() as stack:
            stack.callback(process.terminate)
            process.stdout.readline()
            run("env", f"SSH_AUTH_SOCK={socket}", "ssh-add", pool.folder / "id_ed25519")
            monkeypatch.setenv("VAULT", str(socket))
            write_hosts(dot_ssh, pool, jump, "ProxyJump jump")
            hosts = re.sub(" IdentityFile .*\n", "", (dot_ssh / "config").read_text())

            def log_in(at_jump_host):
                (dot_ssh / "config").write_text(
                    f'Host ap\n IdentityAgent "{folder}/Group Containers %r"\n'
                    f"Host jump\n IdentityAgent {at_jump_host}\n{hosts}"
                )
                return user({"host": "ap", "transport": transport})

            assert log_in("$VAULT") == "alice"
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            with pytest.raises(LoginError):
                log_in("none")


def test_a_wrong_key_is_refused_once(pool, settings, transport, tmp_path):
    with Sshd(pool, "KbdInteractiveAuthentication no") as sshd:
        wrong = settings | sshd.overrides() | {"key_file": str(new_key(tmp_path / "wrong"))}
        words = {"paramiko": "wrong.*transport: openssh", "openssh": "Permission denied"}
        with AccessPoint(make_config(wrong)) as access_point:
            access_point.be_patient()
            for _ in range(2):
                with pytest.raises(LoginError, match=words[transport]):
                    access_point.call("true")
        assert sshd.log().count("Connection from") == 1


def test_an_unreachable_server_is_a_link_error(pool, settings, tmp_path):
    with Proxy(pool.port) as proxy:
        settings |= proxy.overrides(pool, tmp_path)
        proxy.cut_after(down=1500)
        with pytest.raises(LinkError, match=r"(?i)connection") as lost:
            user(settings)
        assert lost.type is LinkError
        proxy.refuse()
        with pytest.raises(LinkError, match="Connection refused"):
            user(settings)


@pytest.mark.lowest
def test_a_passphrase_is_asked_for(pool, settings, transport, tmp_path):
    settings["key_file"] = locked_key(pool, tmp_path / "locked")
    # Only paramiko can keep the unlocked key for the next login.
    with on_terminal(settings, "twice" if transport == "paramiko" else "once") as terminal:
        answer(terminal, "(?i)passphrase for .*: ", "wrong")
        answer(terminal, "(?i)passphrase for .*: ", "open sésame")
    assert screen(terminal).endswith("user alice\r\n")
    assert "sésame" not in screen(terminal)


def test_a_second_factor_is_asked_for_once_and_not_shown(settings, laptop_home):
    with on_terminal(settings | {"username": "carol"}) as terminal:
        answer(terminal, "Password: ", CODE)
    assert "user carol" in screen(terminal)
    assert CODE not in screen(terminal)
    assert not [file for file in laptop_home.rglob("*") if file.is_file()]


def test_a_password_may_be_mistyped(pool, settings):
    lines = ["PasswordAuthentication yes", "UsePAM no"]
    with Sshd(pool, *lines, "Match User carol", "AuthenticationMethods password") as sshd:
        settings |= sshd.overrides() | {"username": "carol"}
        with on_terminal(settings) as terminal:
            answer(terminal, "(?i)password.*: ", "wrong")
            answer(terminal, "(?i)password.*: ", CODE)
    assert "user carol" in screen(terminal)


def test_an_answer_may_be_mistyped_in_a_reconnect(settings):
    with on_terminal(settings | {"username": "carol"}, "twice_and_patient") as terminal:
        for text in (CODE, "wrong", CODE):
            answer(terminal, "Password: ", text)
    assert screen(terminal).count("user carol") == 2
    assert "debug" not in screen(terminal)


def test_a_second_factor_without_a_terminal_is_a_clear_error(settings):
    output = without_terminal(settings | {"username": "carol"})
    assert output.startswith("LoginError")
    assert "no terminal" in output
    assert "Password:" in output


def test_a_late_answer_leads_to_a_new_prompt(pool, settings, tmp_path):
    with Proxy(pool.port) as proxy:
        settings |= proxy.overrides(pool, tmp_path) | {"username": "carol"}
        with on_terminal(settings, "patient_in_background") as terminal:
            terminal.expect("Password: ")
            # As when the server stops waiting.
            proxy.cut()
            terminal.sendline(CODE)
            answer(terminal, "Password: ", CODE)
    assert "user carol" in screen(terminal)


def test_a_pending_prompt_neither_blocks_exit_nor_leaves_echo_off(settings):
    with on_terminal(settings | {"username": "carol"}, "exit_on_signal") as terminal:
        terminal.expect("Password: ")
        assert not terminal.getecho()
        terminal.kill(signal.SIGUSR1)
        terminal.wait()
        assert terminal.exitstatus == 0
        assert terminal.getecho()


def test_an_unknown_host_key_is_asked_about_and_saved(settings, tmp_path):
    settings["known_hosts"] = str(tmp_path / "known_hosts")
    refusal = without_terminal(settings)
    assert refusal.startswith("LoginError")
    assert "SHA256:" in refusal
    assert not (tmp_path / "known_hosts").exists()
    with on_terminal(settings) as terminal:
        answer(terminal, r"yes/no.*\)\?? ", "yes")
    assert "user alice" in screen(terminal)
    assert user(settings) == "alice"


def test_a_changed_or_revoked_host_key_is_refused(pool, settings, tmp_path):
    known_hosts, line = tmp_path / "known_hosts", (pool.folder / "known_hosts").read_text()
    settings["known_hosts"] = str(known_hosts)
    known_hosts.write_text(f"{line.split()[0]} {public(new_key(tmp_path / 'other'))}\n")
    with pytest.raises(LoginError, match=r"(?si)has changed.*ssh-keygen"):
        user(settings)
    known_hosts.write_text(f"{line}@revoked * {line.split(maxsplit=1)[1]}")
    with pytest.raises(LoginError, match=r"(?i)revoked"):
        user(settings)


@only_paramiko
@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_other_key_types_work_and_the_known_one_is_negotiated(pool, settings, tmp_path, kind):
    host_key, key = new_key(pool.path(f"/var/host_{kind}"), kind), new_key(tmp_path / kind, kind)
    pool.path(f"/var/authorized_{kind}").write_text(public(key))
    lines = [f"HostKey /var/host_{kind}", f"AuthorizedKeysFile /var/authorized_{kind}"]
    with Sshd(pool, *lines, "StrictModes no") as sshd:
        sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {public(host_key)}\n")
        assert user(settings | sshd.overrides() | {"key_file": str(key)}) == "alice"


@pytest.mark.parametrize("transport", ["paramiko", "openssh", "local"])
def test_ctrl_c_leaves_the_session_and_its_proxy_alive(pool, jump, transport, dot_ssh):
    write_hosts(dot_ssh, pool, jump, "ProxyCommand ssh -F ~/.ssh/config -W %h:%p jump")
    with on_terminal({"host": "ap", "transport": transport}, "interrupted") as terminal:
        terminal.expect("ready")
        terminal.sendintr()
    assert "same session True" in screen(terminal)


@only_openssh
def test_the_private_master_dies_with_a_killed_driver(pool, jump, transport, dot_ssh):
    write_hosts(dot_ssh, pool, jump, "ProxyJump jump")
    command = [CLIENT, json.dumps({"host": "ap", "transport": transport}), "interrupted"]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as driver:
        assert driver.stdout.readline() == b"ready\n"
        children = psutil.Process(driver.pid).children(recursive=True)
        folder = re.search(r'ControlPath="(.*?)/master"', " ".join(children[0].cmdline()))[1]
        driver.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(children) == 2
    wait_for(lambda: all(map(has_ended, children)), "ssh to end", 20)
    os.rmdir(folder)


@only_openssh
def test_the_users_master_is_used_and_left_running(pool, jump, transport, dot_ssh):
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        write_hosts(dot_ssh, pool, jump, f"User carol\n ControlPath {sockets}/%C")
        with pexpect.spawn("ssh", ["-F", str(dot_ssh / "config"), "-MN", "ap"]) as master:
            answer(master, "Password: ", CODE)
            wait_for(lambda: os.listdir(sockets))
            for _ in range(2):
                assert without_terminal({"host": "ap", "transport": transport}) == "user carol\n"
            assert master.isalive()
