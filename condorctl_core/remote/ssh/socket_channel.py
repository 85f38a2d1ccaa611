"""A channel to another process on this machine.

It uses sockets, since shutting one down wakes a blocked thread and closing a pipe does not.
"""

import socket
from collections.abc import Callable
from contextlib import suppress

from condorctl_core.remote.ssh.login import Channel, link_lost


def hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


class SocketChannel(Channel):
    def __init__(
        self, start: Callable[[int, int], None], control: socket.socket | None = None
    ) -> None:
        """`start` hands on the command's stdin and stdout. `control` closes with the channel."""
        self._control = control
        self._input, stdin = socket.socketpair()
        self._output, stdout = socket.socketpair()
        with stdin, stdout:
            try:
                start(stdin.fileno(), stdout.fileno())
            except BaseException:
                self.close()
                raise

    def write(self, data: bytes) -> None:
        try:
            self._input.sendall(data)
        except OSError:
            raise link_lost() from None

    def read(self, size: int) -> bytes:
        try:
            return self._output.recv(size)
        except OSError:
            return b""

    def _abandon(self) -> None:
        for connection in filter(None, (self._input, self._output, self._control)):
            hang_up(connection)
