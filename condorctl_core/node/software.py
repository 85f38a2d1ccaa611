"""Installs a task's software, once for the job."""

import os
import subprocess

from condorctl_core.node import files, inputs, left_behind
from condorctl_core.node.children import shell_status
from condorctl_core.node.state import Work

_SHOWN_LINES = 50


def install(work: Work) -> bool:
    if not all(_install(work, name) for name in work.task.software):
        return False
    if work.task.view:
        left_behind.watch(work)
    return True


def _install(work: Work, name: str) -> bool:
    sandbox = work.sandbox
    folder, placements = f"{sandbox.folder}/{name}", sandbox.job.software[name]
    if os.path.exists(f"{folder}/.installed"):
        return True
    if not os.path.exists(folder):
        inputs.make_folders(folder, inputs.folders_of(placements))
        inputs.place(folder, placements, sandbox.tools)
    variables = {
        "CONDORSSH_SOFTWARE": folder,
        "PWD": folder,
        "HOME": f"{work.private}/home",
        "TMPDIR": work.path(".tmp"),
    }
    with open(f"{folder}.log", "wb") as log:
        code = subprocess.call(
            [sandbox.tools.bash, ".install"],
            cwd=folder,
            env=sandbox.tools.plain_environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    if code == 0:
        files.write(f"{folder}/.installed")
        return True
    if lines := os.fsdecode(files.read(f"{folder}.log")).splitlines():
        work.say("\n".join(lines[-_SHOWN_LINES:]))
    work.status = shell_status(code)
    work.result.add("failed", "software")
    return False
