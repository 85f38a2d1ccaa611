"""Asks the kernel which files are read, and which folders are listed.

Each file has a watch of its own. That follows it to other names, and keeps out the events of real
inputs and outputs beside it, which would overflow the queue.
"""

import os
import stat
from collections.abc import Iterator, Mapping

from condorctl_core.node import kernel
from condorctl_core.node.kernel import Inotify

# A file that is moved may be an output, and is then read by the runner.
_READ = kernel.ACCESS | kernel.CLOSE_NOWRITE | kernel.MOVE_SELF
_TOUCHED = kernel.MODIFY | kernel.ATTRIB
_FILE_EVENTS = _READ | _TOUCHED | kernel.OPEN | kernel.CLOSE_WRITE | kernel.DELETE_SELF
# A folder's watch also reports its entries. A folder with so many of those is taken for listed.
_MOST_ENTRY_EVENTS = 4000


class Watched:
    __slots__ = "before", "entry_events", "events", "is_folder", "is_guarded", "path", "walk"

    def __init__(self, path: str, status: os.stat_result, is_guarded: bool) -> None:
        self.path = path
        self.before = status
        self.is_folder = stat.S_ISDIR(status.st_mode)
        self.is_guarded = is_guarded
        self.events = 0
        self.entry_events = 0
        # The last of HTCondor's walks that has come by.
        self.walk = 0


class Reads:
    """`found` has the paths that were read, and `written` some others. They start at `top`."""

    def __init__(self, inotify: Inotify, top: str) -> None:
        self.found: set[str] = set()
        self.written: set[str] = set()
        self.has_overflowed = False
        self.descriptor = inotify.descriptor
        self._inotify = inotify
        self._top = top
        self._watched: dict[int, Watched] = {}
        self._unclear: set[int] = set()
        self._sandbox_number = inotify.watch(".", kernel.OPEN | kernel.CLOSE_NOWRITE)
        self._top_number = inotify.watch(top, kernel.OPEN)
        self._sandbox_readers = 0
        self._walks = 0
        for _ in inotify.read():
            pass  # They are about an earlier task.

    def watch(self, path: str, status: os.stat_result, is_guarded: bool) -> None:
        """Reading one that `is_guarded` fails the task, so it is never merely taken for read."""
        watched = Watched(path, status, is_guarded)
        # Without its closing in between, the kernel would merge two openings of a folder.
        events = kernel.OPEN | kernel.CLOSE_NOWRITE if watched.is_folder else _FILE_EVENTS
        self._watched[self._inotify.watch(f"{self._top}/{path}", events)] = watched

    def update(self) -> list[str]:
        """Gives the paths that were read since the last call."""
        new = []
        for number, event, is_about_entry in self._events():
            self.has_overflowed |= bool(event & kernel.OVERFLOW)
            if watched := self._watched.get(number):
                if self._shows_read(number, watched, event, is_about_entry):
                    new.append(self._note(number))
            elif not is_about_entry:
                self._count_walks(number, event)
        return new

    def _events(self) -> Iterator[tuple[int, int, bool]]:
        """The watch, the event, and whether that is about an entry of a watched folder."""
        return ((number, event, bool(name)) for number, event, name in self._inotify.read())

    def _forget(self, number: int) -> None:
        self._inotify.forget(number)

    def _count_walks(self, number: int, event: int) -> None:
        """To measure the disk in use, HTCondor opens each folder once, from the sandbox down."""
        if number == self._sandbox_number and event & kernel.OPEN:
            self._sandbox_readers += 1
        elif number == self._sandbox_number:
            self._sandbox_readers = max(0, self._sandbox_readers - 1)
        elif number == self._top_number and self._sandbox_readers:
            self._walks += 1

    def _shows_read(self, number: int, watched: Watched, event: int, is_about_entry: bool) -> bool:
        if is_about_entry:
            watched.entry_events += 1
            return watched.entry_events > _MOST_ENTRY_EVENTS and not watched.is_guarded
        if watched.is_folder:
            if event & kernel.OPEN and watched.walk < self._walks:
                watched.walk = self._walks
                return False
            return bool(event & kernel.OPEN)
        if event & kernel.MODIFY and not watched.events & kernel.MODIFY:
            self.written.add(watched.path)
            self._stop_noting_writes(number, watched)
        watched.events |= event
        if event & kernel.OPEN and not watched.events & kernel.MODIFY:
            self._unclear.add(number)
        elif event & (kernel.MODIFY | kernel.CLOSE_WRITE):
            self._unclear.discard(number)
        if event & kernel.CLOSE_WRITE and not watched.events & _TOUCHED:
            return self._may_have_been_mapped(watched)
        if event & kernel.CLOSE_NOWRITE and watched.is_guarded and number in self._unclear:
            # If it was only probed, it stays unclear, and so counts unless it is overwritten.
            return self._may_have_been_mapped(watched)
        return bool(event & _READ)

    def _may_have_been_mapped(self, watched: Watched) -> bool:
        from condorctl_core.node import mapping

        return mapping.may_have_been_mapped(f"{self._top}/{watched.path}", watched.before)

    def _stop_noting_writes(self, number: int, watched: Watched) -> None:
        """There would be an event for each."""
        try:
            other = self._inotify.watch(f"{self._top}/{watched.path}", _FILE_EVENTS ^ kernel.MODIFY)
        except OSError:
            return
        if other != number and other not in self._watched:
            self._inotify.forget(other)

    def _note(self, number: int) -> str:
        path = self._watched.pop(number).path
        self._forget(number)
        self._unclear.discard(number)
        self.found.add(path)
        return path

    def drop(self, path: str) -> None:
        """Whatever happens to it from now on is no read."""
        for number in [number for number, one in self._watched.items() if one.path == path]:
            del self._watched[number]
            self._forget(number)
            self._unclear.discard(number)

    @property
    def has_open_files(self) -> bool:
        """Whether some were opened, and neither read nor written so far."""
        return bool(self._unclear)

    def note_mapped(self, mapped: set[str]) -> list[str]:
        """Gives those of the open files that are among these absolute paths."""
        paths = {number: f"{self._top}/{self._watched[number].path}" for number in self._unclear}
        return [self._note(number) for number, path in paths.items() if path in mapped]

    def finish(self, statuses: Mapping[str, os.stat_result | None]) -> None:
        """A file that is still open, or has another name by now, counts as read.

        `statuses` tell what lies at each path now.
        """
        self.update()
        for number, watched in self._watched.items():
            if number in self._unclear or self._lives_elsewhere(watched, statuses[watched.path]):
                self.found.add(watched.path)

    def _lives_elsewhere(self, watched: Watched, now: os.stat_result | None) -> bool:
        if watched.is_folder or watched.events & kernel.DELETE_SELF:
            return False
        return not now or now.st_ino != watched.before.st_ino or now.st_nlink > 1
