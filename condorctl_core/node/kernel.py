"""The calls of Linux that Python does not have."""

import ctypes
import os
import struct
from collections.abc import Iterator

ACCESS, MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x1, 0x2, 0x4, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, DELETE = 0x40, 0x80, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW = 0x400, 0x800, 0x4000
ADD_TO_WATCH = 0x20000000
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
BIND, RECURSIVE = 0x1000, 0x4000
UNBINDABLE, PRIVATE, SLAVE, SHARED = 0x20000, 0x40000, 0x80000, 0x100000

_DONT_FOLLOW = 0x2000000
_SET_CHILD_SUBREAPER = 36
_DETACH = 2
_AUTOFS = 0x187
_EVENT = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Whatever a command leaves running then stays among our descendants."""
    _libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def unshare(kinds: int) -> None:
    _checked(_libc.unshare(kinds))


def join(mount_namespace: int) -> None:
    _checked(_libc.setns(mount_namespace, NEW_MOUNTS))


def mount(source: str, target: str, flags: int) -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _checked(_libc.mount(*paths, None, ctypes.c_ulong(flags), None))


def change_root(mount_point: str) -> None:
    """The old root lands on top of the new one, and is taken off."""
    os.chdir(mount_point)
    _checked(_libc.pivot_root(b".", b"."))
    _checked(_libc.umount2(b".", _DETACH))


def is_an_automounters(folder: str) -> bool:
    status = (ctypes.c_long * 32)()
    _checked(_libc.statfs(os.fsencode(folder), status))
    return bool(status[0] == _AUTOFS)


class Inotify:
    """A user has few of these, and closing one is slow. So all tasks of a job share one."""

    def __init__(self) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self.opened: set[str] = set()
        self._collected: dict[int, str] = {}

    def collect_opened(self, path: str) -> None:
        """From now on, `read` puts a file, or a folder's, into `opened`, and gives no event."""
        self._collected[self.watch(path, OPEN)] = path

    def watch(self, path: str, events: int) -> int:
        """Gives the watch's number. It stays with the file, whatever names that gets."""
        name = os.fsencode(path)
        return _checked(_libc.inotify_add_watch(self.descriptor, name, events | _DONT_FOLLOW))

    def forget(self, number: int) -> None:
        _libc.inotify_rm_watch(self.descriptor, number)

    def read(self) -> Iterator[tuple[int, int, bytes]]:
        """The watch, the event, and the entry of a watched folder that it is about, if any."""
        while True:
            try:
                data = os.read(self.descriptor, 1 << 16)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                number, event, _, name_size = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + name_size
                name = data[offset - name_size : offset].rstrip(b"\0")
                if number not in self._collected:
                    yield number, event, name
                elif name:
                    self.opened.add(f"{self._collected[number]}/{os.fsdecode(name)}")
                elif event == OPEN:  # A folder's would have a further bit.
                    self.opened.add(self._collected[number])


def _checked(outcome: int) -> int:
    if outcome < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return outcome
