from pathlib import Path

import pytest

from condorctl_core.config_file import make_config
from condorctl_core.errors import ConfigError
from condorctl_core.remote.ssh import ssh_config


@pytest.fixture
def route(tmp_path):
    def route(text, **settings):
        (tmp_path / "config").write_text(text)
        settings = {"host": "ap", "ssh_config": str(tmp_path / "config")} | settings
        return ssh_config.route(make_config(settings))

    return route


@pytest.fixture
def no_ssh(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture(params=["installed", "missing"])
def any_ssh(request):
    if request.param == "missing":
        request.getfixturevalue("no_ssh")


def test_an_alias_is_resolved(any_ssh, route, laptop_home):
    [found] = route(
        "Host ap\n HostName ap.example.org\n User ann\n Port 2200\n IdentitiesOnly yes\n"
        " IdentityFile ~/.ssh/%r_key\n ProxyCommand relay %h %p\n"
    )
    assert found.address == "ann@ap.example.org:2200"
    assert found.key_files == (laptop_home / ".ssh/ann_key",)
    assert found.identities_only
    assert found.known_hosts[0] == laptop_home / ".ssh/known_hosts"
    assert found.proxy_command == "relay ap.example.org 2200"


def test_jump_hosts_come_in_order(any_ssh, route):
    text = "Host ap\n ProxyJump one,bo@[::1]:23\nHost one\n ProxyJump zero\nHost *\n User ann\n"
    hops = [hop.address for hop in route(text, username="cy")]
    assert hops == ["ann@zero", "ann@one", "bo@::1:23", "cy@ap"]


def test_a_loop_of_jump_hosts_is_refused(any_ssh, route):
    with pytest.raises(ConfigError, match="loop"):
        route("Host ap\n ProxyJump one\nHost one\n ProxyJump ap\n")


def test_a_broken_file_is_named(any_ssh, route, tmp_path):
    with pytest.raises(ConfigError, match=str(tmp_path)):
        route("Port many\n")


def test_a_missing_key_file_is_named(route, tmp_path):
    with pytest.raises(ConfigError, match=r"`key_file` names .*absent"):
        route("", key_file=str(tmp_path / "absent"))


@pytest.mark.parametrize(
    "line", ["Include other", "Match tagged x", "match host a !localnetwork b"]
)
def test_what_paramiko_would_misread_is_refused(no_ssh, route, line):
    with pytest.raises(ConfigError, match="only OpenSSH can read"):
        route(f"{line}\n User wrong\n")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, "/usual"),
        ("SSH_AUTH_SOCK", "/usual"),
        ("none", None),
        ("$VAULT", "/vault"),
        ("$UNSET", None),
        ("${VAULT}/agent", "/vault/agent"),
        ('"~/Group Containers/agent"', "~/Group Containers/agent"),
        ("%d/%r-at-%h", "~/ann-at-ap"),
    ],
)
def test_the_agent_is_found(any_ssh, route, monkeypatch, setting, expected):
    monkeypatch.setenv("SSH_AUTH_SOCK", "/usual")
    monkeypatch.setenv("VAULT", "/vault")
    [found] = route(f"IdentityAgent {setting}\n" if setting else "", username="ann")
    assert found.agent == (expected and Path(expected).expanduser())
