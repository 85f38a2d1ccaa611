"""Copies between the laptop and a user's path on the access point, for rules that run here."""

import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.laptop.unpacking import unpack_plain
from condorctl_core.model.contents import Contents
from condorctl_core.model.facts import Facts
from condorctl_core.model.task import LaptopFile, Task
from condorctl_core.project.delivery import SCRATCH, folder_beside
from condorctl_core.remote.access_point import AccessPoint, words
from condorctl_core.remote.pool_files import placing
from condorctl_core.remote.pool_files.describing import describe
from condorctl_core.remote.store import LARGE_FILE_BYTES, Store
from condorctl_core.text import printable


def fetch(access_point: AccessPoint, path: str, facts: Facts, destination: Path) -> None:
    """`destination` must not exist. It appears once it is complete."""
    with folder_beside(destination, cache_folder() / "runs" / SCRATCH) as folder:
        new = folder / "new"
        if facts.size >= LARGE_FILE_BYTES and not facts.is_folder:
            new.touch(facts.mode & 0o777 | 0o600)
            access_point.patiently(partial(_fetch_rest, access_point, path, new))
            if (now := describe(access_point, [path]).get(path)) != facts or not now:
                raise TaskError(f"{printable(path)} changed while it was fetched. Try again.")
        else:
            access_point.receive_archive(
                words("pool_pack", path), partial(unpack_plain, folder=new)
            )
            new = new if facts.is_folder else next(new.iterdir())
        new.rename(destination)


def put(access_point: AccessPoint, source: Path, path: str) -> dict[str, Facts]:
    """Through the store, which verifies and resumes. Gives what is there afterwards."""
    with closing(DigestCache()) as digests:
        snapshot = take_snapshot(Task("put", (), inputs={"new": LaptopFile(source)}), digests, {})
    placement = {path: list(Contents(snapshot.entries).below("new"))}
    store = Store(access_point)
    missing = store.missing(placing.digests_of(placement))
    files = {file.digest: file for file in snapshot.stored_files() if file.digest in missing}
    if store.upload(files.values()):
        raise TaskError(f"{printable(str(source))} changed while it was sent. Try again.")
    placed = placing.place(access_point, [placement])
    store.drop(missing)
    return placed


def _fetch_rest(access_point: AccessPoint, path: str, file: Path) -> None:
    with file.open("ab") as stream:
        request = words("tail", "-c", f"+{stream.tell() + 1}", "--", path)
        access_point.attempt(request, lambda reply: shutil.copyfileobj(reply, stream, 1 << 20))
