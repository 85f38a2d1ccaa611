"""A conda package by its URL, and what packages need of each other."""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote, urlsplit

_Node = TypeVar("_Node", bound=Hashable)


@dataclass(frozen=True)
class Package:
    """`checksum` is an MD5 or a SHA-256 in hex, or empty. `depends` are specs."""

    url: str
    checksum: str
    depends: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        return posixpath.basename(unquote(urlsplit(self.url).path))

    @property
    def name(self) -> str:
        return self.file_name.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file_name.rsplit("-", 2)[1]

    @property
    def build(self) -> str:
        return re.sub(r"\.(conda|tar\.bz2)$", "", self.file_name.rsplit("-", 2)[2])

    @property
    def version_numbers(self) -> tuple[int, ...]:
        return version_numbers(self.version)

    @property
    def channel(self) -> str:
        return self.url.rsplit("/", 2)[0]

    @property
    def subdir(self) -> str:
        return self.url.rsplit("/", 2)[1]

    @property
    def needs(self) -> list[str]:
        return [re.split(r"[\s=<>!~\[]", spec, maxsplit=1)[0] for spec in self.depends]


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def reachable(starts: Iterable[_Node], needs: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """Each comes after what it needs, as far as circles allow."""
    seen, ordered = set(), []

    def visit(node: _Node) -> None:
        if node not in seen:
            seen.add(node)
            for needed in needs(node):
                visit(needed)
            ordered.append(node)

    for start in starts:
        visit(start)
    return ordered


def in_order(packages: Mapping[str, Package], names: Iterable[str] | None = None) -> list[Package]:
    """The named ones, or all, with what they need, in the order of installation."""
    starts = sorted(packages.keys() if names is None else packages.keys() & names)
    needed = reachable(starts, lambda name: filter(packages.__contains__, packages[name].needs))
    return [packages[name] for name in needed]
