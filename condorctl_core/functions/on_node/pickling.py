"""The pickling that the laptop and the node share."""

from __future__ import annotations

import base64
import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import IO, Any

import cloudpickle

from . import PIECE, temporary
from .libraries import original
from .seeds import global_generators

CACHED_FUNCTION = type(functools.lru_cache(len))
_PROTOCOL = 5
_OS_ERROR_FACTS = "errno", "strerror", "filename", "filename2"


class Paths:
    """How one end spells the laptop's absolute paths. Those in `folders` have `root` in front."""

    def __init__(self, root: str = "", folders: Sequence[str] = ()) -> None:
        self._root = root
        self._start = f"{root}/"
        self.folders = tuple(f"{folder}/" for folder in folders)

    def name_of(self, text: str) -> Any:
        """What a pickle has in its place, if it may be such a path."""
        if not text.startswith(self._start):
            return None
        return (text[len(self._root) :].encode(errors="surrogatepass"),)

    def spell(self, name: Any) -> str:
        """From Windows, it has a second spelling for the case that it is no path of the tree."""
        path: str = name[0].decode(errors="surrogatepass")
        if len(name) > 1 and not f"{path}/".startswith(self.folders):
            return str(name[1].decode(errors="surrogatepass"))
        return self.here(path)

    def here(self, path: str) -> str:
        return self._root + path if f"{path}/".startswith(self.folders) else path


class Pickler(cloudpickle.Pickler):
    """The objects in `shared` are sent by their name there."""

    def __init__(self, file: Any, paths: Paths, shared: dict[bytes, Any]) -> None:
        super().__init__(file, protocol=_PROTOCOL)
        self._paths = paths
        self._names = {id(value): name for name, value in {**_HELPERS, **shared}.items()}

    def persistent_id(self, value: object) -> object:
        return self._paths.name_of(value) if type(value) is str else self._names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _make_path, (str(value),)
        if isinstance(value, types.CodeType):
            return _make_code, self.describe(value)
        if isinstance(value, CACHED_FUNCTION) and value.__module__ == "__main__":
            return _make_cached, (value.__wrapped__, value.cache_info().maxsize, _is_typed(value))
        if _is_special_module(value):
            return importlib.import_module, (value.__name__,)
        if type(value) is functools.cached_property:
            # Its lock is made anew.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if module := _module_of_generator(value):
            return _global_generator, (module,)
        if is_dispatcher(value) and super().reducer_override(value) is not NotImplemented:
            # Its cases may call it, so they come afterwards.
            cases = dict(value.registry)
            return _make_dispatcher, (value.__name__,), cases, None, None, _fill_dispatcher
        if isinstance(value, BaseException) and _has_own_arguments(type(value)):
            facts = {
                name: getattr(value, name, None)
                for name in _OS_ERROR_FACTS
                if isinstance(value, OSError)
            }
            known = {name: fact for name, fact in facts.items() if fact is not None}
            return _make_exception, (type(value), value.args), {**known, **vars(value)}
        return super().reducer_override(value)

    def describe(self, code: types.CodeType) -> tuple[Any, ...]:
        """The arguments of `_make_code`."""
        return MAGIC_NUMBER, marshal.dumps(code), code.co_name, None


class ResultPickler(Pickler):
    def __init__(self, file: Any, paths: Paths, shared: dict[bytes, Any]) -> None:
        super().__init__(file, paths, shared)
        self._files: dict[str, list[Any] | None] = {}

    def persistent_id(self, value: object) -> object:
        if type(value) is not str:
            return self._names.get(id(value))
        if not value.startswith(temporary.FOLDERS):
            return self._paths.name_of(value)
        if value not in self._files:
            self._files[value] = temporary.packed(value, map(self._paths.here, self._paths.folders))
        return self._files[value] or self._paths.name_of(value)


class Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], paths: Paths, shared: Mapping[bytes, Any]) -> None:
        super().__init__(file)
        self._paths = paths
        self._shared = shared
        self._temporary = ""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(_make_class, found) if name == "_make_skeleton_class" else found

    def persistent_load(self, name: Any) -> Any:
        if isinstance(name, list):
            # A node must not pay for that import at each fork.
            import tempfile

            self._temporary = self._temporary or tempfile.mkdtemp(prefix="condorssh-call-")
            return temporary.unpacked(name, self._temporary)
        if not isinstance(name, bytes):
            return self._paths.spell(name)
        return _HELPERS[name] if name in _HELPERS else self._shared[name]


