"""Reads HTCondor's event log, in whatever pieces it arrives."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from condorctl_core.model.records import JobId

MAX_LINE_BYTES = 16 * 1024
MAX_EVENT_LINES = 1000

_HEADER = re.compile(
    r"(\d{3}) \((\d{1,12})\.(-?\d{1,12})\.-?\d{1,12}\) "
    r"(?:(\d{4})-)?(\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)\S* ?(.*)",
    re.ASCII,
)


@dataclass(frozen=True)
class Event:
    """`time` is the access point's wall clock with no zone, so only differences mean anything."""

    code: int
    job_id: JobId
    time: float | None
    title: str
    body: tuple[str, ...]

    @property
    def text(self) -> str:
        return "\n".join((self.title, *self.body))


class EventReader:
    """Gives only complete events. Garbage is skipped, and oversized events are cut short."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._header: re.Match[str] | None = None
        self._body: list[str] = []

    def feed(self, data: bytes) -> list[Event]:
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[:MAX_LINE_BYTES]
        events = (self._take(line[:MAX_LINE_BYTES].decode(errors="replace")) for line in lines)
        return [event for event in events if event]

    def _take(self, line: str) -> Event | None:
        if header := _HEADER.match(line):
            self._header, self._body = header, []
        elif self._header and line.rstrip() == "...":
            header, self._header = self._header, None
            job_id = JobId(int(header[2]), int(header[3]))
            return Event(int(header[1]), job_id, _time(header), header[10], tuple(self._body))
        elif self._header and len(self._body) < MAX_EVENT_LINES:
            self._body.append(line.rstrip())
        return None


def _time(header: re.Match[str]) -> float | None:
    month, day, hour, minute, second = map(int, header.group(5, 6, 7, 8, 9))
    # Some sites log no year. A leap year accepts every date.
    year = int(header[4] or 2000)
    with suppress(ValueError):
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None
