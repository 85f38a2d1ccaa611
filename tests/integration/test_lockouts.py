"""No login is repeated in a way that could lock an account, against real sshd and PAM."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from condorctl_core.config_file import make_config
from condorctl_core.errors import LinkError, LoginError, UnfinishedLoginError
from condorctl_core.remote.access_point import AccessPoint
from support.pool import wait_for
from support.proxy import Proxy
from support.sshd import Sshd

pytestmark = pytest.mark.parametrize("transport", ["paramiko", "openssh"])

CLIENT = str(Path(__file__).parents[1] / "support" / "login_client.py")
# Like Duo's autopush, it asks nothing. The file `reply` is what the phone does.
PUSH = """cd "${0%/*}"; echo push >>pushes; echo Pushed a login request to your device
exec timeout 200 sh -c 'until [ -s reply ]; do sleep 0.1; done; . ./reply'
"""
PAM = """auth required pam_exec.so stdout /bin/sh {folder}/push
auth required pam_permit.so
account required pam_permit.so
session required pam_permit.so
"""
ROUTES = {
    "direct": "",
    "jump host": "ProxyJump gate",
    "second jump host": "ProxyJump open,gate",
    "proxy command": f"ProxyCommand {shutil.which('ssh')} -q -F ~/.ssh/config -W %h:%p gate",
}


class Gate:
    """A server that sends a push for each of carol's logins, behind a network."""

    def __init__(self, folder, proxy):
        self._folder, self.proxy = folder, proxy

    def reply(self, script):
        (self._folder / "reply").write_text(script)

    def pushes(self):
        return (self._folder / "pushes").read_text().count("push")


@pytest.fixture
def gate(running_pool, tmp_path):
    inside = f"/var/phone-{tmp_path.name}"
    folder = running_pool.path(inside)
    folder.mkdir()
    (folder / "push").write_text(PUSH)
    with Sshd(running_pool, pam=PAM.format(folder=inside)) as sshd, Proxy(sshd.port) as proxy:
        gate = Gate(folder, proxy)
        gate.reply("exit 0")
        yield gate
        gate.reply("exit 1")


@pytest.fixture
def connect(running_pool, gate, transport, laptop_home):
    """Gives a patient access point, whose route leads through the gate."""
    pool, folder = running_pool, laptop_home / ".ssh"
    folder.mkdir(mode=0o700)
    key = (pool.folder / "known_hosts").read_text().split(maxsplit=1)[1]
    (folder / "known_hosts").write_text(f"site {key}")

    def connect(route):
        (folder / "config").write_text(
            f"Host ap\n {ROUTES[route]}\nHost gate\n Port {gate.proxy.port}\n User carol\n"
            f"Host *\n HostName 127.0.0.1\n Port {pool.port}\n User alice\n HostKeyAlias site\n"
            f" IdentityFile {pool.folder}/id_ed25519\n UserKnownHostsFile {folder}/known_hosts\n"
            " LogLevel QUIET\n ServerAliveInterval 1\n"
        )
        config = make_config({"host": "ap" if ROUTES[route] else "gate", "transport": transport})
        access_point = stack.enter_context(AccessPoint(config))
        access_point.be_patient()
        access_point.call("true")
        return access_point

    with ExitStack() as stack:
        yield connect


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("is_denied", [False, True], ids=["ignored", "denied"])
def test_a_push_in_a_reconnect_is_sent_once(gate, connect, route, is_denied):
    with ThreadPoolExecutor() as threads, connect(route) as access_point:
        gate.reply("exit 1" if is_denied else "")
        gate.proxy.cut()
        calls = [threads.submit(access_point.call, "true") for _ in range(3)]
        if not is_denied:
            wait_for(lambda: gate.pushes() > 1)
            # As when the server stops waiting.
            gate.proxy.cut()
        wait_for(lambda: all(call.done() for call in calls) or gate.pushes() > 2)
        assert gate.pushes() == 2
        for call in calls:
            with pytest.raises(LoginError, match=r"(?i)run the same command again|no terminal"):
                call.result()


@pytest.mark.parametrize("host", ["gate", "ap"])
def test_a_denied_push_is_not_repeated_at_a_terminal(gate, connect, transport, host):
    connect("jump host")
    gate.reply("exit 1")
    settings = json.dumps({"host": host, "transport": transport})
    with pexpect.spawn(sys.executable, [CLIENT, settings, "once"], timeout=60) as terminal:
        terminal.expect("LoginError")
    assert gate.pushes() == 2


@pytest.mark.parametrize("route", ["direct", "jump host", "proxy command"])
def test_a_lost_network_is_waited_out(gate, connect, route):
    with ThreadPoolExecutor() as threads, connect(route) as access_point:
        gate.proxy.cut()
        # In the middle of the key exchange.
        gate.proxy.cut_after(down=1500)
        assert threads.submit(access_point.call, "echo back").result(90) == b"back\n"
        assert gate.pushes() == 2


@pytest.mark.slow
def test_an_approval_may_take_almost_two_minutes(gate, connect):
    with ThreadPoolExecutor() as threads, connect("direct") as one, connect("proxy command") as two:
        gate.reply("sleep 105")
        gate.proxy.cut()
        assert list(threads.map(lambda own: own.call("echo back"), (one, two))) == [b"back\n"] * 2
        assert gate.pushes() == 4


@pytest.mark.parametrize(
    ("line", "pam"),
    [("ForceCommand /bin/false", ""), ("UsePAM yes", "account required pam_deny.so\n")],
    ids=["no session", "closed account"],
)
def test_a_server_that_hangs_up_is_told_from_a_lost_network(running_pool, transport, line, pam):
    with (
        Sshd(running_pool, line, pam=pam) as sshd,
        AccessPoint(sshd.config(transport=transport)) as access_point,
        pytest.raises(LinkError) as failure,
    ):
        access_point.call("true")
    assert failure.type is UnfinishedLoginError
