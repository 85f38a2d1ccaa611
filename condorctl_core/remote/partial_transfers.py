"""Finds what interrupted transfers have left, on the access point and on the laptop."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.laptop import system
from condorctl_core.remote.access_point import AccessPoint

# Where nothing tells whether a transfer is still under way, this long a rest says that it is not.
REST_SECONDS = 5 * 60

_RECORD = re.compile(r"(ended|unknown) (\d+)\t(\d+)\t(.*)", re.DOTALL)
_UPLOAD = re.compile(r"incoming/([0-9a-f]{64})")
_TEMPORARY = re.compile(r"(incoming/(batch|trash|probe|placing)|.*/\.part)\.[\w.-]+", re.DOTALL)
_DOWNLOAD = re.compile(r"([0-9a-f]{16})\.\d+\.\d+(?:\.\w+)?|tmp\w{8}")


@dataclass(frozen=True)
class PartialTransfer:
    """On the access point. `digest` is that of a large upload, which can resume."""

    path: str
    size: int
    digest: str | None
    has_ended: bool
    has_rested: bool

    def may_be_in_use(self, is_a_run_alive: bool) -> bool:
        """A run may upload a file that no job needs, to give it a path on the pool."""
        return not (self.has_ended or self.has_rested) and (is_a_run_alive or not self.digest)


def on_access_point(access_point: AccessPoint) -> Iterator[PartialTransfer]:
    staging = access_point.config.staging
    reply = access_point.ask("list_partial_transfers", staging.folder if staging else "")
    now, *records = system.decoded(reply).split("\0")
    for record in filter(None, map(_RECORD.fullmatch, records)):
        session, kilobytes, changed, path = record.groups()
        upload = _UPLOAD.fullmatch(path)
        if upload or _TEMPORARY.fullmatch(path):
            yield PartialTransfer(
                path=path,
                size=1024 * int(kilobytes),
                digest=upload[1] if upload else None,
                has_ended=session == "ended",
                has_rested=int(now) - int(changed) > REST_SECONDS,
            )


def downloads(scratch: Path) -> Iterator[tuple[str | None, Path]]:
    """What lies in the folder of deliveries, each with the id of its job if it has one.

    Anything that no delivery or pull has made is left out.
    """
    for path in scratch.glob("*"):
        if name := _DOWNLOAD.fullmatch(path.name):
            yield name[1], path
