"""Finds the mistakes in a task that a user has written, so that it fails alone and says why."""

import dataclasses
import numbers
import os
import reprlib
import types
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Union, get_args, get_origin, get_type_hints

from condorctl_core.model.task import Request, Software, Task, View
from condorctl_core.text import printable

_fields_of = cache(get_type_hints)


def first_mistake(task: Task) -> str | None:
    mistake = next(_wrong_fields(task, "task"), None) or next(_wrong_values(task), None)
    return mistake and printable(mistake)


def _wrong_fields(value: Any, where: str) -> Iterator[str]:
    for name, kind in _fields_of(value.__class__).items():
        yield from _wrong_types(getattr(value, name), kind, f"{where}.{name}")


def _wrong_types(value: Any, expected: Any, where: str) -> Iterator[str]:
    is_union = get_origin(expected) in (Union, types.UnionType)
    kinds = get_args(expected) if is_union else (expected,)
    kind = next((kind for kind in kinds if _is_a(value, get_origin(kind) or kind)), None)
    if kind is None:
        names = [(get_origin(kind) or kind).__name__ for kind in kinds if kind is not type(None)]
        yield f"`{where}` is {reprlib.repr(value)}. Give it as {' or '.join(names[:3])}."
    elif get_origin(kind) is Mapping:
        for key, item in value.items():
            yield from _wrong_types(key, get_args(kind)[0], f"{where}'s key")
            yield from _wrong_types(item, get_args(kind)[1], f"{where}[{key!r}]")
    elif get_origin(kind):
        for index, item in enumerate(value):
            yield from _wrong_types(item, get_args(kind)[0], f"{where}[{index}]")
    elif dataclasses.is_dataclass(kind) and kind not in (Task, View):
        yield from _wrong_fields(value, where)


def _is_a(value: object, kind: Any) -> bool:
    """As lenient as the code that uses the value."""
    if kind in (tuple, frozenset):
        return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
    if kind in (int, float, bool):
        return isinstance(value, numbers.Real)
    if kind is Software:
        return {"build", "fingerprint"} <= set(dir(value))
    return isinstance(value, kind)


def _wrong_values(task: Task) -> Iterator[str]:
    yield from _wrong_amounts(task.request)
    for place in filter(None, (output.destination for output in task.outputs)):
        above = next(folder for folder in place.absolute().parents if os.path.exists(folder))
        if not (above.is_dir() and os.access(above, os.W_OK)):
            yield f"{place} cannot be written, as {above} is no folder of yours. Choose another."
        elif Path.cwd().is_relative_to(os.path.realpath(place)):
            yield f"An output would replace the folder {place}. Give its own name as `destination`."


def _wrong_amounts(request: Request) -> Iterator[str]:
    for name, least in {"cpus": 1, "memory_mb": 0, "disk_mb": 0, "runtime_seconds": 0}.items():
        amount = getattr(request, name)
        if amount is not None and not least <= amount < 2**31:
            yield f"`task.request.{name}` is {amount}. Give a number from 1 up, or leave it out."
