"""Gives a pack's task the stand-ins that the one before it has left alone.

Making and deleting thousands of files would cost more than most packed tasks do.
"""

import os

from condorctl_core.node import files
from condorctl_core.node.manifest import Outlined
from condorctl_core.node.state import Mount, Work


def take_over(
    work: Work, earlier: Work, outlined: list[Outlined], folders: set[str]
) -> dict[str, os.stat_result]:
    """Deletes all else of the earlier tree. Gives the files that stay. `folders` will be needed."""
    needed_folders = files.with_parents(folders)
    wanted = {
        entry.path: earlier.untouched[entry]
        for entry in outlined
        if entry in earlier.untouched and entry.path not in needed_folders
    }
    kept: dict[str, os.stat_result] = {}
    stubs = work.mounts if work.mounts == earlier.mounts else {}
    parents = {path.rpartition("/")[0] for path in (*wanted, *stubs)}
    places = needed_folders | files.with_parents(parents)
    # As the runner has just made it.
    folder_mode = os.lstat(work.private).st_mode

    def tidy(folder: str) -> None:
        with os.scandir(earlier.path(folder)) as listing:
            entries = list(listing)
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if path in wanted and _is_same(entry.stat(follow_symlinks=False), wanted[path]):
                kept[path] = wanted[path]
            elif path in stubs and _is_the_stub(entry, stubs[path]):
                kept[path] = entry.stat(follow_symlinks=False)
            elif path in places and entry.stat(follow_symlinks=False).st_mode == folder_mode:
                tidy(path)
            else:
                files.remove(entry.path)
                if os.path.lexists(entry.path):
                    raise OSError(f"{entry.path} cannot be deleted")

    try:
        if os.lstat(earlier.folder).st_mode == folder_mode:
            tidy("")
            os.rename(earlier.folder, work.folder)
            return kept
    except OSError:
        pass
    files.remove(earlier.folder)
    return {}


def _is_the_stub(entry: os.DirEntry[str], mount: Mount) -> bool:
    """A task can only change those on which nothing is mounted."""
    if mount.kind != "link":
        return True
    return entry.is_symlink() and os.readlink(entry.path) == mount.source


def _is_same(now: os.stat_result, before: os.stat_result) -> bool:
    # As tuples, they have their times in whole seconds.
    return (
        now == before
        and now.st_mtime_ns == before.st_mtime_ns
        and now.st_ctime_ns == before.st_ctime_ns
    )
