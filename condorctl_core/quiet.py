"""Compiles users' code without repeating Python's warnings about it."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _ThisThread:
    """It stands where a filter has a pattern for modules."""

    # For scikit-learn, which copies the filters for its workers. It matches nothing.
    pattern = "(?!)"

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _module: str) -> bool:
        return self.thread == threading.get_ident()

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern,)


@contextmanager
def no_warnings() -> Iterator[None]:
    """`catch_warnings` would silence the user's threads too, and undo the filters that they set."""
    filters: Any = warnings.filters
    pattern = _ThisThread()
    filters.insert(0, entry := ("ignore", None, Warning, pattern, 0))
    try:
        yield
    finally:
        pattern.thread = None
        with suppress(ValueError):
            filters.remove(entry)
