"""The transport that logs in with the system's `ssh`, or borrows the user's ControlMaster.

Sessions are asked for on the master's socket, as OpenSSH's PROTOCOL.mux describes. Another `ssh`
for each would log in by itself whenever the master refuses, and could not say at once that it did.
"""

import os
import shutil
import socket
import struct
import threading
from contextlib import suppress
from functools import partial

from condorctl_core.errors import ConfigError, WrongAnswerError
from condorctl_core.model.config import Config
from condorctl_core.remote.ssh import prompts, ssh_config
from condorctl_core.remote.ssh.login import (
    Channel,
    Login,
    link_lost,
    session_refused,
)
from condorctl_core.remote.ssh.login_stages import TYPING_TRIES
from condorctl_core.remote.ssh.openssh_master import Master
from condorctl_core.remote.ssh.socket_channel import SocketChannel
from condorctl_core.remote.ssh.ssh_config import Destination

_HELLO, _VERSION = 1, 4
_NEW_SESSION = 0x10000002
_SESSION_OPENED = 0x80000006
_NO_ESCAPE_CHARACTER = 0xFFFFFFFF
# The user's master may have no ServerAliveInterval, and would then wait on a dead link.
_BORROWED_SECONDS = 20


def _packed(*fields: int | bytes) -> bytes:
    return b"".join(
        struct.pack(">I", field) if isinstance(field, int) else _packed(len(field)) + field
        for field in fields
    )


def _receive_type(control: socket.socket) -> int:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := control.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    return int.from_bytes(exactly(int.from_bytes(exactly(4)))[:4])


def _greet(path: str, timeout: float | None) -> socket.socket:
    control = socket.socket(socket.AF_UNIX)
    try:
        control.settimeout(timeout)
        control.connect(path)
        control.sendall(_packed(_packed(_HELLO, _VERSION)))
        _receive_type(control)
    except BaseException:
        control.close()
        raise
    return control


class OpenSshLogin(Login):
    def __init__(self, config: Config, stuck_masters: set[tuple[int, int]]) -> None:
        self._config = config
        self._stuck_masters = stuck_masters
        self._master: Master | None = None
        self._path = ""
        self._closed = threading.Event()

    @property
    def is_alive(self) -> bool:
        if self._closed.is_set():
            return False
        return self._master.is_alive if self._master else self._can_borrow()

    def connect(self) -> None:
        if not shutil.which("ssh"):
            raise ConfigError(
                "`transport: openssh` needs `ssh` on the PATH. Install OpenSSH, or set "
                "`transport: paramiko`."
            )
        destination = ssh_config.destination(self._config)
        self._path = destination.control_path or ""
        if self._can_borrow():
            return
        # ssh asks only once, since it would repeat a push just as it repeats a question.
        for _ in range(TYPING_TRIES - 1):
            try:
                self._log_in(destination)
                return
            except WrongAnswerError:
                prompts.tell("That was not accepted.\n")
        self._log_in(destination)

    def start(self, command: str) -> Channel:
        try:
            control = _greet(self._path, None if self._master else _BORROWED_SECONDS)
            return SocketChannel(partial(self._request_session, control, command), control)
        except OSError as error:
            if isinstance(error, TimeoutError):
                with suppress(OSError):
                    self._stuck_masters.add(self._socket_identity())
            self.close()
            raise link_lost() from None

    def close(self) -> None:
        self._closed.set()
        if self._master:
            self._master.close()

    def _log_in(self, destination: Destination) -> None:
        if self._master:
            self._master.close()
        self._master = Master(self._config, destination)
        self._path = str(self._master.control_path)
        if self._closed.is_set():
            raise link_lost()
        self._master.wait_for_login()

    def _socket_identity(self) -> tuple[int, int]:
        status = os.stat(self._path)
        return status.st_ino, status.st_mtime_ns

    def _can_borrow(self) -> bool:
        with suppress(OSError):
            if self._socket_identity() not in self._stuck_masters:
                _greet(self._path, _BORROWED_SECONDS).close()
                return True
        return False

    def _request_session(
        self, control: socket.socket, command: str, stdin: int, stdout: int
    ) -> None:
        no_tty_x11_agent_or_subsystem = (0, 0, 0, 0)
        settings = (*no_tty_x11_agent_or_subsystem, _NO_ESCAPE_CHARACTER, b"")
        control.sendall(_packed(_packed(_NEW_SESSION, 0, b"", *settings, os.fsencode(command))))
        for descriptor in (stdin, stdout, stdout):
            socket.send_fds(control, [b"\0"], [descriptor])
        if _receive_type(control) != _SESSION_OPENED:
            raise session_refused(self._config.address)
