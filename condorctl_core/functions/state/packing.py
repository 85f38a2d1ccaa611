"""Pickles a function or its arguments, and notes what a node needs to load them."""

import base64
import dis
import hashlib
import inspect
import linecache
import marshal
import os
import sys
import textwrap
import threading
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

from condorctl_core.functions import on_node
from condorctl_core.functions.on_node import libraries
from condorctl_core.functions.on_node.pickling import (
    Paths,
    Pickler,
    codes_in,
    is_dispatcher,
    namesakes,
)
from condorctl_core.functions.state import windows_values
from condorctl_core.functions.state.user_modules import is_patch, module_of
from condorctl_core.laptop import slashed, system
from condorctl_core.project.texts.mentions import LONGEST_NAME
from condorctl_core.quiet import no_warnings

# From this size on, a piece is a file, and so travels once for all calls that have it.
_FILE_BYTES = 4096
# Pickle hands over a larger array or text whole, and all else in smaller frames.
_WHOLE_BYTES = 256 * 1024
_MOST_TEXTS = 1000


@dataclass
class Parcel:
    """`pieces`, joined, are its pickles. `sources` is Python text that shows what they import.

    `texts` are the first of its strings that look like names of files. `names` are those that
    its code uses, and those of the functions and classes that it sends by name.
    """

    pieces: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    names: frozenset[str] = frozenset()


