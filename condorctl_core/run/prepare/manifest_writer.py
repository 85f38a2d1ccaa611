"""Writes what the runner reads, in the format of node/manifest.py."""

import getpass
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed, system, tars
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import (
    SMALL_FILE_BYTES,
    Awaited,
    EncodedOutline,
    Entry,
    Snapshot,
    StoredBundle,
    StoredFile,
    fingerprint,
)
from condorctl_core.model.task import (
    Command,
    Folder,
    Link,
    Output,
    PathAddition,
    Pipe,
    PoolFile,
    StandIn,
    Task,
    Text,
    View,
)
from condorctl_core.node import manifest as node
from condorctl_core.node.laptop_tools import Programs
from condorctl_core.node.manifest import Placement, Step
from condorctl_core.project import names, outlines
from condorctl_core.run.prepare.buffering import prints_data
from condorctl_core.run.prepare.urls import Downloads
from condorctl_core.text import in_both_forms
from condorctl_core.units import MB, format_bytes

MAX_MANIFEST_BYTES = 512 * MB

_MOST_WATCHED_LOGS = 8
_THREAD_LIMITS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_SAFE_URL = re.compile(r"[a-z][a-z0-9+]*://[\w.~:/?@!&*+=%-]+", re.ASCII)


@dataclass
class Manifest:
    """`pool_paths` maps generated names to paths on the access point. `urls` go to HTCondor.

    `staged` maps names in the staging folder to the paths that they are copies of.
    Through the files `watched`, the logs of the running task can be read.
    """

    archive: bytes = b""
    pool_paths: dict[str, str] = field(default_factory=dict)
    urls: list[str] = field(default_factory=list)
    staged: dict[str, str] = field(default_factory=dict)
    watched: list[str] = field(default_factory=list)


def write_manifest(
    snapshots: Sequence[Snapshot], config: Config, umask: int, python_digest: str = ""
) -> Manifest:
    """The manifest of a job that runs these tasks, one after another."""
    return _Writer(snapshots, config).write(umask, python_digest)


def watched_logs(task: Task) -> list[Output]:
    """Those that can be read while it runs."""
    return [output for output in task.outputs if not output.is_result][:_MOST_WATCHED_LOGS]


def checked_url(url: str) -> str:
    if not _SAFE_URL.fullmatch(url):
        raise TaskError(
            f"HTCondor cannot fetch {url!r}. Percent-encode its spaces, commas and other special "
            "characters, or give an absolute path on the access point."
        )
    return url


