"""An immutable description of work. It knows nothing of Snakemake or SSH.

A task runs in its own tree of files. All its paths are relative to the root of that tree, with
forward slashes. Text that needs the root's real location, which only the node knows, writes ROOT.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

from condorctl_core.model.prerequisites import Prerequisite
from condorctl_core.node.laptop_tools import Git
from condorctl_core.node.root import ROOT as ROOT
from condorctl_core.text import starting_with, titled
from condorctl_core.units import MB

TMPDIR = f"{ROOT}/.tmp"
# Of the inputs of a pack that has `pack_seconds`.
MOST_PACK_BYTES = 500 * MB


def _take_as_path(owner: object, name: str) -> None:
    value = getattr(owner, name)
    if isinstance(value, str | os.PathLike) and not isinstance(value, Path):
        object.__setattr__(owner, name, Path(os.path.expanduser(value)).absolute())


@dataclass(frozen=True)
class LaptopFile:
    """A file or a whole folder on the laptop. Links are followed."""

    path: Path

    def __post_init__(self) -> None:
        _take_as_path(self, "path")


@dataclass(frozen=True)
class TaskOutput:
    """A file or folder that another task makes, by its path in that task."""

    task: "Task"
    path: str


@dataclass(frozen=True)
class PoolFile:
    """An absolute path on the access point, or a URL that HTCondor can fetch.

    `version` is any text that changes with the contents. It counts towards the task's key.
    A large path with a version that `is_one_file` goes through the staging folder, if there is one.
    """

    location: str
    size: int = 0
    version: str = ""
    is_one_file: bool = False


@dataclass(frozen=True)
class Text:
    """A generated file. It never enters the store, so it may hold secrets.

    ROOT is replaced in it. `fingerprint` stands for it in the key if its text is not stable.
    `further` stands for the rest of it that can change the result.
    """

    text: str
    fingerprint: str | None = None
    further: str | None = None


@dataclass(frozen=True)
class Link:
    """A symbolic link. The target may start with ROOT."""

    target: str


@dataclass(frozen=True)
class Folder:
    """An empty folder. Only an outline's has a time."""

    mtime: float = field(default=0, compare=False, repr=False)


@dataclass(frozen=True)
class Pipe:
    """A named pipe between two commands of one stage."""


Source = LaptopFile | TaskOutput | PoolFile | Text | Link | Folder | Pipe


@dataclass(frozen=True, slots=True)
class StandIn:
    """A name that exists and lists, without the contents. An empty file needs none, so is whole.

    A task that reads a "needed" one, or lists such a folder, fails. So it does for a "private" one,
    which no text of the task names. An "optional" one is only reported.
    """

    size: int
    mode: int = 0o644
    mtime: float = 0
    kind: Literal["needed", "private", "optional"] = "needed"
    is_folder: bool = False


Outlined = StandIn | Link | Folder


@dataclass(frozen=True, eq=False)
class Outline:
    """What surrounds a task's inputs. Tasks that have the same object share its archive."""

    entries: Mapping[str, Outlined]
    # Otherwise the large files lose theirs once there are many.
    has_true_sizes: bool = False

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self.entries)

    def at_or_below(self, path: str) -> list[str]:
        below = starting_with(self.paths, f"{path}/")
        return [path, *below] if path in self.entries else below


class Gate(Protocol):
    def admits(self, destination: Path, is_side_file: bool) -> bool:
        """Whether a file that no output declares may be written there."""


@dataclass(frozen=True)
class LaptopPrograms:
    """A task fails if it calls one of these `names` in vain, unless that is `spared`.

    `named` are those that its texts may call.
    """

    names: frozenset[str]
    named: tuple[str, ...] = ()
    spared: frozenset[str] = frozenset()


