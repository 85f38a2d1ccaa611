"""What /proc tells about processes. Any of them may end while it is looked at."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from condorctl_core.node import files


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    group: int


def describe(pid: int) -> Process | None:
    start, _, rest = text_of(pid, "stat").rpartition(") ")
    if not rest:
        return None
    state, parent, group = rest.split(" ", 3)[:3]
    return Process(pid, start.partition("(")[2], state, int(parent), int(group))


def descendants(pid: int) -> list[int]:
    found = _children(pid)
    for child in found:
        found += _children(child)
    return found


def _children(pid: int) -> list[int]:
    if not _lists_children():
        everyone = (describe(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process.pid for process in everyone if process and process.parent == pid]
    lists = (text_of(pid, f"task/{thread}/children") for thread in _names_in(pid, "task"))
    return [int(child) for text in lists for child in text.split()]


@cache
def _lists_children() -> bool:
    """Not every kernel does. Looking at all processes of a large node is slow."""
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children") or not os.path.isdir("/proc/1")


def text_of(pid: int, name: str) -> str:
    try:
        return os.fsdecode(files.read(f"/proc/{pid}/{name}"))
    except OSError:
        return ""


def field(text: str, name: str) -> str:
    """Of a file with lines such as "VmRSS:  12 kB"."""
    return (f"\n{text}".partition(f"\n{name}:")[2].split(None, 1) or ["0"])[0]


def target_of(pid: int, link: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/{link}")
    except OSError:
        return ""


def files_open_for_writing(pid: int) -> Iterator[str]:
    for descriptor in _names_in(pid, "fd"):
        status = files.status_of(f"/proc/{pid}/fd/{descriptor}")
        if status and status.st_mode & 0o200:
            yield target_of(pid, f"fd/{descriptor}")


def mapped_files(pid: int) -> Iterator[str]:
    for line in text_of(pid, "maps").splitlines():
        if "/" in line:
            yield line[line.index("/") :]


def _names_in(pid: int, folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(f"/proc/{pid}/{folder}")
    return []
