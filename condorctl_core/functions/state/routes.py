"""What a name such as `np.linalg.norm` stands for in one of the user's texts."""

import ast
import re
import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from condorctl_core.functions.on_node.libraries import ABSENT, Route, member, shown
from condorctl_core.functions.state.module_texts import ASKS_THE_MACHINE
from condorctl_core.functions.state.user_modules import is_users
from condorctl_core.quiet import no_warnings

# It belongs to this process, or reaches a call in another way.
_STAYS = re.compile(
    r"os\.environ|sys\.(__|std|argv|path|modules|meta_path|\w+hook|last_|ps\d|dont_write)"
    r"|tempfile\.tempdir|builtins\.(_|get_ipython$|display$)|logging\.(root|lastResort)"
    r"|pandas\.options|.*\.rcParams|.*cache|(IPython|ipykernel|cloudpickle|condorctl_core)\b"
)
_PATCHES = ("setattr", "patch", "object")


@dataclass
class Text:
    """Its routes begin with one of its names, and the `aliases` say where those lead."""

    tree: ast.Module
    aliases: dict[str, Route] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    copies: dict[str, Route] = field(default_factory=dict)
    # With whether its value depends on the machine.
    stores: dict[Route, bool] = field(default_factory=dict)
    calls: dict[Route, None] = field(default_factory=dict)
    deletes: list[Route] = field(default_factory=list)
    # The objects that it stores into under a computed name.
    owners: list[Route] = field(default_factory=list)


@lru_cache(maxsize=4096)
def parsed(source: str) -> Text:
    text = Text(ast.Module([], []))
    with suppress(SyntaxError, ValueError, RecursionError), no_warnings():
        text.tree = ast.parse(source)
    for node in ast.walk(text.tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            _note_import(text, node)
        elif isinstance(node, ast.Call) and (route := route_of(node.func)):
            text.calls[route] = None
            if route[-1] in _PATCHES:
                _note_patch(text, node.args)
        elif isinstance(node, ast.Assign):
            _note_assignment(text, node.targets, node.value)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
            _note_assignment(text, [node.target], ast.Tuple([node.value]))
        elif isinstance(node, ast.Delete):
            text.deletes += filter(None, map(route_of, node.targets))
    return text


def _note_import(text: Text, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            top = alias.name.partition(".")[0]
            text.aliases[alias.asname or top] = (alias.name if alias.asname else top,)
        elif node.module and alias.name == "*":
            text.stars.append(node.module)
        elif node.module and not node.level:
            text.aliases[alias.asname or alias.name] = node.module, alias.name


def _note_patch(text: Text, arguments: list[ast.expr]) -> None:
    """As by `setattr(np, "pi", 3)` or `mock.patch("numpy.pi", 3)`."""
    match arguments:
        case [ast.Constant(str(name)), *_]:
            top, *steps = name.split(".")
            text.aliases[f"'{top}'"] = (top,)
            text.stores[f"'{top}'", *steps] = False
        case [owner, ast.Constant(str(name)), *_] if route := route_of(owner):
            text.stores[*route, name] = False
        case [owner, _, _] if route := route_of(owner):
            text.owners.append(route)


def _note_assignment(text: Text, targets: list[ast.expr], value: ast.expr) -> None:
    for target in targets:
        if isinstance(target, ast.Tuple):
            _note_assignment(text, target.elts, ast.Tuple([value]))
        elif isinstance(target, ast.Name) and (route := route_of(value)):
            text.copies[target.id] = route
        elif (route := route_of(target)) and len(route) > 1 and route[0] != "self":
            text.stores[route] = bool(ASKS_THE_MACHINE.search(ast.unparse(value)))
        elif isinstance(target, ast.Subscript) and (route := route_of(target.value)):
            text.owners.append(route)


def route_of(node: ast.AST) -> Route | None:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) if above := route_of(owner):
            return *above, name
        case ast.Subscript(owner, ast.Constant(key)) if above := route_of(owner):
            return *above, (key,)
    return None


class Resolver:
    """`texts` come with their module's name. `opaque` has, by their ids, the places of the objects
    in the user's modules that cannot travel. These count as libraries do."""

    def __init__(self, texts: Iterable[tuple[str, Text]], opaque: Mapping[int, Route]) -> None:
        self._opaque = opaque
        self._aliases = defaultdict[str, dict[str, Route]](dict)
        self._stars = defaultdict[str, list[str]](list)
        self._copies = defaultdict[str, dict[str, Route]](dict)
        for home, text in texts:
            self._aliases[home] |= text.aliases
            self._stars[home] += text.stars
            self._copies[home] |= text.copies

    def imported(self) -> Iterator[str]:
        """The top-level modules."""
        for home, aliases in self._aliases.items():
            for name in *self._stars[home], *(route[0] for route in aliases.values()):
                yield name.partition(".")[0]

    def start_of(self, home: str, name: str) -> Route:
        if name in self._aliases[home]:
            return self._aliases[home][name]
        value = member(sys.modules.get(home), name)
        for star in self._stars[home]:
            if value is not ABSENT and member(sys.modules.get(star), name) is value:
                return star, name
        return home, name

    def resolve(self, home: str, route: Route) -> Route | None:
        """Its route from a library, if all but its last step exist."""
        if route[0] not in self._aliases[home]:
            route = *self._copies[home].get(route[0], route[:1]), *route[1:]
        module, *steps = *self.start_of(home, route[0]), *route[1:]
        found: Route = (module,)
        value = sys.modules.get(module, ABSENT)
        is_opaque = False
        for step in steps[:-1]:
            # Looking into the user's own objects could run their code.
            if is_users(found[0]) and len(found) > 1 and not is_opaque:
                return None
            with no_warnings():
                value, found = member(value, step), (*found, step)
            if id(value) in self._opaque:
                found, is_opaque = self._opaque[id(value)], True
            elif issubclass(type(value), types.ModuleType) and value.__name__ in sys.modules:
                found, is_opaque = (value.__name__,), False
        if value is ABSENT or not steps or (is_users(found[0]) and not is_opaque):
            return None
        return None if stays(found := (*found, steps[-1])) else found


def stays(route: Route) -> bool:
    return bool(_STAYS.match(shown(route)))
