"""Watches files through their folders, on a node that allows an account only a few watches.

Before Linux 5.11 those are 8,192, which all of a user's jobs on the node share. A folder's watch
also reports the real files in it, so it does not ask for each write, and it cannot follow a link.
"""

import os
import stat
from collections.abc import Iterator
from functools import cached_property

from condorctl_core.node import files, kernel, stand_ins
from condorctl_core.node.kernel import Inotify
from condorctl_core.node.reads import Reads, Watched

# So many jobs of one user may run on a node.
_MOST_JOBS = 64
_GONE = kernel.DELETE | kernel.MOVED_TO
_OF_A_FOLDER = kernel.OPEN | kernel.CLOSE_NOWRITE | kernel.ADD_TO_WATCH
_OF_ENTRIES = _OF_A_FOLDER | _GONE | kernel.ACCESS | kernel.CLOSE_WRITE | kernel.MOVED_FROM


def are_watches_scarce(wanted: int) -> bool:
    try:
        with open("/proc/sys/fs/inotify/max_user_watches") as limit:
            return wanted * _MOST_JOBS > int(limit.read())
    except OSError:
        return False


class FrugalReads(Reads):
    """Files get negative numbers, which no watch has."""

    def __init__(self, inotify: Inotify, top: str) -> None:
        super().__init__(inotify, top)
        self._folders: dict[str, int] = {}
        self._entries: dict[tuple[int, bytes], int] = {}
        self._before: dict[str, os.stat_result] = {}

    def watch(self, path: str, status: os.stat_result, is_guarded: bool) -> None:
        if stat.S_ISDIR(status.st_mode):
            number = self._inotify.watch(f"{self._top}/{path}", _OF_A_FOLDER)
        else:
            folder, _, name = path.rpartition("/")
            if folder not in self._folders:
                self._folders[folder] = self._inotify.watch(f"{self._top}/{folder}", _OF_ENTRIES)
            self._before[path] = status
            number = self._entries[self._folders[folder], os.fsencode(name)] = -len(self._before)
        self._watched[number] = Watched(path, status, is_guarded)

    def _events(self) -> Iterator[tuple[int, int, bool]]:
        """As a watch of the file itself would give them."""
        for number, event, name in self._inotify.read():
            if not name:
                yield number, event, False
            elif watched := self._watched.get(own := self._entries.get((number, name), 0)):
                if event & _GONE:
                    del self._entries[number, name]
                    yield own, kernel.DELETE_SELF, False
                elif event & kernel.MOVED_FROM:
                    yield own, kernel.MOVE_SELF, False
                elif event & kernel.CLOSE_WRITE and self._is_written(watched.path):
                    yield own, kernel.MODIFY, False
                else:
                    yield own, event, False

    def _is_written(self, path: str) -> bool:
        before, now = self._before[path], files.status_of(f"{self._top}/{path}")
        return not now or (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)

    def _lives_elsewhere(self, watched: Watched, now: os.stat_result | None) -> bool:
        """A link that has come and gone leaves only the time of that change."""
        if watched.events & kernel.DELETE_SELF:
            return any(
                map(stand_ins.starts_as_one, self._paths_by_inode.get(watched.before.st_ino, ()))
            )
        if watched.is_folder or watched.events & kernel.MODIFY:
            return super()._lives_elsewhere(watched, now)
        is_changed = not now or now.st_ctime_ns != self._before[watched.path].st_ctime_ns
        return (is_changed and watched.is_guarded) or super()._lives_elsewhere(watched, now)

    @cached_property
    def _paths_by_inode(self) -> dict[int, list[str]]:
        """Once the task has ended."""
        found: dict[int, list[str]] = {}
        for folder, _, names in os.walk(self._top):
            for path in (f"{folder}/{name}" for name in names):
                if status := files.status_of(path):
                    found.setdefault(status.st_ino, []).append(path)
        return found

    def _stop_noting_writes(self, number: int, watched: Watched) -> None:
        pass

    def _forget(self, number: int) -> None:
        """A folder's watch stays for its other entries."""
