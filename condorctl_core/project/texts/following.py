"""Follows a job's scripts and imports, to send its modules and to learn what software it uses."""

import operator
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import NamedTuple

from condorctl_core.laptop import slashed
from condorctl_core.project.texts.mentions import Use
from condorctl_core.project.texts.search import Search
from condorctl_core.software.laptop import may_run_scripts, starts_python
from condorctl_core.software.texts.commands import (
    Uses,
    as_calls,
    in_script,
    in_shell,
    in_source,
    is_basic,
)
from condorctl_core.software.texts.imports import notebook_code, python_code_in, scan_imports

_STARTS_PYTHON = re.compile(r"""(?<![\w./-])python(3[.\d]*)?[ \t]+(-|<|["'$]|\S*(\.py\b|/))""")
_PYTHON = re.compile(r"\bpython")
_PYTHON_SHEBANG = re.compile(r"#!.*\bpython")


class ShellNeed(NamedTuple):
    uses: Uses
    starts_python: bool


def python_modules(search: Search, sources: list[str], folders: Iterable[str]) -> frozenset[str]:
    """Send the local modules that the sources import, and give the names of the others."""
    folders = [*folders, *search.project_folders("PYTHONPATH")]
    modules, files = scan_imports(sources, [Path(folder) for folder in folders])
    search.imported(sorted(map(slashed.of, files)), sources)
    for needed in map(Path, search.needed_python):
        # Any folder above it may be the one that the job has put on its path.
        above = [
            folder for folder in needed.parents if search.tree.project.contains(slashed.of(folder))
        ]
        source = needed.read_text("utf-8", "replace")
        more, files = scan_imports([source], above or [needed.parent])
        modules |= more
        search.imported_by_a_guess(sorted(map(slashed.of, files)), source)
    if modules & {"matplotlib", "pylab", "seaborn"}:
        # Read from the working folder. Without it, plots would differ and nothing would fail.
        search.named("matplotlibrc", Use.SURE)
    return modules


def in_scripts(search: Search) -> Uses:
    """What the scripts use that are sent so far."""
    found = (in_script(path, text) for path, text in search.found.scripts.items())
    return reduce(operator.or_, found, Uses())


def _in_notebooks(search: Search) -> Uses:
    """Of those that its command names, which it may run with papermill or nbconvert."""
    uses = Uses()
    for path, use in list(search.found.mentioned.items()):
        if use and path.endswith(".ipynb") and not search.tree.is_old_output(path):
            code = _code_of(path)
            folders = [Path(path).parent, Path(search.tree.project.cwd)]
            modules, files = scan_imports([code], folders)
            search.imported_by_a_guess(sorted(map(slashed.of, files)), code)
            uses |= Uses(modules=modules) | in_source(code)
    return uses


def _code_of(notebook: str) -> str:
    with suppress(OSError):
        return _code_in_version(notebook, os.stat(notebook).st_mtime_ns)
    return ""


@lru_cache(maxsize=64)
def _code_in_version(notebook: str, _changed: int) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return notebook_code(Path(notebook).read_text("utf-8"))
    return ""


def need_of_shell(search: Search, text: str, is_code: bool = False) -> ShellNeed:
    """What a shell text needs, itself or through the scripts sent for it.

    One that `is_code` holds the strings of a function, which may start any of them.
    """
    scripts, uses = {}, in_shell(text)
    if is_code or may_run_scripts(uses):
        scripts, uses = search.found.scripts, uses | in_scripts(search) | _in_notebooks(search)
    sources = {
        path: source
        for path, source in scripts.items()
        if path.endswith(".py") or _PYTHON_SHEBANG.match(source)
    }
    texts = [text, *(source for path, source in scripts.items() if path not in sources)]
    starting = [text for text in texts if _STARTS_PYTHON.search(text)]
    is_sure = bool(starting) or any(map(_PYTHON_SHEBANG.match, sources.values()))
    # Such as pytest, `uv run` or an interpreter by its path.
    if not is_sure and all(is_basic(call[0]) for call in uses.calls):
        return ShellNeed(uses, starts_python=False)
    texts = starting or texts
    code = [snippet for text in texts for snippet in python_code_in(text)]
    folders = dict.fromkeys([*map(os.path.dirname, sources), search.tree.project.cwd])
    with_here_documents = [text for text in texts if starting or _PYTHON.search(text)]
    modules = python_modules(search, [*sources.values(), *code, *with_here_documents], folders)
    return ShellNeed(uses | Uses(modules=modules), is_sure)


def with_python(uses: Uses) -> Uses:
    """For a job that starts the Python on PATH, though maybe not by a plain call."""
    return uses if starts_python(uses) else uses | as_calls(["python"])
