"""Finds what a task has made, and sorts it into what goes back and what stays."""

import os
import stat
from collections.abc import Iterable

from condorctl_core.node import files, misplaced, patterns, stand_ins
from condorctl_core.node.result import file_detail
from condorctl_core.node.shipping import MOST_LOOSE_FILES
from condorctl_core.node.side_files import SideFiles
from condorctl_core.node.state import TRANSIENT, Work

MOST_UNDECLARED = 3000
_MOST_BY_PRODUCTS = 2000


class Outputs:
    """`wanted` are the declared ones that go back: after a failure, only the logs."""

    def __init__(self, work: Work) -> None:
        task = work.task
        declared = [*task.logs, *task.outputs] if work.status == 0 else task.logs
        self.wanted = set(declared)
        self.side_files = SideFiles(declared)
        self._work = work
        # Patterns say all that is wanted.
        self._open_folders = (
            set(task.view.open_folders) if task.view and not task.patterns else set()
        )
        self._spare_bytes = task.view.by_product_bytes if task.view else 0
        self._files: list[str] = []
        self._by_products: list[str] = []
        self._stayed: list[str] = []
        # The paths in the result of those that lie outside the working folder.
        self._renamed: dict[str, str] = {}

    def hand_back(self, renewed: list[str], rewritten: list[str]) -> None:
        """The arguments are inputs that the task has changed; see watching.py."""
        work, view = self._work, self._work.task.view
        self._files += renewed
        self._take_other_spellings()
        self._walk("", is_inside=False, is_open=False)
        self._take_by_products()
        if (
            view
            and view.keeps_leftovers
            and work.status
            and not (work.is_misled or work.is_stopped or work.is_misplaced)
        ):
            self._keep_leftovers()
        if view:
            for path in *rewritten, *self._stayed[:MOST_UNDECLARED]:
                self._note_shape(path)
        paths = dict.fromkeys(self._files)
        may_bundle = max(len(paths), work.sandbox.job.task_count) > MOST_LOOSE_FILES
        if work.task.patterns and self._has_copied_a_stand_in(paths):
            paths = dict.fromkeys(filter(self.wanted.__contains__, paths))
        misplaced.mend_outputs(work, list(paths))
        written = set(rewritten)
        for path in paths:
            self._send(path, may_bundle, path in written)

    def _take_other_spellings(self) -> None:
        """On a Mac, they are the same file."""
        work = self._work
        for path, spellings in work.task.spellings.items():
            for other in spellings:
                is_new = other not in work.given and os.path.lexists(work.path(other))
                if is_new and other not in self.wanted and not os.path.lexists(work.path(path)):
                    os.rename(work.path(other), work.path(path))

    def _has_copied_a_stand_in(self, paths: Iterable[str]) -> bool:
        """One that a task may read and do without is needed after all, once it is a result."""
        work = self._work
        skipped = [record.path for record in work.result.records if record.kind == "skipped"]
        read = [path for path in skipped if work.given.get(path) in stand_ins.FILE_KINDS]
        if not (read and any(stand_ins.starts_as_one(work.path(path)) for path in paths)):
            return False
        for path in read:
            work.result.add("needed", "read", path)
        work.is_misled, work.status = True, work.status or 1
        return True

    def send_undeclared(self, added_from: dict[str, int]) -> None:
        """`added_from` has the old sizes of the files that the task has only added to."""
        work = self._work
        if work.is_misled or work.is_stopped or work.is_misplaced:
            return
        changed = [record.path for record in work.result.records if record.kind == "changed"]
        if changed or self._stayed:
            from condorctl_core.node import undeclared

            undeclared.send(work, [*changed, *self._stayed], added_from, self._spare_bytes)

    def _walk(self, folder: str, is_inside: bool, is_open: bool) -> None:
        """Inside a wanted folder everything goes back, and in an open one by-products do."""
        work = self._work
        is_open = is_open or folder in self._open_folders
        try:
            entries = files.entries_of(work.path(folder))
        except OSError:
            if is_inside or work.task.patterns:
                self._note_unreadable(folder)
            return
        if folder and not (entries or is_inside or folder in work.given):
            self._note_stayed(folder)
        prefix = f"{folder}/" if folder else ""
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = prefix + entry.name
            given, is_wanted = work.given.get(path), is_inside or path in self.wanted
            if given == "needed" or (not is_wanted and (given == TRANSIENT or path == ".tmp")):
                continue
            if is_wanted:
                self._note_output(path)
            else:
                self._sort(path, entry, given, is_open)
            if entry.is_dir(follow_symlinks=False):
                is_hidden = entry.name.startswith(".") or entry.name == "__pycache__"
                self._walk(path, is_wanted, is_open and not is_hidden)

    def _sort(self, path: str, entry: os.DirEntry[str], given: str | None, is_open: bool) -> None:
        if self._work.task.patterns and self._matches(path):
            if not given or self._may_have_changed(given, entry):
                self._note_output(path)
        elif given or not (entry.is_symlink() or entry.is_file()):
            return
        elif not entry.is_symlink() and self.side_files.owner(path):
            self._files.append(path)
        elif is_open and self._work.status == 0 and not entry.name.startswith("."):
            self._by_products.append(path)
        else:
            self._note_stayed(path)

    def _matches(self, path: str) -> bool:
        work = self._work
        # Any file may have been made of a stand-in.
        if work.is_misled:
            return False
        returned = patterns.returned_as(work.task, path)
        if returned and returned != path:
            is_taken = returned not in work.given and os.path.lexists(work.path(returned))
            # The folders above the working folder may be new too.
            if is_taken or os.path.isdir(work.path(path)):
                return False
            self._renamed[path] = returned
        return bool(returned)

    def _may_have_changed(self, given: str, entry: os.DirEntry[str]) -> bool:
        """A stand-in that was replaced is no longer given; see watching.py."""
        is_stored_input = len(given) == 64
        return (is_stored_input or not self._work.task.view) and os.path.isfile(entry.path)

    def _note_output(self, path: str) -> None:
        file, result = self._work.path(path), self._work.result
        if not (status := files.status_of(file)):
            self._note_unreadable(path)
        elif stat.S_ISLNK(status.st_mode):
            result.add(
                "link", self._work.for_any_node(os.readlink(file)), self._renamed.get(path, path)
            )
        elif stat.S_ISDIR(status.st_mode):
            mode = stat.S_IMODE(status.st_mode) | 0o500
            result.add("folder", f"{mode:o}", self._renamed.get(path, path))
        elif stat.S_ISREG(status.st_mode):
            self._files.append(path)
        else:
            result.add("special", "", path)

    def _note_unreadable(self, path: str) -> None:
        self._work.say(
            f"The output {path[:200]} cannot be read, or its path is too long. "
            "Pack it into an archive."
        )
        self._work.status = self._work.status or 1

    def _note_stayed(self, path: str) -> None:
        if stand_ins.is_cache(self._work, path):
            return
        self._stayed.append(path)
        # The others are put aside too, but become no stand-ins for later jobs.
        if len(self._stayed) > MOST_UNDECLARED:
            return
        file = self._work.path(path)
        if os.path.isdir(file):
            kind = "link" if os.path.islink(file) else "folder"
        else:
            kind = "file" if os.path.isfile(file) else "broken"
        self._work.result.add("undeclared", kind, path)

    def _take_by_products(self) -> None:
        """Those go back that fit within the task's limit."""
        count = 0
        for path in self._by_products:
            status = files.status_of(self._work.path(path))
            if status and status.st_size <= self._spare_bytes and count < _MOST_BY_PRODUCTS:
                count += 1
                self._spare_bytes -= status.st_size
                self._note_output(path)
            else:
                self._note_stayed(path)

    def _keep_leftovers(self) -> None:
        """A local retry would find the new files of the try before it. It gets all or none."""
        from condorctl_core.node import checkpoints

        work = self._work
        paths = [path for path in self._stayed if not files.is_at_or_below(path, work.task.outputs)]
        if not paths or len(self._stayed) > MOST_UNDECLARED:
            return
        fits = sum(files.disk_bytes(work.path(path)) for path in paths) <= self._spare_bytes
        if fits and checkpoints.write(work, work.result.leftovers_file, 1, paths):
            work.result.add("saved")

    def _note_shape(self, path: str) -> None:
        """Later jobs get stand-ins of the right size and mode for the files that stay here."""
        if os.path.isfile(file := self._work.path(path)):
            status = os.stat(file)
            self._work.result.add("shape", f"{status.st_mode & 0o7777:o}:{status.st_size}", path)

    def _send(self, path: str, may_bundle: bool, is_written: bool) -> None:
        work, file = self._work, self._work.path(path)
        status = os.stat(file)
        files.make_readable(file, status)
        # A pattern takes only what has changed, or was written anew as an old result may be.
        is_wanted = is_written or path in self.wanted or not work.task.patterns
        old = "" if is_wanted else work.given.get(path, "")
        digest = work.sandbox.shipping.send(file, status.st_size, may_bundle, unless=old)
        if digest != old:
            work.result.add("file", file_detail(status, digest), self._renamed.get(path, path))
