"""Makes a node's process like the script that has submitted the calls."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import messages, seeds, settings
from .pickling import Paths, load


class Script:
    """Make it once, before any fork. Then each child makes one `call`.

    `state` and `function` are the pieces of their parcels. `classes` came with those.
    """

    def __init__(self, state: list[str], function: list[str], folder: Path, paths: Paths) -> None:
        self._folder = folder
        self._paths = paths
        self._globals = vars(sys.modules["__main__"])
        self.classes: dict[bytes, type] = {}
        [self._state] = self._load(state)
        [self._function] = self._load(function)
        changed = self._state["settings"]
        settings.apply(list(changed), lambda name: self._load(changed[name])[0])
        messages.apply_logging(self._state["logging"])
        self._seeds = self._state["seeds"]
        self._initialize()
        # Loading a call's arguments may set them again.
        self._prepared_globals = dict(self._globals)
        named = [*self._globals.items(), ("the function", self._function)]
        self._generators = seeds.SharedGenerators(named, ["__main__"])

    def call(self, identity: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """`identity` is the same in each run of the script, and another one for each call."""
        self._globals.update(self._prepared_globals)
        seeds.seed(self._seeds, identity)
        messages.apply_warnings(self._state["warnings"])
        value = self._function(*arguments, **keywords)
        for name in self._generators.used():
            raise RuntimeError(
                f"Each call gets a copy of the random generator in `{name}`, so all would draw "
                "the same numbers. Pass a seed to each call, and make the generator from that."
            )
        return value

    def _initialize(self) -> None:
        if self._state["initializer"]:
            initializer, arguments = self._state["initializer"]
            initializer(*self._load(arguments))

    def _load(self, pieces: list[str]) -> list[Any]:
        *values, classes = load(pieces, self._folder, self._paths, {b"main": self._globals})
        self.classes.update(classes)
        return values
