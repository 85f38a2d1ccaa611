"""Sends the files that a task has written and that cannot take their place on the laptop.

project/kept_files.py puts them aside there.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping

from condorctl_core.node import disk, file_parts, files, patterns, stand_ins
from condorctl_core.node.result import file_detail
from condorctl_core.node.side_files import SideFiles
from condorctl_core.node.state import TRANSIENT, Work

# The laptop refuses a result with more.
_MOST_RECORDS = 200_000


def send(work: Work, paths: Iterable[str], added_from: Mapping[str, int], spare_bytes: int) -> None:
    """The smallest first. Of a file that the task has only added to, the part from that byte on."""
    found = []
    for path in _worth_keeping(work, dict.fromkeys(paths)):
        status = files.status_of(work.path(path))
        if status and stat.S_ISREG(status.st_mode):
            size = status.st_size - added_from.get(path, 0)
            if size > 0 or path not in added_from:
                found.append((size, path, status))
    for size, path, status in sorted(found):
        spare_bytes -= size
        if spare_bytes < 0 or len(work.result.records) >= _MOST_RECORDS:
            return
        try:
            _send(work, path, status, added_from.get(path))
        except OSError as error:
            # It is still named. No task fails for such a file.
            disk.raise_if_full(error)


def _worth_keeping(work: Work, paths: Iterable[str]) -> Iterator[str]:
    task = work.task
    assert task.view
    # A failed task's outputs are incomplete, and a checkpoint has a way of its own.
    others = {*task.outputs, *task.logs, *task.transient}
    if task.checkpoint_paths:
        from condorctl_core.node import checkpoints

        others.update(checkpoints.existing_paths(work))
    if task.view.has_shadow:
        others.add(task.workdir)
    side_files = SideFiles(task.outputs)
    for path in paths:
        if files.top_of(path, others) or stand_ins.is_cache(work, path) or path.startswith("."):
            continue
        is_incomplete = work.status and side_files.owner(path)
        if not is_incomplete and work.given.get(path) != TRANSIENT:
            yield path


def _send(work: Work, path: str, status: os.stat_result, start: int | None) -> None:
    file, kind = work.path(path), "kept"
    if work.task.patterns:
        # Its results have a folder of their own, where these can go too.
        name = patterns.returned_as(work.task, path, with_hidden=True)
        if not name or patterns.returned_as(work.task, path) or start is not None:
            return
        if name not in work.given and os.path.lexists(work.path(name)):
            return
        path, kind = name, "file"
    files.make_readable(file, status)
    if start is not None:
        part = f"{work.private}/added"
        files.remove(part)
        file_parts.append_from(part, file, start)
        file, status, kind = part, os.stat(part), "added"
    digest = work.sandbox.shipping.send(file, status.st_size, may_bundle=True)
    work.result.add(kind, file_detail(status, digest), path)
