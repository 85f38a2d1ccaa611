"""Sends Python values to a node, with their paths redirected and Snakefile functions by value."""

import base64
import dis
import io
import marshal
import os
import pickle
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

import cloudpickle

from condorctl_core.errors import TaskError
from condorctl_core.functions.on_node.pickling import CACHED_FUNCTION, codes_in
from condorctl_core.functions.state.packing import imported_by
from condorctl_core.functions.state.user_modules import module_of
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import ROOT
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.render import on_node

# Python 3.7 reads no newer one.
_PROTOCOL = 4
_PLACEHOLDER = re.compile(r"\{\s*([A-Za-z_]\w*)")
_PLAIN_DATA = (str, int, float, list, tuple, dict, set)
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass
class Pickled:
    """`modules` must be importable to load it. `strings` are the literals of its functions."""

    encoded: str = ""
    modules: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)

    @property
    def definition(self) -> str:
        """A statement for a line of its own, which no traceback then shows."""
        return f"_condorssh_values = {self.encoded!r}"

    @property
    def loader(self) -> str:
        """An expression that gives the value on the node, after `definition`."""
        module = f"__import__({on_node.__name__!r}, fromlist=['load'])"
        return f"{module}.load(_condorssh_values, {ROOT!r})"


def pickled(value: object, rewrite: Callable[[str], str]) -> Pickled:
    stream = io.BytesIO()
    pickler = _Pickler(stream, rewrite)
    try:
        pickler.dump(value)
    except _UNPICKLABLE as error:
        raise TaskError(
            f"A value of its params or config cannot be sent to a node: {error}. Pass plain data, "
            "or add `localrule: True`."
        ) from None
    pickler.result.encoded = base64.b64encode(stream.getvalue()).decode()
    return pickler.result


def obstacle(function: types.FunctionType) -> str | None:
    """Why a `run:` body cannot be sent, if it cannot."""
    for name, value in _used_globals(function).items():
        try:
            _Pickler(io.BytesIO(), lambda text: text).dump(value)
        except _UNPICKLABLE:
            return f"its body uses `{name}`, which holds something that exists only here"
    return None


def attributes_read(function: types.FunctionType, argument: str) -> set[str]:
    """In its code, or in a `{...}` for `shell()` to fill in. Any other use gives the empty name."""
    texts = [value for value in _used_globals(function).values() if isinstance(value, str)]
    found = set()
    for code in codes_in(function.__code__):
        texts += [text for text in code.co_consts if isinstance(text, str)]
        for step, following in pairwise(dis.get_instructions(code)):
            # From Python 3.13 on, one step may load two variables.
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            if ("FAST" in step.opname or "DEREF" in step.opname) and argument in names:
                is_attribute = following.opname == "LOAD_ATTR" and names[-1] == argument
                found.add(following.argval if is_attribute else "")
    placeholder = re.compile(rf"\{{\s*{argument}\b\.?(\w*)")
    return found.union(*map(placeholder.findall, texts))


def value_fingerprint(value: object) -> str:
    """Equal for equal values in any process, unlike pickle's bytes."""
    return fingerprint(_description(value, {}))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, rewrite: Callable[[str], str]) -> None:
        super().__init__(stream, protocol=_PROTOCOL)
        self.result = Pickled()
        self._rewrite = rewrite
        self._namespaces: dict[int, dict[str, Any]] = {}

    def persistent_id(self, value: object) -> bytes | None:
        if isinstance(value, str) and "/" in value:
            text = self._rewrite(value)
            return os.fsencode(text) if ROOT in text or text != value else None
        return None

    def reducer_override(self, value: Any) -> Any:
        if internals.values.is_machinery(value):
            raise pickle.PicklingError("it needs the running Snakemake")
        if value is os.environ:
            # After `from os import environ`. A copy would hold all of the user's secrets.
            return getattr, (os, "environ")
        if internals.values.is_snakefile_function(value):
            return self._by_value(value)
        if _is_cached_helper(value):
            return on_node.make_cached, (value.__wrapped__, value.cache_parameters())
        if _wraps_helper(value) and isinstance(value.__reduce_ex__(_PROTOCOL), str):
            raise pickle.PicklingError("its decorator cannot be sent")
        if isinstance(value, type) and not value.__module__:
            # A Snakefile has no module name. cloudpickle needs one, and sends this one's by value.
            value.__module__ = "__main__"
        if isinstance(value, Path):
            return Path, (str(value),)
        if isinstance(value, str) and str(type(value).__module__).startswith("snakemake."):
            return str, ("".join(value),)
        self.result.modules.update(filter(None, [module_of(value)]))
        return super().reducer_override(value)

    def _by_value(self, function: types.FunctionType) -> tuple[Any, ...]:
        for code in codes_in(function.__code__):
            self.result.strings.update(text for text in code.co_consts if isinstance(text, str))
        self.result.modules.update(imported_by(function.__code__))
        namespace = self._namespaces.setdefault(id(function.__globals__), {})
        names = {name: getattr(function, name) for name in ("__name__", "__qualname__", "__doc__")}
        cells = len(function.__closure__ or ())
        arguments = marshal.dumps(function.__code__), namespace, cells, names
        return on_node.make_function, arguments, _state(function), None, None, on_node.fill_function


