"""Runs the tasks of a pack, one after another."""

import os
import signal
import time
from contextlib import suppress

from condorctl_core.node import files, namespace, tasks
from condorctl_core.node.result import Result
from condorctl_core.node.state import Sandbox, Work

# If this job has run before, the tasks after that one may have other jobs by now.
_LAST_TASK = "last-task"
# The positions of a sweep's rows that have started alone, or were removed.
_LEFT_OUT = "left-out"
# For run/dag/rows.sh.
_ENDINGS = "out/endings"


def run(sandbox: Sandbox) -> int:
    """Gives the exit code of the first task that has failed."""
    count = sandbox.job.task_count
    last = int(files.read(_LAST_TASK)) if os.path.exists(_LAST_TASK) else count
    left_out = {*map(int, files.read(_LEFT_OUT).split())} if os.path.exists(_LEFT_OUT) else set()
    first_code, earlier, began = 0, None, time.monotonic()
    for position in range(count):
        if position > last or position in left_out or sandbox.is_pack_late:
            result = Result(position)
            result.add("unstarted")
            result.save()
        elif not sandbox.children.is_stopped:
            start = time.monotonic() - began
            earlier, code = _run_task(sandbox, position, earlier)
            if _is_settled(earlier):
                _note_ending(earlier, start, time.monotonic() - began)
            first_code = first_code or code
            # The pack was made for short tasks, and the next ones may not be so either.
            is_too_slow = sandbox.job.pack_seconds and _has_record(earlier, "late")
            if is_too_slow or (earlier.task.halts_pack and _has_failed(earlier)):
                last = position
    if earlier:
        files.remove(earlier.folder)
    return first_code


def _run_task(sandbox: Sandbox, position: int, earlier: Work | None) -> tuple[Work, int]:
    """With streams of its own."""
    names = f"out/{position}.stdout", f"out/{position}.stderr"
    with open(names[0], "wb", buffering=0) as stdout, open(names[1], "wb", buffering=0) as stderr:
        work = Work(sandbox, position, (stdout.fileno(), stderr.fileno()))
        code = tasks.run(work, earlier)
    namespace.leave(work)
    for name in names:
        if not os.path.getsize(name):
            os.unlink(name)
    files.remove(work.private)
    return work, code


def _is_settled(work: Work) -> bool:
    """Whether a job of its own would have ended likewise. One that is killed may lack memory."""
    if work.has_fault or work.needs_namespace or work.status == 128 + signal.SIGKILL:
        return False
    return not (_has_record(work, "stopped") or _has_record(work, "late"))


def _has_record(work: Work, kind: str) -> bool:
    return any(record.kind == kind for record in work.result.records)


def _note_ending(work: Work, start: float, end: float) -> None:
    """With the size of its result and streams, which shows whether all of them have arrived."""
    names = (f"out/{work.position}.{kind}" for kind in ("result", "stdout", "stderr"))
    size = sum(map(os.path.getsize, filter(os.path.exists, names)))
    with suppress(OSError), open(_ENDINGS, "ab") as endings:
        endings.write(b"%d %d %d %d %d;" % (work.position, work.status, start, end, size))


def _has_failed(work: Work) -> bool:
    """One that has read a stand-in, or that this node could not run, gets another try."""
    gets_another_try = work.is_misled or work.has_fault or work.needs_namespace
    return not (gets_another_try or work.is_stopped or work.has_succeeded)
