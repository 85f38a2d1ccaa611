"""Watches our folder on the access point for text that must never get there."""

import gzip
import threading
import zlib
from contextlib import suppress


class Watch:
    """A context manager. It looks all the time, since jobs' folders come and go.

    `leaks` are the files in which it has seen the mark, and `contents` what they held.
    """

    def __init__(self, project, mark):
        self.leaks, self.contents = set(), []
        self._folder, self._mark, self._seen = project.workdir, mark.encode(), set()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._thread.join()
        self._look()

    def _keep_looking(self):
        while not self._is_over.wait(0.3):
            self._look()

    def _look(self):
        # An upload may be incomplete.
        with suppress(FileNotFoundError):
            for file in self._folder.rglob("*"):
                with suppress(OSError, EOFError, zlib.error):
                    self._inspect(file)

    def _inspect(self, file):
        version = file, file.stat().st_size
        if version in self._seen or not file.is_file():
            return
        self._seen.add(version)
        data = file.read_bytes()
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
        if self._mark in data:
            self.leaks.add(str(file.relative_to(self._folder)))
            self.contents.append(data)
