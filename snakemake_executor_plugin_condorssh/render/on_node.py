"""The one module of ours that Python jobs import. It must keep working on Python 3.7."""

from __future__ import annotations

import base64
import functools
import io
import marshal
import os
import pickle
import sys
import types
from typing import Any

# Spelled out, because the node has no other module of ours.
_ROOT = "/__condorssh_root__"


def load(encoded: str, root: str) -> Any:
    """Unpickle values whose paths were waiting for the location of the job's tree."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: bytes) -> str:
            return os.fsdecode(path).replace(_ROOT, root)

    return Unpickler(io.BytesIO(base64.b64decode(encoded))).load()


def require_python(version: tuple[int, int]) -> None:
    if sys.version_info[:2] != version:
        sys.exit(
            "A `run:` body needs Python {}.{}, and this node's is {}.{}. Remove `python` from the "
            "pool's config, or use `script:`.".format(*version, *sys.version_info)
        )


def make_function(
    code: bytes, namespace: dict[str, Any], cells: int, names: dict[str, str | None]
) -> types.FunctionType:
    closure = tuple(types.CellType() for _ in range(cells))
    namespace.setdefault("__builtins__", __builtins__)
    namespace.setdefault("__name__", "snakemake.workflow")
    function = types.FunctionType(marshal.loads(code), namespace, closure=closure)
    for attribute, name in names.items():
        setattr(function, attribute, name)
    function.__module__ = "__main__"
    return function


def make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    """A second step, so that functions can refer to each other."""
    names, function.__defaults__, function.__kwdefaults__, cells, attributes = state
    function.__globals__.update(names)
    # multiprocessing sends a function or class by its module and name.
    for name, value in names.items():
        if callable(value) and getattr(value, "__module__", None) == "__main__":
            vars(sys.modules["__main__"]).setdefault(name, value)
    function.__dict__.update(attributes)
    for index, value in cells.items():
        (function.__closure__ or ())[index].cell_contents = value
