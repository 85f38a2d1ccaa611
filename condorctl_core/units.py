"""Sizes and durations as people type them. As in HTCondor, 1 GB is 1024 MB."""

import math
import re

import humanfriendly

MB = 2**20

_NUMBER = r"(\d{1,18}(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b|i)?)?", re.IGNORECASE)
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d)")
_DURATION_PART = re.compile(rf"{_NUMBER}\s*[a-z]+\s*", re.IGNORECASE)


def megabytes(size: str | float, bare_unit: str = "M") -> int:
    """Read `4GB`, `4g`, `4 GiB` or a bare number, rounding up to whole MB."""
    # humanfriendly alone would read `4 gigs of it` or `4 bananas` as some size.
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise ValueError(f"{size!r} is not a size. Write it like 500MB or 1.5GB")
    return math.ceil(humanfriendly.parse_size(f"{match[1]} {match[2] or bare_unit}iB") / MB)


def seconds(duration: str | float, bare_unit: str = "s") -> int:
    """Read `90m`, `1h 30m`, `01:30:00` or a bare number, rounding up to whole seconds."""
    text = str(duration).strip()
    if clock := _CLOCK.fullmatch(text):
        text = "{}h {}m {}s".format(*clock.groups())
    elif re.fullmatch(_NUMBER, text):
        text += bare_unit
    problem = ValueError(f"{duration!r} is not a duration. Write it like 30s, 90m or 2h")
    if not text or _DURATION_PART.sub("", text):
        raise problem
    try:
        parts = _DURATION_PART.finditer(text)
        return math.ceil(sum(humanfriendly.parse_timespan(part[0]) for part in parts))
    except humanfriendly.InvalidTimespan:
        raise problem from None


def requested_megabytes(size: str | float) -> int:
    return _positive(megabytes(size))


def requested_seconds(duration: str | float) -> int:
    return _positive(seconds(duration, "m"))


def _positive(amount: int) -> int:
    if not amount:
        raise ValueError("it must be more than 0")
    return amount


def format_bytes(count: float) -> str:
    return humanfriendly.format_size(int(count), binary=True).replace("iB", "B")


def format_seconds(count: float) -> str:
    return humanfriendly.format_timespan(round(count, 1 if count < 10 else None), max_units=2)
