"""Makes one call on a node, and has the pickling that both ends share.

It imports nothing else of ours, and must keep working on Python 3.8.
"""

from __future__ import annotations

import base64
import contextlib
import fnmatch
import functools
import glob
import io
import itertools
import json
import linecache
import marshal
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import IO, Any

import cloudpickle

# Beside this file on the node.
ORDER, RESULT, PIECE = "order.json", "result", "piece-"
# The module that stands in for the laptop's script, in processes that `multiprocessing` spawns.
SCRIPT = "condorssh_script"
# In the working folder, for what a call has written outside it.
ELSEWHERE = "elsewhere"

CACHED_FUNCTION = type(functools.lru_cache(len))
_PROTOCOL = 5
_OS_ERROR_FACTS = "errno", "strerror", "filename", "filename2"
# The later event has `root_dir` too.
_GLOB = "glob.glob/2" if sys.version_info >= (3, 10) else "glob.glob"
_SEARCHES = {"open", "os.listdir", "os.scandir", _GLOB, "pathlib.Path.glob", "pathlib.Path.rglob"}
_MOST_SEARCHES = 10_000
_NEAR_FRAMES = 8
# `inspect` looks for the laptop's script, and imports for what they have compiled.
_CODE = (".py", ".pyc")
_PATH_MODULES = (__name__, "genericpath", "posixpath", "pathlib")
# These ask whether a file exists before they overwrite it. To read one, they open it.
_CAREFUL_WRITERS = ("shutil", "PIL", "pandas")


