"""Runs joblib's parallel loops on the pool."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions.executor import CondorExecutor
from condorctl_core.functions.futures import CallFuture, Place, note_fetched

try:
    from joblib import parallel_config
    from joblib.parallel import FallbackToBackend, ParallelBackendBase, SequentialBackend
except ImportError:
    # `from condorctl_core import *` must work without joblib.
    parallel_config, ParallelBackendBase = None, object

# For `n_jobs=-1`. joblib keeps twice as many calls under way, and the executor shares them out.
_WIDTH = 1000
# The `n_jobs` of a loop that names none. Like -1, it means all.
_UNSAID = -_WIDTH


@contextmanager
def joblib_on_pool(**options: Any) -> Iterator[None]:
    """Within it, joblib's loops run on the pool, and so do scikit-learn's searches.

    `options` are those of `CondorExecutor`.
    """
    if parallel_config is None:
        raise TaskError("`joblib_on_pool` needs joblib 1.3 or later. Run `pip install -U joblib`.")
    # joblib's callbacks take its lock and submit further calls. The executor must not wait for it.
    with ThreadPoolExecutor(1) as callbacks, CondorExecutor(**options) as executor:
        width = max(_WIDTH, options.get("max_workers") or 0)
        has_one_cpu = options.get("cpus") in (None, 1)
        backend = PoolBackend(executor, callbacks, width, has_one_cpu)
        try:
            with parallel_config(backend=backend):
                yield
        finally:
            # Only now, since a search that is killed has lost what it had received.
            note_fetched(backend.received)


class PoolBackend(ParallelBackendBase):
    """Each loop gets a copy that `is_in_use`, so that giving one loop up cancels no other's calls.

    joblib's batches stay at one call, since the executor packs short calls by their measured time.
    """

    default_n_jobs = _UNSAID
    supports_retrieve_callback = True

    def __init__(
        self, executor: Executor, callbacks: Executor, width: int, has_one_cpu: bool
    ) -> None:
        super().__init__(nesting_level=0)
        self._executor = executor
        self._callbacks = callbacks
        self._width = width
        self._has_one_cpu = has_one_cpu
        self._unfinished: set[Future[Any]] = set()
        self._is_aborted = False
        self.is_in_use = False
        self.received: list[Place] = []

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Libraries also ask this to cut up their data, which they should do as they do locally."""
        if n_jobs == 0:
            raise ValueError("n_jobs=0 has no meaning. Give -1 for the whole pool.")
        if n_jobs is None:
            return 1
        return self._width if n_jobs < 0 else n_jobs

    def configure(self, n_jobs: int = 1, prefer: str | None = None, **_: object) -> int:
        if prefer == "threads" and n_jobs == _UNSAID:
            # Such as a forest's trees when the best model is fitted again. Nobody asked for that.
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        if not self.is_in_use:
            copy = PoolBackend(self._executor, self._callbacks, self._width, self._has_one_cpu)
            copy.is_in_use, copy.received = True, self.received
            raise FallbackToBackend(copy)
        return self.effective_n_jobs(n_jobs)

    def get_nested_backend(self) -> Any:
        """For loops inside a call. joblib would count the whole node's cores."""
        if self._has_one_cpu:
            return SequentialBackend(nesting_level=self.nesting_level + 1), None
        return super().get_nested_backend()

    def start_call(self) -> None:
        self._is_aborted = False

    def submit(self, batch: Any, callback: Callable[[Future[Any]], object]) -> Future[Any]:
        function, arguments, _ = batch.items[0]
        run = _runner(getattr(function, "__name__", type(function).__name__))
        try:
            # As arguments, the data travels once for all calls. The batch then only refers to it.
            future = self._executor.submit(run, *arguments, batch)
        except Exception as error:  # noqa: BLE001 - raised in a callback, it would hang the loop
            future = Future()
            future.set_exception(error)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        # It submits further calls, which must find this thread's settings of NumPy and `decimal`.
        in_context: Callable[..., object] = copy_context().run
        future.add_done_callback(lambda done: self._callbacks.submit(in_context, callback, done))
        if self._is_aborted:
            future.cancel()
        return future

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        if Future.exception(future) or not (isinstance(future, CallFuture) and future.place):
            return future.result()
        self.received.append(future.place)
        return Future.result(future)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._is_aborted = True
        for future in self._unfinished.copy():
            future.cancel()


@cache
def _runner(name: str) -> Callable[..., Any]:
    """A nested function travels whole, so a node need not import us. Jobs get its name."""

    def run(*arguments: Any) -> Any:
        return arguments[-1]()

    run.__name__ = name
    return run
