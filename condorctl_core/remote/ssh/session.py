"""A shell on the access point that stays open and answers requests; see session.sh.

A request then costs one round trip. A new channel would cost three, and the site's start-up files.
"""

import io
import secrets
import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from typing import Any

from condorctl_core.errors import CondorctlError, LinkError, RemoteError, UnfinishedLoginError
from condorctl_core.laptop import system
from condorctl_core.remote.ssh.login import link_lost
from condorctl_core.remote.ssh.login_stages import Stage, broken_off
from condorctl_core.remote.ssh.transport import Transport
from condorctl_core.text import printable

_CHUNK = 1 << 20
# Well below the time after which the shell ends itself.
_MAX_IDLE_SECONDS = 600
# A lost link ends a session a moment before it ends the login.
_SECONDS_FOR_A_LOGIN_TO_END = 0.5
# A server that turns a session down only after this long has waited for an approval.
_SECONDS_OF_AN_APPROVAL = 20

# tcsh and fish quote differently from sh, so the login shell only ever sees `sh -s`. Profile files
# are read only where they are needed, because they are slow and some of them misbehave.
# SSH keeps no order between stdout and stderr, so an error could arrive after the marker.
_START = """{{
CONDORSSH_SESSION={program}; export CONDORSSH_SESSION; shell=sh; login=
if {wants_profile} || ! command -v condor_submit >/dev/null; then
  login=-l; if command -v bash >/dev/null; then shell=bash; fi
fi
exec "$shell" $login -c 'eval "$CONDORSSH_SESSION"' 3<&0 </dev/null 2>&1
}}
"""
_PROGRAM = """unset CONDORSSH_SESSION
eval {setup} || {{ printf '%s1 %s' {marker} {marker}; exit; }}
{library}
serve {marker}
"""


@dataclass(frozen=True)
class Payload:
    """A request's stdin. `chunks` gives exactly `size` bytes, each time that it is called."""

    size: int
    chunks: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, data: bytes) -> "Payload":
        return cls(len(data), lambda: [data])


class Reply(io.RawIOBase):
    """A request's stdout, as it arrives."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._ended = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(_CHUNK), b""))
        data = b"" if self._ended or not size else self._session.read_to_marker(size)
        self._ended = self._ended or (bool(size) and not data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def finish(self) -> tuple[int, str]:
        """Skip the rest of stdout. Give the exit status and stderr."""
        while self.read(_CHUNK):
            pass
        status, _, stderr = Reply(self._session).read().partition(b" ")
        return int(status), printable(stderr).strip()


class Session:
    def __init__(self, transport: Transport, library: str, setup_command: str) -> None:
        # What might begin it is held back, so it begins with nothing that a user would type.
        self._marker = b"\x1e" + secrets.token_hex(16).encode()
        self._unread = bytearray()
        self._last_used = time.time()
        self._channel = transport.open("sh -s")
        try:
            self._start(transport, library, setup_command)
        except BaseException:
            self.close()
            raise

    @property
    def is_stale(self) -> bool:
        return time.time() - self._last_used > _MAX_IDLE_SECONDS

    def request(self, script: str, payload: Payload | None = None) -> Reply:
        self._last_used = time.time()
        # In braces, a script that a dying link cuts short is a syntax error and does not run.
        text = system.encoded(f"{{ {script}\n}}")
        self._channel.write(b"%020d %020d%s" % (len(text), payload.size if payload else 0, text))
        if payload:
            for chunk in payload.chunks():
                self._channel.write(chunk)
        return Reply(self)

    def converse(self, script: str) -> tuple[Callable[[bytes], None], Reply]:
        """The session's last request. Gives a way to write to its stdin while it runs."""
        return self._channel.write, self.request(script, Payload(-1, list))

    def close(self) -> None:
        self._channel.close()

    def read_to_marker(self, size: int) -> bytes:
        """Give up to `size` bytes from before the next marker, or b"" on passing that marker."""
        while True:
            found = self._unread.find(self._marker, 0, size + len(self._marker))
            if found == 0:
                del self._unread[: len(self._marker)]
                return b""
            count = min(size, found if found > 0 else self._bytes_that_start_no_marker())
            if count:
                data = bytes(self._unread[:count])
                del self._unread[:count]
                return data
            received = self._channel.read(_CHUNK)
            if not received:
                raise link_lost()
            self._unread += received

    def _bytes_that_start_no_marker(self) -> int:
        for length in range(len(self._marker) - 1, 0, -1):
            if self._unread.endswith(self._marker[:length]):
                return len(self._unread) - length
        return len(self._unread)

    def _start(self, transport: Transport, library: str, setup_command: str) -> None:
        program = _PROGRAM.format(
            setup=shlex.quote(setup_command),
            library=resources.files(__package__).joinpath("session.sh").read_text("utf-8")
            + library,
            marker=self._marker.decode(),
        )
        wants_profile = "true" if setup_command else "false"
        start = _START.format(program=shlex.quote(program), wants_profile=wants_profile)
        # If the session has ended already, what it printed says why.
        with suppress(LinkError):
            self._channel.write(system.encoded(start))

        reply, greeting, began = Reply(self), b"", time.monotonic()
        try:
            while chunk := reply.read(_CHUNK):
                greeting = (greeting + chunk)[-2000:]
        except LinkError:
            time.sleep(_SECONDS_FOR_A_LOGIN_TO_END)
            if not transport.is_logged_in:
                raise
            raise _turned_down(greeting, time.monotonic() - began) from None
        if reply.finish()[0]:
            raise RemoteError(
                "`setup_command` failed on the access point. Correct it in the pool's config. "
                f"It printed:\n{printable(greeting).strip()}"
            )


def _turned_down(greeting: bytes, seconds: float) -> CondorctlError:
    """Some sites ask for their second factor only now, by a `ForceCommand`."""
    printed = f" It printed:\n{printable(greeting).strip()}" if greeting.strip() else ""
    if seconds > _SECONDS_OF_AN_APPROVAL:
        return broken_off("the access point", Stage.APPROVAL, printed)
    return UnfinishedLoginError(
        "The session on the access point ended before it could start `sh`. Check that this "
        f"account may run commands.{printed}"
    )
