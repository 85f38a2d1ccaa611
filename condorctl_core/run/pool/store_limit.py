"""Keeps the store below its limits: drops the least recently used files that nothing needs."""

import threading
import time
from collections.abc import Collection, Sequence

from condorctl_core.remote.store import Holding
from condorctl_core.run.pool.context import Context
from condorctl_core.units import MB

# Other workflows fill the store too, so our own count goes stale.
_RECOUNT_SECONDS = 60
# Dropping a little more than needed spares the next upload another listing.
_TRIM_TO = 0.9
# On AFS the shelves hold about 680,000 files. This leaves room for the largest job's, in and out.
_MOST_FILES = 250_000


def least_recently_used(
    holdings: Sequence[Holding], needed: Collection[str], excess: float, excess_files: float
) -> list[Holding]:
    """The oldest unneeded files that add up to `excess` bytes and `excess_files`, or all."""
    chosen: list[Holding] = []
    for holding in sorted(holdings, key=lambda holding: holding.last_used):
        if (excess > 0 or len(chosen) < excess_files) and holding.digest not in needed:
            chosen.append(holding)
            excess -= holding.size
    return chosen


def _excess(amount: int, limit: int) -> float:
    return amount - _TRIM_TO * limit if amount > limit else 0


class StoreLimit:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._limit = context.config.store_limit * MB
        self._lock = threading.Lock()
        self._store = context.store
        self._counted_at: float | None = None

    def add(self, count: int) -> None:
        self._store.size += count

    def make_room(self, count: int = 0) -> bool:
        """Whether `count` more bytes fit, after dropping what can be dropped."""
        with self._lock:
            now = time.monotonic()
            is_stale = self._counted_at is None or now - self._counted_at > _RECOUNT_SECONDS
            if is_stale or self._store.size + count > self._limit:
                self._trim(count)
                self._counted_at = now
            return self._store.size + count <= self._limit

    def _trim(self, count: int) -> None:
        holdings, needed = self._store.holdings()
        self._store.size = sum(holding.size for holding in holdings)
        excess = _excess(self._store.size + count, self._limit)
        excess_files = _excess(len(holdings), _MOST_FILES)
        if not (excess or excess_files):
            return
        dropped = least_recently_used(holdings, needed, excess, excess_files)
        digests = {holding.digest for holding in dropped}
        self._store.drop(digests)
        self._context.in_store -= digests
        self._store.size -= sum(holding.size for holding in dropped)