class _Writer:
    def __init__(self, snapshots: Sequence[Snapshot], config: Config) -> None:
        self._snapshots = snapshots
        self._config = config
        self._manifest = Manifest()
        self._files: dict[str, bytes] = {}
        self._outline_files: dict[bytes, str] = {}
        self._software = {
            name: stored for snapshot in snapshots for name, stored in snapshot.software.items()
        }
        self._software_folders = {name: f"sw{n}" for n, name in enumerate(self._software)}
        entries: list[object] = [
            outline.stored for snapshot in snapshots for outline in snapshot.outlines
        ]
        entries += [snapshot.programs for snapshot in snapshots]
        entries += [entry for snapshot in snapshots for entry in snapshot.entries.values()]
        entries += [file for stored in self._software.values() for file in stored.files.values()]
        self._uses_left = Counter(
            entry.digest for entry in entries if isinstance(entry, StoredFile)
        )
        self._pool_uses_left = Counter(
            entry.location for entry in entries if isinstance(entry, PoolFile)
        )
        self._downloads = Downloads()
        self._shared_digests = {digest for digest, uses in self._uses_left.items() if uses > 1}

    def write(self, umask: int, python_digest: str) -> Manifest:
        snapshots, manifest = self._snapshots, self._manifest
        for position, snapshot in enumerate(snapshots):
            self._files[node.task_file(position)] = node.encode(self._task(snapshot))
        watched: list[int | str] = [
            *range(max(len(watched_logs(snapshot.task)) for snapshot in snapshots))
        ]
        request, is_pack = snapshots[0].task.request, len(snapshots) > 1
        if is_pack:
            watched += "task", "stdout", "stderr"
        manifest.watched = list(map(paths.watched, watched))
        job = node.Job(
            task_count=len(snapshots),
            umask=umask,
            user=_laptop_user(),
            digests=list(self._uses_left),
            software={
                folder: self._software_files(self._software[name])
                for name, folder in self._software_folders.items()
            },
            watched=manifest.watched,
            pack_seconds=(request.pack_seconds or 0) if is_pack else 0,
            task_seconds=(request.runtime_seconds or 0) if is_pack else 0,
            is_in_dag=snapshots[0].offers is not None,
            shared_paths=list(map(posixpath.normpath, self._config.shared_paths)),
            is_project_shared=self._config.transport == "local",
        )
        self._files[node.JOB_FILE] = node.encode(job)
        self._files[node.PYTHON_FILE] = python_digest.encode()
        if self._config.job_setup:
            setup = system.as_typed(self._config.job_setup)
            self._files[node.SETUP_FILE] = os.fsencode(f"{setup}\n")
        self._files |= dict.fromkeys(manifest.watched, b"")
        manifest.urls = self._downloads.urls
        manifest.archive = tars.archive(self._files, ["out/files"])
        if len(manifest.archive) > MAX_MANIFEST_BYTES:
            raise TaskError(
                f"The job's commands and file names take more than "
                f"{format_bytes(MAX_MANIFEST_BYTES)}. Pass such data in a file, or split the job."
            )
        return manifest

    def _task(self, snapshot: Snapshot) -> node.Task:
        task, numbers = snapshot.task, count()
        made = [*(output.path for output in task.outputs), *task.transient]
        folders = set(map(posixpath.dirname, made))
        if not task.workdir.startswith("/"):
            folders.add(task.workdir)
        inputs = []
        for path, entry in snapshot.entries.items():
            # A folder that is only made to exist is still a stand-in, if the view has one there.
            if (
                isinstance(entry, Folder)
                and task.view
                and isinstance(task.view.find(path), StandIn)
            ):
                folders.add(path)
            else:
                inputs.append(self._placement(path, entry))
        transient = list(task.transient)
        if task.view and task.view.git_files:
            inputs += _git_files(task.view, snapshot.entries)
            transient += _git_folders(task.view)
        return node.Task(
            workdir=task.workdir,
            inputs=inputs,
            folders=sorted(folders),
            transient=transient,
            software=[self._software_folders[name] for name in snapshot.software],
            stages=[
                [self._command(next(numbers), command, task) for command in stage]
                for stage in task.stages
            ],
            outputs=[output.path for output in task.outputs if not output.is_log],
            logs=[output.path for output in task.outputs if output.is_log],
            spellings={
                output.path: _other_spellings(output.path, task.workdir)
                for output in task.outputs
                if not output.path.isascii()
            },
            watched_logs=[log.path for log in watched_logs(task)],
            temporary=[output.path for output in task.outputs if output.is_temporary],
            patterns=sorted(
                {form for text in task.patterns for form in (text, *in_both_forms(text))}
            ),
            checkpoint_code=task.checkpoint.exit_code if task.checkpoint else None,
            checkpoint_paths=list(task.checkpoint.paths) if task.checkpoint else [],
            halts_pack=task.halts_pack,
            view=self._view(snapshot, task.view) if task.view else None,
            offers=None if snapshot.offers is None else dict(snapshot.offers),
        )

    def _view(self, snapshot: Snapshot, view: View) -> node.View:
        return node.View(
            outlines=list(map(self._outline_file, snapshot.outlines)),
            lineages=list(snapshot.lineages),
            absent=outlines.absent_paths(view, snapshot.entries),
            guessed=sorted(view.guessed),
            renewable=sorted(view.renewable),
            open_folders=list(view.open_folders),
            by_product_bytes=view.by_product_bytes,
            keeps_leftovers=view.keeps_leftovers,
            has_shadow=view.has_shadow,
            programs=_programs(view, snapshot.programs),
            git=view.git,
            home=view.home,
            real_home=view.home and slashed.on_node(slashed.realpath(view.home)),
            in_values=list(view.in_values),
            laptop_tops=names.top_folders() if snapshot.lineages else [],
        )

    def _outline_file(self, outline: EncodedOutline) -> str:
        """All tasks share it."""
        if outline.stored:
            return outline.stored.digest
        new_name = f"manifest/outline{len(self._outline_files)}.json"
        name = self._outline_files.setdefault(outline.data, new_name)
        self._files[name] = outline.data
        return name

    def _command(self, number: int, command: Command, task: Task) -> node.Command:
        return node.Command(
            number=number,
            script=command.script,
            shell=command.shell,
            steps=list(self._steps(command, task)),
            stdin=command.stdin,
            is_service=command.is_service,
            awaits=list(command.awaits),
            touches=list(command.touches),
            written_in_place=list(command.written_in_place),
            repeats=command.benchmark_repeats,
        )

    def _steps(self, command: Command, task: Task) -> Iterator[Step]:
        if not prints_data(command, task):
            yield Step("set", "PYTHONUNBUFFERED", "1")
        for name, value in self._config.environment.items():
            yield Step("set", name, system.as_typed(value))
        if self._config.job_setup:
            yield Step("job_setup")
        inherited = {
            name: value for name, value in command.inherited.items() if name not in command.withheld
        }
        yield from _settings(inherited)
        values = {name: value for name, value in inherited.items() if isinstance(value, str)}
        for software in command.software:
            yield Step("activate", self._software_folders[software.fingerprint])
            if getattr(software, "surrounds", False):
                yield from _settings(values)
        if command.threads is not None:
            yield from _settings(dict.fromkeys(_THREAD_LIMITS, str(command.threads)))
        yield from _settings(command.environment)

    def _software_files(self, software: StoredBundle) -> list[Placement]:
        return [
            *(self._software_file(path, file) for path, file in software.files.items()),
            Placement("text", ".install", software.bundle.install),
            Placement("text", ".activate", software.bundle.activate),
        ]

    def _software_file(self, path: str, file: StoredFile) -> Placement:
        """Software is laid out in the order of its use, so only a file with one use may move."""
        if file.digest in self._shared_digests:
            return Placement("copy", path, file.digest, file.mode, file.mtime)
        return self._placement(path, file)

    def _placement(self, path: str, entry: Entry) -> Placement:
        match entry:
            case StoredFile():
                self._uses_left[entry.digest] -= 1
                if entry.size < SMALL_FILE_BYTES or self._uses_left[entry.digest]:
                    return Placement("copy", path, entry.digest, entry.mode, entry.mtime)
                return Placement("move", path, entry.digest, entry.mode, entry.mtime)
            case Awaited():
                return Placement("offer", path, entry.offer)
            case Text():
                return Placement("text", path, entry.text)
            case Link():
                return Placement("link", path, entry.target)
            case Folder():
                return Placement("folder", path)
            case Pipe():
                return Placement("pipe", path)
            case PoolFile():
                return self._pool_placement(path, entry)

    def _pool_placement(self, path: str, file: PoolFile) -> Placement:
        if file.location.startswith("/") and self._config.is_shared(file.location):
            return Placement("shared link", path, file.location)
        staging, location = self._config.staging, file.location
        if staging and file.is_one_file and file.version and file.size >= staging.threshold * MB:
            # A name for this version, so that no cache on the way can be stale.
            name = fingerprint([file.location, file.version])
            self._manifest.staged[name] = file.location
            file = PoolFile(staging.url_of(name))
        if file.location.startswith("/"):
            name = f"pool-{len(self._manifest.pool_paths)}"
            self._manifest.pool_paths[name] = file.location
            return Placement("rename", path, name)
        name = self._downloads.add(checked_url(file.location))
        # The last one to use it takes it. A command may change its input, and gzip refuses a link.
        self._pool_uses_left[location] -= 1
        return Placement("duplicate" if self._pool_uses_left[location] else "rename", path, name)


