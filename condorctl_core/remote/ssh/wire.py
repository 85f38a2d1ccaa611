"""The bytes below one paramiko connection: TCP, a ProxyCommand, or a jump host's channel."""

import io
import socket
import tempfile
import threading
from contextlib import suppress

import paramiko

from condorctl_core.errors import LinkError
from condorctl_core.laptop import system
from condorctl_core.remote.ssh.socket_channel import hang_up
from condorctl_core.remote.ssh.ssh_config import Destination
from condorctl_core.remote.ssh.ssh_output import SshOutput, proxy_environment, through_wrapper
from condorctl_core.text import printable

# Enough for 160 MB/s at a round trip of 50 ms, and a bound on what a slow reader can pile up.
WINDOW = 8 << 20
_CONNECT_SECONDS = 15


class Wire:
    """A socket, as paramiko uses one, that counts the seconds since bytes last arrived."""

    def __init__(self, stream: socket.socket | paramiko.Channel) -> None:
        self._stream = stream
        # A channel copies all that it holds on each partial read, so it is emptied at once.
        self._read_size = 1 << 18 if isinstance(stream, socket.socket) else WINDOW
        self._unread = io.BytesIO()
        self._closed = False  # paramiko reads this attribute of its socket.
        self.silent_seconds = 0
        # What a ProxyCommand has printed, once it is closed.
        self.output = SshOutput()
        self.send = stream.send
        self.settimeout = stream.settimeout

    def recv(self, size: int) -> bytes:
        if data := self._unread.read(size):
            return data
        self._unread = io.BytesIO(self._stream.recv(self._read_size))
        self.silent_seconds = 0
        return self._unread.read(size)

    def close(self) -> None:
        self._closed = True
        if isinstance(self._stream, socket.socket):
            hang_up(self._stream)
        else:
            with suppress(OSError, EOFError, paramiko.SSHException):
                self._stream.close()


class _CommandWire(Wire):
    def __init__(self, command: str) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._closing = threading.Lock()
        self._process = system.start_on_socket(
            theirs, through_wrapper(command), env=proxy_environment(), stderr=self._stderr
        )

    def close(self) -> None:
        super().close()
        with self._closing:
            if self._stderr.closed:
                return
            system.kill_group(self._process)
            self._process.wait()
            with self._stderr:
                self._stderr.seek(0)
                self.output.feed(self._stderr.read())


def open_wire(destination: Destination, jump_host: paramiko.Transport | None) -> Wire:
    place = (destination.host, destination.port)
    if jump_host:
        try:
            return Wire(jump_host.open_channel("direct-tcpip", place, ("127.0.0.1", 0)))
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise LinkError(
                f"The jump host cannot reach {destination.address}: {printable(str(error))}. "
                "Check `host` and `port`, and that the jump host allows forwarding."
            ) from None
    if destination.proxy_command:
        return _CommandWire(destination.proxy_command)
    try:
        connection = socket.create_connection(place, _CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except (socket.gaierror, UnicodeError):
        raise LinkError(
            f"Cannot find the host {destination.host}. Check `host`, and your network or VPN."
        ) from None
    except TimeoutError:
        raise no_answer(destination) from None
    except OSError as error:
        raise LinkError(
            f"Cannot connect to {destination.address}: {error.strerror}. Check `host` and `port`, "
            "and your network or VPN."
        ) from None
    return Wire(connection)


def no_answer(destination: Destination) -> LinkError:
    return LinkError(
        f"{destination.address} does not answer. Check your network, and whether the site needs "
        "a VPN or a jump host."
    )
