"""Makes a node's process like the script that has submitted the calls."""

from __future__ import annotations

import functools
import os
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


def _set_variables(variables: dict[str, Any]) -> None:
    """The job already has those that its code names, and those of the pool's config."""
    for name, value in variables["unless set"].items():
        os.environ.setdefault(name, value)
    os.environ.update(variables["always"])
    for name, (before, after) in variables["entries"].items():
        os.environ[name] = ":".join(filter(None, [*before, os.environ.get(name), *after]))


def run(
    seeding: list[Callable[[], object]], call: Callable[[], Any], generators: list[seeds.Generator]
) -> Any:
    for step in seeding:
        step()
    value = call()
    for generator in generators:
        if generator.has_been_used():
            raise RuntimeError(
                f"Each call gets a copy of the random generator in `{generator.name}`, so all "
                "would draw the same numbers. Pass a seed to each call, and make the generator "
                "from that."
            )
    return value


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
        _set_variables(self._state["variables"])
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
        self._generators = self._generators_in(self._shared_values())

    def call(self, identity: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """`identity` is the same in each run of the script, and another one for each call."""
        generators = self._generators
        # A function among the arguments brings its own globals.
        if names := self._globals.keys() - self._prepared_globals.keys():
            self._modules.share_with(self._globals)
            more = self._generators_in([(name, self._globals[name]) for name in sorted(names)])
            generators = [*generators, *more]
        self._globals.update(self._prepared_globals)
        return self._ready(identity, arguments, keywords, generators)()

    def prepare(
        self, identity: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Callable[[], Any]:
        """Gives the `call`, for a later fork. Loading its arguments must have run no code."""
        return self._ready(identity, arguments, keywords, self._generators)

    def _ready(
        self,
        identity: str,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        generators: list[seeds.Generator],
    ) -> Callable[[], Any]:
        call = functools.partial(self._function, *arguments, **keywords)
        return functools.partial(run, seeds.seeding(self._seeds, identity), call, generators)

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

    def _shared_values(self) -> list[tuple[str, Any]]:
        named = list(self._globals.items())
        for home in filter(sys.modules.get, self._state["modules"]["modules"]):
            named += [(f"{home}.{name}", value) for name, value in vars(sys.modules[home]).items()]
        if not self._state["reseeded"]:
            named.append(("the function", self._function))
        return named

    def _generators_in(self, named: list[tuple[str, Any]]) -> list[seeds.Generator]:
        """But for those that the calls seed themselves."""
        watched = [
            (name, value)
            for name, value in named
            if not (name.endswith("__") or name.split(".")[-1] in self._state["reseeded"])
        ]
        return seeds.generators_in(watched, ["__main__", *self._state["modules"]["modules"]])

    def _load(self, pieces: list[str]) -> list[Any]:
        shared = _Shared(lambda reference: self._modules.find(reference), self._globals)
        *values, classes = load(pieces, self._folder, self._paths, shared)
        self.classes.update(classes)
        return values
