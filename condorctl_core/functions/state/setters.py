"""Finds the calls such as `jax.config.update(...)` that have run, for a node to repeat them.

No library tells what it was told. So we follow the user's texts up to where they are now, and
take a variable's present value, unless a later statement has given it that.
"""

import ast
import gc
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from condorctl_core.functions.on_node import libraries
from condorctl_core.functions.on_node.libraries import ABSENT, Route, find, shown
from condorctl_core.functions.state.evaluating import evaluate
from condorctl_core.functions.state.routes import Resolver, Text, route_of
from condorctl_core.functions.state.set_up_functions import FILLS, changes_its_package
from condorctl_core.functions.state.steps import (
    Fate,
    Later,
    Scope,
    fates_of,
    unknown_after,
    value_then,
)
from condorctl_core.functions.state.user_modules import is_users

# Beside those of on_node/libraries.py: we cannot repeat it, or it has changed an opaque object.
UNKNOWN, SPOILS = "unknown", "spoils"

_REGISTERS = re.compile(
    r".*(register\w*|\.add_(\w*(constructor|representer|resolver)|safe_globals|type))"
    r"|copyreg\.pickle|tqdm\..*pandas"
)
_SETS = re.compile(
    r".*\.((set|enable|disable|patch)(_\w+|[A-Z]\w*)|config\.(update|set)|config_context"
    r"|setlocale|field_size_limit|work(dps|prec))"
)
_STARTS = re.compile(r"[iI]nit(iali[sz]e)?|configure|setup|use|(configure|use)_\w+")
_MUTATES = re.compile(rf"{FILLS.pattern}|put|push|(load|fit|train|reset|configure)(_\w+)?")
# They act outside the process, or on what is a node's own.
_NEVER = re.compile(
    r"(os|signal|atexit|faulthandler|asyncio|multiprocessing|threading|resource|\w?pdb|mlflow|wandb"
    r"|keyring|streamlit|turtle|dask|joblib|ray|horovod|findspark|hydra|dotenv|git|sentry_sdk"
    r"|clearml|comet_ml|neptune|dagshub|swanlab|trackio|weave)\.|.*\bdistributed\."
    r"|.*\.set\w*(seed|state|trace|profile|device|devices|affinity|start_method|title)$"
)
# on_node/settings.py reads the outcome.
_READ_ANYWAY = re.compile(
    r"(matplotlib|seaborn|pandas|numpy|warnings)\.|torch\.set_(default|grad)|sys\.setrecursion"
)
# Without it, only printed text differs, or a call that needs it fails by itself.
_MAY_BE_LEFT_OUT = re.compile(r"(matplotlib|structlog|loguru|colorama)\.")
_ONLY_ONCE = re.compile(r"not (in |hasattr|[\w.]*(initiali[sz]ed|configured))")
_DEEPEST, _LONGEST_LOOP = 5, 1000


class Change(NamedTuple):
    """`importer` is the module whose import has made it."""

    how: str
    route: Route
    value: Any = None
    importer: str = ""
    call: ast.Call | None = None


def may_repeat(route: Route) -> bool:
    name = shown(route)
    return not (_NEVER.match(name) or (_READ_ANYWAY.match(name) and not _REGISTERS.fullmatch(name)))


def _has_a_setters_name(route: Route) -> bool:
    name = shown(route)
    return bool(_REGISTERS.fullmatch(name) or _SETS.fullmatch(name) or _STARTS.fullmatch(route[-1]))


def _acts_as_a_setter(route: Route) -> bool:
    """Each call gets a seed of its own."""
    if is_users(route[0]) or "seed" in route[-1] or _MAY_BE_LEFT_OUT.match(shown(route)):
        return False
    return changes_its_package(find(route[:-1]), route[-1])


