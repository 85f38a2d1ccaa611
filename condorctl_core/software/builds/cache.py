"""Finished builds on the laptop, one folder each, and the downloads that they are made from."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import folders
from condorctl_core.model.prerequisites import Kind, Prerequisite
from condorctl_core.model.task import Bundle
from condorctl_core.node.files import walk
from condorctl_core.software.builds import building, cache_users
from condorctl_core.software.builds.target import Target
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.text import printable

# Raise it when the same recipe would now give another bundle.
_FORMAT = 4
_RECEIPT = "bundle.json"

_log = logging.getLogger(__name__)


def fingerprint_of(*parts: object) -> str:
    """A digest of plain values, whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def downloads_folder(kind: str) -> Path:
    folder = folders.cache_folder() / "downloads" / kind
    cache_users.use([folder])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def bytes_arriving() -> int:
    """Of the downloads that are under way, ours and uv's."""
    top = folders.cache_folder() / "downloads"
    temporary = (*top.glob("conda/tmp*"), *top.glob("uv/.tmp*"))
    return sum(status.st_size for path in temporary for _, status in walk(str(path)))


def cached_build(
    title: str,
    fingerprint: str,
    target: Target,
    build: Callable[[Path], Bundle],
    is_quiet: bool = False,
) -> Bundle:
    """Like `cached`, but it tells the user of the build, and of what has failed."""
    title = without_logins(title)

    def build_aloud(folder: Path) -> Bundle:
        if not is_quiet:
            _log.info("Building %s for %s nodes.", printable(title), target.subdir)
            building.current().title = title
        return build(folder)

    try:
        return cached(target.subdir, (fingerprint, target), build_aloud)
    except SoftwareError as error:
        message = f"Cannot build {title} for {target.subdir} nodes. {error}"
        raise SoftwareError(printable(without_logins(message))) from None
    except OSError as error:
        message = f"Cannot build {title}: {error}. Correct that and run again."
        raise SoftwareError(printable(without_logins(message))) from None


def cached(kind: str, facts: object, build: Callable[[Path], Bundle]) -> Bundle:
    """`build` gets an empty folder, which counts only once its receipt is written.

    The bundle's files lie there, or are those of other builds. `facts` are as for a fingerprint.
    """
    folder = _folder_of(kind, facts)
    cache_users.use([folder])
    with FileLock(folders.cache_folder() / "downloads" / "locks" / folder.name):
        return _finished(folder) or _build_in(folder, build)


def find(kind: str, facts: object) -> Bundle | None:
    """What `cached` has built, if anything."""
    folder = _folder_of(kind, facts)
    cache_users.use([folder])
    return _finished(folder)


def _folder_of(kind: str, facts: object) -> Path:
    return folders.cache_folder() / "software" / f"{kind}-{fingerprint_of(_FORMAT, facts)[:32]}"


def _finished(folder: Path) -> Bundle | None:
    with suppress(FileNotFoundError, ValueError):
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        listed, top = receipt.pop("files"), folder.parent
        receipt["prerequisites"] = tuple(
            Prerequisite(Kind(each.pop("kind")), **each) for each in receipt["prerequisites"]
        )
        if others := {path.partition("/")[0] for path, _ in listed.values()} - {folder.name}:
            cache_users.use(top / name for name in others)
        if all((top / path).stat().st_size == size for path, size in listed.values()):
            return Bundle({name: top / path for name, (path, _) in listed.items()}, **receipt)
    return None


def _build_in(folder: Path, build: Callable[[Path], Bundle]) -> Bundle:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        bundle = build(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    listed = {
        name: (path.relative_to(folder.parent).as_posix(), path.stat().st_size)
        for name, path in bundle.files.items()
    }
    (folder / _RECEIPT).write_text(json.dumps(asdict(bundle) | {"files": listed}), "ascii")
    return bundle
