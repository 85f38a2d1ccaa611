"""Makes the calls of an order on a node. A single one needs no fork."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import json
import os
import pickle
import random
import sys
import time
import traceback
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from . import ALONE, ORDER, RESULT, SCRIPT, forking, quick_fork, seeds
from .pickling import Paths, ResultPickler, load, load_if_plain
from .script import Script, run

# For the processes that a call spawns, unless its arguments are plain.
_NUMBER = "CONDORSSH_CALL"
_LONGEST_IMPORT_SECONDS = 0.2
_PREPARED_AT_ONCE = 64


class _Caller:
    """Loads the script's state and the function, once for all calls of the order."""

    def __init__(self, order: dict[str, Any], folder: Path, paths: Paths) -> None:
        self._order, self._folder, self._paths = order, folder, paths
        self._script = Script(order["state"], order["function"], folder, paths)
        self._shared = {b"main": vars(sys.modules["__main__"])}
        self._prepared: dict[int, Callable[[], bytes]] = {}

    def call(self, number: int) -> tuple[str, Any, dict[bytes, Any]]:
        """How it ended, its value or exception, and the classes that the laptop has sent."""
        (identity, pieces), script = self._order["calls"][number], self._script
        ending, classes = "no arguments", script.classes
        os.putenv(_NUMBER, str(number))
        try:
            names, *values, more_classes = load(pieces, self._folder, self._paths, self._shared)
            ending, classes = "raised", {**classes, **more_classes}
            if self._order["is_chunk"]:
                chunk = [(f"{identity} {place}", row) for place, row in enumerate(values)]
                return "returned", [script.call(name, row, {}) for name, row in chunk], classes
            return "returned", script.call(identity, *_split(names, values)), classes
        except BaseException as error:  # noqa: BLE001 - handed on to the laptop
            return ending, error, classes

    def prepare(self, number: int) -> Callable[[], bytes]:
        """Gives what makes the call in a fork, and gives its part of the result file.

        Each page that either side touches after a fork is slow, so this works far ahead.
        """
        if number not in self._prepared:
            numbers = range(number, len(self._order["calls"]))[:_PREPARED_AT_ONCE]
            self._prepared = {later: self._prepare(later) for later in numbers}
        return self._prepared[number]

    def warm_up(self) -> None:
        """Python rewrites code during its first runs, which each fork would do again."""
        nothing = functools.partial(run, seeds.seeding({}, "")[:1], int, [])
        for _ in range(forking.WARMING_RUNS):
            self._make_prepared(0, nothing)

    def _prepare(self, number: int) -> Callable[[], bytes]:
        identity, pieces = self._order["calls"][number]
        if self._order["is_chunk"] or not (loaded := load_if_plain(pieces, self._paths)):
            return functools.partial(self._load_and_make, number)
        call = self._script.prepare(identity, *_split(loaded[0], loaded[1:-1]))
        return functools.partial(self._make_prepared, number, call)

    def _load_and_make(self, number: int) -> bytes:
        # Loading may run the user's code, and a quick fork has its parent's numbers.
        random.seed()
        return self._entry(number, *self.call(number))

    def _make_prepared(self, number: int, call: Callable[[], Any]) -> bytes:
        try:
            ending, value = "returned", call()
        except BaseException as error:  # noqa: BLE001 - handed on to the laptop
            ending, value = "raised", error
        return self._entry(number, ending, value, self._script.classes)

    def _entry(self, number: int, ending: str, value: Any, classes: dict[bytes, Any]) -> bytes:
        if ending == "raised" and _may_show_a_lack(value):
            return b'{"call": %d, "size": 0, "ending": "%b"}\n' % (number, ALONE.encode())
        report = _report(ending, value) if ending != "returned" else None
        try:
            data = _pickled(value, self._paths, classes)
        except Exception as error:  # noqa: BLE001 - handed on to the laptop
            report, data = report or _report("unsendable", error), _pickled(None, self._paths, {})
        if report is None:
            return b'{"call": %d, "size": %d, "ending": "returned"}\n' % (number, len(data)) + data
        return json.dumps({"call": number, "size": len(data), **report}).encode() + b"\n" + data


