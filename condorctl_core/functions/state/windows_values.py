"""How the paths among a call's values, and `os.path` itself, pass between Windows and a node."""

import importlib
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.laptop import slashed
from condorctl_core.project.layout import is_below


class LaptopPaths(Paths):
    """For results. Only what lies below a path `in_tree` is one: /c/en/dog may be any text."""

    def __init__(self, in_tree: Sequence[str]) -> None:
        super().__init__()
        self._in_tree = in_tree

    def here(self, path: str) -> str:
        native = slashed.native(path)
        if native != path and any(is_below(path, slashed.on_node(top)) for top in self._in_tree):
            return native
        return path


def name_of(text: str, for_node: str) -> tuple[bytes, ...]:
    """As `Paths.name_of`. An absolute path that is not in the node's tree stays as it was."""
    spellings = (for_node, text) if for_node.startswith("/") else (for_node,)
    return tuple(spelling.encode(errors="surrogatepass") for spelling in spellings)


def reduced(value: object) -> tuple[Any, ...] | None:
    """Pickle would send Windows' own `join` and `getcwd`, by the names `ntpath` and `nt`."""
    if value is os.path and os.path.__name__ == "ntpath":
        return importlib.import_module, ("os.path",)
    if place := _functions_of_os().get(id(value)):
        return getattr, place
    return None


@cache
def _functions_of_os() -> dict[int, tuple[object, str]]:
    return {
        id(value): (module, name)
        for module in (os, os.path)
        for name, value in vars(module).items()
        if name in module.__all__ and getattr(value, "__module__", None) in ("nt", "ntpath")
    }