class Packer:
    """For one executor. It keeps large pieces in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[type, bytes] = {}
        self._lock = threading.Lock()

    def pack(
        self,
        values: Iterable[object],
        paths: Paths,
        make_pickler: Callable[..., "ParcelPickler"] | None = None,
    ) -> Parcel:
        """Each value begins a piece, so that a large one is the same piece in every call."""
        parcel = Parcel()
        cutter = _Cutter(parcel, self._folder)
        pickler = (make_pickler or ParcelPickler)(cutter, paths, parcel)
        for value in values:
            pickler.dump(value)
            cutter.cut()
        pickler.dump({self._name(kind): kind for kind in pickler.classes})
        cutter.cut()
        parcel.texts -= pickler.code_files
        if pickler.code_names:
            parcel.names = _shared(frozenset(pickler.code_names))
        return parcel

    def classes(self) -> dict[bytes, type]:
        """Those that were sent whole. A result names them, so they come back as themselves."""
        with self._lock:
            return {name: kind for kind, name in self._names.items()}

    def _name(self, kind: type) -> bytes:
        with self._lock:
            return self._names.setdefault(kind, b"class %d" % len(self._names))


@lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """One for all calls of a map."""
    return names


def imported_by(code: types.CodeType) -> set[str]:
    """The modules that its `import` statements name."""
    steps = (step for own in codes_in(code) for step in dis.get_instructions(own))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}


class _Cutter:
    """The file that pickle writes to."""

    def __init__(self, parcel: Parcel, folder: Path) -> None:
        self._parcel = parcel
        self._folder = folder
        self._frames: list[bytes] = []

    def write(self, data: Any) -> None:
        # An array may be in Fortran's order.
        view = data.raw() if hasattr(data, "raw") else memoryview(data)
        if view.nbytes < _WHOLE_BYTES:
            self._frames.append(bytes(view))
        else:
            self.cut()
            self._add(view)

    def cut(self) -> None:
        self._add(b"".join(self._frames))
        self._frames = []

    def _add(self, data: bytes | memoryview) -> None:
        if len(data) < _FILE_BYTES:
            self._parcel.pieces.append(base64.b64encode(data).decode())
            return
        name = on_node.PIECE + hashlib.sha256(data).hexdigest()
        file = self._parcel.files[name] = self._folder / name
        self._parcel.pieces.append(name)
        if not file.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished = file.with_suffix(f".{threading.get_ident()}")
            unfinished.write_bytes(data)
            system.replace(unfinished, file)


class ParcelPickler(Pickler):
    def __init__(self, file: _Cutter, paths: Paths, parcel: Parcel) -> None:
        main: dict[str, Any] = {}
        super().__init__(file, paths, {b"main": main})
        # The script's functions share their globals on the node too, whichever pickle has them.
        self.globals_ref[id(vars(sys.modules["__main__"]))] = main
        self._sources, self._texts = parcel.sources, parcel.texts
        self._modules: set[str | None] = {None, "__main__"}
        self._empty_cells: dict[int, types.CellType] = {}
        self.classes: list[type] = []
        self.code_files: set[str] = set()
        self.code_names: set[str] = set()

    def persistent_id(self, value: object) -> object:
        if type(value) is not str:
            return self._names.get(id(value))
        text = slashed.path_for_node(value) if len(value) < LONGEST_NAME else value
        has_room = len(self._texts) < _MOST_TEXTS and len(text) < LONGEST_NAME
        if has_room and ("/" in text or "." in text):
            self._texts.add(text)
        return self._paths.name_of(value) if text is value else windows_values.name_of(value, text)

    def reducer_override(self, value: Any) -> Any:
        if portable := windows_values.reduced(value):
            return portable
        # A ufunc or a decorated function is sent by its name too.
        is_named = callable(value) and hasattr(value, "__qualname__")
        if is_named and (name := _name_if_displaced(value)):
            self._note(name[0])
            return libraries.original, name
        reduced = super().reducer_override(value)
        if isinstance(value, Path):
            return reduced[0], (slashed.of(value),)
        if reduced is NotImplemented:
            if is_named:
                self.code_names.add(str(value.__qualname__).partition(".")[0])
            self._note(
                module_of(value) or (getattr(value, "__module__", None) if is_named else None)
            )
        elif isinstance(value, types.ModuleType):
            self._note(value.__name__)
        elif isinstance(value, type):
            self.classes.append(value)
        elif isinstance(value, types.FunctionType):
            return self._whole_function(value, reduced)
        return reduced

    def _whole_function(self, value: Any, reduced: Any) -> Any:
        # It takes `__file__` along, whether or not it uses that.
        self.code_files.add(slashed.path_for_node(value.__globals__.get("__file__") or ""))
        if imported_by(value.__code__):
            # Its imports may be relative.
            self._note(value.__globals__.get("__package__") or None)
        if is_dispatcher(value):
            return reduced
        self._add_to_its_globals(value, reduced)
        if value.__closure__:
            make, (*arguments, cells), *rest = reduced
            cells = tuple(map(self._shared_cell, value.__closure__, cells))
            return make, (*arguments, cells), *rest
        return reduced

    def _add_to_its_globals(self, function: Any, reduced: Any) -> None:
        """`multiprocessing` looks for a function of the script by its name."""
        script = vars(sys.modules["__main__"])
        if function.__globals__ is script and script.get(function.__qualname__) is function:
            _, slots = reduced[2]
            slots["__globals__"][function.__qualname__] = function

    def _shared_cell(self, cell: types.CellType, empty: types.CellType) -> object:
        """Cloudpickle would give each closure its own copy of a variable that they share."""
        return self._empty_cells.setdefault(id(cell), empty)

    def describe(self, code: types.CodeType) -> tuple[Any, ...]:
        arguments, sources = _described(code, code.co_filename)
        self._sources.update(sources)
        self.code_names.update(*(part.co_names for part in codes_in(code)))
        return arguments

    def _note(self, module: str | None) -> None:
        if module not in self._modules:
            self._modules.add(module)
            self._sources.add(f"import {module}")


def _name_if_displaced(value: object) -> tuple[str, str] | None:
    """A patch often calls what it has replaced, whose name now leads to the patch."""
    if isinstance(value, types.MethodType) or not (name := libraries.name_of(value)):
        return None
    present = libraries.find((name[0], *name[1].split(".")))
    # As in `builtins.print = partial(print, flush=True)`.
    adds_keywords = type(present) is partial and not present.args
    return name if present is not value and (adds_keywords or is_patch(present)) else None


@lru_cache(maxsize=4096)
def _described(code: types.CodeType, file: str) -> tuple[tuple[Any, ...], list[str]]:
    """The arguments from which a node makes the code, and the texts that show its imports."""
    sources = [f"import {module}" for module in imported_by(code) if module]
    if origin := _origin(code, file):
        with suppress(OSError):
            sources.append(textwrap.dedent(inspect.getsource(code)))
    return (MAGIC_NUMBER, marshal.dumps(code), code.co_name, origin), sources


def _origin(code: types.CodeType, file: str) -> tuple[bytes, bytes, int, int] | None:
    """Where it is in its script or notebook cell, unless that has been edited since."""
    source = "".join(linecache.getlines(file))
    with suppress(SyntaxError, ValueError), no_warnings():
        found = list(map(_outline, namesakes(source, file, code.co_name, code.co_firstlineno)))
        return _encoded(source), os.fsencode(file), code.co_firstlineno, found.index(_outline(code))
    return None


# Pickle sends one object once, however many functions have it.
_encoded = lru_cache(maxsize=32)(str.encode)


def _outline(code: types.CodeType) -> list[object]:
    """A notebook compiles each statement alone, which gives slightly other bytecode."""
    return [
        (
            own.co_names,
            own.co_varnames,
            set(own.co_positions()),
            [one for one in own.co_consts if not isinstance(one, types.CodeType)],
        )
        for own in codes_in(code)
    ]
