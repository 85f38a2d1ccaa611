"""A thread that handles whatever has piled up, as one batch."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from condorctl_core.units import MB

T = TypeVar("T")

# Above this, a transfer is kept off the threads of the small ones.
LARGE_BYTES = 16 * MB


class Worker(Generic[T]):
    """Batches form by themselves: the slower the link, the larger they get.

    The first error ends the worker and is given to `on_error`. `rest` says how many seconds may
    pass between two batches without holding anything up, which makes them larger still.
    """

    def __init__(
        self,
        name: str,
        handle: Callable[[list[T]], None],
        on_error: Callable[[Exception], None],
        rest: Callable[[], float] = lambda: 0,
    ) -> None:
        self._rest = rest
        self._handle = handle
        self._on_error = on_error
        self._changed = threading.Condition()
        self._items: list[T] = []
        self._is_busy = False
        self._is_stopped = False
        self._is_hurried = False
        self._thread = threading.Thread(target=self._work, name=f"condorssh {name}", daemon=True)

    def put(self, items: Iterable[T]) -> None:
        with self._changed:
            self._items += items
            if self._items and self._thread.ident is None:
                self._thread.start()
            self._changed.notify_all()

    def drain(self, seconds: float | None = None) -> None:
        """Wait until all is handled, or the worker has stopped and finished its batch."""
        with self._changed:
            self._is_hurried = True
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: not self._is_busy and (self._is_stopped or not self._items), seconds
            )

    def stop(self) -> None:
        """Start no further batch."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                self._handle(batch)
            except Exception as error:  # noqa: BLE001 - handed on, or the run would wait for ever
                self.stop()
                self._on_error(error)

    def _next_batch(self) -> list[T]:
        rest = self._rest() if self._is_busy else 0
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_stopped or self._is_hurried, rest)
            self._changed.wait_for(lambda: self._items or self._is_stopped)
            if self._is_stopped:
                return []
            batch, self._items, self._is_busy = self._items, [], True
            return batch
