"""What the back ends share: one login at a time, and the channels on it."""

import threading
import time
from abc import ABC, abstractmethod

from condorctl_core.errors import ChannelRefusedError, LinkError
from condorctl_core.remote.ssh.transport import Channel, Transport

# sshd counts a closed session against MaxSessions until its command has ended.
_SECONDS_TO_FREE_A_SESSION = 3


def link_lost() -> LinkError:
    return LinkError("The connection to the access point was lost.")


def session_refused(address: str) -> ChannelRefusedError:
    return ChannelRefusedError(
        f"{address} accepted the login, but allows no further session on it. Close other "
        "sessions that share this login, or ask the site about `MaxSessions`."
    )


class LoginChannel(Channel):
    closed_at: float | None = None

    def close(self) -> None:
        if self.closed_at is None:
            self.closed_at = time.monotonic()
            self._abandon()

    @abstractmethod
    def _abandon(self) -> None: ...


class Login(ABC):
    """Used once. Any thread may close it at any time, also during `connect`."""

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def start(self, command: str) -> LoginChannel: ...

    @abstractmethod
    def close(self) -> None: ...


class LoginTransport(Transport):
    def __init__(self) -> None:
        self._opening = threading.Lock()
        self._state = threading.Lock()
        self._login: Login | None = None
        self._channels: list[LoginChannel] = []
        self._last_close: float | None = None
        self._closed = threading.Event()

    @abstractmethod
    def _new_login(self) -> Login: ...

    @property
    def is_logged_in(self) -> bool:
        login = self._login
        return login is not None and login.is_alive

    def open(self, command: str) -> Channel:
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
