"""Finds the values of a user's module that the program has changed, as by `settings.LR = 0.5`.

A node imports the module afresh, and so has the value of its file. Sending ours could be as wrong:
it may have been worked out for this machine.
"""

import ast
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Setting(NamedTuple):
    """A name that its module's file gives a plain value. `path` leads through classes to it."""

    module: ModuleType
    path: tuple[str, ...]
    in_file: object

    @property
    def name(self) -> str:
        return ".".join([self.module.__name__, *self.path])

    def has_changed(self) -> bool:
        value: object = self.module
        for name in self.path:
            value = getattr(value, name, self.in_file)
        # A named tuple, a class with slots and an `Enum` put something else in a value's place.
        if hasattr(type(value), "__get__") or isinstance(value, Enum):
            return False
        try:
            return bool(value != self.in_file) and not _is_registry(value)
        except Exception:  # noqa: BLE001 - an array or a table has no single answer
            return True


def _is_registry(value: object) -> bool:
    """Decorators fill it on the node too."""
    if isinstance(value, dict):
        return callable(next(iter(value.values()), None))
    return isinstance(value, list | set) and callable(next(iter(value), None))


def settings_in(files: Collection[Path]) -> list[Setting]:
    """Of those of the files that this program has imported."""
    names, settings = set(map(str, files)), list[Setting]()
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and name != "__main__" and os.path.abspath(file) in names:
            with suppress(OSError, SyntaxError, ValueError):
                tree = ast.parse(Path(file).read_bytes())
                settings += (Setting(module, *found) for found in _plain_values(tree, ()))
    return settings


def _plain_values(
    scope: ast.Module | ast.ClassDef, above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], object]]:
    """But for private names, which are mostly caches, and those that the import itself changes."""
    changes = Counter(_changed_on_import(scope))
    for step in scope.body:
        match step:
            case ast.ClassDef(name):
                yield from _plain_values(step, (*above, name))
            case ast.Assign([ast.Name(name)], ast.expr() as value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ) if changes[name] == 1 and not name.startswith("_"):
                with suppress(ValueError, TypeError):
                    yield (*above, name), ast.literal_eval(value)


def _changed_on_import(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                continue
            case ast.Name(name, ast.Store()) | ast.alias(name):
                yield name
            case ast.Subscript(whole, _, ast.Store()) | ast.Expr(ast.Call(ast.Attribute(whole))):
                yield from (part.id for part in ast.walk(whole) if isinstance(part, ast.Name))
        yield from _changed_on_import(child)
