"""All that the rest of the core knows of SSH: start a command, and exchange bytes with it."""

import threading
import time
from collections.abc import Callable
from functools import partial

from condorctl_core.errors import ChannelRefusedError
from condorctl_core.laptop import system
from condorctl_core.model.config import Config
from condorctl_core.remote.ssh.login import Channel, Login, link_lost

# sshd counts a closed session against MaxSessions until its command has ended.
_SECONDS_TO_FREE_A_SESSION = 3


class Transport:
    """One login, shared by all channels. A dead link ends them within 30 seconds."""

    def __init__(self, config: Config) -> None:
        check_transport(config)
        system.let_ctrl_c_end_waits()
        self._new_login = _back_end(config)
        self._opening = threading.Lock()
        self._state = threading.Lock()
        self._login: Login | None = None
        self._channels: list[Channel] = []
        self._last_close: float | None = None
        self._closed = threading.Event()

    @property
    def is_logged_in(self) -> bool:
        login = self._login
        return login is not None and login.is_alive

    def open(self, command: str) -> Channel:
        """Start `command` in the login shell. Logs in first if no login is alive.

        Raises LinkError, ChannelRefusedError, LoginError or ConfigError. Any thread may call it.
        """
        closed = self._closed
        with self._opening:
            while True:
                login = self._live_login(closed)
                try:
                    channel = login.start(command)
                except ChannelRefusedError:
                    if not self._make_room(login):
                        raise
                    continue
                with self._state:
                    self._forget_closed_channels()
                    if not closed.is_set():
                        self._channels.append(channel)
                        return channel
                channel.close()
                raise link_lost()

    def close(self) -> None:
        """End the login. A later `open` logs in again."""
        with self._state:
            self._closed.set()
            self._closed = threading.Event()
            self._end_login()

    def _live_login(self, closed: threading.Event) -> Login:
        with self._state:
            if closed.is_set():
                raise link_lost()
            if self._login and self._login.is_alive:
                return self._login
            self._end_login()
            login = self._login = self._new_login()
        try:
            login.connect()
        except BaseException:
            login.close()
            raise
        return login

    def _make_room(self, login: Login) -> bool:
        """Whether a refused session is worth asking for again."""
        with self._state:
            self._forget_closed_channels()
            last_close, in_use = self._last_close, bool(self._channels)
        if last_close is None:
            return False
        waited = time.monotonic() - last_close
        if waited < _SECONDS_TO_FREE_A_SESSION:
            time.sleep(0.02 + waited / 4)
            return True
        if not in_use:
            # Abandoned commands hold every session, so this login is of no more use.
            login.close()
        return not in_use

    def _forget_closed_channels(self) -> None:
        for channel in self._channels.copy():
            if channel.closed_at is not None:
                self._last_close = max(channel.closed_at, self._last_close or 0)
                self._channels.remove(channel)

    def _end_login(self) -> None:
        while self._channels:
            self._channels.pop().close()
        if self._login:
            self._login.close()
        self._login = self._last_close = None


def check_transport(config: Config) -> None:
    if config.transport != "paramiko":
        instead = "Or set `transport: paramiko`."
        system.refuse_on_windows(f"`transport: {config.transport}`", instead)


def _back_end(config: Config) -> Callable[[], Login]:
    # Imported on demand: paramiko alone takes a fifth of a second.
    if config.transport == "local":
        from condorctl_core.remote.ssh.local import LocalLogin

        return LocalLogin
    if config.transport == "openssh":
        from condorctl_core.remote.ssh.openssh import OpenSshLogin

        return partial(OpenSshLogin, config, stuck_masters=set())
    from condorctl_core.remote.ssh.paramiko_login import ParamikoLogin

    return partial(ParamikoLogin, config, unlocked={})