class Setters:
    def __init__(self, texts: list[tuple[str, Text]], resolver: Resolver, opaque: set[Route]):
        self._resolver = resolver
        self._opaque = opaque
        self._route = cache(self._route_if_wanted)
        self._functions = [(home, *one) for home, text in texts for one in functions_in(text.tree)]
        # The names of the functions that lead to a setter.
        self._leading: set[str] = set()
        for _ in range(_DEEPEST):
            found = {name for home, name, node in self._functions if self._is_relevant(home, node)}
            if found == self._leading:
                break
            self._leading = found
        self._functions = [one for one in self._functions if one[1] in self._leading]
        self.is_relevant = cache(self._is_relevant)

    def _is_relevant(self, home: str, step: ast.AST) -> bool:
        return any(
            typed[-1] in self._leading or self._route(home, typed, is_statement)
            for typed, is_statement in _callees(step)
        )

    def _route_if_wanted(self, home: str, typed: Route, is_statement: bool) -> Route | None:
        route = self._resolver.resolve(home, typed)
        if not (route and isinstance(route[-1], str) and may_repeat(route)):
            return None
        if _has_a_setters_name(route) or (is_statement and _acts_as_a_setter(route)):
            return route
        fills = FILLS.fullmatch(route[-1]) and isinstance(find(route[:-1]), dict | list | set)
        return route if fills or self._is_spoiled_by(route) else None

    def _is_spoiled_by(self, route: Route) -> bool:
        return route[:-1] in self._opaque and bool(_MUTATES.fullmatch(route[-1]))

    def after(self, steps: list[Any], scope: Scope) -> Iterator[Change]:
        """They have run, in the place of the step that `scope` is at."""
        whole = [*scope.steps[: scope.at], *steps, *scope.steps[scope.at + 1 :]]
        for at, step in enumerate(steps, scope.at):
            if not isinstance(step, dict) and self.is_relevant(scope.home, step):
                yield from self._after_one(step, scope._replace(steps=whole, at=at))

    def _after_one(self, step: ast.AST, scope: Scope) -> Iterator[Change]:
        match step:
            case ast.withitem(call):
                yield from self._call(call, scope, libraries.ENTER)
            case ast.Expr(ast.ListComp(call)):
                yield from self._call(call, scope._replace(has_run=False))
            case ast.Expr(call) | ast.Return(ast.Call() as call):
                yield from self._call(call, scope, is_statement=isinstance(step, ast.Expr))
            case ast.Assign([ast.Subscript(owner, key)]):
                item = ast.Subscript(owner, key, ast.Load())
                call = ast.Call(ast.Attribute(owner, "__setitem__"), [key, item], [])
                yield from self._call(call, scope)
            case ast.Assign(_, ast.Call() as call):
                yield from self._assigned_call(call, scope)
            case ast.FunctionDef() | ast.ClassDef():
                yield from self._decorate(step, scope)
            case _:
                yield from self._after_a_block(step, scope)

    def _after_a_block(self, step: ast.AST, scope: Scope) -> Iterator[Change]:
        match step:
            case ast.If():
                yield from self._branch(step, scope)
            case ast.For():
                yield from self._loop(step, scope)
            case ast.While(test):
                is_entered = self._value(ast.UnaryOp(ast.Not(), test), scope) is False
                yield from self._some_rounds(step, scope, is_entered)
            case ast.Match(_, cases):
                steps = [part for case in cases for part in case.body]
                yield from self.after(steps, scope._replace(has_run=False))
            case ast.Try():
                steps = [*step.body, *step.orelse, *step.finalbody]
                yield from self.after(steps, scope._replace(is_sure=False))
            case ast.With():
                yield from self.after([*map(unknown_after, step.items), *step.body], scope)

    def _branch(self, step: ast.If, scope: Scope) -> Iterator[Change]:
        if _ONLY_ONCE.search(ast.unparse(step.test)):
            # It is most likely false by now, because the statement has run.
            yield from self.after(step.body, scope._replace(is_sure=False))
            return
        value = self._value(ast.UnaryOp(ast.Not(), step.test), scope)
        if value is ABSENT:
            yield from self.after([*step.body, *step.orelse], scope._replace(has_run=False))
        else:
            yield from self.after(step.orelse if value else step.body, scope)

    def _loop(self, step: ast.For, scope: Scope) -> Iterator[Change]:
        items = self._value(step.iter, scope)
        is_plain = type(items).__module__ == "builtins" and hasattr(items, "__len__")
        if not is_plain or len(items) > _LONGEST_LOOP:
            yield from self.after(step.body, scope._replace(has_run=False))
        elif fates_of(step.iter, scope) or any(type(one) is ast.Break for one in ast.walk(step)):
            yield from self._some_rounds(step, scope, is_entered=len(items) > 0)
        else:
            rounds = ([_unpacked(step.target, item), *step.body] for item in list(items))
            yield from self.after(list(chain.from_iterable(rounds)), scope)

    def _some_rounds(
        self, loop: ast.For | ast.While, scope: Scope, is_entered: bool
    ) -> Iterator[Change]:
        """Only a setter that is the same in each round can be repeated."""
        steps = [unknown_after(loop), *loop.body, unknown_after(loop)]
        return self.after(steps, scope._replace(has_run=scope.has_run and is_entered))

    def _decorate(self, step: ast.FunctionDef | ast.ClassDef, scope: Scope) -> Iterator[Change]:
        name = ast.Name(step.name, ast.Load())
        for decorator in step.decorator_list:
            if isinstance(decorator, ast.Call):
                yield from self._call(decorator, scope, decorated=[name])
            else:
                yield from self._call(ast.Call(decorator, [name], []), scope)

    def _assigned_call(self, call: ast.Call, scope: Scope) -> Iterator[Change]:
        """`table = library.set_index(table)` is no setter, but `run = library.init()` is one."""
        typed = route_of(call.func)
        if typed and _STARTS.fullmatch(str(typed[-1])):
            return self._call(call, scope)
        return self._inside(call, scope)

    def _call(
        self,
        call: ast.AST,
        scope: Scope,
        how: str = "",
        decorated: Any = (),
        is_statement: bool = False,
    ) -> Iterator[Change]:
        if not (isinstance(call, ast.Call) and (typed := route_of(call.func))):
            return
        if not (route := self._route(scope.home, typed, is_statement)):
            yield from self._inside(call, scope)
            return
        if self._is_spoiled_by(route) and not _SETS.fullmatch(shown(route)):
            yield Change(SPOILS, route, None, scope.importer)
            return
        if self._changes_its_argument(route, call, scope):
            return
        how = how or (libraries.CALL if scope.is_sure else libraries.TRY)
        arguments = self._arguments(route, call, scope)
        objects = [self._value(one, scope) for one in decorated]
        if arguments is ABSENT and route[0].startswith("tqdm"):
            # They only label the bar.
            arguments = (), {}
        if arguments is not ABSENT and scope.has_run and all(one is not ABSENT for one in objects):
            yield Change(how, route, (*arguments, objects), scope.importer, call)
        elif not _MAY_BE_LEFT_OUT.match(shown(route)):
            yield Change(UNKNOWN, route, None, scope.importer, call)

    def _changes_its_argument(self, route: Route, call: ast.Call, scope: Scope) -> bool:
        """As `networkx.set_node_attributes(graph, values)` does."""
        if not (
            route[-1].startswith("set_") and call.args and len([*call.args, *call.keywords]) > 1
        ):
            return False
        return not isinstance(self._value(call.args[0], scope), str | int | float | Enum | type)

    def _inside(self, call: ast.Call, scope: Scope) -> Iterator[Change]:
        """Follows a call of the user's own function."""
        typed = route_of(call.func)
        if not typed or typed[-1] not in self._leading or scope.depth >= _DEEPEST:
            return
        function = self._value(call.func, scope)
        arguments: list[Any] = [Later(one, scope) for one in call.args]
        if isinstance(function, type):
            function, arguments = vars(function).get("__init__"), [ABSENT, *arguments]
        elif inspect.ismethod(function):
            arguments = [function.__self__, *arguments]
            function = function.__func__
        function = inspect.unwrap(function)
        if not (inspect.isfunction(function) and (node := self._definition_of(function))):
            return
        code = function.__code__
        gone = dict.fromkeys(code.co_varnames + code.co_cellvars, ABSENT)
        given = {}
        keywords: Any = {one.arg: Later(one.value, scope) for one in call.keywords}
        with suppress(TypeError):
            bound = inspect.signature(function).bind(*arguments, **keywords)
            bound.apply_defaults()
            if not any(isinstance(one, ast.Starred) for one in call.args):
                named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                given = {name: bound.arguments.get(name, ABSENT) for name in named}
        scope = scope._replace(home=function.__module__, names=function.__globals__)
        scope = scope._replace(depth=scope.depth + 1, steps=[given, node, gone], at=1)
        steps: list[Any] = node.body
        if pauses := [part.lineno for part in ast.walk(node) if isinstance(part, ast.Yield)]:
            # A context manager, which undoes its setting only at its end.
            steps = list(steps_before(min(pauses), node))
        yield from self.after(steps, scope)

    def _definition_of(self, function: Any) -> ast.FunctionDef | None:
        """Of a notebook's cells, the latest counts."""
        wanted = function.__module__, function.__name__, function.__code__.co_firstlineno
        for home, _, node in reversed(self._functions):
            if (home, node.name, min(map(_first_line, [*node.decorator_list, node]))) == wanted:
                return node
        return None

    def _arguments(self, route: Route, call: ast.Call, scope: Scope) -> Any:
        # An item's value is read from the library.
        given = call.args[:1] if route[-1] == "__setitem__" else call.args
        whole = [*given, *(one.value for one in call.keywords if one.arg)]
        for node in *given, *(one.value for one in call.keywords):
            if fates := fates_of(node, scope):
                is_same_object = node in whole and Fate.REPLACED not in fates
                if not (is_same_object and _is_kept_by(route, self._value(node, scope))):
                    return ABSENT
        keys = [ast.Constant(one.arg) if one.arg else None for one in call.keywords]
        keywords = ast.Dict(list(keys), [one.value for one in call.keywords])
        both = ast.Tuple([ast.Tuple(call.args, ast.Load()), keywords], ast.Load())
        return self._value(both, scope, may_construct=True)

    def _value(self, node: ast.expr, scope: Scope, may_construct: bool = False) -> Any:
        def look_up(name: str) -> Any:
            value = value_then(name, scope)
            if type(value) is Later:
                return self._value(value.node, value.scope)
            if value is ABSENT and (route := self._resolver.start_of(scope.home, name)):
                return ABSENT if route[0] == scope.home else find(route)
            return value

        return evaluate(node, look_up, may_construct)