def load(
    pieces: list[str],
    folder: Path,
    paths: Paths,
    shared: Mapping[bytes, Any],
    kind: type[Unpickler] = Unpickler,
) -> list[Any]:
    """A piece is a file's name, or else the data itself."""
    data = b"".join(
        (folder / piece).read_bytes() if piece.startswith(PIECE) else base64.b64decode(piece)
        for piece in pieces
    )
    stream, values = io.BytesIO(data), []
    unpickler = kind(stream, paths, shared)
    while stream.tell() < len(data):
        values.append(unpickler.load())
    # The last are the classes that came whole. The call's own pickles look for them by name.
    for loaded in values[-1].values():
        if loaded.__module__ == "__main__":
            shared[b"main"].setdefault(loaded.__name__, loaded)
    return values


class _PlainUnpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError

    def persistent_load(self, name: Any) -> Any:
        if isinstance(name, bytes):
            raise pickle.UnpicklingError
        return super().persistent_load(name)


def load_if_plain(pieces: list[str], paths: Paths) -> list[Any] | None:
    """If they are small and of the built-in types, so that loading them runs no code."""
    if any(piece.startswith(PIECE) for piece in pieces):
        return None
    try:
        return load(pieces, Path(), paths, {}, _PlainUnpickler)
    except pickle.UnpicklingError:
        return None


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def namesakes(source: str, file: str, name: str, line: int) -> list[types.CodeType]:
    """The functions of this name that begin on this line. Lambdas may be several."""
    found = codes_in(_compiled(source, file))
    return [code for code in found if (code.co_name, code.co_firstlineno) == (name, line)]


@functools.lru_cache(maxsize=32)
def _compiled(source: str, file: str) -> types.CodeType:
    return compile(source, file, "exec", dont_inherit=True)


def _make_code(magic: bytes, compiled: bytes, name: str, origin: tuple[Any, ...] | None) -> Any:
    """Only the same version of Python can read bytecode. Any other compiles the source."""
    if origin:
        source, file, line, position = origin[0].decode(), os.fsdecode(origin[1]), *origin[2:]
        # Tracebacks and `inspect` look there.
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    if magic == MAGIC_NUMBER:
        return marshal.loads(compiled)
    if not origin:
        raise pickle.UnpicklingError(f"`{name}` is another Python's bytecode, and has no source")
    return namesakes(source, file, name, line)[position]


def _make_class(make: Any, *arguments: Any) -> Any:
    """Cloudpickle would make an empty twin of a known class, which a registry would then hold."""
    known = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(arguments[4] or "")
    return make(*arguments) if known is None else known


def _make_path(text: str) -> Path:
    return Path(text)


def _make_cached(function: Any, size: int | None, is_typed: bool) -> Any:
    return functools.lru_cache(size, is_typed)(function)


def _is_special_module(value: Any) -> bool:
    """As `torch.backends.cudnn` is. Cloudpickle knows only those of the plain type."""
    if type(value) is types.ModuleType or not issubclass(type(value), types.ModuleType):
        return False
    return sys.modules.get(value.__name__) is value


def _module_of_generator(value: object) -> str | None:
    """If it is a library's global one, which each call seeds."""
    if type(value).__name__ not in ("Random", "RandomState", "Generator"):
        return None
    return next((name for name, known in global_generators().items() if known is value), None)


def _global_generator(module: str) -> Any:
    importlib.import_module(module)
    return global_generators()[module]


def is_dispatcher(value: object) -> bool:
    """Whether `functools.singledispatch` has made it."""
    if type(value) is not types.FunctionType:
        return False
    return value.__globals__ is vars(functools) and hasattr(value, "registry")


def _make_dispatcher(name: str) -> Any:
    def nothing(_: object) -> None:
        pass

    nothing.__name__ = name
    return functools.singledispatch(nothing)


def _fill_dispatcher(dispatcher: Any, cases: dict[type, Any]) -> None:
    functools.update_wrapper(dispatcher, cases[object])
    for kind, function in cases.items():
        dispatcher.register(kind, function)


def _is_typed(cached: Any) -> bool:
    return hasattr(cached, "cache_parameters") and bool(cached.cache_parameters()["typed"])


def _has_own_arguments(kind: type[BaseException]) -> bool:
    """Pickle would call it with the message, whatever its `__init__` takes."""
    is_plain = kind.__reduce__ in (BaseException.__reduce__, OSError.__reduce__)
    return is_plain and isinstance(kind.__init__, types.FunctionType)


def _make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    return error


_HELPERS = {
    helper.__name__.encode(): helper
    for helper in (
        _make_code,
        _make_path,
        _make_cached,
        _make_exception,
        _global_generator,
        _make_dispatcher,
        _fill_dispatcher,
        original,
    )
}
