import dataclasses

import paramiko
import pytest

from condorctl_core.config_file import make_config
from condorctl_core.errors import LoginError
from condorctl_core.remote.ssh import ssh_config
from condorctl_core.remote.ssh.host_keys import KnownHost

KEY, OTHER = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
NAME = "[ap.example.org]:2222"


def line(hosts, key=KEY):
    return f"{hosts} {key.get_name()} {key.get_base64()}"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "known_hosts"


@pytest.fixture
def known(file):
    config = make_config({"host": "AP.example.org", "port": 2222, "known_hosts": str(file)})
    destination = ssh_config.destination(config)

    def known(*lines, **changes):
        if lines:
            file.write_text("\n".join(lines))
        return KnownHost(dataclasses.replace(destination, **changes))

    return known


@pytest.mark.parametrize(
    "hosts",
    [NAME, f"other,{NAME.upper()}", "[*.example.org]:22??", paramiko.HostKeys.hash_host(NAME)],
    ids=["plain", "list", "wildcard", "hashed"],
)
def test_a_matching_line_decides(known, hosts):
    clutter = ["# note", "", "@revoked", "|1|x a b", line("@cert-authority *", OTHER)]
    host = known(*clutter, line(hosts))
    host.check(KEY, None)
    with pytest.raises(LoginError, match=r"has changed.*line 6.*ssh-keygen -R"):
        host.check(OTHER, lambda _: "yes")


@pytest.mark.parametrize("hosts", ["ap.example.org", f"*,!{NAME}", f"#x,{NAME}", "a:2222"])
def test_other_lines_leave_the_host_unknown(known, hosts):
    with pytest.raises(LoginError, match=r"unknown.*test-connection"):
        known(line(hosts)).check(KEY, None)


def test_a_revoked_key_is_refused_even_if_listed(known):
    with pytest.raises(LoginError, match="revoked by line 2"):
        known(line(NAME), line("@revoked *")).check(KEY, lambda _: "yes")


def test_an_authority_is_no_host_key_and_points_to_openssh(known):
    with pytest.raises(LoginError, match=r"unknown.*transport: openssh"):
        known(line("@cert-authority *")).check(KEY, None)


@pytest.mark.parametrize("hashed", [False, True])
def test_only_an_accepted_key_is_saved(known, file, hashed):
    host = known(line("other", OTHER), hash_known_hosts=hashed)
    with pytest.raises(LoginError, match="not accepted"):
        host.check(KEY, lambda _: "")
    assert file.read_text() == line("other", OTHER)
    host.check(KEY, lambda _: "yes")
    known().check(KEY, None)
    assert (NAME in file.read_text()) != hashed
