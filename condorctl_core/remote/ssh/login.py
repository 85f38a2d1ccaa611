"""What each back end provides: a login, and channels on it."""

import time
from abc import ABC, abstractmethod

from condorctl_core.errors import ChannelRefusedError, LinkError


def link_lost() -> LinkError:
    return LinkError("The connection to the access point was lost.")


def session_refused(address: str) -> ChannelRefusedError:
    return ChannelRefusedError(
        f"{address} accepted the login, but allows no further session on it. Close other "
        "sessions that share this login, or ask the site about `MaxSessions`."
    )


class Channel(ABC):
    """A running command. Its stderr is merged into its stdout.

    One thread at a time reads, and one writes; any thread may close.
    """

    closed_at: float | None = None

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise LinkError."""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """Wait for up to `size` bytes. Give b"" once the command has ended or the link is dead."""

    def close(self) -> None:
        """Abandon the command, and wake a thread that is blocked on it. Never blocks or fails."""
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
    def start(self, command: str) -> Channel: ...

    @abstractmethod
    def close(self) -> None: ...
