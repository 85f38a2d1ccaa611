"""Finds the loaded modules that are the user's own, and those of them that a call can reach."""

import ast
import inspect
import linecache
import marshal
import os
import re
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import MAGIC_NUMBER, decode_source
from pathlib import Path
from typing import Any

import psutil

from condorctl_core.errors import TaskError
from condorctl_core.functions.on_node.pickling import codes_in
from condorctl_core.functions.state.module_texts import Scope, scope_of
from condorctl_core.functions.state.search_path import import_folders
from condorctl_core.laptop import slashed, system
from condorctl_core.quiet import no_warnings
from condorctl_core.software.texts.imports import scan_imports
from condorctl_core.text import printable

_OURS = re.compile(r"condorctl_core|snakemake_\w+_condorssh|__main__|__mp_main__")
_FINDS_MODULES_ITSELF = re.compile(
    r"\b(import_module|__import__|__subclasses__|instantiate|pydoc\.locate)\(|\bsys\.modules\b"
)
_IN_A_MAGIC = re.compile(r"get_ipython\(\)\.run_cell_magic(\('(?:time|capture)', .*\))")
# The system gives a process's start only roughly.
_SECONDS_OF_DOUBT = 2


@dataclass(frozen=True)
class UserModule:
    name: str
    module: types.ModuleType
    file: str

    @property
    def root(self) -> Path:
        """The folder that it is imported from."""
        return Path(self.file).parents[self.name.count(".") + self.file.endswith("/__init__.py")]

    @property
    def text(self) -> str:
        try:
            return decode_source(Path(self.file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return ""

    @property
    def scope(self) -> Scope:
        return _scope_in(self.text)

    @property
    def registers_with(self) -> set[str]:
        """The top-level modules whose registries its import fills."""
        values = (vars(self.module).get(name) for name in self.scope.registries)
        homes = (module_of(value) or type(value).__module__ for value in values)
        return {home.partition(".")[0] for home in homes}


def loaded() -> dict[str, UserModule]:
    """In the order in which their imports have ended."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and _is_users(name, file):
            found[name] = UserModule(name, module, slashed.abspath(file))
    return found


@lru_cache(maxsize=2**16)
def _is_users(name: str, file: str) -> bool:
    file, standard = slashed.of(file), slashed.of(os.path.dirname(os.__file__))
    if "-packages/" in file or file.startswith(f"{standard}/"):
        return False
    path = "/" + name.replace(".", "/")
    is_importable = f"/{file}".endswith((f"{path}.py", f"{path}/__init__.py"))
    return is_importable and not _OURS.fullmatch(name.partition(".")[0])


def is_users(name: object) -> bool:
    """Whether it names the script or a module of the user's."""
    if type(name) is not str:
        return False
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return name == "__main__" or (isinstance(file, str) and _is_users(name, file))


def is_patch(value: Any) -> bool:
    """Whether the user's code has made it. A library's own wrappers and caches are none."""
    kind = type(value)
    if kind is types.FunctionType:
        return is_users(value.__globals__.get("__name__"))
    if kind in (staticmethod, classmethod, types.MethodType):
        return is_patch(value.__func__)
    if kind is property:
        return is_patch(value.fget)
    if kind is partial:
        return is_patch(value.func)
    if issubclass(kind, type):
        kind = value
    home = kind.__dict__.get("__module__")
    return home == "unittest.mock" or is_users(home)


def module_of(value: object) -> str | None:
    """The module that must be there, if pickle sends the value by its name."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__module__
    return None


def is_library(top: str) -> bool:
    file = getattr(sys.modules.get(top), "__file__", None)
    return top != "__main__" and isinstance(file, str) and not _is_users(top, file)


def reached(sources: Collection[str], modules: dict[str, UserModule]) -> list[UserModule]:
    """By the sources' imports. Also those that have registered something with what they import."""
    folders = list(map(Path, import_folders()))
    on_the_path = [module for module in modules.values() if module.root in folders]
    folders += {module.root for module in modules.values()}.difference(folders)

    def imported(more: list[UserModule]) -> tuple[frozenset[str], list[UserModule]]:
        tops, files = scan_imports([*sources, *(f"import {one.name}" for one in more)], folders)
        return tops, [module for module in modules.values() if Path(module.file) in files]

    tops, found = imported([])
    if any(map(_FINDS_MODULES_ITSELF.search, [*sources, *(module.text for module in found)])):
        _, found = imported(on_the_path)
    elif fillers := [module for module in on_the_path if module.registers_with & tops]:
        _, found = imported(fillers)
    # Its import is what submits the calls.
    return [one for one in found if not getattr(one.module.__spec__, "_initializing", False)]


def user_texts() -> list[str]:
    return [*script_texts(), *(module.text for module in loaded().values())]


def script_texts() -> list[str]:
    """The script, the cells of a notebook or what follows `python -c`."""
    text = "".join(linecache.getlines(vars(sys.modules["__main__"]).get("__file__") or ""))
    return [text, *map(code_of, cells()), *sys.orig_argv]


def cells() -> list[str]:
    found = vars(sys.modules["__main__"]).get("_ih")
    return found if isinstance(found, list) else []


@lru_cache(maxsize=4096)
def code_of(cell: str) -> str:
    """The history has what stands below `%%time` as one string."""
    if found := _IN_A_MAGIC.fullmatch(cell.strip()):
        with suppress(SyntaxError, ValueError, LookupError):
            shell = vars(sys.modules["__main__"])["get_ipython"]()
            return str(shell.transform_cell(ast.literal_eval(found[1])[-1]))
    return cell


def refuse_if_edited(module: UserModule) -> None:
    """A node imports the file. Values need no check, since they travel."""
    with suppress(OSError):
        if system.stat(module.file).st_ctime < psutil.Process().create_time() - _SECONDS_OF_DOUBT:
            return
    if not _is_as_loaded(module):
        raise TaskError(
            printable(
                f"{module.file} has changed since it was imported, so a node would run other "
                f"code than this Python does. Run `importlib.reload({module.name})`, or start "
                "Python again."
            )
        )


def _is_as_loaded(module: UserModule) -> bool:
    try:
        with no_warnings():
            whole = compile(Path(module.file).read_bytes(), module.file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return False
    # Another loader, such as pytest's, may have rewritten the code.
    if type(module.module.__loader__).__name__ != "SourceFileLoader":
        return True
    outlines = set(map(_outline, codes_in(whole)))
    codes = _loaded_codes(module.module, module.scope, module.file)
    if not outlines.issuperset(map(_outline, codes)):
        return False
    # IPython's autoreload runs the new code, and may leave the compiled file.
    if sys.dont_write_bytecode or "IPython.extensions.autoreload" in sys.modules:
        return True
    with suppress(OSError, ValueError, EOFError):
        compiled = Path(vars(module.module).get("__cached__") or "").read_bytes()
        if compiled.startswith(MAGIC_NUMBER):
            return _outline(marshal.loads(compiled[16:])) == _outline(whole)
    return True


def _loaded_codes(owner: object, scope: Scope, file: str) -> Iterator[types.CodeType]:
    """A reload leaves functions behind that the file no longer has, so only its names count."""
    for name, binding in scope.names.items():
        value = vars(owner).get(name)
        if binding.members and isinstance(value, type):
            yield from _loaded_codes(value, binding.members, file)
        for function in functions_in(value):
            if slashed.abspath(function.__code__.co_filename) == file:
                yield function.__code__


def functions_in(value: object) -> list[types.FunctionType]:
    """Itself and what it wraps, from the outside in."""
    found: list[types.FunctionType] = []
    for _ in range(10):
        if type(value) is types.FunctionType:
            found.append(value)
        if type(value) is property:
            value = value.fget
        elif type(value) in (staticmethod, classmethod):
            value = value.__func__  # type: ignore[attr-defined]
        elif callable(value):
            value = inspect.getattr_static(value, "__wrapped__", None)
        else:
            break
    return found


def _outline(code: types.CodeType) -> tuple[object, ...]:
    """What it does, wherever its lines are."""
    constants = (
        _outline(value) if isinstance(value, types.CodeType) else (type(value), value)
        for value in code.co_consts
    )
    return code.co_name, code.co_code, code.co_names, code.co_varnames, *constants


@lru_cache(maxsize=4096)
def _scope_in(text: str) -> Scope:
    with suppress(SyntaxError, ValueError, RecursionError), no_warnings():
        return scope_of(ast.parse(text))
    return Scope()