def steps_before(line: int, block: ast.AST) -> Iterator[Any]:
    """Of the statements that are under way, the parts that have run."""
    if isinstance(block, ast.For | ast.While):
        # Its earlier rounds.
        yield unknown_after(block)
    for step in ast.iter_child_nodes(block):
        if isinstance(step, ast.withitem):
            yield step
        elif isinstance(step, ast.stmt | ast.ExceptHandler | ast.match_case):
            if _first_line(step) > line:
                continue
            if getattr(step, "end_lineno", line) >= line:
                yield from steps_before(line, step)
            elif not _is_another_branch(step, block, line):
                yield step


def _is_kept_by(route: Route, value: object) -> bool:
    """Whether the setter has kept the very object, and so has its later changes too."""
    if _REGISTERS.fullmatch(shown(route)) or callable(value):
        return True
    layer = [find(route[:-1]), getattr(inspect.unwrap(find(route)), "__globals__", None)]
    for _ in range(_DEEPEST):
        layer = gc.get_referents(*layer)
        if any(one is value for one in layer):
            return True
        layer = [one for one in layer if not (callable(one) or type(one) is ModuleType)]
    return False


def _unpacked(target: ast.expr, value: Any) -> dict[str, Any]:
    if isinstance(target, ast.Name):
        return {target.id: value}
    parts = getattr(target, "elts", [])
    if not (isinstance(value, tuple | list) and len(value) == len(parts)):
        return unknown_after(target)
    return dict(ChainMap(*map(_unpacked, parts, value)))