@dataclass(frozen=True)
class View:
    """What a task sees besides its inputs, and may leave besides its outputs. None of it is keyed.

    Of `outlines`, the first that has a path wins, and all lose to inputs and to `absent`.
    `guessed` are inputs that might have been stand-ins; the outcome tells which were read.
    `renewable` are inputs that an earlier run of the task has left, and come back if rewritten.
    New files below `open_folders` come back as by-products, up to `by_product_bytes` in all.
    If it `keeps_leftovers`, a failed task hands that much of its new files on to its retry.
    Its other new files are kept aside, but not those of its working folder if it `has_shadow`.
    `spared` are files that the task's text could mean, and that it gets as stand-ins all the same.
    `changes` has the times at which paths that it names were found changed on the laptop.
    `git_files` has the texts of those that it gets of .git. A folder's path ends in a slash.

    With the laptop's `home` folder, it says that the tree has each file at its path on the laptop.
    Commands then see it there, so that ROOT is empty, wherever the node allows that.
    It needs that for the absolute paths `in_values`, which a config holds and no text shows.
    """

    outlines: tuple[Outline, ...]
    gate: Gate
    absent: frozenset[str] = frozenset()
    guessed: frozenset[str] = frozenset()
    renewable: frozenset[str] = frozenset()
    open_folders: Mapping[str, Path] = field(default_factory=dict)
    by_product_bytes: int = 0
    keeps_leftovers: bool = False
    has_shadow: bool = False
    spared: frozenset[str] = frozenset()
    changes: Mapping[str, float] = field(default_factory=dict)
    home: str = ""
    in_values: tuple[str, ...] = ()
    programs: LaptopPrograms | None = None
    git: Git | None = None
    git_files: Mapping[str, str] = field(default_factory=dict)

    def find(self, path: str) -> Outlined | None:
        found = (outline.entries[path] for outline in self.outlines if path in outline.entries)
        return next(found, None)


@dataclass(frozen=True)
class Output:
    """A file or folder to hand back. A log comes back from a failed task too.

    It goes to `destination` on the laptop, or to the absolute `pool_path` on the access point.
    If it `is_expendable`, later tasks can take it as a `TaskOutput` and nothing else needs it.
    A log that `is_data` is a result, which is wanted even if it is incomplete.
    """

    path: str
    destination: Path | None = None
    is_log: bool = False
    has_side_files: bool = True
    pool_path: str | None = None
    is_temporary: bool = False
    is_expendable: bool = False
    is_data: bool = False

    def __post_init__(self) -> None:
        _take_as_path(self, "destination")

    @property
    def is_result(self) -> bool:
        return self.is_data or not self.is_log


@dataclass(frozen=True)
class Bundle:
    """Software that is ready to travel.

    The runner puts `files` in a new folder and runs `install` there with bash, once per job.
    Before each command it sources `activate`. Both find that folder in $CONDORSSH_SOFTWARE.
    `remarks` are shown to the user.
    """

    files: Mapping[str, Path]
    install: str
    activate: str
    unpacked_bytes: int = 0
    remarks: str = ""
    prerequisites: tuple[Prerequisite, ...] = ()


@dataclass(frozen=True)
class Ingredient:
    """Something that a recipe sends. `reason` goes on from "since", and `size` is a guess.

    `prerequisites` are for x86_64 nodes, and None if only a build can tell them.
    """

    title: str
    reason: str
    size: int | None = None
    prerequisites: tuple[Prerequisite, ...] | None = ()


class Software(Protocol):
    """A recipe for a command's software."""

    @property
    def fingerprint(self) -> str:
        """Equal for equal recipes, and known without building."""

    def describe(self) -> list[Ingredient]:
        """For a dry run, so without building."""

    def build(self, arch: str) -> Bundle:
        """Build for Linux nodes of this HTCondor `Arch`, or reuse an earlier build."""


