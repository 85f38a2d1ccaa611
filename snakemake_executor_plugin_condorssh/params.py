"""The texts in a job's params, and which of them its script uses."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from typing import Any

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.mentions import LONGEST_NAME, Use, without_remarks

_MOST_TEXTS = 10_000
# As Python, R, Julia, Rust and bash take one: params.a, params["a"], params$a, params[[1]].
_TAKEN = re.compile(
    r"""params(?:\.get\(\s*["']|\s*\[\[?\s*["']?|[.$])(?!(?:items|keys|values|get)\()(\w+)"""
)
_PARAMS = re.compile(r"(?<![a-zA-Z])params\b")
_WHOLE_OBJECT = re.compile(r"[(,=]\s*snakemake\s*[,)\n]")
_AS_A_KEY = re.compile(r"""["'.$\[](\w+)""")


@dataclass(frozen=True)
class ParamText:
    """`param` is its name, if it has one. `keys` lead to the text through dictionaries."""

    text: str
    position: int
    param: str | None
    keys: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        """Equal for the counterparts in a rule's other jobs, and for all items of a list."""
        return "/".join([self.param or str(self.position), *self.keys])


def texts_in(params: Any) -> list[ParamText]:
    names = internals.values.names_by_position(params)
    found = (
        ParamText(text, position, names.get(position), keys)
        for position, value in enumerate(params)
        for keys, text in _strings(value, ())
    )
    some = islice(found, _MOST_TEXTS)
    return [one for one in some if len(one.text) < LONGEST_NAME and "\0" not in one.text]


def _strings(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str | PurePath):
        yield keys, str(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item, keys)


@dataclass(frozen=True)
class _Reading:
    """It `hands_on` the params if it does anything else with them than take one by its name."""

    taken: frozenset[str]
    keys: frozenset[str]
    hands_on: bool


@lru_cache(maxsize=256)
def _read(source: str) -> _Reading:
    code = without_remarks(source)
    taken = _TAKEN.findall(code)
    hands_on = len(_PARAMS.findall(code)) > len(taken) or bool(_WHOLE_OBJECT.search(code))
    return _Reading(frozenset(taken), frozenset(_AS_A_KEY.findall(code)), hands_on)


def uses_by(source: str, texts: list[ParamText], wildcards: Collection[str]) -> list[Use]:
    """How surely this script uses each text. A key may also be the value of a wildcard."""
    reading = _read(source)
    keys = reading.keys | set(wildcards)
    chosen_in = {
        (one.position, one.keys[:depth])
        for one in texts
        for depth, key in enumerate(one.keys)
        if key in keys
    }

    def use_of(one: ParamText) -> Use:
        use = _use_of_param(one, reading)
        for depth, key in enumerate(one.keys):
            if key not in keys:
                # A script that names none of a dictionary's keys may go through them all.
                is_passed_over = (one.position, one.keys[:depth]) in chosen_in
                use = min(use, Use.NONE if is_passed_over else Use.LIKELY)
        return use

    return list(map(use_of, texts))


def _use_of_param(one: ParamText, reading: _Reading) -> Use:
    if one.param in reading.taken or (reading.hands_on and one.param in reading.keys):
        return Use.SURE
    if str(one.position) in reading.taken and not one.position:
        return Use.SURE
    # R and Julia count from 1.
    by_number = {str(one.position), str(one.position + 1)} & reading.taken
    return Use.LIKELY if by_number or reading.hands_on else Use.NONE
