"""Repeats what the script has done to libraries, once a call imports them."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import effects
from .importing import when_imported

if TYPE_CHECKING:
    # A module's name, and the attributes that lead to a value. A key is in a tuple.
    Route = tuple[Any, ...]
else:
    Route = tuple

ABSENT = object()
# What to do at a route.
ASSIGN, DELETE, CALL, TRY, ENTER, SET = "assign", "delete", "call", "try", "enter", "set"

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# By their names, the functions and classes that patches take the place of.
_originals: dict[tuple[str, str], Any] = {}
# A context manager may end when it is collected.
_entered: list[Any] = []


def member(owner: Any, step: Any) -> Any:
    """Of a class, a method as it was defined."""
    try:
        if isinstance(step, tuple):
            # A `defaultdict` would add the key.
            return owner.get(step[0], ABSENT) if isinstance(owner, dict) else owner[step[0]]
        if isinstance(owner, type) and step in vars(owner):
            return vars(owner)[step]
        return getattr(owner, step, ABSENT)
    except Exception:  # noqa: BLE001 - a class may raise anything
        return ABSENT


def find(route: Route) -> Any:
    return functools.reduce(member, route[1:], sys.modules.get(route[0], ABSENT))


def is_library_file(file: str) -> bool:
    return f"-packages{os.sep}" in file or file.startswith((_STANDARD_LIBRARY, "<frozen"))


def name_of(value: Any) -> tuple[str, str] | None:
    """If it is a library's own function or class."""
    home, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(home, str) and isinstance(name, str) and home in sys.modules):
        return None
    if type(value) is types.FunctionType and not is_library_file(value.__code__.co_filename):
        return None
    file = getattr(sys.modules[home], "__file__", None) or _STANDARD_LIBRARY
    return (home, name) if home != "__main__" and is_library_file(file) else None


def original(home: str, name: str) -> Any:
    __import__(home)
    return _originals.get((home, name)) or find((home, *name.split(".")))


def remember_originals(routes: list[Route]) -> None:
    """Before the user's modules are imported, which may patch them too."""

    def remember(route: Route) -> None:
        value = find(route)
        value = value.__func__ if isinstance(value, (staticmethod, classmethod)) else value
        if callable(value) and (name := name_of(value)):
            _originals.setdefault(name, value)

    _on_import("originals", [(route[0], functools.partial(remember, route)) for route in routes])


def apply(
    changes: list[tuple[str, Route, Any]],
    load: Callable[[str, Route, Any], Any],
    left_to_calls: Collection[Route],
) -> None:
    """`load` gives the value of a change, or ABSENT if the node's own is to stay."""

    def change(how: str, route: Route, sent: Any) -> None:
        try:
            _change(how, route, load(how, route, sent))
        except effects.Refused as refusal:
            if route not in left_to_calls:
                raise cannot_repeat(route, str(refusal)) from None

    _on_import("changes", [(one[1][0], functools.partial(change, *one)) for one in changes])


def cannot_repeat(route: Route, problem: str) -> RuntimeError:
    return RuntimeError(
        f"The script calls {shown(route)}, which a node cannot repeat, since it {problem}. "
        "Call it in the function or in an `initializer`."
    )


def _on_import(purpose: str, actions: list[tuple[str, Callable[[], None]]]) -> None:
    """A script, too, finds a package's modules only when the whole package is imported."""
    by_module: dict[str, list[Callable[[], None]]] = {}
    for name, action in actions:
        by_module.setdefault(name, []).append(action)

    def act(name: str, _: object) -> None:
        for action in by_module[name]:
            action()

    def act_below(top: str, _: object) -> None:
        for name in by_module:
            if name.partition(".")[0] == top:
                when_imported(name, f"{purpose} below", functools.partial(act, name))

    for top in dict.fromkeys(name.partition(".")[0] for name in by_module):
        when_imported(top, purpose, functools.partial(act_below, top))


def _change(how: str, route: Route, value: Any) -> None:
    owner, step = find(route[:-1]), route[-1]
    if value is ABSENT:
        return
    try:
        if how == ASSIGN:
            _assign(owner, step, value)
        elif how == DELETE:
            delete(owner, step)
        elif how == SET:
            getter, wanted = value
            _set(getattr(owner, step), getattr(owner, getter)(), wanted)
        else:
            with effects.refused(_comes_back):
                _call(how, getattr(owner, step), *value)
    except Exception as error:
        if how != TRY:
            raise RuntimeError(
                f"What the script has done to {shown(route)} cannot be done on the node: {error!r}"
            ) from error


def _comes_back(path: str) -> bool:
    """Logs are joined, but any other file would take the place of the script's."""
    return path.startswith(os.path.join(os.getcwd(), "")) and not path.endswith(".log")


def _call(how: str, function: Any, arguments: Any, keywords: Any, decorated: list[Any]) -> None:
    result = function(*arguments, **keywords)
    if decorated:
        result(*decorated)
    if how == ENTER:
        _entered.append(result)
        result.__enter__()


def _assign(owner: Any, step: Any, value: Any) -> None:
    old = member(owner, step)
    if old is value or (type(old) is type(value) in (int, str, bool) and old == value):
        return
    if isinstance(step, tuple):
        owner[step[0]] = value
    else:
        setattr(owner, step, value)


def delete(owner: Any, step: Any) -> None:
    with suppress(AttributeError, LookupError):
        if isinstance(step, tuple):
            del owner[step[0]]
        else:
            delattr(owner, step)


def _set(setter: Any, present: Any, wanted: Any) -> None:
    """A getter may give all its setter's arguments at once."""
    if present == wanted:
        return
    try:
        if isinstance(present, Mapping):
            setter(**{key: one for key, one in wanted.items() if present.get(key, one) != one})
        elif isinstance(wanted, tuple):
            setter(*wanted)
        else:
            setter(wanted)
    except TypeError:
        setter(wanted)


def shown(route: Route) -> str:
    steps = (f"[{step[0]!r}]" if isinstance(step, tuple) else f".{step}" for step in route[1:])
    return str(route[0]) + "".join(steps)