@dataclass(frozen=True)
class PathAddition:
    """Entries to put around the node's own value of a variable such as PATH."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class Command:
    """A script, which the runner saves to a file and gives to `shell`.

    A service is stopped when the other commands of its stage have ended. A command starts once
    the paths in `awaits` exist, and those in `touches` are created after it succeeds, as
    folders if they end in a slash.
    `benchmark_repeats` above zero runs it that many times, and measures each closely.
    `threads` limits the usual numerical libraries. The variables in `inherited` are set before its
    software is activated, and those in `environment` afterwards.
    `written_in_place` are outputs with absolute paths that the nodes share, and end in a slash if
    they are folders. Their old versions are deleted before its stage.
    `sizeless_script` stands for a script that names the job's memory, disk or time. It is the same
    whatever they are, so that the task finds its checkpoint when they change.
    `from_shell` names the variables that it takes from this process's environment. They are not in
    the key, even if `inherited`, but an earlier job is adopted only if they are as they were.
    `withheld` names those of `inherited` that stay on the laptop. The key has them all the same.
    """

    script: str
    shell: str = "bash"
    environment: Mapping[str, str] = field(default_factory=dict)
    software: tuple[Software, ...] = ()
    threads: int | None = None
    stdin: str | None = None
    is_service: bool = False
    awaits: tuple[str, ...] = ()
    touches: tuple[str, ...] = ()
    benchmark_repeats: int = 0
    inherited: Mapping[str, str | PathAddition] = field(default_factory=dict)
    written_in_place: tuple[str, ...] = ()
    sizeless_script: str | None = None
    from_shell: tuple[str, ...] = ()
    withheld: frozenset[str] = frozenset()


@dataclass(frozen=True)
class GpuRequest:
    count: int = 0
    models: tuple[str, ...] = ()
    memory_mb: int | None = None
    capability: float | None = None
    auto_target: bool = True


@dataclass(frozen=True)
class Request:
    """What a task needs from the pool. It is not part of the key.

    `attributes` become typed ClassAd attributes, and `submit_commands` are passed as they are.
    `more_to_come` keeps the slot for a few seconds after the job, for the next one.
    Up to `pack` tasks with equal requests share one job, which starts none of them after
    `pack_seconds`. With `auto_retry` the pool itself repeats a job, for when no run follows it.
    A job's `prerequisites` are filled in from its software, once that is built.
    """

    cpus: int = 1
    memory_mb: int | None = None
    disk_mb: int | None = None
    runtime_seconds: int | None = None
    gpus: GpuRequest = GpuRequest()
    machine: str | None = None
    attributes: Mapping[str, object] = field(default_factory=dict)
    submit_commands: Mapping[str, str] = field(default_factory=dict)
    priority: int = 0
    more_to_come: bool = False
    pack: int = 1
    pack_seconds: int | None = None
    auto_retry: bool = False
    prerequisites: tuple[Prerequisite, ...] = ()
    ignore_software_needs: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """`paths` are saved when the task's job is stopped or fails, and its next job starts with them.

    If the command exits with `exit_code`, they are saved too, and it is started again.
    """

    exit_code: int | None
    paths: tuple[str, ...]

    def covers(self, path: str) -> bool:
        """A path that does not exist on the node is taken for a pattern."""
        above = path, *map(str, PurePosixPath(path).parents)
        return any(
            name == saved or fnmatchcase(name, saved) for saved in self.paths for name in above
        )


@dataclass(frozen=True, eq=False)
class Task:
    """Stages run in order, and the commands of one stage run together.

    `name` is shared by tasks of one kind, such as a rule, and `label` tells them apart. The two
    identify the task from one run to the next. Besides `outputs` and their side files, every new
    or changed file below `workdir` that matches one of `patterns` comes back, and a run makes the
    new folder `matches_folder` of them. Paths in `transient` never do. `workdir` may instead be an
    absolute path that the nodes share. `image` is a container image.

    An earlier job is adopted only if it had the same inputs, except that it may have gone without
    those in `concurrent`, which other tasks make at the same time. `read_in_place` are absolute
    paths that the nodes share with the laptop, and must be unchanged too.

    If it `is_retry` of a task that has failed in this run, it goes on from that one's checkpoint
    even if its commands name another request. Tasks of one name and `version` take about as long.
    `parameters` are shown in place of the label. The journal keeps them, and the git `commit`.

    If a task that `halts_pack` fails, its pack starts no other.

    `earlier_digests` pairs an input of ours with a release's version of it, whose jobs will do too.
    One that `adopts_any` takes the job of its name and label, whatever that was given.
    """

    name: str
    stages: tuple[tuple[Command, ...], ...]
    label: str = ""
    inputs: Mapping[str, Source] = field(default_factory=dict)
    outputs: tuple[Output, ...] = ()
    patterns: tuple[str, ...] = ()
    transient: tuple[str, ...] = ()
    # Inputs that are left out of the key, and compared one by one.
    incidental: frozenset[str] = frozenset()
    workdir: str = "work"
    image: LaptopFile | PoolFile | None = None
    checkpoint: Checkpoint | None = None
    request: Request = field(default_factory=Request)
    concurrent: frozenset[str] = frozenset()
    read_in_place: frozenset[str] = frozenset()
    view: View | None = None
    is_retry: bool = False
    version: str = ""
    parameters: Mapping[str, str] = field(default_factory=dict)
    matches_folder: Path | None = None
    halts_pack: bool = False
    earlier_digests: tuple[tuple[str, str], ...] = ()
    adopts_any: bool = False
    commit: str = ""

    def __post_init__(self) -> None:
        _take_as_path(self, "matches_folder")
        if isinstance(self.label, int | float):
            object.__setattr__(self, "label", str(self.label))

    @property
    def title(self) -> str:
        return titled(self.name, self.label, self.parameters)

    def commands(self) -> Iterator[Command]:
        for stage in self.stages:
            yield from stage
