"""What the access point says about paths; requests.sh describes a listing."""

import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from condorctl_core.laptop import system
from condorctl_core.model.facts import Facts
from condorctl_core.remote.access_point import AccessPoint, in_chunks


@dataclass
class PathListing:
    facts: dict[str, Facts] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    is_cut: bool = False

    @classmethod
    def parse(cls, reply: bytes) -> "PathListing":
        listing = cls()
        for kind, size, mtime, path in records(reply, " ", 4):
            if kind in ("listed", "skipped"):
                getattr(listing, kind).add(path)
            elif kind == "cut":
                listing.is_cut = True
            elif kind != "link":
                version = None if stat.S_ISDIR(int(kind, 16)) else f"{size} {mtime}"
                listing.facts[path] = Facts(int(size), float(mtime), int(kind, 16), version)
            elif target := listing.facts.get(path):
                # A link that is an output must not look older than the job's other inputs.
                listing.facts[path] = replace(target, mtime=max(target.mtime, float(mtime)))
        return listing


def records(reply: bytes, separator: str, fields: int) -> Iterator[list[str]]:
    for record in system.decoded(reply).split("\0")[:-1]:
        yield record.split(separator, fields - 1)


def describe(access_point: AccessPoint, paths: Collection[str]) -> dict[str, Facts]:
    """For those of the paths that exist, with folders measured."""
    facts = PathListing.parse(_ask(access_point, "pool_stat", paths)).facts
    folders = [path for path, found in facts.items() if found.is_folder]
    for size, newest, path in records(_ask(access_point, "pool_measure", folders), "\t", 3):
        facts[path] = replace(facts[path], size=int(size), version=f"{size} {newest}")
    return {path: found for path, found in facts.items() if found.version}


def look_at(access_point: AccessPoint, path: str) -> Facts | None:
    """Unlike `describe`, this does not go through a folder."""
    return PathListing.parse(_ask(access_point, "pool_stat", [path])).facts.get(path)


def _ask(access_point: AccessPoint, request: str, paths: Collection[str]) -> bytes:
    return b"".join(map(access_point.call, in_chunks(request, paths)))