def _wraps_helper(value: object) -> bool:
    """Whether a decorator has made this object of a Snakefile's function."""
    own = getattr(value, "__dict__", {}) if callable(value) else {}
    return "__wrapped__" in own and not own.get("__module__", "known")


def _is_cached_helper(value: object) -> bool:
    return _wraps_helper(value) and isinstance(value, CACHED_FUNCTION)


def _used_globals(function: types.FunctionType) -> dict[str, Any]:
    """The globals that the code names, also in `{...}`, which `shell()` fills in from them."""
    namespace, own = function.__globals__, function.__code__
    names, texts = set(), []
    for code in codes_in(own):
        steps = dis.get_instructions(code)
        names |= {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        texts += [text for text in code.co_consts if isinstance(text, str)]
    texts += [namespace[name] for name in names if isinstance(namespace.get(name), str)]
    placeholders = {name for text in texts for name in _PLACEHOLDER.findall(text)}
    names |= placeholders - {*own.co_varnames, *own.co_cellvars}
    return {name: namespace[name] for name in sorted(names & namespace.keys() - {"__builtins__"})}


def _state(function: types.FunctionType) -> tuple[Any, ...]:
    cells = {}
    for index, cell in enumerate(function.__closure__ or ()):
        if cell != types.CellType():
            cells[index] = cell.cell_contents
    defaults = function.__defaults__, function.__kwdefaults__
    return _used_globals(function), *defaults, cells, function.__dict__


def _description(value: Any, above: dict[int, int]) -> object:
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if id(value) in above:
        return ["cycle", above[id(value)]]
    above[id(value)] = len(above)
    parts = _parts(value)
    described = [_description(part, above) for part in parts] if isinstance(parts, list) else parts
    del above[id(value)]
    if isinstance(value, set | frozenset) and isinstance(described, list):
        described.sort(key=repr)
    return [type(value).__name__, described]


def _class_parts(value: type) -> list[Any] | str:
    if value.__module__ in sys.modules and value.__module__ != "__main__":
        return f"{value.__module__}.{value.__qualname__}"
    # Python's own entries, such as __dict__, are not the Snakefile's.
    members = [
        (name, member)
        for name, member in vars(value).items()
        if not name.startswith("_")
        or internals.values.is_snakefile_function(member)
        or (isinstance(member, _PLAIN_DATA) and not name.endswith("_"))
    ]
    return [value.__qualname__, value.__bases__, members]


def _callable_parts(value: Any) -> list[Any] | str:
    """Its name, and what it has enclosed or is bound to, as `SAMPLES.get` is."""
    if _wraps_helper(value):
        return [type(value), vars(value)]
    name = f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    if isinstance(value, types.FunctionType) and "<locals>" in name:
        return [name, _state(value)[1:]]
    owner = getattr(value, "__self__", None)
    return [name, owner] if isinstance(owner, _PLAIN_DATA) else name


def _parts(value: Any) -> list[Any] | str:
    if isinstance(value, bytes | bytearray | PurePath | types.ModuleType):
        return fingerprint(getattr(value, "__name__", repr(value)))
    if internals.values.is_named_list(value):
        return [internals.values.list_names(value), *value]
    if isinstance(value, dict | list | tuple | set | frozenset):
        return list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if internals.values.is_snakefile_function(value):
        return [value.__code__, _state(value)]
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, staticmethod | classmethod | property):
        return [getattr(value, "__func__", None) or getattr(value, "fget", None)]
    if hasattr(value, "__qualname__") and not isinstance(value, types.MethodType):
        return _callable_parts(value)
    try:
        with warnings.catch_warnings(action="ignore"):
            reduced = value.__reduce_ex__(_PROTOCOL)
    except _UNPICKLABLE:
        return repr(value)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
