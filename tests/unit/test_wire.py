import socket

import pytest

from condorctl_core.config_file import make_config
from condorctl_core.errors import LinkError
from condorctl_core.remote.ssh.transport import Transport


@pytest.mark.parametrize(
    ("failure", "message"),
    [(socket.gaierror, "Cannot find the host ap.invalid"), (TimeoutError, "does not answer.*VPN")],
)
def test_network_failures_have_their_own_messages(monkeypatch, failure, message):
    def fail(*_):
        raise failure

    monkeypatch.setattr(socket, "create_connection", fail)
    with pytest.raises(LinkError, match=message):
        Transport(make_config({"host": "ap.invalid"})).open("true")
