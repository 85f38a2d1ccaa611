"""Saves and restores a task's work.

A checkpoint is a tar, the task's history with a line that has its size, and a last line that
numbers the checkpoint. HTCondor overwrites a file in place, so one whose transfer was cut off lacks
that line. It can come two ways:

    checkpoint.tar      from HTCondor's spool, where it goes with each exit by the checkpoint code
    checkpoints/{a,b}   from the job's folder, where it goes when the job leaves its node. The two
                        take turns, so that the last whole one is never overwritten
"""

import glob
import os
import re

from condorctl_core.node import disk, file_parts, files, patterns, stand_ins
from condorctl_core.node.history import History
from condorctl_core.node.state import Work

_CURRENT = "checkpoint.tar"
_SLOTS = "checkpoints/a", "checkpoints/b"
# How a DAG passes on the new files of a failed try.
_LEFTOVERS = "made/leftovers.tar"
_LAST_LINE = b"\ncondorssh checkpoint %09d\n"
_HISTORY_LINE = b"\ncondorssh history %012d"


def number_of(file: str) -> int:
    """0 if the file is not whole."""
    try:
        with open(file, "rb") as stream:
            stream.seek(-31, os.SEEK_END)
            line = re.fullmatch(rb"condorssh checkpoint (\d{9})\n", stream.read())
    except OSError:
        return 0
    return int(line[1]) if line else 0


def _history_in(file: str) -> tuple[int, int]:
    """Where it starts in a whole checkpoint, and its size. Those of earlier releases have none."""
    last_size, line_size = len(_LAST_LINE % 0), len(_HISTORY_LINE % 0)
    end = os.path.getsize(file) - last_size
    line = re.fullmatch(
        rb"\ncondorssh history (\d{12})", file_parts.end_of(file, line_size, end) or b""
    )
    if not line:
        return end, 0
    return end - line_size - int(line[1]), int(line[1])


def _close(file: str, history: bytes, number: int) -> None:
    with open(file, "ab") as stream:
        stream.write(history + _HISTORY_LINE % len(history) + _LAST_LINE % number)


def restore(work: Work) -> bool:
    """Whether there was a checkpoint."""
    # The spool comes last: it counts only if it is newer.
    newest, highest, slot = None, 0, _SLOTS[0]
    for file in *_SLOTS, _LEFTOVERS, _CURRENT:
        if (number := number_of(file)) > highest:
            newest, highest = file, number
            if file in _SLOTS:
                slot = _SLOTS[1 - _SLOTS.index(file)]
    if not newest and not work.task.checkpoint_paths:
        return False
    files.write(f"{work.private}/slot", slot)
    if newest:
        work.sandbox.tools.run("tar", "-xpf", newest, *_destination(work, newest))
        os.rename(newest, _CURRENT)
        _restore_history(work)
    else:
        files.remove(_CURRENT)
    for file in _SLOTS:
        files.remove(file)
    if newest == _CURRENT:
        _send(work)
    return newest is not None


def _destination(work: Work, file: str) -> list[str]:
    """The scripts and calls of 300347a ran in a folder named `work`, and saved only below it."""
    with open(file, "rb") as stream:
        headers = stream.read(2048)
    start = os.fsencode(f"./{work.task.workdir}")[:100]
    if work.task.view and work.task.patterns and b"./work" in headers and start not in headers:
        return ["--strip-components=2", "-C", work.path(work.task.workdir)]
    return ["-C", work.folder]


def _restore_history(work: Work) -> None:
    start, size = _history_in(_CURRENT)
    if size and not os.path.exists("visit"):
        files.write(
            f"{work.private}/history", file_parts.end_of(_CURRENT, size, start + size) or b""
        )
        History(work).replay_streams(is_new_node=True)


def _send(work: Work) -> None:
    """It then goes back with the job's outputs."""
    if os.path.isdir("checkpoints"):
        slot = files.read(f"{work.private}/slot").decode()
        files.remove(slot)
        os.symlink(f"../{_CURRENT}", slot)


def existing_paths(work: Work) -> list[str]:
    """A path that does not exist may be a pattern."""
    found = []
    for path in work.task.checkpoint_paths:
        if path == work.task.workdir and work.task.view:
            found += stand_ins.all_but_them(work, path)
        elif os.path.exists(work.path(path)):
            found.append(path)
        else:
            pattern = patterns.for_python(path)
            matches = sorted(glob.glob(pattern, root_dir=work.folder, include_hidden=True))
            found += [match for match in matches if os.path.exists(work.path(match))]
    return found


def write(work: Work, file: str, number: int, paths: list[str], history: bytes = b"") -> bool:
    """A part that has filled the disk stays, so that this is noticed."""
    part, names = "checkpoint.part", (f"./{path}" for path in paths)
    try:
        work.sandbox.tools.run("tar", "-cf", part, "-C", work.folder, *names)
        _close(part, history, number)
        os.rename(part, file)
    except OSError as error:
        disk.raise_if_full(error)
        work.say(f"Its files cannot be saved: {error.strerror}")
        return False
    return True


def _save(work: Work, paths: list[str], history: bytes) -> bool:
    """Without paths, the files of the last checkpoint get the new history."""
    number = number_of(_CURRENT)
    if paths:
        if not write(work, _CURRENT, number + 1, paths, history):
            return False
    elif number:
        os.truncate(_CURRENT, _history_in(_CURRENT)[0])
        _close(_CURRENT, history, number + 1)
    else:
        return True
    _send(work)
    return True


def _is_worth_saving(work: Work) -> bool:
    """For a task that has failed or was stopped.

    One that has a checkpoint code promises whole files only with that. After a plain failure it
    finds them all the same, as a local job would, but for outputs.
    """
    task, paths = work.task, existing_paths(work)
    if work.is_misled or work.is_torn:
        return False
    has_output = any(files.is_at_or_below(path, task.outputs) for path in paths)
    if task.checkpoint_code and (work.is_stopped or work.status > 128 or has_output):
        return False
    return not all(files.is_at_or_below(path, task.watched_logs) for path in paths)


def finish(work: Work) -> bool:
    """Whether the job is to exit with the checkpoint code, so that HTCondor starts it again."""
    code, history = work.task.checkpoint_code, History(work)
    all_tries = history.add_this_try(existing_paths(work))
    if work.status == code:
        if _save(work, existing_paths(work), all_tries) and not work.is_stopped:
            if not os.path.exists(_CURRENT):
                # HTCondor would hold a job that exits with the code and has no such file.
                files.write(_CURRENT)
            return True
        # A node that has put the job on hold would start it again for that code.
        work.status = 2 if code == 1 else 1
    elif work.has_succeeded:
        for file in *_SLOTS, _CURRENT:
            files.remove(file)
    else:
        _save(work, existing_paths(work) if _is_worth_saving(work) else [], all_tries)
    history.complete_result()
    if os.path.exists(_CURRENT) and os.path.getsize(_CURRENT):
        work.result.add("saved")
    return False


def go_on(work: Work) -> None:
    """After a checkpoint on this node, where the tree is still there."""
    if not os.path.exists("visit"):
        History(work).replay_streams(is_new_node=False)