def _programs(view: View, listing: StoredFile | None) -> Programs | None:
    if not (view.programs and listing):
        return None
    return Programs(listing.digest, list(view.programs.named), sorted(view.programs.spared))


def _git_files(view: View, entries: Mapping[str, Entry]) -> Iterator[Placement]:
    """An input of the same name wins."""
    for path, text in view.git_files.items():
        if (place := place_of(path).strip("/")) not in entries:
            yield Placement("folder" if path.endswith("/") else "text", place, text)


def _git_folders(view: View) -> list[str]:
    checkouts = view.git.checkouts if view.git else []
    return [checkout.common_dir[1:] for checkout in checkouts if checkout.git_dir]


def _laptop_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # In a container, an account may have no name.
        return "nobody"


def _settings(environment: Mapping[str, str | PathAddition]) -> Iterator[Step]:
    for name, value in environment.items():
        if isinstance(value, str):
            yield Step("set", name, value)
        else:
            yield Step("extend", name, ":".join(value.before), ":".join(value.after))


def _other_spellings(path: str, workdir: str) -> list[str]:
    """Of its name, and of all that follows the working folder."""
    starts = [f"{top}/" for top in (posixpath.dirname(path), workdir) if path.startswith(f"{top}/")]
    forms = {start + form for start in starts for form in in_both_forms(path.removeprefix(start))}
    return sorted(forms - {path})
