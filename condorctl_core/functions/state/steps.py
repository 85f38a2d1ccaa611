"""What the steps of a user's text have done to a variable, before and after one of them."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache, reduce
from types import ModuleType
from typing import Any, NamedTuple

from condorctl_core.functions.on_node.libraries import ABSENT, Route, member
from condorctl_core.functions.state.routes import route_of
from condorctl_core.functions.state.set_up_functions import FILLS

_NESTED_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension
# The end of a route, for a computed name or key.
_ANY_ATTRIBUTE, _ANY_ITEM = "*", ("*",)


class Scope(NamedTuple):
    """Unless it `is_sure`, its statements may have failed. Unless it `has_run`, we cannot tell.

    `names` have their present values. `steps` led to those, and we are looking `at` one of them.
    A step is a piece of text, or a dict of the values that a loop or a call has given to names.
    """

    home: str
    names: Mapping[str, Any]
    importer: str = ""
    is_sure: bool = True
    has_run: bool = True
    depth: int = 0
    steps: Sequence[Any] = ()
    at: int = 0


class Later(NamedTuple):
    """What a variable was given. It is worked out only if a setter needs it."""

    node: ast.expr
    scope: Scope


class Fate(Enum):
    REPLACED = auto()
    CHANGED_INSIDE = auto()


def value_then(name: str, scope: Scope) -> Any:
    """When the step ran that `scope` is at."""
    steps = scope.steps
    if not any(name in _stored_by(step) for step in steps[scope.at :]):
        return scope.names.get(name, ABSENT)
    for at in reversed(range(scope.at)):
        if name in _stored_by(steps[at]):
            match steps[at]:
                case dict(values):
                    return values[name]
                case ast.Assign([ast.Name()], value) | ast.AnnAssign(_, _, ast.expr() as value):
                    return Later(value, scope._replace(at=at))
            break
    return ABSENT


def fates_of(node: ast.expr, scope: Scope) -> set[Fate]:
    """What has become of the objects that it has read. If any, it may give another value now."""
    return {fate for read in _read_by(node) for fate in _fates(read, scope)}


def unknown_after(step: ast.AST) -> dict[Any, Any]:
    return dict.fromkeys(_stored_in(step), ABSENT)


def _fates(read: Route, scope: Scope) -> Iterator[Fate]:
    value = value_then(read[0], scope)
    is_a_module = type(value) is ModuleType and len(read) == 1
    if value is ABSENT or is_a_module or isinstance(value, str | int | float):
        return
    earlier = scope.steps[: scope.at][::-1]
    if type(value) is not Later and (then := _as_written_out(read[0], earlier)) is not ABSENT:
        # So any change shows, even one by another function.
        if _differ(reduce(member, read[1:], then), reduce(member, read[1:], value)):
            yield Fate.CHANGED_INSIDE
            yield from _fates_in(scope.steps[scope.at :], read)
        return
    yield from _fates_in(scope.steps[scope.at :], read)
    if type(value) is not Later:
        return
    if source := route_of(value.node):
        yield from _fates((*source, *read[1:]), value.scope)
    # It is made anew, and so lacks what was put into it before this step.
    elif any(_fates_in(earlier, read)) or fates_of(value.node, value.scope):
        yield Fate.REPLACED


def _fates_in(steps: Sequence[Any], read: Route) -> Iterator[Fate]:
    """Up to the step that gives the variable another object."""
    for stored in map(_stored_by, steps):
        for route in stored:
            if type(route) is tuple and all(map(_may_be, read, route)):
                yield Fate.CHANGED_INSIDE if len(route) > len(read) else Fate.REPLACED
        if read[0] in stored:
            return


def _differ(first: object, second: object) -> bool:
    with suppress(Exception):
        return bool(first != second)
    return True


def _may_be(read: object, stored: object) -> bool:
    return stored in (read, _ANY_ITEM if type(read) is tuple else _ANY_ATTRIBUTE)


def _as_written_out(name: str, earlier: Sequence[Any]) -> Any:
    """If the steps before end with `name = {"size": 1}` or the like, that value."""
    for step in earlier:
        match step:
            case ast.Assign([ast.Name(target)], value) if target == name:
                with suppress(ValueError, TypeError):
                    return ast.literal_eval(value)
            case ast.Import() | ast.FunctionDef() | ast.Assign([ast.Name()], ast.Constant()):
                continue
        break
    return ABSENT


def _read_by(node: ast.AST) -> Iterator[Route]:
    if route := route_of(node):
        yield route
        return
    for part in ast.iter_child_nodes(node):
        if isinstance(node, ast.Call) and part is node.func and (owner := _owner_of(part)):
            yield from [(*owner, key) for key in _keys_of(node)] or [owner]
        elif not isinstance(part, ast.Lambda):
            yield from _read_by(part)


def _owner_of(node: ast.AST) -> Route | None:
    """The innermost object that has a route, of those that it is a member of."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        return route_of(node.value) or _owner_of(node.value)
    return None


def _keys_of(call: ast.Call) -> list[tuple[Any]]:
    """The items that a dict's method uses, if the text names them all."""
    match call:
        case ast.Call(ast.Attribute(_, "get" | "pop" | "setdefault"), [ast.Constant(str(key)), *_]):
            return [(key,)]
        case ast.Call(ast.Attribute(_, "update"), [], keywords) if all(one.arg for one in keywords):
            return [(one.arg,) for one in keywords]
        case ast.Call(ast.Attribute(_, "update"), [ast.Dict(keys)], []):
            return [(key.value,) if isinstance(key, ast.Constant) else _ANY_ITEM for key in keys]
    return []


def _stored_by(step: Any) -> Any:
    return step if isinstance(step, dict) else _stored_in(step)


@lru_cache(maxsize=2**16)
def _stored_in(step: ast.AST) -> frozenset[str | Route]:
    """Variables, and the routes of attributes and items."""
    found, waiting = set[str | Route](), [step]
    while waiting:
        node = waiting.pop()
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if is_target and (route := route_of(node)):
            found.add(route if len(route) > 1 else route[0])
        elif not isinstance(node, _NESTED_SCOPES):
            waiting += ast.iter_child_nodes(node)
            found.update(_changed_by(node, is_target))
    return frozenset(found)


def _changed_by(node: ast.AST, is_target: bool) -> list[Route]:
    if is_target and (owner := _owner_of(node)):
        return [(*owner, _ANY_ITEM)]
    match node:
        case ast.Call(ast.Name("setattr"), [first, *_]) if owner := route_of(first):
            return [(*owner, _ANY_ATTRIBUTE)]
        case ast.Call(ast.Attribute(_, name) as method) if FILLS.fullmatch(name) or name == "sort":
            if owner := _owner_of(method):
                return [(*owner, key) for key in _keys_of(node) or [_ANY_ITEM]]
    return []
