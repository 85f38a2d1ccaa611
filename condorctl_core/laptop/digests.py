"""SHA-256 of laptop files, remembered for as long as a file looks unchanged."""

import hashlib
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from condorctl_core.laptop import system
from condorctl_core.laptop.folders import cache_folder

_SECOND = 10**9
_CHUNK = 1 << 16
_DIGEST = re.compile(r"[0-9a-f]{64}")
_NO_SIGN_OF_DAMAGE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")
# SQLite quotes damaged bytes in its messages, and may believe a damaged size.
_FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)


def stamp_of(status: os.stat_result) -> str:
    """Of what `system.stat` has given."""
    # The change time catches an edit that restores the modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def could_change_unseen(status: os.stat_result) -> bool:
    """A second write within one tick of the filesystem's clock would leave the same stamp."""
    tick = 2 * _SECOND if status.st_ctime_ns % _SECOND == 0 else _SECOND // 50
    return abs(time.time_ns() - status.st_ctime_ns) < tick


class DigestCache:
    """A fault of its file costs only time: what is not known is read again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsaved: dict[bytes, tuple[str, str]] = {}
        self._file = cache_folder() / "digests-1.sqlite"
        self._database: sqlite3.Connection | None = None

    def known(self, path: Path, status: os.stat_result) -> str | None:
        name = os.fsencode(path)
        with self._lock:
            query = "SELECT stamp, digest FROM digests WHERE path = ?"
            rows = [self._unsaved[name]] if name in self._unsaved else self._read(query, name)
        for stamp, digest in rows:
            if stamp == stamp_of(status) and _DIGEST.fullmatch(str(digest)):
                return str(digest)
        return None

    def digest(self, path: Path, status: os.stat_result) -> str:
        if digest := self.known(path, status):
            return digest
        is_settled = not could_change_unseen(status)
        hasher = hashlib.sha256()
        # hashlib.file_digest would spend more on its buffer than on a small file.
        with open(path, "rb", buffering=0) as stream:
            while chunk := stream.read(_CHUNK):
                hasher.update(chunk)
        digest = hasher.hexdigest()
        if is_settled:
            self.remember(path, status, digest)
        return digest

    def files_with(self, digests: Container[str]) -> dict[str, Path]:
        """For some of the digests, a file that still has it."""
        with self._lock:
            rows = self._read("SELECT path, stamp, digest FROM digests")
        found = {}
        for path, stamp, digest in (row for row in rows if row[2] in digests):
            with suppress(OSError):
                if stamp == stamp_of(system.stat(path)):
                    found[digest] = Path(os.fsdecode(path))
        return found

    def remember(self, path: Path, status: os.stat_result, digest: str) -> None:
        with self._lock:
            self._unsaved[os.fsencode(path)] = stamp_of(status), digest

    def forget(self, path: Path) -> None:
        with self._lock:
            self._unsaved[os.fsencode(path)] = "", ""

    def save(self) -> None:
        with self._lock:
            if not self._unsaved:
                return
            rows = [(path, *values) for path, values in self._unsaved.items()]
            self._write("REPLACE INTO digests VALUES (?, ?, ?)", rows)
            self._unsaved.clear()

    def drop_vanished(self, dry_run: bool = False) -> int:
        """Forget files that no longer exist, and count them."""
        with self._lock:
            rows = self._read("SELECT path FROM digests WHERE typeof(path) = 'blob'")
            vanished = [row for row in rows if not os.path.exists(row[0])]
            if not dry_run:
                self._write("DELETE FROM digests WHERE path = ?", vanished)
        return len(vanished)

    def close(self) -> None:
        self.save()
        with self._lock:
            self._disconnect()

    def _read(self, query: str, *values: object) -> list[Any]:
        return self._use(lambda database: database.execute(query, values))

    def _write(self, statement: str, rows: list[Any]) -> None:
        self._use(lambda database: database.executemany(statement, rows))

    def _use(self, action: Callable[[sqlite3.Connection], sqlite3.Cursor]) -> list[Any]:
        """Damage can show at any statement. The file is then begun anew."""
        for _ in range(2):
            try:
                self._database = self._database or _open(self._file)
                with self._database:
                    return action(self._database).fetchall()
            except _FAILURES as error:
                self._disconnect()
                if not getattr(error, "sqlite_errorname", "").startswith(_NO_SIGN_OF_DAMAGE):
                    with suppress(OSError):
                        self._file.unlink()
        return []

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def _open(file: Path) -> sqlite3.Connection:
    database = sqlite3.connect(file, timeout=60, check_same_thread=False)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS digests (path BLOB PRIMARY KEY, stamp, digest)")
    return database
