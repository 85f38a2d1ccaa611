"""Keeps what a try that has not succeeded has printed and logged.

HTCondor and DAGMan let the next try overwrite all that this one hands back. A transcript has a
name of its own, and so stays in the job's folder.
"""

import os
import time
from contextlib import suppress

from condorctl_core.node import file_parts, files
from condorctl_core.node.state import Work

# Of each stream and log.
_MOST_BYTES = 1 << 20


def write(work: Work) -> None:
    # A checkpoint has the history of all tries.
    if work.task.checkpoint_paths and any(one.kind == "saved" for one in work.result.records):
        return
    streams = (f"/proc/self/fd/{descriptor}" for descriptor in work.streams)
    sources = dict(zip(("stdout", "stderr"), streams, strict=True))
    for path in work.task.watched_logs:
        sources[path.removeprefix(f"{work.task.workdir}/")] = work.path(path)
    ending = "was stopped" if work.is_stopped else f"ended with code {work.status}"
    about = f"of an earlier try, which {ending} on {os.uname().nodename}"
    text = b""
    for title, file in sources.items():
        if end := file_parts.end_of(file, _MOST_BYTES):
            text += os.fsencode(f"==> {title} {about} <==\n") + end.removesuffix(b"\n") + b"\n"
    if text:
        # As in model/paths.py.
        name = f"{work.position}.{time.time_ns()}.try"
        with suppress(OSError):
            files.write(f"out/{name}", text)
            work.result.add("transcript", name)
