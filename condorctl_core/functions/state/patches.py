"""Searches libraries for the user's functions and objects."""

import ast
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from condorctl_core.functions.on_node.libraries import ABSENT, Route, member, name_of
from condorctl_core.functions.state.routes import route_of, stays
from condorctl_core.functions.state.user_modules import is_patch, is_users

LARGEST_REGISTRY = 2000

_LOOPS = ast.For, ast.While, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp
_LOOKS_UP = "getattr", "import_module", "__import__", "type"

# By a module's name: what it and its classes have, each with a copy, and the patches in those.
_searched: dict[str, tuple[list[tuple[Any, Any]], list[Route]]] = {}


def patches_in(tops: set[str]) -> Iterator[Route]:
    """In their modules, and in the classes and registries of those."""
    for home, module in _modules_of(tops):
        yield from _patches_of(module, (home,))


def patches_again(tops: set[str]) -> Iterator[Route]:
    """For each round of a loop. It searches only the modules that have changed."""
    for home, module in _modules_of(tops):
        if not _is_as_searched(home):
            classes = [one for one in list(vars(module).values()) if _is_defined_in(home, one)]
            copies = [(vars(owner), dict(vars(owner))) for owner in (module, *classes)]
            _searched[home] = copies, list(_patches_of(module, (home,)))
        yield from _searched[home][1]


def _is_as_searched(home: str) -> bool:
    with suppress(Exception):
        return all(present == copy for present, copy in _searched[home][0])
    return False


def _modules_of(tops: set[str]) -> Iterator[tuple[str, types.ModuleType]]:
    modules = sys.modules.copy()
    for home in sorted(name for name in modules if name.partition(".")[0] in tops):
        if issubclass(type(modules[home]), types.ModuleType) and not is_users(home):
            yield home, modules[home]


def _patches_of(owner: Any, above: Route) -> Iterator[Route]:
    found: list[Route] = []
    for name, value in list(vars(owner).items()):
        if is_patch(value):
            found.append((*above, name))
        elif type(value) is dict and len(value) <= LARGEST_REGISTRY and name[:2] != "__":
            keys = (key for key, one in list(value.items()) if type(key) is str and is_patch(one))
            found += ((*above, name, (key,)) for key in keys)
        elif len(above) == 1 and _is_defined_in(above[0], value):
            found += _patches_of(value, (*above, name))
    return (route for route in found if not stays(route))


def _is_defined_in(home: str, value: object) -> bool:
    return issubclass(type(value), type) and vars(value).get("__module__") == home


class RunningLoops:
    """The objects whose attributes the loops around one line assign to, round after round.

    `functions` are the user's, by name. `imported` are the names whose patches the text shows.
    """

    def __init__(
        self,
        block: ast.AST,
        line: int,
        functions: Mapping[str, ast.FunctionDef],
        imported: set[str],
    ) -> None:
        self._owners: list[ast.expr] = []
        self._handed_on: list[ast.expr] = []
        parts = [_loop_around(line, block)]
        for part in parts:
            known = imported | _parameters_of(part)
            self._owners += (owner for name, owner in _owners_in(part) if name not in known)
            for name, call in _calls_in(part):
                if not (function := functions.get(name)):
                    continue
                if function not in parts:
                    parts.append(function)
                if _parameters_of(function) & {name for name, _ in _owners_in(function)}:
                    self._handed_on += [*call.args, *(one.value for one in call.keywords)]

    def libraries(self, frame: types.FrameType) -> Iterator[Route]:
        """The modules and classes among them now. An empty route stands for an unknown one."""
        for owner in self._owners:
            if (route := _library_at(owner, frame)) is not None:
                yield route
        if any(_library_at(argument, frame) is not None for argument in self._handed_on):
            yield ()


def _library_at(node: ast.expr, frame: types.FrameType) -> Route | None:
    value = _value_of(node, frame)
    if issubclass(type(value), types.ModuleType) and not is_users(value.__name__):
        return (value.__name__,)
    if issubclass(type(value), type) and (name := name_of(value)):
        return name[0], *name[1].split(".")
    return () if value is ABSENT else None


def _value_of(node: ast.expr, frame: types.FrameType) -> Any:
    """It only looks things up. What is no such thing, as a sum, gives None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return frame.f_locals.get(name, frame.f_globals.get(name, ABSENT))
        case ast.Attribute(owner, name):
            return member(_value_of(owner, frame), name)
        case ast.Call(ast.Name("getattr"), [owner, key]):
            return member(_value_of(owner, frame), _value_of(key, frame))
        case ast.Subscript(owner, key) if isinstance(items := _value_of(owner, frame), dict | list):
            return member(items, (_value_of(key, frame),))
    return ABSENT if isinstance(node, ast.Call | ast.Subscript) else None


@lru_cache(maxsize=1024)
def _loop_around(line: int, block: ast.AST) -> ast.AST:
    loops = (one for one in ast.walk(block) if isinstance(one, _LOOPS))
    return next((one for one in loops if one.lineno <= line <= (one.end_lineno or 0)), ast.Pass())


@lru_cache(maxsize=4096)
def _calls_in(part: ast.AST) -> list[tuple[Any, ast.Call]]:
    calls = (one for one in ast.walk(part) if isinstance(one, ast.Call))
    return [(route[-1], call) for call in calls if (route := route_of(call.func))]


def _parameters_of(part: ast.AST) -> set[str]:
    return {one.arg for one in part.args.args} if isinstance(part, ast.FunctionDef) else set()


@lru_cache(maxsize=4096)
def _owners_in(part: ast.AST) -> list[tuple[str, ast.expr]]:
    """Each after the variable that leads to it. Without new objects, as in `args = Options()`."""
    new, owners = {"self"}, []
    for node in ast.walk(part):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(callee)):
                if (route_of(callee) or ("",))[-1] not in _LOOKS_UP:
                    new.add(name)
            case ast.Attribute(owner, _, ast.Store()) | ast.Call(ast.Name("setattr"), [owner, *_]):
                route = route_of(owner)
                owners.append((route[0] if route and "__class__" not in route else "", owner))
    return [(name, owner) for name, owner in owners if name not in new]
