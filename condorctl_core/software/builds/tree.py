"""An environment's files while it is built.

They are never laid out on the laptop's disk, where names that differ only by case may collide.
Their contents lie end to end in one temporary file. Those of a package that was seen before are
fetched only if they are read.
"""

import copy
import hashlib
import io
import os
import posixpath
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from condorctl_core.laptop import system

# Stands for the environment's folder in the files that we generate.
PREFIX = "/__condorssh_prefix__"
NO_PACKAGE = ""

_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class File:
    """`identity` determines its contents, and is shared only by hard links.

    `placeholder` is the text in it that stands for the environment's folder.
    """

    identity: str
    size: int
    is_executable: bool = False
    placeholder: str = ""
    is_binary: bool = False
    package: str = NO_PACKAGE


@dataclass(frozen=True, slots=True)
class Symlink:
    target: str
    package: str = NO_PACKAGE


class Tree:
    def __init__(self, folder: Path) -> None:
        self._contents = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._offsets: dict[str, int] = {}
        self._fetchers: dict[str, Callable[[], object]] = {}
        self._package = NO_PACKAGE
        self.entries: dict[str, File | Symlink] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._contents.close()

    def with_only(self, entries: dict[str, File | Symlink]) -> Self:
        """A part of it, which another thread may work on."""
        part = copy.copy(self)
        part.entries = entries
        return part

    @contextmanager
    def package(self, name: str) -> Iterator[None]:
        """The files that are added meanwhile travel together, and apart from others."""
        outer, self._package = self._package, name
        try:
            yield
        finally:
            self._package = outer

    def keep(self, stream: IO[bytes], identity: str) -> int:
        """Store contents that have no path yet. Gives their size."""
        with self._lock:
            offset = self._contents.seek(0, os.SEEK_END)
            while chunk := stream.read(_CHUNK):
                self._contents.write(chunk)
            self._offsets[identity] = offset
            return self._contents.tell() - offset

    def keep_later(self, identities: Iterable[str], fetch: Callable[[], object]) -> None:
        """`fetch` keeps all these contents, and is called when the first is read."""
        self._fetchers.update(dict.fromkeys(identities, fetch))

    def write(self, path: str, data: bytes) -> None:
        self.entries[path] = self._new_file(path, io.BytesIO(data))

    def write_script(self, path: str, data: bytes) -> None:
        """Add an executable text in which PREFIX stands for the environment's folder."""
        file = self._new_file(path, io.BytesIO(data), is_executable=True)
        self.entries[path] = replace(file, placeholder=PREFIX)

    def write_entry_point(self, name: str, reference: str) -> None:
        """Add the command for a `module:function`."""
        module, _, function = (part.strip() for part in reference.split("[")[0].partition(":"))
        script = (
            f"#!{PREFIX}/bin/python\nimport sys\nfrom {module} import {function.split('.')[0]}\n"
            f"if __name__ == '__main__':\n    sys.exit({function}())\n"
        )
        self.write_script(f"bin/{name}", script.encode())

    def copy(self, path: str, source: Path, text_placeholder: str = "") -> None:
        with source.open("rb") as stream:
            file = self._new_file(path, stream, system.is_executable(source))
        is_text = text_placeholder and b"\0" not in self.read(file)
        self.entries[path] = replace(file, placeholder=text_placeholder) if is_text else file

    def open(self, file: File) -> IO[bytes]:
        """A stream at the file's start, which goes on past its end. The next call moves it."""
        self._contents.seek(self._offset_of(file))
        return self._contents

    def chunks(self, file: File) -> Iterator[bytes]:
        offset = self._offset_of(file)
        for start in range(0, file.size, _CHUNK):
            with self._lock:
                self._contents.seek(offset + start)
                chunk = self._contents.read(min(_CHUNK, file.size - start))
            yield chunk

    def read(self, file: File) -> bytes:
        return b"".join(self.chunks(file))

    def files(self, pattern: str) -> dict[str, File]:
        """The regular files whose whole path matches a regular expression, sorted."""
        matches = re.compile(pattern).fullmatch
        found = ((path, self.entries[path]) for path in sorted(filter(matches, self.entries)))
        return {path: entry for path, entry in found if isinstance(entry, File)}

    def drop(self, pattern: str) -> None:
        for path in list(filter(re.compile(pattern).fullmatch, self.entries)):
            del self.entries[path]

    def resolve(self, path: str) -> str:
        """Where a path leads through the tree's links. A loop is left as it is."""
        for _ in range(40):
            head = path
            while head.strip("/") and not isinstance(self.entries.get(head), Symlink):
                head = posixpath.dirname(head)
            link = self.entries.get(head)
            if not isinstance(link, Symlink):
                break
            beside = posixpath.join(posixpath.dirname(head), link.target)
            path = posixpath.normpath(beside + path[len(head) :])
        return path

    def _new_file(self, path: str, stream: IO[bytes], is_executable: bool = False) -> File:
        hasher = hashlib.sha256(os.fsencode(path) + b"\0")
        with self._lock:
            offset = self._contents.seek(0, os.SEEK_END)
            while chunk := stream.read(_CHUNK):
                hasher.update(chunk)
                self._contents.write(chunk)
            self._offsets[hasher.hexdigest()] = offset
            size = self._contents.tell() - offset
        return File(hasher.hexdigest(), size, is_executable, package=self._package)

    def _offset_of(self, file: File) -> int:
        if file.identity not in self._offsets:
            self._fetchers[file.identity]()
        return self._offsets[file.identity]
