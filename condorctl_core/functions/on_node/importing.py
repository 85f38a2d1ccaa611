"""Acts on a library once it is imported. A call that never imports it must not need it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, Callable[[Any], object]] = {}
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name not in self.actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            # A loader may serve several modules.
            if module.__name__ == name and name in self.actions:
                self.actions.pop(name)(module)

        spec.loader.exec_module = execute_and_act
        return spec


_finders: dict[str, _Finder] = {}


def when_imported(name: str, purpose: str, action: Callable[[Any], object]) -> None:
    """It takes the place of an earlier action with that purpose."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if purpose not in _finders:
        _finders[purpose] = _Finder()
        sys.meta_path.insert(0, _finders[purpose])
    _finders[purpose].actions[name] = action
