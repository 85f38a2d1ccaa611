"""What the text of a user's module says about its names."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

# What a node has to work out for itself.
ASKS_FOR_HARDWARE = re.compile(
    r"is_available|device_count|\bdevices\(|\w_device\(|cpu_count|getaffinity|virtual_memory"
)
ASKS_THE_MACHINE = re.compile(
    rf"{ASKS_FOR_HARDWARE.pattern}|get(hostname|fqdn|pid|cwd|user)|\buname\(|\bplatform\b|\btempfile\b|\b(gettempdir|mkdtemp)\b"
    r"|\b(which|home|cwd|expanduser)\(|__file__|sys\.(executable|prefix|version)|\b(environ|getenv)\b"
)
_REGISTERS = re.compile(r"(?!atexit|faulthandler|os\.|\.)[\w.]*register")
# Its answer is another one in each run.
_ASKS_THE_CLOCK = re.compile(
    r"\b((time|perf_counter|monotonic)(_ns)?|(utc)?now|today|(strf|c|asc|local|gm)time|getpid"
    r"|uuid[147]|token_hex|urandom|mkdtemp)\("
)
_ASSIGNMENT = re.compile(r"(?m)^[ \t]*(?:\w+\.)*(\w+)(?:\[.*?\]|: *[\w.]+)? *=(?!=)(.*)")
_WORD = re.compile(r"\w+")
_STORED = re.compile(
    r"""(?:(?<!\bself)\.|\[["'])(\w+)(?:["']\])? *(?:[-+*/|&]?=(?!=)|(?=,[^=()\n]* = ))"""
)
_GLOBAL = re.compile(r"\b(?:global|nonlocal) ([\w, ]+)")
_DELETES = re.compile(r"\b(?:del |delattr\()(.*)")
_STORE_BY_NAME = re.compile(r"\b(?:setattr\(|patch\b|globals\(\)|vars\(|__dict__).*")
_AS_A_TEXT_OR_KEYWORD = re.compile(r"""\w+(?=["'=])""")
_MAY_CHANGE = re.compile(
    # A store into it, a call of a method, and handing it on.
    r"\b(\w+)(?=(?:\.\w+|\[[^\]\n]*\])+\s*[-+*/|&]?=(?!=))"
    r"|\b(\w+)(?=(?:\.\w+|\[[^\]\n]*\])*\.(?!(?:get|items|keys|values)\()\w+\()"
    r"|(?:[(,=]|\breturn|\bin|\bimport)\s*(?:\w+\.)*(\w+)(?=\s*(?:[,):\n]|as\b))"
)


@dataclass
class Binding:
    """All that a module or a class does to give one name its value.

    `imports` are pairs of a module and a name there. `questions` is the text of the statements
    that make it depend on the machine. `words` are all that its statements and bodies have.
    """

    imports: list[tuple[str, str]] = field(default_factory=list)
    is_function: bool = False
    is_decorated: bool = False
    is_assigned: bool = False
    questions: str = ""
    members: "Scope | None" = None
    words: set[str] = field(default_factory=set)
    asks_the_clock: bool = False


@dataclass
class Scope:
    """`stars` are the modules that it imports everything from.

    `registries` are the names that it registers something with, such as `gym` in `gym.register()`.
    """

    names: dict[str, Binding] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    registries: set[str] = field(default_factory=set)


class Stores:
    """The names that some texts may give another value, or whose value they may change.

    It errs on the side of a change, since that only sends a value that the node has anyway.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = list(texts)
        self._rebound = set[str]().union(*map(_rebound_in, self.texts))
        self._changed = set[str]().union(*map(_changed_in, self.texts))
        self._deleted = set[str]().union(*map(_deleted_in, self.texts))

    def may_rebind(self, name: str) -> bool:
        return name in self._rebound

    def may_change(self, name: str) -> bool:
        return name in self._changed or name in self._rebound

    def may_delete(self, owner: str, name: str) -> bool:
        return name in self._deleted or f"{owner}.*" in self._deleted

    def may_rebind_any(self, owner: str) -> bool:
        """As `setattr(settings, name, value)` does."""
        return f"{owner}.*" in self._rebound


@lru_cache(maxsize=4096)
def _rebound_in(text: str) -> frozenset[str]:
    named = _WORD.findall(" ".join(_GLOBAL.findall(text)))
    named += _AS_A_TEXT_OR_KEYWORD.findall(" ".join(_STORE_BY_NAME.findall(text)))
    owners = re.findall(r"\b(?:setattr|vars)\((?:\w+\.)*(\w+)(?:,\s*\w|\))", text)
    owners += re.findall(r"(\w+)\.__dict__", text)
    return frozenset([*_STORED.findall(text), *named, *(f"{owner}.*" for owner in owners)])


@lru_cache(maxsize=4096)
def _deleted_in(text: str) -> frozenset[str]:
    owners = re.findall(r"\bdelattr\((?:\w+\.)*(\w+),\s*\w", text)
    named = _WORD.findall(" ".join(_DELETES.findall(text)))
    return frozenset([*named, *(f"{owner}.*" for owner in owners)])


@lru_cache(maxsize=4096)
def _changed_in(text: str) -> frozenset[str]:
    return frozenset(map("".join, _MAY_CHANGE.findall(text)))


@lru_cache(maxsize=4096)
def assignments_in(text: str) -> list[tuple[str, Binding]]:
    """Each line's, wherever it is."""
    found = []
    for name, value in _ASSIGNMENT.findall(text):
        asks = bool(_ASKS_THE_CLOCK.search(value))
        found.append((name, Binding(words=set(_WORD.findall(value)), asks_the_clock=asks)))
    return found


def scope_of(tree: ast.Module | ast.ClassDef, above: Scope | None = None) -> Scope:
    scope = Scope()
    for step, conditions in _steps(tree, ()):
        if isinstance(step, ast.ImportFrom):
            _add_import(scope, step)
            continue
        parts = [*conditions, *_run_at_once(step)]
        callees = map(ast.unparse, _callees(step))
        scope.registries.update(
            _WORD.findall(text)[0] for text in callees if _REGISTERS.match(text)
        )
        questions = _questions(parts, [scope, above or Scope()])
        names = _stored_by(step)
        text = ast.unparse(step) if names and not above else ""
        for name in names:
            binding = scope.names.setdefault(name, Binding())
            binding.words.update(_WORD.findall(text))
            binding.asks_the_clock |= bool(_ASKS_THE_CLOCK.search(text))
            binding.questions += questions
            if isinstance(step, ast.FunctionDef | ast.AsyncFunctionDef):
                binding.is_function = True
                binding.is_decorated |= bool(step.decorator_list)
            elif isinstance(step, ast.ClassDef):
                binding.members = scope_of(step, above or scope)
            elif not isinstance(step, ast.Import):
                binding.is_assigned = True
    return scope


def _add_import(scope: Scope, step: ast.ImportFrom) -> None:
    module = "." * step.level + (step.module or "")
    for alias in step.names:
        if alias.name == "*":
            scope.stars.append(module)
        else:
            binding = scope.names.setdefault(alias.asname or alias.name, Binding())
            binding.imports.append((module, alias.name))
            binding.words.add(alias.name)


def _steps(
    block: ast.AST, conditions: tuple[ast.AST, ...]
) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    """The simple statements and definitions, each with the conditions that it stands under."""
    for step in ast.iter_child_nodes(block):
        if isinstance(step, ast.If | ast.While):
            yield from _steps(step, (*conditions, step.test))
        elif isinstance(step, ast.For | ast.With | ast.Try | ast.ExceptHandler):
            yield from _steps(step, conditions)
        else:
            yield step, conditions


def _run_at_once(step: ast.AST) -> list[ast.AST]:
    if isinstance(step, ast.FunctionDef | ast.AsyncFunctionDef):
        return [*step.args.defaults, *filter(None, step.args.kw_defaults)]
    return [] if isinstance(step, ast.ClassDef) else [step]


def _callees(step: ast.AST) -> list[ast.expr]:
    if isinstance(step, ast.Expr) and isinstance(step.value, ast.Call):
        return [step.value.func]
    return getattr(step, "decorator_list", [])


def _questions(parts: list[ast.AST], scopes: list[Scope]) -> str:
    text = "\n".join(map(ast.unparse, parts))
    found = {text} if ASKS_THE_MACHINE.search(text) else set()
    words = set(_WORD.findall(text))
    for scope in scopes:
        for name in words & scope.names.keys():
            found.update(scope.names[name].questions.splitlines())
    return "".join(f"{line}\n" for line in sorted(found))


def _stored_by(step: ast.AST) -> list[str]:
    if isinstance(step, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [step.name]
    if isinstance(step, ast.Import):
        return [alias.asname or alias.name.partition(".")[0] for alias in step.names]
    names = (node for node in ast.walk(step) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
