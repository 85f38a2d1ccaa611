"""Works out an expression of the user's once more, if that can have no side effect."""

import ast
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from condorctl_core.functions.on_node.libraries import ABSENT

_PURE = (
    *(int, float, str, bool, dict, range, Path, len, abs, round, min, max, getattr, hasattr),
    *(isinstance, os.getenv, os.cpu_count, os.path.join, os.path.exists, os.path.abspath),
)
_READS = re.compile(r"get|items|keys|values|format|split|strip|lower|upper|\w+swith")


def evaluate(node: ast.expr, look_up: Callable[[str], Any], may_construct: bool) -> Any:
    """Gives ABSENT if it cannot, as `look_up` does for a name."""
    try:
        code, used, callees = _compiled(ast.unparse(node))
        names = {name: value for name in used if (value := look_up(name)) is not ABSENT}
        names.setdefault("__name__", "__main__")
        for text in callees:
            callee = eval(text, names)
            if not (_is_pure(callee) or (may_construct and isinstance(callee, type))):
                return ABSENT
        return eval(code, names)
    except Exception:  # noqa: BLE001 - a class may raise anything
        return ABSENT


def _is_pure(callee: Any) -> bool:
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    if isinstance(owner, str | dict | type(os.environ)):
        return bool(_READS.fullmatch(name))
    # Such as `torch.cuda.is_available`.
    return any(callee is one for one in _PURE) or name.startswith("is_")


@lru_cache(maxsize=1024)
def _compiled(source: str) -> tuple[CodeType, set[str], list[str]]:
    """With the names that it uses, and all that it calls at once, from the inside out."""
    nodes = list(ast.walk(ast.parse(source)))
    later = {part for node in nodes if isinstance(node, ast.Lambda) for part in ast.walk(node)}
    calls = [node for node in nodes[::-1] if isinstance(node, ast.Call) and node not in later]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return compile(source, "<setter>", "eval"), used, [ast.unparse(call.func) for call in calls]
