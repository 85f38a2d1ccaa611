"""Finished builds on the laptop, one folder each, and the downloads that they are made from."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import folders
from condorctl_core.model.task import Bundle
from condorctl_core.software import building
from condorctl_core.software.logins import without_logins
from condorctl_core.software.target import Target
from condorctl_core.text import printable

# Raise it when the same recipe would now give another bundle.
_FORMAT = 2
_RECEIPT = "bundle.json"

_log = logging.getLogger(__name__)


def fingerprint_of(*parts: object) -> str:
    """A digest of plain values, whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def downloads_folder(kind: str) -> Path:
    folder = folders.cache_folder() / "downloads" / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_build(
    title: str,
    fingerprint: str,
    target: Target,
    build: Callable[[Path], Bundle],
    is_quiet: bool = False,
) -> Bundle:
    """`build` fills an empty folder. Only its receipt, written last, makes that folder count."""
    title = without_logins(title)
    name = f"{target.subdir}-{fingerprint_of(_FORMAT, fingerprint, target)[:32]}"
    try:
        folder = folders.cache_folder() / "software" / name
        with FileLock(downloads_folder("locks") / name):
            if not (bundle := _finished(folder)):
                if not is_quiet:
                    _log.info("Building %s for %s nodes.", printable(title), target.subdir)
                    building.current().title = title
                bundle = _build_in(folder, build)
            os.utime(folder)
            return bundle
    except SoftwareError as error:
        message = f"Cannot build {title} for {target.subdir} nodes. {error}"
        raise SoftwareError(printable(without_logins(message))) from None
    except OSError as error:
        message = f"Cannot build {title}: {error}. Correct that and run again."
        raise SoftwareError(printable(without_logins(message))) from None


def _finished(folder: Path) -> Bundle | None:
    try:
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        sizes = receipt.pop("files")
        if all((folder / name).stat().st_size == size for name, size in sizes.items()):
            return Bundle({name: folder / name for name in sizes}, **receipt)
    except (FileNotFoundError, ValueError):
        pass
    return None


def _build_in(folder: Path, build: Callable[[Path], Bundle]) -> Bundle:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        bundle = build(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    sizes = {name: path.stat().st_size for name, path in bundle.files.items()}
    (folder / _RECEIPT).write_text(json.dumps(asdict(bundle) | {"files": sizes}))
    return bundle