class Places:
    """The folders and files that a node has too, as one end spells them. Both have one order."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._longest_first = sorted(enumerate(paths), key=lambda pair: -len(pair[1]))
        self._starts = tuple(paths)

    def find(self, path: str) -> tuple[int, bytes] | None:
        for number, place in self._longest_first if path.startswith(self._starts) else ():
            if f"{path}/".startswith(f"{place}/"):
                return number, path[len(place) :].encode(errors="surrogatepass")
        return None

    def spell(self, number: int, rest: bytes) -> str:
        return self._paths[number] + rest.decode(errors="surrogatepass")


class Pickler(cloudpickle.Pickler):
    """Paths are sent by their place, and the objects in `shared` by their name there."""

    def __init__(self, file: Any, places: Places, shared: dict[bytes, Any]) -> None:
        super().__init__(file, protocol=_PROTOCOL)
        self._places = places
        self._names = {id(value): name for name, value in {**_HELPERS, **shared}.items()}

    def persistent_id(self, value: object) -> object:
        return self._places.find(value) if type(value) is str else self._names.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _make_path, (str(value),)
        if isinstance(value, types.CodeType):
            return _make_code, self.describe(value)
        if isinstance(value, CACHED_FUNCTION) and value.__module__ == "__main__":
            return _make_cached, (value.__wrapped__, value.cache_info().maxsize, _is_typed(value))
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


class Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], places: Places, shared: dict[bytes, Any]) -> None:
        super().__init__(file)
        self._places = places
        self._shared = {**_HELPERS, **shared}

    def persistent_load(self, name: Any) -> Any:
        return self._shared[name] if isinstance(name, bytes) else self._places.spell(*name)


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


def _make_path(text: str) -> Path:
    return Path(text)


def _make_cached(function: Any, size: int | None, is_typed: bool) -> Any:
    return functools.lru_cache(size, is_typed)(function)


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
    for helper in (_make_code, _make_path, _make_cached, _make_exception)
}


class _Noting:
    """Takes the place of a function of `os`. Like that, it does not become a method in a class."""

    def __init__(self, plain: Any, note: Callable[[Any], None]) -> None:
        self._plain, self._note = plain, note
        self.__name__, self.__module__ = plain.__name__, "os"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        answer = None
        try:
            answer = self._plain(*arguments, **keywords)
            return answer
        finally:
            if arguments and not (answer or keywords.get("dir_fd") or _is_resolving()):
                self._note(arguments[0])

    def __reduce__(self) -> str:
        return str(self.__name__)


def _is_resolving() -> bool:
    """`Path.resolve` asks for a file only to rule out a loop of links."""
    callers = itertools.islice(traceback.walk_stack(sys._getframe()), _NEAR_FRAMES)
    return any(frame.f_code is Path.resolve.__code__ for frame, _ in callers)


def _is_about_to_write() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _PATH_MODULES:
            return package in _CAREFUL_WRITERS
    return False


class _Searches:
    """What a call has looked for. Finding nothing need not raise an exception."""

    def __init__(self) -> None:
        self._patterns: set[str] = set()
        self._wanted_files: set[str] = set()
        self._wanted_globs: set[str] = set()

    def watch(self) -> None:
        sys.addaudithook(self._note_event)
        # These have no event, and `os.path.exists` and its like use them.
        for name in ("stat", "access"):
            plain = getattr(os, name)
            noting = _Noting(plain, self._note_question)
            setattr(os, name, noting)
            # `shutil` looks there for what a function can do.
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if plain in able:
                    able.add(noting)
        # Before Python 3.11, `Path` keeps the `os.stat` that it first saw.
        of_a_path = functools.partialmethod(_Noting(Path.stat, self._note_question))
        setattr(Path, "stat", of_a_path)  # noqa: B010 - mypy refuses an assignment

    def in_vain(self, spellings: dict[str, str]) -> list[str]:
        """As patterns for the laptop. `spellings` has its names for folders of the node."""
        patterns = []
        for pattern in sorted(self._patterns):
            if next(glob.iglob(pattern, recursive=True), None):
                continue
            top = next((one for one in spellings if pattern.startswith(f"{one}/")), None)
            patterns.append(spellings[top] + pattern[len(top) + 1 :] if top else pattern)
        return patterns

    def has_missed(self, path: str) -> bool:
        """Whether the call may have read this file, had it been there."""
        if path in self._wanted_files or len(self._patterns) >= _MOST_SEARCHES:
            return True
        return any(fnmatch.fnmatchcase(path, pattern) for pattern in list(self._wanted_globs))

    def _note_question(self, path: Any) -> None:
        self._note(path, is_wanted=not _is_about_to_write())

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _SEARCHES or (event == "open" and arguments[2] & os.O_CREAT):
            return
        if event == _GLOB:
            self._note((arguments[2:] and arguments[2]) or ".", arguments[0])
        elif event.startswith("pathlib"):
            self._note(arguments[0], "**" if event.endswith("rglob") else ".", arguments[1])
        else:
            self._note(arguments[0])

    def _note(self, path: Any, *below: Any, is_wanted: bool = True) -> None:
        with contextlib.suppress(TypeError, ValueError, OSError):
            path = os.path.abspath(os.fsdecode(path))
            is_open = below or not (path.endswith(_CODE) or os.path.lexists(path))
            if is_open and "__pycache__" not in path and len(self._patterns) < _MOST_SEARCHES:
                pattern = os.path.join(glob.escape(path), *map(os.fsdecode, below))
                self._patterns.add(os.path.normpath(pattern))
                if below:
                    self._wanted_globs.add(os.path.normpath(pattern).replace("**/", "*"))
                elif is_wanted:
                    self._wanted_files.add(path)


class _Overwrites:
    """The files that a call has plainly written from their start, or renamed into place.

    What C code and other processes do is not seen, so their files are never among them.
    """

    def __init__(self, searches: _Searches) -> None:
        self._searches = searches
        self._is_fresh: dict[str, bool] = {}
        self._has_torch = False

    def watch(self) -> None:
        sys.addaudithook(self._note_event)

    def below(self, workdir: Path) -> dict[str, bool]:
        """For each, whether the call had neither made it nor looked for it before."""
        top = f"{workdir}/"
        noted = list(self._is_fresh.items())
        return {path[len(top) :]: is_fresh for path, is_fresh in noted if path.startswith(top)}

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_TRUNC:
            self._note(arguments[0])
        elif event == "os.rename":
            self._note(arguments[1])
        elif event == "import" and not self._has_torch:
            self._watch_torch()

    def _watch_torch(self) -> None:
        """`torch.save` opens its file in C++."""
        module: Any = sys.modules.get("torch.serialization")
        if plain := getattr(module, "_open_zipfile_writer", None):

            def noting(file: Any, *more: Any, **keywords: Any) -> Any:
                self._note(file)
                return plain(file, *more, **keywords)

            module._open_zipfile_writer, self._has_torch = noting, True

    def _note(self, path: Any) -> None:
        with contextlib.suppress(TypeError, ValueError, OSError):
            path = os.path.abspath(os.fsdecode(path))
            is_fresh = not (os.path.lexists(path) or self._searches.has_missed(path))
            self._is_fresh.setdefault(os.path.realpath(path), is_fresh)


def _files_beside(workdir: Path, ours: Path) -> set[Path]:
    """Hidden folders, such as the one for temporary files, do not count."""
    files = set()
    for folder, folders, names in os.walk(workdir.parent):
        own = (name for name in folders if not name.startswith((".", "__pycache__")))
        folders[:] = [name for name in own if Path(folder, name) not in (workdir, ours)]
        files |= {Path(folder, name) for name in names}
    return files


def _rescue(files: set[Path], workdir: Path) -> list[str]:
    """Only what is in the working folder goes back."""
    names = sorted(os.path.relpath(file, workdir.parent) for file in files)
    for name in names:
        place = workdir / ELSEWHERE / name
        place.parent.mkdir(parents=True, exist_ok=True)
        (workdir.parent / name).replace(place)
    return names


def _load(pieces: list[str], folder: Path, places: Places, script: dict[str, Any]) -> list[Any]:
    """A piece is a file's name, or else the data itself. `script` gets the script's globals."""
    data = b"".join(
        (folder / piece).read_bytes() if piece.startswith(PIECE) else base64.b64decode(piece)
        for piece in pieces
    )
    stream, values = io.BytesIO(data), []
    unpickler = Unpickler(stream, places, {b"main": script})
    while stream.tell() < len(data):
        values.append(unpickler.load())
    return values


def _call(order: dict[str, Any], folder: Path, places: Places) -> tuple[str, Any, dict[bytes, Any]]:
    """How it ended, its value or exception, and the classes that the laptop has sent."""
    ending, classes, script = "no function", {}, vars(sys.modules["__main__"])
    try:
        function, classes = _load(order["function"], folder, places, script)
        ending = "no arguments"
        names, *values, more_classes = _load(order["arguments"], folder, places, script)
        ending, classes = "raised", {**classes, **more_classes}
        if order["is_chunk"]:
            return "returned", [function(*arguments) for arguments in values], classes
        keywords = {name: values.pop(position - len(names)) for position, name in enumerate(names)}
        return "returned", function(*values, **keywords), classes
    except BaseException as error:  # noqa: BLE001 - handed on to the laptop
        return ending, error, classes


def _report(ending: str, error: BaseException) -> dict[str, str]:
    below_us = error.__traceback__ and error.__traceback__.tb_next
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    whole = "".join(traceback.format_exception(type(error), error, below_us))
    python = "{}.{}".format(*sys.version_info)
    return {"ending": ending, "summary": summary, "traceback": whole, "python": python}


def _write(file: Path, report: dict[str, Any], value: Any, *context: Any) -> None:
    """The report can be read even if the value cannot."""
    unfinished = file.with_name("unfinished")
    with unfinished.open("wb") as stream:
        stream.write(json.dumps(report).encode() + b"\n")
        Pickler(stream, *context).dump(value)
    unfinished.replace(file)


def _read_order() -> tuple[dict[str, Any], Path, Places]:
    folder = Path(__file__).absolute().parent
    order = json.loads((folder / ORDER).read_text())
    return order, folder, Places([str(folder.parent / path) for path in order["places"]])


def script_global(name: str) -> Any:
    """The `__getattr__` of SCRIPT. Only a process that needs one loads the call's pickles."""
    if name.startswith("__") or name not in _script_globals():
        raise AttributeError(name)
    return _script_globals()[name]


