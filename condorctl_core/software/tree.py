"""An environment's files while it is built.

They are never laid out on the laptop's disk, where names that differ only by case may collide.
Their contents lie end to end in one temporary file.
"""

import io
import os
import posixpath
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

# Stands for the environment's folder in the files that we generate.
PREFIX = "/__condorssh_prefix__"


@dataclass(frozen=True)
class File:
    """`placeholder` is the text in it that stands for the environment's folder."""

    offset: int
    size: int
    is_executable: bool = False
    placeholder: str = ""
    is_binary: bool = False


@dataclass(frozen=True)
class Symlink:
    target: str


class Tree:
    def __init__(self, folder: Path) -> None:
        self._contents = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.entries: dict[str, File | Symlink] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._contents.close()

    def keep(self, stream: IO[bytes], is_executable: bool = False) -> File:
        """Store contents that have no path yet."""
        offset = self._contents.seek(0, os.SEEK_END)
        shutil.copyfileobj(stream, self._contents)
        return File(offset, self._contents.tell() - offset, is_executable)

    def write(self, path: str, data: bytes) -> None:
        self.entries[path] = self.keep(io.BytesIO(data))

    def write_script(self, path: str, data: bytes) -> None:
        """Add an executable text in which PREFIX stands for the environment's folder."""
        self.entries[path] = replace(self.keep(io.BytesIO(data), True), placeholder=PREFIX)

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
            file = self.keep(stream, bool(source.stat().st_mode & 0o100))
        is_text = text_placeholder and b"\0" not in self.read(file)
        self.entries[path] = replace(file, placeholder=text_placeholder) if is_text else file

    def open(self, file: File) -> IO[bytes]:
        """A stream at the file's start, which goes on past its end. The next call moves it."""
        self._contents.seek(file.offset)
        return self._contents

    def read(self, file: File) -> bytes:
        return self.open(file).read(file.size)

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
