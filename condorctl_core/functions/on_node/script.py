"""Makes a node's process like the script that has submitted the calls."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import messages, seeds, settings
from .modules import Modules
from .pickling import Paths, load


class _Shared(UserDict):  # type: ignore[type-arg]
    def __init__(self, find: Callable[[bytes], Any], script: dict[str, Any]) -> None:
        super().__init__({b"main": script})
        self._find = find

    def __missing__(self, reference: bytes) -> Any:
        return self._find(reference)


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
        self._modules = Modules(self._state["modules"], lambda pieces: self._load(pieces)[0])
        self._modules.apply()
        [self._function] = self._load(function)
        changed = self._state["settings"]
        settings.apply(list(changed), lambda name: self._load(changed[name])[0])
        # A class is among its parent's subclasses only while it lives.
        logging, self._subclasses = self._load(self._state["logging"])
        messages.apply_logging(logging)
        messages.apply_warnings(self._state["warnings"])
        self._seeds = self._state["seeds"]
        self._initialize()
        # Loading a call's arguments may set them again.
        self._prepared_globals = dict(self._globals)
        self._generators = self._shared_generators()

    def call(self, identity: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """`identity` is the same in each run of the script, and another one for each call."""
        self._globals.update(self._prepared_globals)
        seeds.seed(self._seeds, identity)
        value = self._function(*arguments, **keywords)
        for name in self._generators.used():
            raise RuntimeError(
                f"Each call gets a copy of the random generator in `{name}`, so all would draw "
                "the same numbers. Pass a seed to each call, and make the generator from that."
            )
        return value

    def _initialize(self) -> None:
        parts = list(map(self._load, self._state["initializer"]))
        self._modules.share_with(self._globals)
        if parts:
            [initializer], arguments = parts
            seeds.seed(self._seeds, "initializer")
            before = seeds.Seeds().read()
            initializer(*arguments)
            after = seeds.Seeds().read()
            self._seeds.update(after.items() - before.items())

    def _shared_generators(self) -> seeds.SharedGenerators:
        named, homes = list(self._globals.items()), self._state["modules"]["modules"]
        for home in filter(sys.modules.get, homes):
            named += [(f"{home}.{name}", value) for name, value in vars(sys.modules[home]).items()]
        named = [(name, value) for name, value in named if not name.endswith("__")]
        named = [pair for pair in named if pair[0].split(".")[-1] not in self._state["reseeded"]]
        if not self._state["reseeded"]:
            named.append(("the function", self._function))
        return seeds.SharedGenerators(named, ["__main__", *homes])

    def _load(self, pieces: list[str]) -> list[Any]:
        shared = _Shared(lambda reference: self._modules.find(reference), self._globals)
        *values, classes = load(pieces, self._folder, self._paths, shared)
        self.classes.update(classes)
        return values
