"""Gives the user's modules, which a node imports afresh, the laptop's values."""

from __future__ import annotations

import contextlib
import enum
import importlib
import json
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import libraries
from .pickling import Paths, Pickler

if TYPE_CHECKING:
    # A module's name, and the attributes or keys that lead to a value.
    Place = tuple[str, ...]
else:
    Place = tuple

# In the place of a module's name, for a variable that several closures share.
CELL = "<cell>"

_ABSENT = object()
_MOST_FRAMES, _LARGEST_FRAME = 16, 1 << 20


def reference_to(place: Place) -> bytes:
    return json.dumps(place).encode()


def kind_of(value: Any) -> str:
    """What can be compared of a value that cannot travel."""
    size = len(value) if type(value) in (list, tuple, set, dict) else ""
    if type(value) is types.GeneratorType and value.gi_frame:
        frame = value.gi_frame
        counters = [one for one in frame.f_locals.values() if type(one) is int]
        size = f"{frame.f_lineno - frame.f_code.co_firstlineno} {counters}"
    elif type(value).__module__ == "sqlite3":
        # Only the thread that has made it may ask. One that has a file is the same anyway.
        with contextlib.suppress(Exception):
            if not value.execute("pragma database_list").fetchone()[2]:
                size = str(value.total_changes or "")
    return f"{type(value).__name__} {size}"


class Unavailable:
    """In the place of a value that could not travel. Only a call that uses it fails."""

    def __init__(self, problem: str) -> None:
        object.__setattr__(self, "problem", problem)

    def __getattribute__(self, name: str) -> Any:
        return Unavailable if name == "__class__" else _refuse(self)


def _refuse(value: Unavailable, *_: object, **__: object) -> Any:
    raise RuntimeError(object.__getattribute__(value, "problem"))


for _use in (
    *("call", "bool", "str", "repr", "format", "eq", "ne", "lt", "gt", "len", "iter", "next"),
    *("contains", "getitem", "setitem", "setattr", "enter", "exit", "add", "radd", "fspath"),
):
    setattr(Unavailable, f"__{_use}__", _refuse)


class Modules:
    """`description` is made by state/module_packing.py. `load` unpickles the pieces of a value."""

    def __init__(self, description: dict[str, Any], load: Callable[[list[str]], Any]) -> None:
        self._description = description
        self._load = load
        self._waiting = dict(description["pickled"])
        self._aliases = dict(description["aliases"])
        self._updated: set[int] = set()
        self._cells: dict[str, types.CellType] = {}

    def apply(self) -> None:
        changes = self._description["changes"]
        libraries.remember_originals([route for _, route, _ in changes])
        plain: dict[str, list[Any]] = {}
        for place, value in self._description["plain"].items():
            plain.setdefault(place[0], []).append((place, value))
        # A later import may read them, and may also change them.
        for name in self._description["modules"]:
            if _can_import(name):
                _put_all(plain.get(name, []))
        for name in filter(_can_import, self._description["modules"]):
            _put_all(plain.get(name, []))
        for place, (problem, kind) in self._description["missing"].items():
            if place[0] in sys.modules and kind_of(_find(place)) != kind:
                _withhold(place, problem)
        libraries.apply(changes, self._value_of, self._description["left_to_calls"])
        for place in [*self._waiting, *self._aliases]:
            if place[0] in sys.modules:
                self._settle(place)
        for place in self._description["deleted"]:
            libraries.delete(_find(place[:-1]), place[-1])

    def find(self, reference: bytes) -> Any:
        place = tuple(json.loads(reference))
        if place[0] == CELL:
            return self._cells.setdefault(place[1], types.CellType())
        importlib.import_module(place[0])
        self._settle(place)
        value = _find(place)
        if value is _ABSENT:
            raise AttributeError(f"{'.'.join(place)} does not exist on the node")
        return value

    def _value_of(self, how: str, route: libraries.Route, sent: Any) -> Any:
        """Instead of pieces, it may have a problem and the kind that a node's own must be of."""
        if type(libraries.find(route[:-1])) is Unavailable:
            return libraries.ABSENT
        if isinstance(sent, list):
            return self._load(sent)
        problem, kind = sent
        if how != libraries.ASSIGN:
            raise libraries.cannot_repeat(route, problem)
        if kind_of(libraries.find(route)) == kind:
            return libraries.ABSENT
        return _unavailable(libraries.shown(route), problem)

    def share_with(self, script: dict[str, Any]) -> None:
        """After `from settings import OPTIONS`, the script and the module have one object."""
        for name, place in self._description["in_script"].items():
            if name in script and place[0] in sys.modules:
                value = _find(place)
                if value is not _ABSENT and type(value) is not Unavailable:
                    script[name] = value

    def _settle(self, place: Place) -> None:
        if place in self._aliases:
            source = self._aliases.pop(place)
            self._settle(source)
            if _find(source) is not _ABSENT:
                _put(place, _find(source))
        elif place in self._waiting:
            pieces, is_rebound = self._waiting.pop(place)
            try:
                value = self._load(pieces)
            except Exception as error:  # noqa: BLE001 - a class may raise anything
                _withhold(place, f"cannot be loaded there: {error!r}")
                return
            old = _find(place)
            if type(old) is types.MappingProxyType and place[-1] == "registry":
                for kind, function in value.items():
                    if kind is not object:
                        _find(place[:-1]).register(kind, function)
            elif not is_rebound and _are_alike(old, value):
                # No copy is as true as the original: argparse tells texts apart by identity.
                self._updated.add(id(old))
            elif is_rebound or id(old) in self._updated or not _update(old, value):
                _put(place, value)
            else:
                self._updated.add(id(old))


