"""A rerun adopts a Python job if its values are equal, and only then."""

import os
import subprocess
import sys

import pytest

from snakemake_executor_plugin_condorssh.render.pickling import value_fingerprint


def defined(source):
    """What a Snakefile would define. It has no module name."""
    namespace = {"__name__": None}
    exec(source, namespace)
    return namespace["it"]


@pytest.mark.parametrize(
    "source",
    [
        "it = {'a': [N]}",
        "class it:\n threshold = N",
        "class it:\n @staticmethod\n def get(): return N",
        "class it:\n _threshold = N",
        "it = {'a': N}.get",
        "import functools\nit = functools.lru_cache(maxsize=N)",
        "import functools\n@functools.cache\ndef it(): return N",
        "import functools\n@functools.lru_cache(maxsize=N)\ndef it(): pass",
        "class Base:\n size = N\nclass it(Base): pass",
        "LIMIT = N\ndef it(): return it, LIMIT",
        "LIMIT = N\ndef it(): return 'echo {LIMIT}'",
        "import pandas\nit = pandas.Series([0] * 500 + [N] + [0] * 500)",
    ],
)
def test_one_changed_number_changes_it(source):
    one, same, other = (value_fingerprint(defined(source.replace("N", n))) for n in "112")
    assert one == same != other


def test_the_order_of_a_set_does_not_count():
    code = f"from {value_fingerprint.__module__} import *; print(value_fingerprint(set('abcdef')))"
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    command = [sys.executable, "-c", code]
    assert len({subprocess.check_output(command, env=env) for env in environments}) == 1
