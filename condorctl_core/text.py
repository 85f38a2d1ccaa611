"""Text and names: making them safe to show, counting, listing and finding them."""

import bisect
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Control characters except tab and newline, direction overrides, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_SHOWN_VALUE = 60
_first_equal = lru_cache(maxsize=32)(frozenset[str])


def printable(text: str | bytes) -> str:
    """Spell out whatever could drive a terminal. Colours are dropped."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: list[str], limit: int = 5) -> str:
    """List the first few names, and count the rest."""
    shown = ", ".join(map(printable, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def titled(name: str, label: str, parameters: Mapping[str, str]) -> str:
    """Such as `train (lr=0.1, seed=2)`."""
    pairs = (f"{key}={_shortened(value)}" for key, value in parameters.items() if value)
    detail = ", ".join(pairs) or label
    return f"{name} ({detail})" if detail else name


def _shortened(value: str) -> str:
    value, half = " ".join(value.split()), _LONGEST_SHOWN_VALUE // 2
    return value if len(value) <= _LONGEST_SHOWN_VALUE else f"{value[:half]}...{value[-half:]}"


def in_both_forms(text: str) -> tuple[str, str]:
    """Unicode has é as one character, as keyboards type it, and as two, as a Mac names files."""
    return unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)


def starting_with(ordered: list[str], start: str) -> list[str]:
    first = bisect.bisect_left(ordered, start)
    return ordered[first : bisect.bisect_left(ordered, start + "\U0010ffff", first)]


def frozen(names: Iterable[str]) -> frozenset[str]:
    """For what each waiting job keeps. Even an empty set takes 200 bytes, so jobs share theirs."""
    return _first_equal(frozenset(names))


class WarnOnce:
    """Hands on the first message of each topic."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._topics: set[Hashable] = set()

    def __call__(self, topic: Hashable, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            self._warn(message)
