"""What the parts of the runner share: one `Sandbox` for the job, and a `Work` for each task."""

import os
import time
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from condorctl_core.node import files, manifest
from condorctl_core.node.children import Children
from condorctl_core.node.kernel import Inotify
from condorctl_core.node.result import Result
from condorctl_core.node.root import ROOT
from condorctl_core.node.shipping import Shipping
from condorctl_core.node.tools import Tools

# What `Work.given` has for a path, if not its digest or its kind in an outline.
GIVEN = "given"
TRANSIENT = "transient"


class Mount(NamedTuple):
    """`source` is a path of the node, or the target of a link, which is only copied."""

    kind: Literal["folder", "file", "link"]
    source: str


# By their paths in the tree, parents first.
Mounts = dict[str, Mount]


class Sandbox:
    """The job's folder on the node, which is the runner's working folder throughout."""

    def __init__(self, tools: Tools) -> None:
        self.folder = os.getcwd()
        self.job = manifest.read_job()
        self.tools = tools
        self.children = Children()
        self.shipping = Shipping(tools)
        # Files from the store that are missing, or do not match their names.
        self.damaged: list[str] = []
        self.first_command_began: float | None = None

    @property
    def is_pack(self) -> bool:
        return self.job.task_count > 1

    @property
    def is_pack_late(self) -> bool:
        limit, began = self.job.pack_seconds, self.first_command_began
        return bool(limit) and began is not None and time.monotonic() - began > limit

    @cached_property
    def inotify(self) -> Inotify:
        return Inotify()


class Work:
    """A task on its way. Its tree lies in `folder`, and its commands find that at `root`."""

    def __init__(self, sandbox: Sandbox, position: int, streams: tuple[int, int] = (1, 2)) -> None:
        self.sandbox = sandbox
        self.position = position
        self.streams = streams
        self.task = manifest.read_task(position)
        self.folder = f"{sandbox.folder}/tree{position}"
        self.root = self.folder
        # If the root is empty, what the node has around the tree.
        self.mounts: Mounts = {}
        # A path that the node needs for itself, which keeps the root from being empty.
        self.clash = ""
        self.private = f"{sandbox.folder}/private{position}"
        self.result = Result(position)
        self.status = 1
        # Each path that was there before the first command.
        self.given: dict[str, str] = {}
        # The stand-ins that it has left alone, as they were at its start.
        self.untouched: dict[manifest.Outlined, os.stat_result] = {}
        # Those that it has from the task before it, by path.
        self.taken_over: dict[str, os.stat_result] = {}
        # It has read a stand-in, or called what only the laptop has.
        self.is_misled = False
        # It needs the laptop's paths, and cannot have them here. Another node may do.
        self.is_misplaced = False
        self.needs_namespace = False
        # A process was killed while it could write to the files of the checkpoint.
        self.is_torn = False
        # The node could not do its part.
        self.has_fault = False

    def path(self, path: str) -> str:
        """For the runner."""
        return f"{self.folder}/{path}"

    def seen(self, path: str) -> str:
        """For commands."""
        return f"{self.root}/{path}"

    def with_root(self, text: str) -> str:
        return text.replace(ROOT, self.root)

    def place_of(self, absolute: str) -> str:
        """The path in the tree of one that a command has used, or nothing if it is the node's."""
        inside = f"{self.folder}/"
        if absolute.startswith(inside):
            return absolute.removeprefix(inside)
        if self.root or not absolute.startswith("/"):
            return ""
        top = files.top_of(absolute[1:], self.mounts)
        return "" if top and not self.mounts[top].source.startswith(inside) else absolute[1:]

    def for_any_node(self, target: str) -> str:
        """Of a link."""
        place = self.place_of(target)
        return f"{ROOT}/{place}" if place else target

    @property
    def has_laptop_paths(self) -> bool:
        """In its tree. Commands see them as they are only if the root is empty."""
        return bool(self.task.view and self.task.view.home)

    @property
    def has_shared_workdir(self) -> bool:
        return self.task.workdir.startswith("/")

    @property
    def workdir(self) -> str:
        return self.task.workdir if self.has_shared_workdir else self.seen(self.task.workdir)

    @property
    def is_stopped(self) -> bool:
        return self.sandbox.children.is_stopped

    @property
    def has_succeeded(self) -> bool:
        return self.status == 0 and all(os.path.exists(self.path(one)) for one in self.task.outputs)

    def say(self, message: str) -> None:
        with suppress(OSError):
            files.write_all(self.streams[1], os.fsencode(f"{message}\n"))
