"""What the user's code has done to installed and standard packages.

It shows in three ways: the user's objects lie in a library, a text assigns to a library's
attribute, or a text calls a setter. Where we can, we read the present value.
"""

import ast
import functools
import gc
import linecache
import re
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from condorctl_core.functions.on_node import libraries
from condorctl_core.functions.on_node.libraries import ABSENT, ASSIGN, DELETE, Route, find
from condorctl_core.functions.state import patches, user_modules
from condorctl_core.functions.state.routes import Resolver, Text, parsed, stays
from condorctl_core.functions.state.setters import (
    UNKNOWN,
    Change,
    Setters,
    functions_in,
    may_repeat,
    steps_before,
)
from condorctl_core.functions.state.steps import Scope
from condorctl_core.functions.state.user_modules import is_patch
from condorctl_core.quiet import no_warnings

# Unless the script has set it, such a value is the laptop's default, and wrong for a node.
_OF_THE_MACHINE = re.compile(r"thread|dir|path|ur[il]|backend|platform", re.IGNORECASE)
_SETTING_TYPES = bool, int, float, str

_SCRIPT = "__main__"
# By each place in the user's code that has submitted a call, the patches that were there then.
_found_from: dict[object, list[Route]] = {}
# The modules and classes that a loop was seen to assign to.
_assigned_in_loops: dict[Route, None] = {}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class LibraryChanges:
    """For the texts as they are now. `opaque` is as for `Resolver`."""

    def __init__(self, opaque: Mapping[int, Route]) -> None:
        self._opaque = opaque
        self._modules = user_modules.loaded()
        self._texts = [(name, parsed(module.text)) for name, module in self._modules.items()]
        self._texts += ((_SCRIPT, parsed(text)) for text in user_modules.script_texts())
        self._candidates: dict[object, _Candidates] = {}

    def read(self) -> list[Change]:
        frames = _user_frames(self._modules)
        lines = ((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        position = len(user_modules.cells()), *lines
        if position not in self._candidates:
            self._candidates[position] = _Candidates(self._texts, self._opaque, frames, position)
        return self._candidates[position].read(frames)


class _Candidates:
    """What may have changed when the user's code is at one `position`. A loop searches once."""

    def __init__(
        self,
        texts: list[tuple[str, Text]],
        opaque: Mapping[int, Route],
        frames: list[types.FrameType],
        position: object,
    ) -> None:
        resolver = Resolver(texts, opaque)
        self._tops = set(resolver.imported())
        if position not in _found_from:
            _found_from[position] = list(patches.patches_in(self._tops))
        stored = [
            resolver.resolve(home, route)
            for home, text in texts
            for route, asks_the_machine in text.stores.items()
            # A node's import of the module works that out.
            if home == _SCRIPT or not asks_the_machine
        ]
        self._assigned = _each_once(filter(None, [*stored, *_found_from[position]]))
        self._deleted = [
            route
            for home, text in texts
            for typed in text.deletes
            if len(typed) > 1 and (route := resolver.resolve(home, typed))
        ]
        self._owners = dict.fromkeys(
            route[:-1]
            for home, text in texts
            for typed in text.owners
            if (route := resolver.resolve(home, (*typed, "any")))
        )
        self._settings = dict.fromkeys(
            route
            for home, text in texts
            for typed in text.calls
            if str(typed[-1]).startswith("set") and not _OF_THE_MACHINE.search(typed[-1])
            if (route := resolver.resolve(home, typed)) and may_repeat(route)
        )
        self._setters = setters = Setters(texts, resolver, set(opaque.values()))
        self._imports = {
            home: text.tree.body
            for home, text in texts
            if home != _SCRIPT and setters.is_relevant(home, text.tree)
        }
        cells = [parsed(user_modules.code_of(cell)).tree for cell in user_modules.cells()[:-1]]
        self._steps_of_cells = []
        if any(setters.is_relevant(_SCRIPT, tree) for tree in cells):
            self._steps_of_cells = [
                step for cell in enumerate(cells) for step in _reached_in(*cell)
            ]
        self._blocks = list(map(_block_of, frames))
        functions = {name: node for _, text in texts for name, node in functions_in(text.tree)}
        imported = {name for _, text in texts for name in text.aliases}
        self._loops = [
            patches.RunningLoops(block or ast.Pass(), frame.f_lineno or 0, functions, imported)
            for frame, block in zip(frames, self._blocks, strict=True)
        ]

    def read(self, frames: list[types.FrameType]) -> list[Change]:
        with no_warnings():
            changes = [_as_setting(one.route, one.importer) or one for one in self._ran(frames)]
            if self._steps_of_cells:
                changes = _without_redone(changes)
            changes += filter(None, map(_as_setting, self._settings))
            assigned = self._assigned
            pairs = zip(frames, self._loops, strict=True)
            if owners := [owner for frame, loops in pairs for owner in loops.libraries(frame)]:
                assigned = _each_once([*assigned, *patches.patches_again(self._tops)])
                _assigned_in_loops.update(dict.fromkeys(filter(None, owners)))
            owners = [*self._owners, *_assigned_in_loops]
            computed = [route for owner in owners for route in _stored_into(owner)]
            routes = dict.fromkeys([*assigned, *computed])
            changes += (Change(ASSIGN, route, find(route)) for route in routes)
            changes += (Change(DELETE, route) for route in self._deleted if find(route) is ABSENT)
        return [change for change in changes if change.value is not ABSENT]

    def _ran(self, frames: list[types.FrameType]) -> Iterator[Change]:
        for home, steps in self._imports.items():
            if not getattr(sys.modules[home].__spec__, "_initializing", False):
                yield from self._setters.after(steps, Scope(home, vars(sys.modules[home]), home))
        passed = [
            (frame, list(steps_before(frame.f_lineno or 0, block)))
            for frame, block in zip(frames, self._blocks, strict=True)
            if block and (self._steps_of_cells or self._setters.is_relevant(_home_of(frame), block))
        ]
        script = vars(sys.modules[_SCRIPT])
        # Cells share their variables. The empty step is the place that `after` fills.
        present = [step for frame, steps in passed if frame.f_locals is script for step in steps]
        scope = Scope(_SCRIPT, script, is_sure=False, steps=[{}, *present])
        yield from self._setters.after(self._steps_of_cells, scope)
        for frame, steps in passed:
            earlier = self._steps_of_cells if frame.f_locals is script else []
            names = {**frame.f_globals, **frame.f_locals}
            scope = Scope(_home_of(frame), names, steps=[*earlier, {}], at=len(earlier))
            yield from self._setters.after(steps, scope)


def _each_once(routes: Iterable[Route]) -> list[Route]:
    """A class may have several names."""
    return list({(id(find(one[:-1])), one[-1]): one for one in routes}.values())


def _reached_in(number: int, cell: ast.Module) -> list[Any]:
    """Its steps, up to the one that has failed. IPython keeps the traceback from version 9 on."""
    lines = []
    with suppress(AttributeError, LookupError):
        history = vars(sys.modules[_SCRIPT])["get_ipython"]().history_manager
        story = _COLOUR.sub("", "\n".join(history.exceptions[number]["traceback"]))
        is_timed = user_modules.cells()[number].startswith("get_ipython().run_cell_magic(")
        lines = re.findall(
            r"<timed exec>:(\d+)" if is_timed else rf"In\[{number}\](?:, line |:)(\d+)", story
        )
    if not (line := max(map(int, lines), default=0)):
        return cell.body
    simple = (one for one in ast.walk(cell) if isinstance(one, ast.Expr | ast.Assign))
    failed = [one for one in simple if one.lineno <= line <= (one.end_lineno or 0)]
    return [*(one for one in steps_before(line, cell) if type(one) is not ast.withitem), *failed]


def _home_of(frame: types.FrameType) -> str:
    return str(frame.f_globals["__name__"])


def _without_redone(changes: list[Change]) -> list[Change]:
    """If a cell has run again, as after a typo, its setters' earlier values do not matter."""
    if not any(change.how == UNKNOWN for change in changes):
        return changes
    last = {_subject_of(change): change for change in changes}
    return [one for one in changes if one.how != UNKNOWN or last[_subject_of(one)] is one]


def _subject_of(change: Change) -> object:
    """What it sets: all of the call but its values."""
    if not change.call:
        return change.route
    keys = map(ast.unparse, change.call.args[:-1])
    return change.route, *keys, *(keyword.arg for keyword in change.call.keywords)


def _stored_into(above: Route) -> Iterator[Route]:
    """All that `setattr(owner, name, value)` or `owner[key] = value` may have changed."""
    owner = find(above)
    if type(owner) is dict:
        if len(owner) <= patches.LARGEST_REGISTRY:
            keys = (key for key, one in list(owner.items()) if type(key) is str and is_patch(one))
            yield from ((*above, (key,)) for key in keys)
        return
    is_of_the_process = above[0] in ("sys", "os")
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        is_setting = type(value) in _SETTING_TYPES and not (is_of_the_process or name[:1] == "_")
        is_wanted = is_patch(value) or (is_setting and not _OF_THE_MACHINE.search(name))
        if is_wanted and not stays((*above, name)):
            yield *above, name


def _as_setting(route: Route, importer: str = "") -> Change | None:
    """If the setter has a getter, that knows better than any text."""
    # `getlocale` tells only of one category.
    if route[-1].startswith("set") and route[0] != "locale":
        name = f"get{route[-1][3:]}"
        with suppress(Exception):
            value = getattr(find(route[:-1]), name)()
            value = dict(value) if isinstance(value, Mapping) else value
            return Change(libraries.SET, route, (name, value), importer)
    return None


def _frame_of_the_main_thread() -> types.FrameType | None:
    """Early releases of Python 3.11 deadlock if they collect garbage within `_current_frames`."""
    if threading.current_thread() is threading.main_thread():
        return sys._getframe(1)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames().get(threading.main_thread().ident or 0)
    finally:
        if was_enabled:
            gc.enable()


def _user_frames(modules: Mapping[str, object]) -> list[types.FrameType]:
    """Those of the main thread, from the outside in."""
    frame, frames = _frame_of_the_main_thread(), []
    while frame:
        home = frame.f_globals.get("__name__", "")
        if (home == _SCRIPT or home in modules) and frame.f_globals is vars(sys.modules[home]):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _block_of(frame: types.FrameType) -> ast.AST | None:
    code = frame.f_code
    source = "".join(linecache.getlines(code.co_filename))
    if code.co_filename == "<string>" and "-c" in sys.orig_argv:
        source = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    if code.co_filename.startswith("<timed e") and user_modules.cells():
        source = user_modules.code_of(user_modules.cells()[-1])
    return _block_in(parsed(source).tree, code.co_name, frame.f_lineno or 0)


@functools.lru_cache(maxsize=1024)
def _block_in(tree: ast.Module, name: str, line: int) -> ast.AST | None:
    if name == "<module>":
        return tree
    for node in ast.walk(tree):
        is_named = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name
        if is_named and line in range(vars(node)["lineno"], vars(node)["end_lineno"] + 1):
            return node
    return None
