"""Writes a task's result, which model/results.py reads: records of a kind, a detail and a path."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from condorctl_core.node import disk, files


class Record(NamedTuple):
    kind: str
    detail: str = ""
    path: str = ""


def encode(records: Iterable[Record]) -> bytes:
    return os.fsencode("".join(f"{kind}\0{detail}\0{path}\0" for kind, detail, path in records))


def file_detail(status: os.stat_result, digest: str) -> str:
    seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
    return f"{status.st_mode & 0o7777:o}:{status.st_size}:{seconds}.{nanoseconds:09d}:{digest}"


def read_records(file: str) -> list[Record]:
    fields = iter(os.fsdecode(files.read(file)).split("\0")[:-1])
    return list(map(Record, fields, fields, fields))


class Result:
    """It is complete once it has its `exit` record."""

    def __init__(self, position: int) -> None:
        self.records: list[Record] = []
        self._saved_count = 0
        self._file = f"out/{position}.result"
        # For a DAG's scripts, and for the task's retry.
        self.verdict_file = f"out/{position}-verdict"
        self.leftovers_file = f"out/{position}-leftovers"

    def add(self, kind: str, detail: object = "", path: str = "") -> None:
        self.records.append(Record(kind, str(detail), path))

    def save(self) -> None:
        try:
            with open(self._file, "ab" if self._saved_count else "wb") as file:
                file.write(encode(self.records[self._saved_count :]))
        except OSError as error:
            raise disk.UnwritableError from error
        self._saved_count = len(self.records)

    def drop(self) -> None:
        """An empty file also replaces that of an earlier try on the access point."""
        for file in self._file, self.verdict_file, self.leftovers_file:
            with suppress(OSError):
                os.truncate(file, 0)
