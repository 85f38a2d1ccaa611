"""Inputs that HTCondor fetches. It saves each under its URL's last part, all in one folder."""

import posixpath
from urllib.parse import urlsplit

from condorctl_core.files.snapshot import Snapshot
from condorctl_core.task import PoolFile


def saved_as(url: str) -> str:
    return posixpath.basename(urlsplit(url).path)


def urls_by_name(snapshot: Snapshot) -> dict[str, str]:
    places = (entry.location for entry in snapshot.entries.values() if isinstance(entry, PoolFile))
    return {saved_as(place): place for place in places if not place.startswith("/")}