def _split(names: list[str], values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Into arguments and keywords, which have these names."""
    first = len(values) - len(names)
    return values[:first], dict(zip(names, values[first:]))  # noqa: B905 - Python 3.8


def _may_show_a_lack(error: BaseException) -> bool:
    """The laptop finds what is missing only in the last words of a task that has failed."""
    is_missing = isinstance(error, (ImportError, FileNotFoundError, MemoryError))
    return is_missing or type(error).__name__ == "CalledProcessError"


def _pickled(value: Any, paths: Paths, classes: dict[bytes, Any]) -> bytes:
    if value is None or type(value) in (int, float, bool):
        return pickle.dumps(value, 4)
    ResultPickler(stream := io.BytesIO(), paths, classes).dump(value)
    return stream.getvalue()


def _report(ending: str, error: BaseException) -> dict[str, Any]:
    below_us = error.__traceback__
    while below_us and below_us.tb_frame.f_globals.get("__package__") == __package__:
        below_us = below_us.tb_next
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    whole = "".join(traceback.format_exception(type(error), error, below_us))
    python = "{}.{}".format(*sys.version_info)
    return {"ending": ending, "summary": summary, "traceback": whole, "python": python}


def _write(file: Path, report: dict[str, Any], value: Any, *context: Any) -> None:
    """The report can be read even if the value cannot."""
    unfinished = file.with_name("unfinished")
    with unfinished.open("wb") as stream:
        stream.write(json.dumps(report).encode() + b"\n")
        ResultPickler(stream, *context).dump(value)
    unfinished.replace(file)


def _read_order() -> tuple[dict[str, Any], Path, Paths]:
    folder = Path(__file__).absolute().parents[1]
    order = json.loads((folder / ORDER).read_text())
    return order, folder, Paths(str(folder.parent).rstrip("/"), order["in_tree"])


def script_global(name: str) -> Any:
    """The `__getattr__` of SCRIPT. Only a process that needs one loads the call's pickles."""
    if name.startswith("__") or name not in _script_globals():
        raise AttributeError(name)
    return _script_globals()[name]


@functools.lru_cache(maxsize=1)
def _script_globals() -> dict[str, Any]:
    order, folder, paths = _read_order()
    script = {"__name__": "__main__"}
    load(order["function"], folder, paths, {b"main": script})
    if _NUMBER in os.environ:
        load(order["calls"][int(os.environ[_NUMBER])][1], folder, paths, {b"main": script})
    return script


def main() -> int:
    order, folder, paths = _read_order()
    sys.path[1:1] = map(paths.here, order["import_folders"])
    sys.argv[:] = order["argv"]
    # It gets the globals of the laptop's script, so that pickle finds them by name.
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__main__"].__spec__ = ModuleSpec(SCRIPT, None)

    quick_fork.watch_for_handlers()
    try:
        caller = _Caller(order, folder, paths)
    except BaseException as error:  # noqa: BLE001 - handed on to the laptop
        return _end(folder, paths, "no function", error, {}, {})
    if len(order["calls"]) == 1:
        return _call_here(caller, order, folder, paths)
    for name in order["imports"]:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    caller.warm_up()
    with (folder / "unfinished").open("wb", buffering=0) as result:
        forking.Forker(caller.prepare, result, order["limits"], len(order["calls"])).run()
    (folder / "unfinished").replace(folder / RESULT)
    return 0


class _ImportClock:
    """A finder that finds nothing. Imports that follow closely on each other are one stretch."""

    def __init__(self) -> None:
        self.seconds, self._latest = 0.0, 0.0

    def find_spec(self, *_: object, **__: object) -> None:
        now = time.monotonic()
        if now - self._latest < _LONGEST_IMPORT_SECONDS:
            self.seconds += now - self._latest
        self._latest = now


def _call_here(caller: _Caller, order: dict[str, Any], folder: Path, paths: Paths) -> int:
    """It tells what the function's other calls can expect."""
    modules, surroundings = set(sys.modules), _surroundings()
    clock: Any = _ImportClock()
    sys.meta_path.insert(0, clock)
    began = time.monotonic()
    ending, value, classes = caller.call(0)
    code = order["checkpoint_exit_code"]
    if code and ending == "raised" and isinstance(value, SystemExit) and value.code == code:
        return int(code)
    measured: dict[str, Any] = {}
    if ending == "returned":
        measured["seconds"] = time.monotonic() - began
        # It may have set a variable for the sake of an import.
        if _surroundings() == surroundings:
            measured["imported"] = _installed_modules(modules)
            measured["seconds"] -= clock.seconds
    return _end(folder, paths, ending, value, classes, measured)


def _surroundings() -> object:
    """Scikit-learn's import sets the variables of one library."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("KMP_")}
    return variables, list(sys.path)


def _installed_modules(known: set[str]) -> list[str]:
    """The user's own may do anything on import, so each call imports those itself."""
    library = os.path.dirname(os.__file__)
    names = []
    for name, module in list(sys.modules.items()):
        if name not in known and type(module) is types.ModuleType:
            file = vars(module).get("__file__") or ""
            if "-packages/" in file or file.startswith(library):
                names.append(name)
    return names


def _end(
    folder: Path,
    paths: Paths,
    ending: str,
    value: Any,
    classes: dict[bytes, Any],
    measured: dict[str, Any],
) -> int:
    report = {"ending": ending, **measured} if ending == "returned" else _report(ending, value)
    try:
        _write(folder / RESULT, report, value, paths, classes)
    except Exception as error:  # noqa: BLE001 - handed on to the laptop
        report = _report("unsendable", error) if ending == "returned" else report
        _write(folder / RESULT, report, None, paths, {})
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(report.get("traceback", ""))
    return int(report["ending"] != "returned")
