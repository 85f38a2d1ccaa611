"""Tells by its source whether a package's function, such as `tune(3)`, changes the package.

Only calls whose value is dropped are followed, since the others change no more than caches.
"""

import ast
import dis
import inspect
import linecache
import re
import sys
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any

from condorctl_core.functions.on_node.libraries import ABSENT
from condorctl_core.functions.state.routes import route_of, stays
from condorctl_core.functions.state.user_modules import functions_in
from condorctl_core.quiet import no_warnings

FILLS = re.compile(r"__setitem__|update|setdefault|append|extend|insert|add|pop|remove|clear")

_CONTAINERS = MutableMapping, MutableSequence, MutableSet, ContextVar
_DEEPEST = 3
# A set-up function may return the old setting. A longer one is there for its value.
_MOST_STEPS_WITH_A_VALUE = 8


def changes_its_package(owner: object, name: str) -> bool:
    body = _Body.of(_attribute(owner, name), 0)
    if not body or body.package in sys.stdlib_module_names:
        return False
    return dis.opmap["STORE_GLOBAL"] in body.code.co_code[::2] or body.changes_its_package()


class _Body:
    """Of one function. Its `names` have only values that outlast the call."""

    def __init__(self, function: FunctionType, depth: int) -> None:
        self.code = code = function.__code__
        self.package = str(function.__globals__.get("__name__")).partition(".")[0]
        self.names = dict.fromkeys(code.co_varnames + code.co_cellvars, ABSENT)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                self.names[name] = cell.cell_contents
        self._globals = function.__globals__
        self._depth = depth

    @classmethod
    def of(cls, callee: Any, depth: int, arguments: tuple[Any, ...] = ()) -> "_Body | None":
        if type(callee) is MethodType:
            callee, arguments = callee.__func__, (callee.__self__, *arguments)
        if depth > _DEEPEST or not (functions := functions_in(callee)):
            return None
        body = cls(functions[-1], depth)
        body.names.update(
            zip(body.code.co_varnames[: body.code.co_argcount], arguments, strict=False)
        )
        return body

    def changes_its_package(self) -> bool:
        statements = _statements_of(self.code)
        steps = [one for top in statements for one in ast.walk(top) if isinstance(one, ast.stmt)]
        has_a_value = any(isinstance(one, ast.Return) and one.value for one in steps)
        if has_a_value and len(steps) > _MOST_STEPS_WITH_A_VALUE:
            return False
        return any(map(self._is_a_change, self._steps(statements)))

    def _steps(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Without those that a helper runs only once, or that are undone at the end."""
        for step in statements:
            match step:
                case ast.If(test, body) if self._depth and self._asks_the_package(test):
                    if isinstance(body[-1], ast.Return):
                        return
                case ast.If() | ast.For() | ast.While() | ast.Try(finalbody=[]):
                    yield from self._steps([*step.body, *step.orelse])
                case ast.With():
                    yield from self._steps(step.body)
                case ast.Assign([ast.Name(name)], value) if name in self.names:
                    self.names[name] = self._value(value)
                case _:
                    yield step

    def _asks_the_package(self, test: ast.expr) -> bool:
        """As `table is None` and `key not in seen` do, but not `size is not None`."""
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotIn):
            return True
        names = (part.id for part in ast.walk(test) if isinstance(part, ast.Name))
        return not any(self.names.get(name) is ABSENT for name in names)

    def _is_a_change(self, step: ast.stmt) -> bool:
        match step:
            case ast.Assign(targets) | ast.Delete(targets):
                return any(map(self._outlasts, targets))
            case ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr()):
                return self._outlasts(target)
            case ast.Expr(ast.Call(ast.Name("setattr"), [owner, *_])):
                return self._value(owner) is not ABSENT
            case ast.Expr(ast.Call() as call) | ast.Return(ast.Call() as call):
                if isinstance(method := call.func, ast.Attribute):
                    fills = FILLS.fullmatch(method.attr) or method.attr in ("set", "discard")
                    if fills and issubclass(type(self._value(method.value)), _CONTAINERS):
                        return True
                helper = self._helper(call)
                return bool(helper and helper.changes_its_package())
        return False

    def _outlasts(self, target: ast.expr) -> bool:
        match target:
            case ast.Name(name):
                return name not in self.names and not stays((name,))
            case ast.Tuple(parts):
                return any(map(self._outlasts, parts))
            case ast.Attribute(owner) | ast.Subscript(owner):
                return self._value(owner) is not ABSENT and not stays(route_of(target) or ("",))
        return False

    def _helper(self, call: ast.Call) -> "_Body | None":
        arguments = tuple(map(self._value, call.args))
        helper = _Body.of(self._value(call.func), self._depth + 1, arguments)
        return helper if helper and helper.package == self.package else None

    def _value(self, node: ast.expr) -> Any:
        """A container stands for its items."""
        if (route := route_of(node)) and stays(route):
            return ABSENT
        match node:
            case ast.Name(name):
                return self.names.get(name, self._globals.get(name, ABSENT))
            case ast.Attribute(owner, name):
                return _attribute(self._value(owner), name)
            case ast.Subscript(owner):
                return self._value(owner)
            case ast.Call(ast.Name("globals")):
                return self._globals
            case ast.Call(_, [], []) if getter := self._helper(node):
                for step in getter._steps(_statements_of(getter.code)):
                    if isinstance(step, ast.Return) and step.value:
                        return getter._value(step.value)
        return ABSENT


def _attribute(owner: Any, name: str) -> Any:
    """It runs none of the package's code, which might import a part of it."""
    value = inspect.getattr_static(owner, name, ABSENT) if owner is not ABSENT else ABSENT
    if type(value) is classmethod:
        return MethodType(value.__func__, owner if isinstance(owner, type) else type(owner))
    if type(value) is FunctionType and inspect.getattr_static(type(owner), name, None) is value:
        return MethodType(value, owner)
    return ABSENT if type(value) is property else value


@lru_cache(maxsize=4096)
def _statements_of(code: CodeType) -> list[ast.stmt]:
    with suppress(Exception), no_warnings():
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
        source = "".join(inspect.getblock(lines))
        # A method is indented, but maybe not the lines of its texts.
        *_, last = ast.parse(f"if True:\n{source}" if source[0].isspace() else source).body
        definition = last.body[0] if isinstance(last, ast.If) else last
        if isinstance(definition, ast.FunctionDef):
            return definition.body
    return []
