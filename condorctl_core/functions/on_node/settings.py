"""The global settings of Python and of common libraries, read on the laptop and set on a node.

Only those that differ from the defaults travel, so that one more import changes no call.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .importing import when_imported


class _Library(NamedTuple):
    """Each function takes the module."""

    defaults: Callable[[Any], dict[str, Any]]
    read: Callable[[Any], dict[str, Any]]
    write: Callable[[Any, str, Any], object]

    def changes(self, module: Any) -> dict[str, Any]:
        now = self.read(module)
        return {
            name: now[name]
            for name, default in self.defaults(module).items()
            if name in now and now[name] is not default and now[name] != default
        }

    def set(self, changes: dict[str, Any], module: Any) -> None:
        """An import may have changed what the script has set back."""
        defaults = self.defaults(module)
        wanted = {name: defaults[name] for name in self.changes(module)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, value in {**wanted, **changes}.items():
                self.write(module, name, value)


_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING = {
    "precision": 8,
    "threshold": 1000,
    "edgeitems": 3,
    "linewidth": 75,
    "suppress": False,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "floatmode": "maxprec",
    "legacy": False,
    # Setting any other one resets it.
    "formatter": None,
}


def _read_numpy(numpy: Any) -> dict[str, Any]:
    return {**numpy.geterr(), **numpy.get_printoptions(), "handler": numpy.geterrcall()}


def _write_numpy(numpy: Any, name: str, value: Any) -> None:
    if name == "handler":
        numpy.seterrcall(value)
    elif name in _NUMPY_ERRORS:
        numpy.seterr(**{name: value})
    else:
        numpy.set_printoptions(**{name: value})


_TORCH = {
    "dtype": "float32",
    "device": "cpu",
    "gradients": True,
    "anomalies": False,
    "determinism": 0,
    "matmul": "highest",
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "cudnn.allow_tf32": True,
}


def _read_torch(torch: Any) -> dict[str, Any]:
    readers: dict[str, Callable[[], Any]] = {
        "dtype": lambda: str(torch.get_default_dtype()).partition(".")[2],
        "device": lambda: str(torch.get_default_device()),
        "gradients": torch.is_grad_enabled,
        "anomalies": torch.is_anomaly_enabled,
        "determinism": lambda: torch.get_deterministic_debug_mode(),
        "matmul": lambda: torch.get_float32_matmul_precision(),
    }
    found = {}
    for name in _TORCH:
        try:
            if name in readers:
                found[name] = readers[name]()
            else:
                found[name] = getattr(torch.backends.cudnn, name.partition(".")[2])
        except (AttributeError, RuntimeError):
            # This version lacks it, or has replaced it.
            continue
    return found


def _write_torch(torch: Any, name: str, value: Any) -> None:
    setters = {
        "device": "set_default_device",
        "gradients": "set_grad_enabled",
        "anomalies": "set_anomaly_enabled",
        "determinism": "set_deterministic_debug_mode",
        "matmul": "set_float32_matmul_precision",
    }
    if name == "dtype":
        torch.set_default_dtype(getattr(torch, value))
    elif name in setters:
        getattr(torch, setters[name])(value)
    else:
        setattr(torch.backends.cudnn, name.partition(".")[2], value)


def _pandas_defaults(pandas: Any) -> dict[str, Any]:
    options = pandas._config.config._registered_options
    # That one describes the terminal.
    return {name: option.defval for name, option in options.items() if name != "display.encoding"}


def _read_pandas(pandas: Any) -> dict[str, Any]:
    """`get_option` is slow, and warns of each option that is deprecated."""
    config, values = pandas._config.config, {}
    for name in config._registered_options:
        group, key = config._get_root(name)
        values[name] = group[key]
    return values


def _matplotlib_defaults(matplotlib: Any) -> dict[str, Any]:
    """A node has no screen."""
    defaults = dict.items(matplotlib.rcParamsDefault)
    return {name: value for name, value in defaults if not name.startswith(("backend", "interac"))}


_DECIMAL = {"prec": 28, "rounding": "ROUND_HALF_EVEN"}

_LIBRARIES = {
    "sys": _Library(
        lambda _: {"recursion": 1000},
        lambda _: {"recursion": sys.getrecursionlimit()},
        lambda _, name, value: sys.setrecursionlimit(value),
    ),
    "decimal": _Library(
        lambda _: _DECIMAL,
        lambda decimal: {name: getattr(decimal.getcontext(), name) for name in _DECIMAL},
        lambda decimal, name, value: setattr(decimal.getcontext(), name, value),
    ),
    "numpy": _Library(
        lambda _: {**_NUMPY_ERRORS, **_NUMPY_PRINTING, "handler": None}, _read_numpy, _write_numpy
    ),
    "torch": _Library(lambda _: _TORCH, _read_torch, _write_torch),
    "pandas": _Library(
        _pandas_defaults, _read_pandas, lambda pandas, name, value: pandas.set_option(name, value)
    ),
    "matplotlib": _Library(
        _matplotlib_defaults,
        lambda matplotlib: dict(dict.items(matplotlib.rcParams)),
        lambda matplotlib, name, value: matplotlib.rcParams.update({name: value}),
    ),
}


def read() -> dict[str, dict[str, Any]]:
    """For each library that has any, its changed settings."""
    found = {
        name: library.changes(sys.modules[name])
        for name, library in _LIBRARIES.items()
        if sys.modules.get(name)
    }
    return {name: changes for name, changes in found.items() if changes}


def apply(names: list[str], load: Callable[[str], dict[str, Any]]) -> None:
    """`load` gives the changes of one of the named libraries. It may import that library."""

    def set_changes(name: str, module: Any) -> None:
        _LIBRARIES[name].set(load(name), module)

    for name, library in _LIBRARIES.items():
        if name in names:
            when_imported(name, "settings", functools.partial(set_changes, name))
        elif sys.modules.get(name):
            library.set({}, sys.modules[name])
