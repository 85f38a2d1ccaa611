"""Keeps an environment's secret variables out of what activates it on a node."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from condorctl_core.software.texts.credentials import has_a_login, is_secret_variable

_ASSIGNMENT = re.compile(r"""(?<![^\s;&|(#{])(?P<quote>["']?)(?P<name>[A-Za-z_]\w*)\+?=""")
_WORD = re.compile(
    r"""(?:(?:\$|(?<==))\((?:[^()]|\([^()]*\))*\)|\$\{[^}]*\}|`[^`]*`|'[^']*'|"(?:\\.|[^"\\])*"|\\."""
    r"""|[^\s;&|<>()'"`\\])*""",
    re.DOTALL,
)
_DEFAULT = re.compile(r"\$\{(\w+):?=([^}]*)\}")
# What follows the group is a secret, as in `wandb login 0123...`.
_IN_A_COMMAND = re.compile(
    r"""(\s--(?:password|token|api-key)[ =]+)(?:'[^']*'|"[^"$]*"|[^\s;&|)'"$-][^\s;&|)'"]*)"""
    r"""|(\slogin +["']?)[\w-]{20,}|(\bBearer +)[\w.~+/=-]+|(://[^/\s:@]*:)[^/\s@$'"]+(?=@)"""
)
_EXPANSION = re.compile(r"\$(\w+)|\$\{(\w+)(?::?-)?\}")
_IN_THE_ENVIRONMENT = re.compile(r"\$\{?(CONDA_PREFIX|PIXI_PROJECT_ROOT)\b")


class Cleaned(NamedTuple):
    text: bytes
    secrets: frozenset[str]


def secrets_of(software: Iterable[object]) -> set[str]:
    """The variables that these recipes leave at home."""
    return {name for recipe in software for name in getattr(recipe, "secrets", ())}


def secrets_among(variables: Mapping[str, str]) -> frozenset[str]:
    secrets: set[str] = set()
    for name, value in variables.items():
        if _is_secret(name, value, secrets):
            secrets.add(name)
    return frozenset(secrets)


def public(variables: Mapping[str, str]) -> dict[str, str]:
    secrets = secrets_among(variables)
    return {name: value for name, value in variables.items() if name not in secrets}


def without_secrets(script: bytes) -> Cleaned:
    """A shell script that sets all its other variables. A comment may hold an old secret too."""
    text, secrets = os.fsdecode(script), set[str]()
    kept, done = [], 0
    for found in _ASSIGNMENT.finditer(text):
        if found.start() < done:
            continue
        # The quote of `export "NAME=value"` is a part of the word.
        word = _WORD.match(text, found.start())
        assert word
        value = re.sub("[\"']", "", text[found.end() : word.end()])
        if _is_secret(found["name"], value, secrets):
            secrets.add(found["name"])
            kept += [text[done : found.start()], "_left_at_home="]
            done = word.end()
    text = "".join([*kept, text[done:]])

    def without_default(found: re.Match[str]) -> str:
        if not _is_secret(found[1], found[2], secrets):
            return found[0]
        secrets.add(found[1])
        return f"${{{found[1]}-}}"

    text = _DEFAULT.sub(without_default, text)
    lines = os.fsencode(_IN_A_COMMAND.sub(r"\1\2\3\4left-at-home", text)).split(b"\n")
    # As in `echo ghp_... | tool`.
    return Cleaned(
        b"\n".join(b":" if has_a_login(one) else one for one in lines), frozenset(secrets)
    )


def _is_secret(name: str, value: str, secrets: set[str]) -> bool:
    """A value that is made of a secret would be wrong without it."""
    if not secrets.isdisjoint(re.findall(r"\$\{?(\w+)", value)):
        return True
    is_a_place = _IN_THE_ENVIRONMENT.match(value) or (value[:1] == "/" and os.path.isdir(value))
    return is_secret_variable("" if is_a_place else name, _EXPANSION.sub("", value))
