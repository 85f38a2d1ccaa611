"""What the Snakefile sets in `os.environ` and `sys.path`, which a local job would inherit."""

import inspect
import os
import sys
from typing import Any

import psutil

from condorctl_core.project.layout import Project, is_below
from snakemake_executor_plugin_condorssh import internals

_at_start: dict[str, str] = {}
_assigned: set[str] = set()
_path_at_start: list[str] = []


class _WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
    """A comparison would miss a variable that is given the value which it has already."""

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, value)
        _note(name)

    def setdefault(self, name: str, value: str) -> str:
        _note(name)
        return str(super().setdefault(name, value))

    def update(self, *given: Any, **named: str) -> None:
        values = dict(*given, **named)
        super().update(values)
        # Putting back a saved copy must not send all of the laptop's variables.
        if "HOME" not in values:
            _note(*values)


def watch() -> None:
    """Call this before the Snakefile is read."""
    if not isinstance(os.environ, _WatchedEnvironment):
        _at_start.update(os.environ)
        _path_at_start.extend(sys.path)
        os.environ.__class__ = _WatchedEnvironment


def take_all_since_the_process_began() -> None:
    """For when the Snakefile has been read unwatched."""
    if not _at_start:
        _at_start.update(psutil.Process().environ())


def set_by_snakefile() -> dict[str, tuple[str | None, str]]:
    """The earlier and the present value of each. What it imports and calls counts too."""
    return {
        name: (_at_start.get(name), value)
        for name, value in (os.environ.copy() if _at_start else {}).items()
        if name in _assigned or value != _at_start.get(name)
    }


def loaded_by_others() -> dict[str, str]:
    """Those that its own lines have not assigned, but a function such as `load_dotenv`."""
    return {name: value for name, (_, value) in set_by_snakefile().items() if name not in _assigned}


def import_folders(project: Project) -> list[str]:
    """Each Snakefile's own folder, what it has added, and the project's other places on the path.

    Installed packages are software, and travel as such.
    """
    added = set(sys.path).difference(_path_at_start or sys.path)
    own = (one for one in sys.path if one in added or project.contains(os.path.abspath(one)))
    return [
        folder
        for folder in dict.fromkeys(map(os.path.abspath, own))
        if os.path.isdir(folder)
        and not any(is_below(folder, prefix) for prefix in (sys.prefix, sys.base_prefix))
    ]


def _note(*names: str) -> None:
    own = inspect.currentframe()
    caller = own and own.f_back and own.f_back.f_back
    if caller and internals.values.is_snakefile_namespace(caller.f_globals):
        _assigned.update(names)
