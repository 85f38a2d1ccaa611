"""Makes a call on a node."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import traceback
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from . import ORDER, RESULT, SCRIPT
from .pickling import Paths, Pickler, load
from .script import Script


def _call(order: dict[str, Any], folder: Path, paths: Paths) -> tuple[str, Any, dict[bytes, Any]]:
    """How it ended, its value or exception, and the classes that the laptop has sent."""
    ending, classes, shared = "no function", {}, {b"main": vars(sys.modules["__main__"])}
    try:
        script = Script(order["state"], order["function"], folder, paths)
        ending = "no arguments"
        names, *values, more_classes = load(order["arguments"], folder, paths, shared)
        ending, classes = "raised", {**script.classes, **more_classes}
        if order["is_chunk"]:
            chunk = [(f"{order['identity']} {number}", row) for number, row in enumerate(values)]
            return "returned", [script.call(identity, row, {}) for identity, row in chunk], classes
        keywords = {name: values.pop(position - len(names)) for position, name in enumerate(names)}
        return "returned", script.call(order["identity"], values, keywords), classes
    except BaseException as error:  # noqa: BLE001 - handed on to the laptop
        return ending, error, classes


def _report(ending: str, error: BaseException) -> dict[str, str]:
    below_us = error.__traceback__ and error.__traceback__.tb_next
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    whole = "".join(traceback.format_exception(type(error), error, below_us))
    python = "{}.{}".format(*sys.version_info)
    return {"ending": ending, "summary": summary, "traceback": whole, "python": python}


def _write(file: Path, report: dict[str, Any], value: Any, *context: Any) -> None:
    """The report can be read even if the value cannot."""
    unfinished = file.with_name("unfinished")
    with unfinished.open("wb") as stream:
        stream.write(json.dumps(report).encode() + b"\n")
        Pickler(stream, *context).dump(value)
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
    for pieces in order["function"], order["arguments"]:
        load(pieces, folder, paths, {b"main": script})
    return script


def main() -> int:
    order, folder, paths = _read_order()
    sys.path[1:1] = map(paths.here, order["import_folders"])
    sys.argv[:] = order["argv"]
    # It gets the globals of the laptop's script, so that pickle finds them by name.
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__main__"].__spec__ = ModuleSpec(SCRIPT, None)

    ending, value, classes = _call(order, folder, paths)
    report = {"ending": ending} if ending == "returned" else _report(ending, value)
    try:
        _write(folder / RESULT, report, value, paths, classes)
    except Exception as error:  # noqa: BLE001 - handed on to the laptop
        report = _report("unsendable", error) if ending == "returned" else report
        _write(folder / RESULT, report, None, paths, {})
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(report.get("traceback", ""))
    return int(report["ending"] != "returned")
