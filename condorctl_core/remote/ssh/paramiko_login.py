"""One login through paramiko, by way of any jump hosts, and the watch on its link."""

import io
import logging
import math
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import paramiko
from paramiko.common import MSG_DISCONNECT
from paramiko.packet import Packetizer

from condorctl_core.errors import CondorctlError, LinkError, LoginError
from condorctl_core.model.config import Config
from condorctl_core.remote.ssh import prompts, ssh_config
from condorctl_core.remote.ssh.authentication import Authentication
from condorctl_core.remote.ssh.host_keys import KnownHost
from condorctl_core.remote.ssh.identities import Identities
from condorctl_core.remote.ssh.login import Channel, Login, link_lost, session_refused
from condorctl_core.remote.ssh.login_stages import APPROVAL_SECONDS, Stage, broken_off
from condorctl_core.remote.ssh.ssh_config import Destination
from condorctl_core.remote.ssh.wire import WINDOW, Wire, no_answer, open_wire
from condorctl_core.text import printable

# paramiko logs a traceback for every lost link, and Snakemake shows the root logger.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False

_FAILURES = (OSError, EOFError, paramiko.SSHException)
_PING_SECONDS = 5
_DEAD_SECONDS = 20
_PACKET = 1 << 15


class _Channel(Channel):
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._unread = io.BytesIO()

    def write(self, data: bytes) -> None:
        # paramiko's `sendall` copies the rest of the data for each packet.
        sent = 0
        with suppress(*_FAILURES):
            while sent < len(data) and self.closed_at is None:
                sent += self._channel.send(data[sent : sent + _PACKET])
        if sent < len(data):
            raise link_lost()

    def read(self, size: int) -> bytes:
        if self.closed_at is not None:
            return b""
        if data := self._unread.read(size):
            return data
        # A partial `recv` would copy all that the channel still holds.
        with suppress(*_FAILURES):
            self._unread = io.BytesIO(self._channel.recv(WINDOW))
        return self._unread.read(size)

    def _abandon(self) -> None:
        # Closing sends a packet, which blocks on a full link. No thread can start during exit.
        with suppress(RuntimeError):
            threading.Thread(target=self._send_close, daemon=True).start()

    def _send_close(self) -> None:
        with suppress(*_FAILURES):
            self._channel.close()


class _Packetizer(Packetizer):
    """Keeps the server's reason for hanging up, which paramiko only logs."""

    farewell = ""

    def read_message(self) -> tuple[int, paramiko.Message]:
        kind, message = super().read_message()
        if kind == MSG_DISCONNECT:
            message.get_int()
            self.farewell = printable(message.get_binary())
            message.rewind()
        return kind, message


def _connection_on(wire: Wire, known: KnownHost) -> paramiko.Transport:
    connection = paramiko.Transport(
        cast(Any, wire), default_window_size=WINDOW, packetizer_class=_Packetizer
    )
    # The watch ends a silent link. paramiko's own limits would also end a slow one.
    connection.auth_timeout = connection.clear_to_send_timeout = math.inf
    connection.banner_timeout = math.inf
    options = connection.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda name: "-gcm" not in name)
    options.key_types = known.known_first(options.key_types)
    return connection


class ParamikoLogin(Login):
    def __init__(self, config: Config, unlocked: dict[Path, paramiko.PKey]) -> None:
        self._config = config
        self._unlocked = unlocked
        self._hops: list[tuple[Wire, paramiko.Transport]] = []
        self._closed = threading.Event()
        self._patience: float = _DEAD_SECONDS
        self._went_silent = False

    @property
    def is_alive(self) -> bool:
        return not self._closed.is_set() and self._hops[-1][1].is_active()

    def connect(self) -> None:
        route = ssh_config.route(self._config)
        threading.Thread(target=self._watch, daemon=True).start()
        for destination in route:
            self._log_in(destination)
        threading.Thread(target=self._ping, daemon=True).start()

    def start(self, command: str) -> Channel:
        try:
            channel = self._hops[-1][1].open_session()
        except _FAILURES:
            raise session_refused(self._config.address) if self.is_alive else link_lost() from None
        try:
            channel.set_combine_stderr(True)
            channel.exec_command(command)
        except _FAILURES:
            raise link_lost() from None
        return _Channel(channel)

    def close(self) -> None:
        self._closed.set()
        # The first hop first: after that, nothing can block on sending.
        for wire, connection in self._hops:
            wire.close()
            connection.close()

    def _log_in(self, destination: Destination) -> None:
        known = KnownHost(destination)
        wire = open_wire(destination, self._hops[-1][1] if self._hops else None)
        connection = _connection_on(wire, known)
        self._hops.append((wire, connection))
        if self._closed.is_set():
            raise link_lost()

        ask = partial(self._ask, destination.address)
        can_ask = prompts.has_terminal()
        identities = Identities(destination, self._unlocked, ask if can_ask else None)
        authentication = Authentication(connection, destination, identities, ask)
        if destination.proxy_command:
            # It may have a login of its own to make.
            self._allow_for_approval()
        try:
            connection.start_client()
            known.check(
                connection.get_remote_server_key(), partial(ask, echo=True) if can_ask else None
            )
            authentication.run(self._allow_for_approval)
        except _FAILURES as error:
            self.close()
            raise self._explain(error, destination, authentication) from None
        wire.silent_seconds, self._patience = 0, _DEAD_SECONDS

    def _explain(
        self, error: Exception, destination: Destination, authentication: Authentication
    ) -> CondorctlError:
        wire, connection = self._hops[-1]
        farewell = cast(_Packetizer, connection.packetizer).farewell
        if "too many" in farewell.lower() and "auth" in farewell.lower():
            return authentication.refusal(f"It said: {farewell}.")
        if "used for signing" in str(error):
            return authentication.refusal("The agent would not sign with its key.")
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            return LoginError(
                f"{destination.address} offers no algorithm that paramiko has: "
                f"{printable(str(error))}. Set `transport: openssh`."
            )
        if authentication.stage is not Stage.CONNECTING:
            said = f" It said: {farewell}" if farewell else ""
            return broken_off(destination.address, authentication.stage, said)
        if wire.output.words or wire.output.stage is not Stage.CONNECTING:
            subject = f"The ProxyCommand for {destination.address}"
            return wire.output.failure(subject, f"the jump host of {destination.address}")
        if self._went_silent:
            return no_answer(destination)
        return LinkError(
            f"{destination.address} ended the connection during the login"
            f"{f' ({farewell})' if farewell else ''}. Check `port`, or try again later."
        )

    def _ask(self, address: str, question: str, echo: bool = False) -> str:
        self._patience = math.inf
        answer = prompts.ask(address, question, self._closed, echo=echo)
        self._allow_for_approval()
        return answer

    def _allow_for_approval(self) -> None:
        self._hops[-1][0].silent_seconds, self._patience = 0, APPROVAL_SECONDS

    def _watch(self) -> None:
        # Counting ticks, not reading a clock, gives the link a fair chance after a sleep.
        while not self._closed.wait(1):
            for wire, _ in self._hops[-1:]:
                wire.silent_seconds += 1
                if wire.silent_seconds > self._patience:
                    self._went_silent = True
                    self.close()

    def _ping(self) -> None:
        wire, connection = self._hops[-1]
        with suppress(*_FAILURES):
            while connection.is_active() and not self._closed.wait(1):
                if wire.silent_seconds >= _PING_SECONDS:
                    connection.global_request("keepalive@openssh.com")
        self.close()
