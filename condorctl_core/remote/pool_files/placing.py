"""Gives files of the store a user's path on the access point."""

import secrets
from collections.abc import Iterable, Iterator, Mapping

from condorctl_core.errors import RemoteError
from condorctl_core.model.contents import Content
from condorctl_core.model.facts import Facts
from condorctl_core.model.results import MadeFolder
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import PoolFile
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.pool_files.describing import describe

# What each path gets, by the rest of the path below it.
Placement = Mapping[str, list[tuple[str, Content]]]


def digests_of(*placements: Placement) -> set[str]:
    lists = (below for placement in placements for below in placement.values())
    contents = (content for below in lists for _, content in below)
    return {content.digest for content in contents if isinstance(content, StoredFile)}


def place(access_point: AccessPoint, placements: Iterable[Placement]) -> dict[str, Facts]:
    """No path has its name before it is complete. Gives what is there afterwards."""
    placements = [placement for placement in placements if placement]
    if not placements:
        return {}
    # One line for each request: a shell parses a long chain of && recursively.
    lines = (f"{request} || return" for placement in placements for request in _requests(placement))
    try:
        access_point.call(in_workdir("\n".join(lines)))
    except RemoteError as error:
        is_crowded = "File too large" in error.stderr
        hint = "\nOn AFS this means that a folder has too many names." if is_crowded else ""
        raise RemoteError(
            f"An output cannot be put in its place on {access_point.config.address}: "
            f"{error.stderr[-500:]}{hint}\n"
            "Correct that and run this again. No finished job is lost.",
            error.stderr,
        ) from None
    return describe(access_point, [path for placement in placements for path in placement])


def _requests(placement: Placement) -> Iterator[str]:
    yield "place_at_this_time"
    for path, contents in placement.items():
        yield words("place_begin", path, secrets.token_hex(8))
        for rest, content in contents:
            if isinstance(content, StoredFile):
                mode, mtime = f"{content.mode:o}", f"{content.mtime:.6f}"
                yield words("place_file", content.digest, mode, mtime, rest)
            elif isinstance(content, MadeFolder):
                yield words("place_folder", f"{content.mode | 0o700:o}", rest)
            else:
                target = content.location if isinstance(content, PoolFile) else content.target
                yield words("place_link", target, rest)
        yield "place_end"