@functools.lru_cache(maxsize=1)
def _script_globals() -> dict[str, Any]:
    order, folder, places = _read_order()
    script = {"__name__": "__main__"}
    for pieces in order["function"], order["arguments"]:
        _load(pieces, folder, places, script)
    return script


def main() -> int:
    order, folder, places = _read_order()
    sys.path[1:1] = [str(folder.parent / path) for path in order["import_folders"]]
    sys.argv[:] = order["argv"]
    # It gets the globals of the laptop's script, so that pickle finds them by name.
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.modules["__main__"].__spec__ = ModuleSpec(SCRIPT, None)

    workdir, searches = Path.cwd(), _Searches()
    # Of two that hold a path, the inner one comes first.
    spellings = {workdir: "", workdir.parent / order["laptop"]: "/", workdir.parent: "../"}
    spellings[Path.home()] = "~/"
    given = _files_beside(workdir, folder.resolve())
    overwrites = _Overwrites(searches)
    searches.watch()
    overwrites.watch()
    ending, value, classes = _call(order, folder, places)
    traces: dict[str, object] = {
        "not found": searches.in_vain({glob.escape(str(top)): to for top, to in spellings.items()}),
        "overwritten": overwrites.below(workdir),
        "rescued": _rescue(_files_beside(workdir, folder.resolve()) - given, workdir),
    }
    report = {"ending": ending} if ending == "returned" else _report(ending, value)
    try:
        _write(folder / RESULT, {**report, **traces}, value, places, classes)
    except Exception as error:  # noqa: BLE001 - handed on to the laptop
        report = _report("unsendable", error) if ending == "returned" else report
        _write(folder / RESULT, {**report, **traces}, None, places, {})
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(report.get("traceback", ""))
    return int(report["ending"] != "returned")
