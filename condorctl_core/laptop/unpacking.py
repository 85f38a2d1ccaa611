"""Unpacks plain files and folders. tarfile's own safe way needs Python 3.11.4."""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from condorctl_core.errors import TaskError
from condorctl_core.text import printable


def unpack_plain(archive: tarfile.TarFile, folder: Path) -> None:
    """No link is ever made, so nothing can be written outside a new `folder`."""
    for member in archive:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise TaskError(
                f"The access point sent {printable(member.name)}, which lies outside what was "
                "asked for. Check that `tar` is GNU tar there."
            )
        path = folder / name
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif member.isfile() and (content := archive.extractfile(member)):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(member.mode & 0o755 | 0o600)
        else:
            raise TaskError(
                f"{printable(str(name))} on the access point is neither a file nor a folder, so "
                "it cannot be fetched. Move it out of its folder."
            )
    # Only now, since each new entry changes its folder's time.
    for member in archive.getmembers():
        os.utime(folder / member.name, (member.mtime, member.mtime))