def _can_import(name: str) -> bool:
    """A call that needs it meets the error itself."""
    with contextlib.suppress(Exception, SystemExit):
        return bool(importlib.import_module(name))
    return False


def _find(place: Place) -> Any:
    value: Any = sys.modules.get(place[0], _ABSENT)
    for name in place[1:]:
        if type(value) is Unavailable or value is _ABSENT:
            return _ABSENT
        if isinstance(value, dict):
            value = value.get(name, _ABSENT)
        elif type(value) is tuple and name.isdigit():
            value = value[int(name)] if int(name) < len(value) else _ABSENT
        elif isinstance(value, type):
            value = vars(value).get(name, _ABSENT)
        else:
            value = getattr(value, name, _ABSENT)
    return value


def _put(place: Place, value: Any) -> None:
    owner = _find(place[:-1])
    if owner is _ABSENT or owner is None:
        # The laptop's was made after the import, and has a part that cannot travel.
        # Or else the node's function has been decorated in another way.
        if len(place) > 2 and "__closure__" not in place:
            _withhold(place[:-1], "has a part that cannot be pickled, or seems to be secret")
    elif isinstance(owner, dict):
        owner[place[-1]] = value
    elif isinstance(owner, type):
        setattr(owner, place[-1], value)
    elif type(owner) is tuple:
        at = int(place[-1])
        if _find(place) is not value:
            _put(place[:-1], (*owner[:at], value, *owner[at + 1 :]))
    elif type(owner) is not Unavailable:
        # It may be frozen.
        object.__setattr__(owner, place[-1], value)


def _put_all(values: list[tuple[Place, Any]]) -> None:
    for place, value in values:
        old = _find(place)
        if type(old) is type(value) is not tuple and old == value:
            continue
        # Another version of Python, or a branch in the file, may have made another kind of thing.
        if place[-1] != "__defaults__" or type(_find(place[:-1])) is types.FunctionType:
            _put(place, value)


def _withhold(place: Place, problem: str) -> None:
    _put(place, _unavailable(".".join(place), problem))


def _unavailable(name: str, problem: str) -> Unavailable:
    return Unavailable(
        f"{name} has not come to the node, since it {problem}. "
        "Let the function or an `initializer` make it."
    )


class _Comparer(Pickler):
    def persistent_id(self, value: Any) -> object:
        if type(value) is types.FunctionType:
            code = value.__code__
            place = value.__module__, code.co_firstlineno, code.co_code, code.co_names
            return [place, code.co_consts, value.__closure__, value.__defaults__]
        return value.encode(errors="surrogatepass") if type(value) is str else None


def _are_alike(first: object, second: object) -> bool:
    """Large values count as unlike, since that is quicker."""

    def pickled(value: object) -> list[bytes]:
        frames: list[bytes] = []

        def write(data: Any) -> None:
            if len(frames) > _MOST_FRAMES or memoryview(data).nbytes > _LARGEST_FRAME:
                raise OverflowError
            frames.append(bytes(data))

        _Comparer(types.SimpleNamespace(write=write), Paths(), {}).dump(value)
        return frames

    with contextlib.suppress(Exception):
        return type(first) is type(second) and pickled(first) == pickled(second)
    return False


class _Ordinary:
    pass


def _update(old: Any, new: Any) -> bool:
    """In place if it can be, since a default argument or a closure may hold the object too."""
    kind = type(old)
    if old is new or kind is not type(new) or isinstance(old, enum.Enum):
        return False
    if kind in (dict, set):
        old.clear()
        old.update(new)
    elif kind is list:
        old[:] = new
    elif kind.__basicsize__ == _Ordinary.__basicsize__ and _has_only_a_dict(kind):
        if not isinstance(getattr(kind, "__getstate__", None), types.FunctionType):
            vars(old).clear()
        vars(old).update(vars(new))
        # Its parts may refer to the copy.
        object.__setattr__(new, "__dict__", vars(old))
    else:
        return False
    return True


def _has_only_a_dict(kind: type) -> bool:
    return bool(kind.__dictoffset__) and not any(vars(k).get("__slots__") for k in kind.__mro__)
