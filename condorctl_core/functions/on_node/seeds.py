"""Gives each call random numbers of its own, which follow from the script's seeds if it has any."""

from __future__ import annotations

import functools
import gc
import hashlib
import os
import pickle
import random
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .importing import when_imported

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# PyTorch seeds itself with 64 random bits.
_LARGEST_TYPED_SEED = 2**40

# The Mersenne Twister, which renews its table after as many draws as that has words.
_WORDS, _MIDDLE, _TOP_BIT, _ALL_BITS = 624, 397, 0x80000000, 0xFFFFFFFF
# Undoing 4,000 renewals takes a second.
_FEW_RENEWALS, _MANY_RENEWALS = 100, 10_000

_DEEPEST, _MOST_PARTS = 8, 1000


class Seeds:
    """Those of this process's global generators. Drawing from a generator leaves its seed."""

    def __init__(self, is_likely: Callable[[], bool] = bool) -> None:
        """`is_likely` says whether it pays to search long for the seed of `random`."""
        self._is_likely = is_likely
        self._known: dict[str, str | None] = {}

    def read(self) -> dict[str, str]:
        table = random.getstate()[1][:_WORDS]
        if "random" not in self._known or table[0] == _TOP_BIT:
            is_patient = table[0] != _TOP_BIT and self._is_likely()
            renewals = _MANY_RENEWALS if is_patient else _FEW_RENEWALS
            self._known["random"] = _seed_of(table, renewals)
        if sys.modules.get("numpy.random"):
            self._read_numpy(sys.modules["numpy.random"].mtrand._rand._bit_generator)
        if sys.modules.get("torch"):
            seed = sys.modules["torch"].initial_seed()
            self._known["torch"] = str(seed) if seed < _LARGEST_TYPED_SEED else None
        return {name: seed for name, seed in sorted(self._known.items()) if seed}

    def _read_numpy(self, generator: Any) -> None:
        # `seed` drops the sequence that NumPy has made from the system's randomness.
        if generator._seed_seq is None:
            state = generator.state["state"]
            if "numpy.random" not in self._known or state["pos"] == _WORDS:
                self._known["numpy.random"] = hashlib.sha256(state["key"].tobytes()).hexdigest()


@functools.lru_cache(maxsize=8)
def _seed_of(table: tuple[int, ...], renewals: int) -> str | None:
    """`random` forgets whether it was seeded. But its steps can be undone, and a seed that is
    shorter than the table then shows as a pattern that repeats."""
    words = list(table)
    for _ in range(renewals):
        key = _key_in(words)
        if key[0] in key[1:20] and key[1] in key[2:21]:
            return str(key)
        if words[0] == _TOP_BIT:
            break
        _undo_renewal(words)
    return None


def _key_in(words: list[int]) -> list[int]:
    """Undoes a stretch of `init_by_array`, as in CPython's _randommodule.c."""

    def mixed(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor & _ALL_BITS

    blank, before, key = 19650218, 0, []
    for at in range(1, 26):
        blank = mixed(blank, 1812433253) + at & _ALL_BITS
        word = (words[at] + at & _ALL_BITS) ^ mixed(words[at - 1], 1566083941)
        key.append(word - (blank ^ mixed(before, 1664525)) & _ALL_BITS)
        before = word
    return key[3:]


def _undo_renewal(words: list[int]) -> None:
    def untwisted(at: int) -> int:
        word = words[at] ^ words[(at + _MIDDLE) % _WORDS]
        return (word ^ 0x9908B0DF) << 1 | 1 if word & _TOP_BIT else word << 1

    for at in reversed(range(_WORDS)):
        words[at] = untwisted(at) & _TOP_BIT | untwisted(at - 1) & _ALL_BITS >> 1


def seed(seeds: dict[str, str], identity: str) -> None:
    for step in seeding(seeds, identity):
        step()


def seeding(seeds: dict[str, str], identity: str) -> list[Callable[[], object]]:
    """A generator that the script has not seeded gets the system's randomness."""

    def step(name: str, module: Any) -> Callable[[], object]:
        if name in seeds:
            # What comes before the mark differs in each run.
            steady = identity.rpartition("_")[2]
            data = hashlib.sha256(f"{name} {seeds[name]} {steady}".encode()).digest()
        else:
            data = os.urandom(32)
        words = list(memoryview(data).cast("I"))
        value = words if name == "numpy.random" else words[0] << 31 ^ words[1]
        return functools.partial(getattr(module, _SEEDERS[name]), value)

    def seed_later(name: str) -> None:
        when_imported(name, "seed", lambda module: step(name, module)())

    steps = []
    for name in _SEEDERS:
        if sys.modules.get(name):
            steps.append(step(name, sys.modules[name]))
        elif name in seeds:
            steps.append(functools.partial(seed_later, name))
    return steps


def global_generators() -> dict[str, Any]:
    """By their modules. `from random import choice` is a method of one."""
    found: dict[str, Any] = {"random": random._inst}
    if sys.modules.get("numpy.random"):
        found["numpy.random"] = sys.modules["numpy.random"].mtrand._rand
    if sys.modules.get("torch"):
        found["torch"] = getattr(sys.modules["torch"], "default_generator", None)
    return found


class Generator(NamedTuple):
    """One that the script has made, and that would give each call the same numbers."""

    name: str
    value: Any
    state: bytes

    def has_been_used(self) -> bool:
        return _state(self.value) != self.state


def generators_in(named: list[tuple[str, Any]], homes: Sequence[str]) -> list[Generator]:
    """Of classes, only those of the modules in `homes` are looked into."""
    kinds, found = _kinds_of_generators(), []
    # Holding each object keeps its id from being used again.
    seen = {id(generator): generator for generator in global_generators().values()}
    for _ in range(_DEEPEST):
        below = []
        for name, value in named:
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if not issubclass(type(value), kinds):
                below += [(name, part) for part in _parts(value, homes)[:_MOST_PARTS]]
            elif not isinstance(value, random.SystemRandom):
                found.append(Generator(name, value, _state(value)))
        named = below
    return found


def _kinds_of_generators() -> tuple[type, ...]:
    kinds: list[type] = [random.Random]
    if sys.modules.get("numpy.random"):
        names = "Generator", "RandomState", "BitGenerator", "SeedSequence"
        kinds += [getattr(sys.modules["numpy.random"], name) for name in names]
    if sys.modules.get("torch"):
        kinds.append(sys.modules["torch"].Generator)
    return tuple(kinds)


def _parts(value: Any, homes: Sequence[str]) -> list[Any]:
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return []
    if kind is types.FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if issubclass(kind, type):
        return list(vars(value).values()) if value.__module__ in homes else []
    return gc.get_referents(value)


def _state(generator: Any) -> bytes:
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if type(generator).__module__.startswith("torch"):
        return bytes(generator.get_state().tolist())
    return pickle.dumps(generator)
