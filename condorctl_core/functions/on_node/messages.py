"""How the script has set up `logging` and `warnings`, read on the laptop and set on a node."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any


def read_warnings() -> list[tuple[Any, ...]]:
    """A category goes by its name, so that a node need not have its library."""
    return [
        (action, _pattern(text), (kind.__module__, kind.__qualname__), _pattern(module), line)
        for action, text, kind, module, line in list(warnings.filters)
        if isinstance(kind, type) and isinstance(module, (str, re.Pattern, type(None)))
    ]


def _pattern(expression: Any) -> str:
    if isinstance(expression, str):
        return re.escape(expression) + r"\Z"
    return str(expression.pattern) if expression else ""


class _NamedCategory(type):
    def __subclasscheck__(cls, other: type) -> bool:
        name = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == name for base in other.__mro__)


def apply_warnings(filters: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    for action, text, (home, name), module, line in filters:
        kind: Any = _NamedCategory(name, (_Category,), {"__module__": home})
        warnings.filterwarnings(action, text, kind, module, line, append=True)


class _Category(Warning):
    pass


def read_logging(is_library: Callable[[str], bool]) -> dict[str, Any]:
    """A library gives its loggers their handlers on a node too, so only their levels travel."""
    loggers = {}
    for name, logger in [("", logging.root), *list(logging.root.manager.loggerDict.items())]:
        if not isinstance(logger, logging.Logger):
            continue
        is_set_up = logger.level or logger.handlers or logger.disabled or logger.filters
        if name and logger.propagate and not is_set_up:
            continue
        facts: dict[str, Any] = {"level": logger.level, "disabled": logger.disabled}
        if not (name and is_library(name.partition(".")[0])):
            facts["propagate"] = logger.propagate
            facts["filters"] = list(filter(_can_travel, logger.filters))
            facts["handlers"] = list(map(_read_handler, logger.handlers))
        elif not (logger.level or logger.disabled):
            continue
        loggers[name] = facts
    return {
        "loggers": dict(sorted(loggers.items())),
        "disabled": logging.root.manager.disable,
        "levels": dict(logging._levelToName),
        "has_warnings": warnings.showwarning.__module__ == "logging",
    }


def _can_travel(part: object) -> bool:
    """Another library's formatter or filter may not be there."""
    home = getattr(part, "__module__", "")
    file = getattr(sys.modules.get(home), "__file__", None) or ""
    return "-packages/" not in file


def _read_handler(handler: logging.Handler) -> dict[str, Any]:
    """What a handler would send elsewhere, as by mail, is printed."""
    target: str | None = "stderr"
    if isinstance(handler, logging.FileHandler):
        target = handler.baseFilename
    elif isinstance(handler, logging.NullHandler):
        target = None
    elif getattr(handler, "stream", None) is sys.stdout:
        target = "stdout"
    formatter = handler.formatter if _can_travel(handler.formatter) else None
    filters = list(filter(_can_travel, handler.filters))
    return {"target": target, "level": handler.level, "formatter": formatter, "filters": filters}


def apply_logging(setup: dict[str, Any]) -> None:
    logging.disable(setup["disabled"])
    logging.captureWarnings(setup["has_warnings"])
    for level, name in setup["levels"].items():
        logging.addLevelName(level, name)
    for name, facts in setup["loggers"].items():
        logger = logging.getLogger(name)
        vars(logger).update(facts)
        logger.setLevel(facts["level"])
        if "handlers" in facts:
            logger.handlers = list(map(_make_handler, facts["handlers"]))


def _make_handler(facts: dict[str, Any]) -> logging.Handler:
    target = facts["target"]
    if target is None:
        return logging.NullHandler()
    handler: logging.Handler = logging.StreamHandler(sys.stdout if target == "stdout" else None)
    if os.path.isabs(target):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.access(os.path.dirname(target), os.W_OK):
            handler = logging.FileHandler(target, encoding="utf-8", delay=True)
    handler.setLevel(facts["level"])
    handler.setFormatter(facts["formatter"])
    handler.filters = facts["filters"]
    return handler
