"""All that the rest of the core knows of SSH: start a command, and exchange bytes with it."""

from abc import ABC, abstractmethod


class Channel(ABC):
    """A running command. Its stderr is merged into its stdout.

    One thread at a time reads, and one writes; any thread may close.
    """

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send all of `data`, or raise LinkError."""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """Wait for up to `size` bytes. Give b"" once the command has ended or the link is dead.

        A back end that learns only now that the session was refused raises ChannelRefusedError.
        """

    @abstractmethod
    def close(self) -> None:
        """Abandon the command, and wake a thread that is blocked on it. Never blocks or fails."""


class Transport(ABC):
    """One login, shared by all channels. A dead link ends them within 30 seconds."""

    @property
    @abstractmethod
    def is_logged_in(self) -> bool: ...

    @abstractmethod
    def open(self, command: str) -> Channel:
        """Start `command` in the login shell. Logs in first if no login is alive.

        Raises LinkError, ChannelRefusedError, LoginError or ConfigError. Any thread may call it.
        """

    @abstractmethod
    def close(self) -> None:
        """End the login. A later `open` logs in again."""
