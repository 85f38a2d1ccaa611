"""The joblib back end, on threads in place of the pool."""

import subprocess
import sys
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pytest
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from condorctl_core.functions.joblib_calls import PoolBackend

pytestmark = pytest.mark.lowest


class Waiting(Executor):
    """Its calls end when a test says so."""

    def __init__(self):
        self.futures = []

    def submit(self, *_):
        self.futures.append(Future())
        return self.futures[-1]


@pytest.fixture
def executor():
    executor = Waiting()
    with (
        ThreadPoolExecutor(1) as callbacks,
        parallel_config(backend=PoolBackend(executor, callbacks, 50, has_one_cpu=True)),
    ):
        yield executor


def start(count, **options):
    return Parallel(return_as="generator", **options)(map(delayed(abs), range(count)))


def test_an_error_cancels_only_the_calls_of_its_loop(executor):
    failing, other = start(2), start(1)
    executor.futures[0].set_exception(KeyError())
    with pytest.raises(KeyError):
        list(failing)
    assert [future.cancelled() for future in executor.futures] == [False, True, False]
    executor.futures[2].set_result([7])
    assert list(other) == [7]


def test_a_call_that_cannot_be_submitted_later_on_fails_the_loop(executor):
    results = start(2, pre_dispatch=1)
    [first], executor.futures = executor.futures, None
    first.set_result([0])
    with pytest.raises(AttributeError):
        list(results)


def test_n_jobs(executor):
    assert list(map(effective_n_jobs, (-1, 4, None))) == [50, 4, 1]
    for local in {"n_jobs": 1}, {"require": "sharedmem"}, {"prefer": "threads"}:
        assert list(start(3, **local)) == [0, 1, 2] and not executor.futures


def test_joblib_is_optional():
    code = "import sys; sys.modules['joblib'] = None\nfrom condorctl_core import *\n"
    code += "with joblib_on_pool(): pass"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs joblib" in done.stderr
