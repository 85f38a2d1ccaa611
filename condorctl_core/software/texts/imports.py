"""Finds what Python sources import, without running them."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from condorctl_core.quiet import no_warnings

_IMPORT_LINE = re.compile(
    r"(?:^|[;:])[ \t]*(from[ \t]+[\w.]+[ \t]+import[ \t]*(?:\([\w\s,]*\)|[\w \t,*]+)"
    r"|import[ \t]+[\w \t.,]+)",
    re.MULTILINE,
)
_IMPORT_CALL = re.compile(r"""\b(?:import_module|__import__)\(\s*['"]([\w.]+)['"]""")
_RUN_MODULE = re.compile(r"\bpython[.\d]*(?: +-[A-Za-z]+)* +-m +([\w.]+)")
_INLINE_CODE = re.compile(
    r"""\bpython[.\d]*(?: +-[A-Za-z]+)* +-c +\\?\s*(["'])(.*?)\1""", re.DOTALL
)


def python_code_in(shell_text: str) -> list[str]:
    """What it runs with `python -m` and `python -c`."""
    imports = [f"import {module}" for module in _RUN_MODULE.findall(shell_text)]
    return [*imports, *(code for _, code in _INLINE_CODE.findall(shell_text))]


def notebook_code(source: str) -> str:
    cells = json.loads(source).get("cells", [])
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def scan_imports(
    sources: Iterable[str], folders: Sequence[Path]
) -> tuple[frozenset[str], frozenset[Path]]:
    """The top-level modules that are imported, and the files of the local ones.

    A module is local if one of `folders` has it, and its own imports are followed. It may be
    installed as well, as a project is with `-e`.
    """
    modules: set[str] = set()
    files: set[Path] = set()
    seen = set()
    texts = [(source, folders) for source in sources]
    for text, beside in texts:
        for name in _imported(text):
            top = name.lstrip(".").partition(".")[0]
            places = _relative_places(name, beside) if name.startswith(".") else folders
            if (name, tuple(places)) in seen:
                continue
            seen.add((name, tuple(places)))
            local = _local_files(name.lstrip("."), places)
            if not name.startswith("."):
                modules.add(top)
            texts += [
                (_read(file), [file.parent]) for file in local - files if file.suffix == ".py"
            ]
            files |= local
    return frozenset(modules), frozenset(files)


def package_files(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name[0] != "." and name != "__pycache__"]
        files = (Path(parent, name) for name in names if name[0] != ".")
        yield from filter(Path.is_file, files)


def _relative_places(name: str, beside: Sequence[Path]) -> list[Path]:
    levels_up = [".."] * (len(name) - len(name.lstrip(".")) - 1)
    return [Path(os.path.normpath(folder.joinpath(*levels_up))) for folder in beside]


def _local_files(name: str, folders: Sequence[Path]) -> set[Path]:
    top, _, rest = name.partition(".")
    for folder in folders:
        if _has(folder, top) and (folder / top / "__init__.py").is_file():
            return set(package_files(folder / top))
        if _has(folder, f"{top}.py"):
            return {folder / f"{top}.py"}
    # A folder with no __init__.py may be full of data, so only the modules named in it count.
    inside = [folder / top for folder in folders if rest and _has(folder, top)]
    return _local_files(rest, inside) if inside else set()


def _has(folder: Path, name: str) -> bool:
    """Like Python's own search, this minds the case on a filesystem that does not."""
    return os.path.exists(folder / name) and name in os.listdir(folder)


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError:
        # Sending the file reports this, with the job's name.
        return ""


@lru_cache(maxsize=1024)
def _imported(source: str) -> frozenset[str]:
    """Dotted names, relative ones with their dots. `from a import b` gives a.b."""
    source = source.removeprefix("\ufeff")
    whole = _parsed(source)
    trees = [whole] if whole else map(_parsed, _IMPORT_LINE.findall(source))
    names = {name for name in _IMPORT_CALL.findall(source) if name.strip(".")}
    for node in (node for tree in trees if tree for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            names.update(start + alias.name for alias in node.names)
    return frozenset(names)


def _parsed(source: str) -> ast.Module | None:
    try:
        with no_warnings():
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
