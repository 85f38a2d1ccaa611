"""Shares a few sessions among threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from condorctl_core.errors import ChannelRefusedError, LinkError
from condorctl_core.remote.ssh.session import Session

MAX_SESSIONS = 4


class SessionPool:
    """Lends sessions in the order of asking, and opens them as they are needed."""

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session = open_session
        self._changed = threading.Condition()
        self._idle: list[Session] = []
        self._busy: set[Session] = set()
        self._opening = False
        self._waiting: list[object] = []
        self.limit = MAX_SESSIONS

    @contextmanager
    def lend(self) -> Iterator[Session]:
        """A session that is left by an exception is closed, since its reply may be half read."""
        session = self._take()
        try:
            yield session
        except BaseException as error:
            session.close()
            with self._changed:
                self._busy.discard(session)
                if isinstance(error, LinkError):
                    self._close_idle()
                self._changed.notify_all()
            raise
        with self._changed:
            if session in self._busy:
                self._busy.remove(session)
                self._idle.append(session)
            self._changed.notify_all()

    def close(self) -> None:
        """End every session. Requests in flight fail with LinkError."""
        with self._changed:
            self._close_idle()
            while self._busy:
                self._busy.pop().close()
            self._changed.notify_all()

    def _take(self) -> Session:
        while (session := self._idle_or_turn_to_open()) is None:
            try:
                session = self._open_session()
                return session
            except ChannelRefusedError:
                with self._changed:
                    allowed = len(self._busy) + len(self._idle)
                    if not allowed:
                        raise
                    self.limit = allowed
            finally:
                with self._changed:
                    self._opening = False
                    self._busy.update([session] if session else [])
                    self._changed.notify_all()
        return session

    def _idle_or_turn_to_open(self) -> Session | None:
        # One opening at a time: a refused login must not be tried by several threads at once.
        turn = object()
        with self._changed:
            self._waiting.append(turn)
            try:
                self._changed.wait_for(lambda: self._waiting[0] is turn and self._make_room())
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
            if not self._idle:
                self._opening = True
                return None
            session = self._idle.pop()
            self._busy.add(session)
            return session

    def _make_room(self) -> bool:
        while self._idle and self._idle[0].is_stale:
            self._idle.pop(0).close()
        return bool(self._idle) or (not self._opening and len(self._busy) < self.limit)

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
