"""Tells what a task has read and changed without having declared it."""

import errno
import os
import stat
import time

from condorctl_core.node import files, left_behind, patterns, processes, stand_ins
from condorctl_core.node.frugal_reads import FrugalReads, are_watches_scarce
from condorctl_core.node.manifest import Outlined
from condorctl_core.node.reads import Reads
from condorctl_core.node.state import TRANSIENT, Work
from condorctl_core.node.tools import digest_of_start

# A misled task may go on this long, so that one try shows all that a short one needs.
_GRACE_SECONDS = 10
# File times advance in ticks. A file of the last one could be changed, and keep all its times.
_TICK_SECONDS = 0.02
_MOST_BYTES_TO_DOUBT = 1 << 16
_GUARDED = "needed", "unlisted", "private"
_READS_MATTER = {*_GUARDED, "optional", "optional folder"}
_LIMITS = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}


class CannotWatchError(Exception):
    """Its text continues a sentence that begins with the task's name."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"could not be watched for undeclared files ({cause})")


class Watch:
    """`rewritten` are files whose new contents stay here, and `renewed` those that go back.

    `added_from` has the old sizes of the rewritten ones that still start as they did.
    """

    def __init__(self, work: Work, outlined: list[Outlined]) -> None:
        assert work.task.view
        if work.task.checkpoint_paths:
            stand_ins.forget_replaced(work, outlined)
        self.rewritten: list[str] = []
        self.renewed: list[str] = []
        self.added_from: dict[str, int] = {}
        self._work = work
        self._view = work.task.view
        self._guessed = set(self._view.guessed)
        self._renewable = set(self._view.renewable)
        self._stand_ins = [one for one in outlined if one.kind in _READS_MATTER]
        self._folders = {one.path for one in outlined if one.kind == "folder"}
        self._paths = sorted(filter(None, work.given))
        self._before: dict[str, os.stat_result] = {}
        self._targets: dict[str, str] = {}
        self._misled_at: float | None = None
        self._next_look = 0.0
        # After a checkpoint on this node, the tree is older than this watch.
        ready = files.status_of(f"{work.private}/ready") if work.task.checkpoint_code else None
        self._laid_out_ns = ready.st_mtime_ns if ready else None
        self._looked_at: set[str] = set()
        try:
            is_frugal = are_watches_scarce(len(self._stand_ins) + len(self._guessed))
            self._reads = (FrugalReads if is_frugal else Reads)(work.sandbox.inotify, work.folder)
            self._start()
        except OSError as error:
            limit = _LIMITS.get(error.errno or 0)
            cause = f"the node's fs.inotify.{limit} is used up" if limit else str(error)
            raise CannotWatchError(cause) from error
        self._began = time.time()
        self.descriptor = self._reads.descriptor

    def _start(self) -> None:
        work, others = self._work, {*self._guessed, *self._folders}
        for path in self._paths:
            status = work.taken_over.get(path) or files.status_of(work.path(path))
            if not status:
                if self._laid_out_ns and _is_a_file(work.given.get(path, "")):
                    self._record("deleted", path)
                continue
            kind = work.given.get(path)
            if kind:
                self._before[path] = status
            if stat.S_ISLNK(status.st_mode):
                self._targets[path] = os.readlink(work.path(path))
            elif kind in _READS_MATTER or path in others:
                self._reads.watch(path, status, kind in _GUARDED)

    def should_stop(self) -> bool:
        """The task must not go on for hours with what it has read from a stand-in."""
        now, read = time.monotonic(), self._reads.update()
        if self._reads.has_open_files and now > self._next_look:
            self._next_look = now + _GRACE_SECONDS / 2
            pids = processes.descendants(os.getpid())
            mapped = {file for pid in pids for file in processes.mapped_files(pid)}
            places = map(self._work.place_of, mapped)
            read += self._reads.note_mapped(set(map(self._work.path, places)))
        is_misled = any(map(self._is_surely_needed, read)) or self._adds_to_a_result()
        is_misled |= left_behind.was_used(self._work)
        if self._misled_at is None and is_misled:
            self._misled_at = now
        if self._misled_at is None:
            return self._reads.has_overflowed
        return now - self._misled_at > _GRACE_SECONDS

    def _is_surely_needed(self, path: str) -> bool:
        return self._work.given.get(path) in _GUARDED

    def _adds_to_a_result(self) -> bool:
        """A stand-in that has another size was added to, or else it was replaced and is none."""
        if not self._work.task.patterns:
            return False
        for path in self._reads.written - self._looked_at:
            now = files.status_of(self._work.path(path))
            if now and now.st_size != self._before[path].st_size:
                self._looked_at.add(path)
                if self._is_stand_in_of_a_result(path):
                    # Our own look would count as a read.
                    self._reads.drop(path)
                    if stand_ins.is_intact(self._work.path(path), self._before[path].st_size):
                        self._reads.found.add(path)
                        return True
        return False

    def _is_stand_in_of_a_result(self, path: str) -> bool:
        is_stand_in = self._work.given[path] in stand_ins.FILE_KINDS
        return is_stand_in and bool(patterns.returned_as(self._work.task, path))

    def finish(self) -> None:
        """Records it all, and notes whether the task was misled."""
        statuses = {path: files.status_of(self._work.path(path)) for path in self._paths}
        self._reads.finish(statuses)
        left_behind.finish(self._work)
        read = self._reads.found
        for path, before in self._before.items():
            now = statuses[path]
            if path in self._targets:
                self._note_link(path, now)
            elif stat.S_ISDIR(before.st_mode):
                self._note_folder(path, now, path in read)
            elif stat.S_ISREG(before.st_mode):
                self._note_file(path, before, now, path in read)
        if self._reads.has_overflowed and not self._work.is_misled:
            raise CannotWatchError("the node's fs.inotify.max_queued_events is too low")
        if not self._reads.has_overflowed:
            touched = read | self._reads.written
            for entry in self._stand_ins:
                status = self._before.get(entry.path)
                if status and stat.S_ISREG(status.st_mode) and entry.path not in touched:
                    self._work.untouched[entry] = status
        if self._work.task.patterns:
            self._forget_replaced()

    def _forget_replaced(self) -> None:
        """What has taken the place of a stand-in or a link is new, and may come back."""
        work = self._work
        for record in work.result.records:
            kind = work.given.get(record.path, "") if record.kind == "changed" else ""
            if kind in stand_ins.FILE_KINDS:
                if not stand_ins.is_intact(
                    work.path(record.path), self._before[record.path].st_size
                ):
                    del work.given[record.path]
            elif kind and len(kind) != 64 and kind != TRANSIENT:
                del work.given[record.path]

    def _note_link(self, path: str, now: os.stat_result | None) -> None:
        if not now:
            self._record("deleted", path)
        elif not stat.S_ISLNK(now.st_mode) or self._read_link(path) != self._targets[path]:
            self._record("changed", path)

    def _read_link(self, path: str) -> str:
        return os.readlink(self._work.path(path))

    def _note_folder(self, path: str, now: os.stat_result | None, is_listed: bool) -> None:
        kind = self._work.given[path]
        is_there = bool(now and stat.S_ISDIR(now.st_mode))
        if kind == "unlisted" and (is_listed or not is_there):
            self._note_need(path)
            return
        if is_listed and kind == "optional folder":
            self._record("skipped", path)
        elif is_listed and is_there:
            self._record("listed", path)
        if not is_there:
            self._record("changed" if now else "deleted", path)

    def _note_file(
        self, path: str, before: os.stat_result, now: os.stat_result | None, is_read: bool
    ) -> None:
        work, kind = self._work, self._work.given[path]
        is_written = not now or _look(now) != _look(before) or path in self._reads.written
        is_written |= bool(self._laid_out_ns and before.st_ctime_ns > self._laid_out_ns)
        if is_read and kind in _GUARDED:
            self._note_need(path)
            return
        if (
            path in self._reads.written
            and self._is_stand_in_of_a_result(path)
            and stand_ins.has_remains(work.path(path), before.st_size)
        ):
            self._note_need(path)
            return
        if is_read and (kind == "optional" or path in self._guessed):
            self._record("skipped" if kind == "optional" else "used", path)
        if not now:
            self._record("deleted", path)
        elif not stat.S_ISREG(now.st_mode):
            self._record("changed", path)
        elif is_written or self._is_secretly_changed(path, before, now):
            if path in self._renewable and work.status == 0:
                self.renewed.append(path)
            else:
                self._note_rewritten(path, before, now)
        elif (now.st_mode ^ before.st_mode) & stat.S_IXUSR:
            self.rewritten.append(path)

    def _is_secretly_changed(self, path: str, before: os.stat_result, now: os.stat_result) -> bool:
        """An input may have other contents, and its old size and time."""
        digest = self._work.given[path]
        if len(digest) != 64:
            return False
        is_new = before.st_ctime > self._began - _TICK_SECONDS
        if now.st_ctime_ns == before.st_ctime_ns and not (
            is_new and now.st_size <= _MOST_BYTES_TO_DOUBT
        ):
            return False
        return self._digest(path, now) != digest

    def _digest(self, path: str, status: os.stat_result) -> str:
        try:
            files.make_readable(self._work.path(path), status)
            return self._work.sandbox.tools.digest(self._work.path(path))
        except OSError:
            return ""

    def _note_rewritten(self, path: str, before: os.stat_result, now: os.stat_result) -> None:
        given, file = self._work.given[path], self._work.path(path)
        self.rewritten.append(path)
        if (digest := self._digest(path, now)) == given:
            return
        self._work.result.add("changed", digest, path)
        if given == "needed":
            is_extended = stand_ins.starts_as_one(file)
        else:
            has_grown = bool(digest) and len(given) == 64 and 0 < before.st_size < now.st_size
            is_extended = has_grown and digest_of_start(file, before.st_size) == given
        if is_extended:
            self._record("extended", path)
        if is_extended or (given in _READS_MATTER and stand_ins.starts_as_one(file)):
            self.added_from[path] = before.st_size

    def _note_need(self, path: str) -> None:
        file = self._work.path(path)
        is_intact = os.path.isdir(file) or stand_ins.starts_as_one(file)
        # What was read before it was written or deleted is no scratch file.
        is_replaced = path in self._reads.written or self._work.given[path] == "unlisted"
        self._work.result.add(
            "needed", "replaced" if is_replaced and not is_intact else "read", path
        )
        self._work.is_misled = True

    def _record(self, kind: str, path: str) -> None:
        self._work.result.add(kind, "", path)


def _is_a_file(given: str) -> bool:
    return given == "needed" or len(given) == 64


def _look(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
