"""The texts in a job's params, and which of them its script uses."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from typing import Any

from condorctl_core.project.texts.mentions import LONGEST_NAME, ParamText, Use, without_remarks
from snakemake_executor_plugin_condorssh import internals

_MOST_TEXTS = 10_000
# Where a script has them, and where a `run:` body does.
_OF_A_SCRIPT, _OF_A_BODY = r"\bsnakemake[.@_]params\b", r"(?<![\w.])params\b"
# As Python, R, Julia, Rust and bash take one: .a, ["a"], $a, [[1]], and [a] after `_params`.
_TAKING = (
    r"""(?:\.get\(\s*["']|\s*\[\[?\s*(?:["']|(?=\d))|(?<=_params)\[|[.$])"""
    r"""(?!(?:items|keys|values|get)\()(\w+)["']?\]{0,2}"""
)
_WHOLE_OBJECT = re.compile(r"[(,=]\s*snakemake\s*[,)\n]")
_STRING = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_ATTRIBUTE = re.compile(r"[\w\])][.$](\w+)")
_KEY_IN_A_FORMAT = re.compile(r"\{[\w.]*params\.(\w+)((?:\[\w+\])*)")
_ALIAS = r"(\w+)\s*(?:=|<-)\s*{taken}\s*$"
_AS_AN_ARGUMENT = r"[(,]\s*(?:\w+=|\*+)?{value}\s*[,)]"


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
    """It `hands_on` the params if it does anything else with them than take one by its name.

    Those that it has `taken` and `passed` to a function may be looked into anywhere.
    """

    taken: frozenset[str]
    passed: frozenset[str]
    keys: frozenset[str]
    hands_on: bool


@lru_cache(maxsize=256)
def _read(source: str) -> _Reading:
    code = without_remarks(source)
    params = _OF_A_SCRIPT if "snakemake" in code else _OF_A_BODY
    taken = re.findall(params + _TAKING, code)
    passed = set(re.findall(_AS_AN_ARGUMENT.format(value=params + _TAKING), code))
    for alias, name in re.findall(_ALIAS.format(taken=params + _TAKING), code, re.MULTILINE):
        if re.search(_AS_AN_ARGUMENT.format(value=alias), code):
            passed.add(name)
    hands_on = len(re.findall(params, code)) > len(taken) or bool(_WHOLE_OBJECT.search(code))
    return _Reading(frozenset(taken), frozenset(passed), _keys_in(code), hands_on)


def _keys_in(code: str) -> frozenset[str]:
    keys = {"".join(found) for found in _STRING.findall(code)}
    keys.update(_ATTRIBUTE.findall(_STRING.sub("''", code)))
    for _, subscripts in _KEY_IN_A_FORMAT.findall(code):
        keys.update(re.findall(r"\w+", subscripts))
    return frozenset(keys)


def config_texts(source: str, config: object) -> Iterator[str]:
    """The texts in the workflow's config whose keys a script or a body names."""
    keys = _read(source).keys if "config" in source else frozenset()
    waiting = [config] if keys else []
    for value in waiting:
        if isinstance(value, dict):
            waiting += (value[key] for key in sorted(keys & value.keys()))
        elif isinstance(value, str) and len(value) < LONGEST_NAME and "\0" not in value:
            yield value


def all_texts(config: object) -> Iterator[str]:
    """A script may compute the keys that it looks up."""
    waiting = [config]
    for value in waiting:
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, str | os.PathLike):
            yield os.fspath(value)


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
                is_unused = is_passed_over and one.param not in reading.passed
                use = min(use, Use.NONE if is_unused else Use.LIKELY)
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
