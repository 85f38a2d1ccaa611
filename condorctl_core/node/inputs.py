"""Checks the files that came with the job, and lays out a task's inputs."""

import os
from collections.abc import Iterable

from condorctl_core.node import files
from condorctl_core.node.manifest import Placement
from condorctl_core.node.root import ROOT
from condorctl_core.node.state import GIVEN, TRANSIENT, Sandbox, Work
from condorctl_core.node.tools import Tools

_RECEIVED = "manifest/received"


def receive(sandbox: Sandbox) -> None:
    sources = list(sandbox.job.digests)
    if sandbox.job.is_in_dag:
        shelves = (f"made/{name}" for name in os.listdir("made") if len(name) == 1)
        sources += [f"{shelf}/{name}" for shelf in shelves for name in os.listdir(shelf)]
    sandbox.shipping.known.update(map(os.path.basename, sources))
    # After a checkpoint on this node, the files have moved into the tree.
    if os.path.exists(_RECEIVED):
        return
    if os.path.exists("bundle.tar"):
        try:
            sandbox.tools.run("tar", "-xmf", "bundle.tar")
            os.unlink("bundle.tar")
        except OSError:
            # What it lacks counts as damaged, unless the disk turns out to be full.
            pass
    for source in sources:
        digest = os.path.basename(source)
        if not os.path.isfile(source) or sandbox.tools.digest(source) != digest:
            sandbox.damaged.append(digest)
    if not sandbox.damaged:
        files.write(_RECEIVED)


def note_inputs(work: Work) -> list[Placement]:
    """Fills in `work.given`. Gives the placements, with those that a DAG's offers stand for."""
    task = work.task
    work.given.update((one.path, given_as(one)) for one in task.inputs)
    work.given.update(dict.fromkeys(task.transient, TRANSIENT))
    placements = [one for one in task.inputs if one.kind != "offer"]
    if len(placements) < len(task.inputs):
        from condorctl_core.node import offers

        for placement in offers.taken(work):
            work.given[placement.path] = given_as(placement)
            placements.append(placement)
    return placements


def given_as(placement: Placement) -> str:
    """What the laptop has no digest of is never reported as new."""
    if placement.kind in ("copy", "move"):
        return os.path.basename(placement.source)
    return GIVEN if placement.kind in ("folder", "link", "pipe") else TRANSIENT


def folders_of(placements: Iterable[Placement]) -> set[str]:
    return {one.path if one.kind == "folder" else one.path.rpartition("/")[0] for one in placements}


def make_folders(top: str, folders: Iterable[str]) -> None:
    for folder in sorted({"", *folders}):
        files.make_folder(f"{top}/{folder}")


def place(top: str, placements: Iterable[Placement], tools: Tools, root: str = ROOT) -> None:
    """Their folders exist."""
    for kind, path, source, mode, mtime in placements:
        target = f"{top}/{path}"
        if kind == "copy":
            tools.copy(source, target, mode, mtime)
        elif kind == "move":
            os.rename(source, target)
            os.chmod(target, mode)
            os.utime(target, (mtime, mtime))
        elif kind == "rename":
            os.rename(source, target)
        elif kind == "duplicate":
            tools.run("cp", "--", source, target)
        elif kind == "text":
            files.write(target, source.replace(ROOT, root))
        elif kind in ("link", "shared link"):
            os.symlink(source.replace(ROOT, root), target)
        elif kind == "pipe":
            os.mkfifo(target)
