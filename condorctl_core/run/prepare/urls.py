"""Inputs that HTCondor fetches. It saves each under its URL's last part, all in one folder."""

import posixpath
import re
from urllib.parse import urlsplit

from condorctl_core.errors import TaskError
from condorctl_core.model.snapshot import Snapshot
from condorctl_core.model.task import PoolFile

# What the runner and HTCondor have in that folder.
_RESERVED = re.compile(
    r"(manifest|bundle|checkpoint)\.tar|tar\.log|runner\.sh|image\.sif|checkpoint\.part"
    r"|manifest|out|made|bundled|checkpoints|enter|ended|attended|visit|last-task|left-out|tmp|var"
    r"|(tree|private|sw|pool-|url-|watch-)\d+|watch-(task|stdout|stderr)"
)


class Downloads:
    """The URLs of one job, as HTCondor gets them."""

    def __init__(self) -> None:
        self.urls: list[str] = []
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()

    def add(self, url: str) -> str:
        """Gives the name that its file has on the node."""
        if url not in self._names:
            is_taken = saved_as(url) in self._taken or _RESERVED.fullmatch(saved_as(url))
            name = f"url-{len(self.urls)}" if is_taken else saved_as(url)
            self.urls.append(_renamed(url, name) if is_taken else url)
            self._names[url] = name
            self._taken.add(name)
        return self._names[url]


def _renamed(url: str, name: str) -> str:
    """A fragment does not reach a web server, and HTCondor takes it for a part of the path."""
    if "?" in url or not url.startswith(("http://", "https://")):
        raise TaskError(
            f"HTCondor would save {url} as {saved_as(url)!r}, and the job has another file of that "
            "name. Fetch it in the command, as with `curl -o NAME URL`."
        )
    return f"{url}#/{name}"


def saved_as(url: str) -> str:
    return posixpath.basename(urlsplit(url).path)


def urls_by_name(snapshot: Snapshot) -> dict[str, str]:
    places = (entry.location for entry in snapshot.entries.values() if isinstance(entry, PoolFile))
    return {saved_as(place): place for place in places if not place.startswith("/")}
