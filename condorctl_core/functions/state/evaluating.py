"""Works out an expression of the user's once more, if that can have no side effect."""

import ast
import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from condorctl_core.functions.on_node import effects
from condorctl_core.functions.on_node.libraries import ABSENT

_PURE = (
    *(int, float, str, bool, dict, range, Path, len, abs, round, min, max, getattr, hasattr),
    *(isinstance, os.getenv, os.getcwd, os.cpu_count, json.loads, Path.home, Path.cwd),
)
_PURE_MODULES = os.path.__name__, "genericpath", "math"
_READS = re.compile(
    r"get|items|keys|values|format|split|[lr]?strip|lower|upper|\w+swith"
    r"|join|joinpath|resolve|absolute|expanduser|exists"
)


def evaluate(node: ast.expr, look_up: Callable[[str], Any], may_construct: bool) -> Any:
    """Gives ABSENT if it cannot, as `look_up` does for a name."""
    try:
        code, used, callees = _compiled(ast.unparse(node))
        names = {name: value for name in used if (value := look_up(name)) is not ABSENT}
        names.setdefault("__name__", "__main__")
        with ExitStack() as stack:
            for text in callees:
                callee = eval(text, names)
                if _is_pure(callee):
                    continue
                if not (may_construct and isinstance(callee, type)):
                    return ABSENT
                # A second `Writer("results.csv")` would empty the file.
                stack.enter_context(effects.refused(lambda _: True))
            return eval(code, names)
    except (Exception, effects.Refused):  # noqa: BLE001 - a class may raise anything
        return ABSENT


def _is_pure(callee: Any) -> bool:
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    if isinstance(owner, str | dict | Path | type(os.environ)):
        return bool(_READS.fullmatch(name))
    if getattr(callee, "__module__", None) in _PURE_MODULES:
        return True
    # Such as `torch.cuda.is_available`.
    return callee in _PURE or name.startswith("is_")


@lru_cache(maxsize=1024)
def _compiled(source: str) -> tuple[CodeType, set[str], list[str]]:
    """With the names that it uses, and all that it calls at once, from the inside out."""
    nodes = list(ast.walk(ast.parse(source)))
    later = {part for node in nodes if isinstance(node, ast.Lambda) for part in ast.walk(node)}
    calls = [node for node in nodes[::-1] if isinstance(node, ast.Call) and node not in later]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return compile(source, "<setter>", "eval"), used, [ast.unparse(call.func) for call in calls]