def _is_another_branch(step: ast.AST, block: ast.AST, line: int) -> bool:
    if isinstance(block, ast.If) and block.orelse and step in block.body:
        return line >= block.orelse[0].lineno
    return isinstance(step, ast.ExceptHandler)


def _first_line(step: ast.AST) -> int:
    return getattr(step, "lineno", sys.maxsize)


@lru_cache(maxsize=4096)
def functions_in(tree: ast.Module) -> list[tuple[str, ast.FunctionDef]]:
    """Each with the name by which it is called."""
    return [
        (getattr(owner, "name", "") if node.name == "__init__" else node.name, node)
        for owner in ast.walk(tree)
        for node in ast.iter_child_nodes(owner)
        if isinstance(node, ast.FunctionDef)
    ]


@lru_cache(maxsize=2**16)
def _callees(step: ast.AST) -> set[tuple[Route, bool]]:
    """Each with whether its call is a statement."""
    found, statements = set(), set()
    for node in ast.walk(step):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            statements.add(route_of(node.value.func))
        elif isinstance(node, ast.Call):
            found.add(route_of(node.func))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.update(map(route_of, node.decorator_list))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            # With a fixed key, it is an assignment like any other.
            owner = None if route_of(node) else route_of(node.value)
            found.add(owner and (*owner, "__setitem__"))
    return {(route, route in statements) for route in found if route}
