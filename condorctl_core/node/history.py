"""What the earlier tries of a task have printed, logged and measured. It travels with a checkpoint.

So the try that ends the task hands back the streams, logs and times of all. Until then a log stays
as its program has left it, since some programs check their log when they resume.
"""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from condorctl_core.node import file_parts, files, stand_ins
from condorctl_core.node.state import Work

# Of each stream and log, as much as the laptop fetches of a stream.
_MOST_BYTES = 8 << 20
_MOST_NAMES = 1000
_SEAM = b"--- It goes on from its checkpoint. ---\n"


class History:
    """Each log has what later tries have overwritten, and the size and end of its last version."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._file = f"{work.private}/history"
        stored: dict[str, Any] = {}
        if os.path.exists(self._file):
            with suppress(ValueError):
                stored = json.loads(files.read(self._file).decode("utf-8", "surrogatepass"))
        self._streams: list[str] = stored.get("streams", ["", ""])
        self._logs: dict[str, tuple[str, int, str]] = stored.get("logs", {})
        # New files that no checkpoint has: on this node, and on earlier ones.
        self._unsaved: list[str] = stored.get("unsaved", [])
        self._left_behind: list[str] = stored.get("left_behind", [])
        self._earlier_measured: list[tuple[str, str]] = stored.get("measured", [])

    def replay_streams(self, is_new_node: bool) -> None:
        """HTCondor itself brings back what was printed up to an exit by the checkpoint code."""
        for descriptor, text in zip(self._work.streams, self._streams, strict=True):
            printed, present = text.encode("latin-1"), _end_of_stream(descriptor)
            if present is None and not is_new_node:
                continue
            if not (present or b"").endswith(printed):
                start = len(os.path.commonprefix([printed, present or b""]))  # noqa: RUF071 - no paths
                files.write_all(descriptor, printed[start:])
        if is_new_node and self._streams[1]:
            files.write_all(self._work.streams[1], _SEAM)

    def add_this_try(self, saved: list[str]) -> bytes:
        """Gives the whole history, for a checkpoint."""
        work = self._work
        for index, descriptor in enumerate(work.streams):
            if (printed := _end_of_stream(descriptor)) is not None:
                self._streams[index] = printed.decode("latin-1")
        for path in work.task.watched_logs:
            self._add_log(path)
        # It lasts as long as the tree.
        if not os.path.exists(mark := f"{work.private}/has-history"):
            self._left_behind = sorted({*self._left_behind, *self._unsaved})[:_MOST_NAMES]
            files.write(mark)
        measured = [(one.detail, one.path) for one in work.result.records if one.kind == "measured"]
        fields = {
            "streams": self._streams,
            "logs": self._logs,
            "unsaved": list(islice(_new_files(work, saved), _MOST_NAMES)),
            "left_behind": self._left_behind,
            "measured": [*self._earlier_measured, *measured],
        }
        text = json.dumps(fields, ensure_ascii=False).encode("utf-8", "surrogatepass")
        files.write(self._file, text)
        return text

    def _add_log(self, path: str) -> None:
        file = self._work.path(path)
        overwritten, size, end = self._logs.get(path, ("", 0, ""))
        if _text_before(file, size) != end:
            overwritten = (overwritten + end)[-_MOST_BYTES:]
        size = os.path.getsize(file) if os.path.isfile(file) else 0
        self._logs[path] = overwritten, size, _text_before(file, size)

    def complete_result(self) -> None:
        """For a try that hands back its logs and times."""
        work = self._work
        for detail, number in self._earlier_measured:
            work.result.add("measured earlier", detail, number)
        for path in self._left_behind:
            if not os.path.lexists(work.path(path)):
                work.result.add("left behind", "", path)
        for path, (overwritten, _, _) in self._logs.items():
            file = work.path(path)
            if overwritten and not (os.path.islink(file) or os.path.isdir(file)):
                whole = f"{work.private}/log"
                files.write(whole, overwritten.encode("latin-1"))
                if os.path.isfile(file):
                    file_parts.append_from(whole, file, 0)
                files.make_folder(os.path.dirname(file))
                os.rename(whole, file)


def _new_files(work: Work, saved: list[str]) -> Iterator[str]:
    known = {*saved, *work.task.logs}
    for file, status in files.walk(work.path(work.task.workdir)):
        path = file.removeprefix(f"{work.folder}/")
        is_new = stat.S_ISREG(status.st_mode) and path not in work.given
        if is_new and not (files.top_of(path, known) or stand_ins.is_cache(work, path)):
            yield path


def _end_of_stream(descriptor: int) -> bytes | None:
    return file_parts.end_of(f"/proc/self/fd/{descriptor}", _MOST_BYTES)


def _text_before(file: str, end: int) -> str:
    return (file_parts.end_of(file, _MOST_BYTES, end) or b"").decode("latin-1")
