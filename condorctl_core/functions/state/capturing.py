"""Makes one parcel of the script's state, and makes it anew only when that has changed."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions.on_node import messages, settings
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.on_node.seeds import Seeds
from condorctl_core.functions.state import stamps
from condorctl_core.functions.state.module_packing import PackedModules
from condorctl_core.functions.state.packing import Packer, Parcel
from condorctl_core.functions.state.user_modules import is_library, user_texts
from condorctl_core.functions.state.variables import for_calls
from condorctl_core.laptop import slashed
from condorctl_core.text import printable

_MOST_KEPT = 16
_SEEDS_RANDOM = re.compile(r"(?<![.\w])(random\.seed|seed|set_seed)\(|seed_everything\(")


@dataclass
class State(Parcel):
    """If it has any `stamps`, it is `steady` without them, and `counted` with those in use."""

    stamps: frozenset[str] = frozenset()
    steady: Parcel | None = None
    counted: Parcel | None = None


@dataclass
class _Captured:
    """`function` is that of the latest call, which it is known to be current for."""

    function: Parcel
    facts: dict[str, Any]
    modules: PackedModules
    parcel: State


class ScriptState:
    """For one executor. `given` are the variables of its `env=`."""

    def __init__(
        self,
        packer: Packer,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        given: Mapping[str, str],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._packer = packer
        self._initializer = initializer
        self._initargs = tuple(initargs)
        self._given = given
        self._seeds = Seeds(lambda: any(map(_SEEDS_RANDOM.search, user_texts())))
        self._is_in_users_code = cache(lambda words: any(words in text for text in user_texts()))
        self._environment: tuple[object, dict[str, Any]] = None, {}
        self._known: dict[tuple[frozenset[str], ...], _Captured] = {}

    def capture(self, function: Parcel, arguments: Parcel, may_have_changed: bool) -> State:
        """Gives the same object for as long as nothing changes.

        Unless it `may_have_changed`, no code of the user's has run since `function` was packed.
        """
        sources = frozenset(function.sources | arguments.sources)
        key = sources, function.names, arguments.names
        known = self._known.get(key)
        if known and known.function is function and not may_have_changed:
            return known.parcel
        if len(self._known) > _MOST_KEPT:
            self._known.clear()
        try:
            captured = self._known[key] = self._read(function, arguments, known)
        except TaskError:
            raise
        except Exception as error:
            raise TaskError(
                printable(f"The script's settings or its `initializer` cannot be sent: {error}. ")
                + "Let the initializer open files, locks and connections itself."
            ) from error
        return captured.parcel

    def _read(self, function: Parcel, arguments: Parcel, known: _Captured | None) -> _Captured:
        facts: dict[str, Any] = {
            "settings": settings.read(),
            "logging": messages.read_logging(is_library),
            "warnings": messages.read_warnings(self._is_in_users_code),
            "seeds": self._seeds.read(),
            "variables": self._variables(),
            "initializer": [],
        }
        if self._initializer:
            initializer = self._packer.pack([self._initializer], Paths())
            facts["initializer"] = [initializer, self._packed_initargs]
        if known and known.facts == facts and known.modules.is_current():
            known.function = function
            return known
        parts = function, arguments, *facts["initializer"]
        sources = set[str]().union(*(part.sources for part in parts))
        modules = PackedModules(self._packer, sources, self._given)
        parcel = self._parcel(facts, modules, set[str]().union(*(part.names for part in parts)))
        if known and known.parcel == parcel:
            parcel = known.parcel
        return _Captured(function, facts, modules, parcel)

    def _variables(self) -> dict[str, Any]:
        # Comparing the bytes takes a hundredth of the time.
        now = vars(os.environ)["_data"]
        if now != self._environment[0]:
            self._environment = dict(now), for_calls(self._given)
        return self._environment[1]

    @cached_property
    def _packed_initargs(self) -> Parcel:
        """Once, as the workers of a process pool start once."""
        return self._packer.pack(self._initargs, Paths())

    def _parcel(self, facts: dict[str, Any], modules: PackedModules, names: set[str]) -> State:
        # They are loaded only if the call imports their library, so their imports do not count.
        changed = {
            library: self._packer.pack([changes], Paths())
            for library, changes in facts["settings"].items()
        }
        later = self._packer.pack([facts["logging"], modules.description["subclasses"]], Paths())
        state = {
            **facts,
            "settings": {library: parcel.pieces for library, parcel in changed.items()},
            "logging": later.pieces,
            "initializer": [parcel.pieces for parcel in facts["initializer"]],
            "reseeded": modules.reseeded,
            "modules": {**modules.description, "subclasses": None},
        }
        whole = State(**vars(self._packer.pack([state], Paths())))
        whole.stamps = stamps.stamp_names(modules.modules)
        if whole.stamps:
            names = names.union(*(one.names for one in (modules.parcel, later, *changed.values())))
            used = stamps.used_names(names, modules.modules)
            whole.steady = self._without(whole.stamps, state, frozenset())
            if used is not None:
                whole.counted = self._without(whole.stamps, state, used)
        values = facts["variables"]["unless set"].values()
        # A folder that a variable names may be a large cache.
        whole.texts = {value for value in values if os.path.isfile(slashed.from_node(value))}
        for part in modules.parcel, later, *facts["initializer"]:
            whole.sources |= part.sources
            whole.texts |= part.texts
            whole.files |= part.files
        for part in changed.values():
            whole.files |= part.files
        return whole

    def _without(
        self, names: frozenset[str], state: dict[str, Any], used: frozenset[str]
    ) -> Parcel:
        modules = dict(state["modules"])
        for kind in "plain", "pickled":
            modules[kind] = {
                place: value
                for place, value in modules[kind].items()
                if place[1] in used or names.isdisjoint(place[1:])
            }
        return self._packer.pack([{**state, "modules": modules}], Paths())
