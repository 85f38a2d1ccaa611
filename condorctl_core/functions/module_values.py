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
from functools import reduce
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
        try:
            value = reduce(getattr, self.path, self.module)
        except AttributeError:
            return False
        # Decorators fill a registry on the node too, and an `Enum` replaces its values.
        members = value.values() if isinstance(value, dict) else value
        if isinstance(value, dict | list | set) and any(map(callable, members)):
            return False
        if len(self.path) > 1 and type(value).__name__ == self.path[-2]:
            return False
        try:
            return bool(value != self.in_file)
        except (ValueError, RuntimeError):
            # An array has no single answer.
            return True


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
            case (
                ast.Name(name, ast.Store())
                | ast.Subscript(ast.Name(name), _, ast.Store())
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
                | ast.alias(name)
            ):
                yield name
        yield from _changed_on_import(child)
