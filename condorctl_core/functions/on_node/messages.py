"""How the script has set up `logging` and `warnings`, read on the laptop and set on a node."""

from __future__ import annotations

import logging
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

_FOR_A_FILE = re.compile(r"\[log file (\d+) of (.*?)\] (.*\n?)")


def read_warnings(is_in_users_code: Callable[[str], bool]) -> list[tuple[Any, ...]]:
    """A category goes by its name, so that a node need not have its library.

    Libraries add narrow filters on import, on a node too. One more import should change no call,
    so those travel only if their order can decide between a warning and an error.
    """
    filters, has_errors = [], any(entry[0] == "error" for entry in warnings.filters)
    for action, text, kind, module, line in list(warnings.filters):
        if not (isinstance(kind, type) and isinstance(module, (str, re.Pattern, type(None)))):
            continue
        words = getattr(text or module, "pattern", "")
        if not words and kind.__module__ != "builtins":
            words = kind.__name__
        if has_errors or not words or is_in_users_code(words):
            category = kind.__module__, kind.__qualname__
            filters.append((action, _pattern(text), category, _pattern(module), line))
    return filters


def _pattern(expression: Any) -> str:
    if isinstance(expression, str):
        return re.escape(expression) + r"\Z"
    return str(expression.pattern) if expression else ""


class _NamedCategory(type):
    def __subclasscheck__(cls, other: type) -> bool:
        name = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == name for base in other.__mro__)


def apply_warnings(filters: list[tuple[Any, ...]]) -> None:
    of_imports = [entry for entry in warnings.filters if entry[0] != "error"]
    warnings.resetwarnings()
    for action, text, (home, name), module, line in filters:
        kind: Any = _NamedCategory(name, (_Category,), {"__module__": home})
        warnings.filterwarnings(action, text, kind, module, line, append=True)
    warnings.filters.extend(of_imports)  # type: ignore[attr-defined]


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
            facts["handlers"] = [_read_handler(handler, logger) for handler in logger.handlers]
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


def _read_handler(handler: logging.Handler, logger: logging.Logger) -> dict[str, Any]:
    """What a handler would send elsewhere, as by mail, is printed."""
    target: str | None = "stderr"
    if isinstance(handler, logging.FileHandler):
        target = f"[log file {_file_handlers(logger).index(handler)} of {logger.name}] "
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


class _MarkingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """The script has its log file open, so no copy may take its place. It gets these lines."""

    def __init__(self, mark: str) -> None:
        super().__init__()
        self._mark = mark

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(self._mark + line for line in super().format(record).split("\n"))


def without_log_lines(printed: str) -> str:
    """On the laptop. They go to their file, if the script has that open."""

    def write(line: re.Match[str]) -> str:
        handlers = _file_handlers(logging.getLogger(line[2]))
        if int(line[1]) >= len(handlers):
            return line[0]
        handler: Any = handlers[int(line[1])]
        with handler.lock:
            handler.stream = handler.stream or handler._open()
            handler.stream.write(line[3])
            handler.flush()
        return ""

    return _FOR_A_FILE.sub(write, printed)


def _file_handlers(logger: logging.Logger) -> list[logging.FileHandler]:
    return [handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)]


def _make_handler(facts: dict[str, Any]) -> logging.Handler:
    target = facts["target"]
    if target is None:
        return logging.NullHandler()
    handler = logging.StreamHandler(sys.stdout if target == "stdout" else None)
    if _FOR_A_FILE.match(target):
        handler = _MarkingHandler(target)
    handler.setLevel(facts["level"])
    handler.setFormatter(facts["formatter"])
    handler.filters = facts["filters"]
    return handler
