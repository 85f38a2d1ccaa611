"""Writes what the runner reads: calls of its functions, in which all user text is quoted."""

import getpass
import os
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import groupby

from condorctl_core.config import Config
from condorctl_core.errors import TaskError
from condorctl_core.files import outlines, tars
from condorctl_core.files.buffering import prints_data
from condorctl_core.files.side_files import INDEX_SUFFIXES
from condorctl_core.files.snapshot import (
    SMALL_FILE_BYTES,
    Awaited,
    Entry,
    Snapshot,
    StoredBundle,
    StoredFile,
    fingerprint,
)
from condorctl_core.files.urls import Downloads
from condorctl_core.model import paths
from condorctl_core.task import (
    ROOT,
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
from condorctl_core.units import MB, format_bytes

MAX_MANIFEST_BYTES = 512 * MB

# The fraction of a second, which orders the files made in one, costs 1 KB for each.
_MOST_EXACT_TIMES = 1000
_MOST_WATCHED_LOGS = 8
_THREAD_LIMITS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
_SAFE_URL = re.compile(r"[a-z][a-z0-9+]*://[\w.~:/?@!&*+=%-]+", re.ASCII)

_Piece = bytes | StoredFile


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


def write_manifest(snapshots: Sequence[Snapshot], config: Config, umask: int) -> Manifest:
    """The manifest of a job that runs these tasks, one after another."""
    return _Writer(snapshots, config).write(umask)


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


def _quoted(text: str) -> str:
    """One word for bash, in which ROOT has become the tree's real location."""
    return '"$_root"'.join(map(shlex.quote, text.split(ROOT)))


def _in_tree(path: str) -> str:
    return f'"$_root"/{shlex.quote(path)}'


def _array(name: str, values: Iterable[str]) -> str:
    return f"{name}=({' '.join(map(shlex.quote, values))})"


def _table(name: str, values: Mapping[str, str]) -> list[str]:
    # The key goes through a variable, because bash expands a literal subscript twice.
    return [f"_name={shlex.quote(key)} {name}[$_name]={value}" for key, value in values.items()]


def _function(name: str, steps: Iterable[str]) -> str:
    # One line for each step: bash parses a long chain of && recursively.
    return "\n".join([f"{name}() {{", *(f"{step} || return" for step in steps), "return 0", "}"])


class _Writer:
    def __init__(self, snapshots: Sequence[Snapshot], config: Config) -> None:
        self._snapshots = snapshots
        self._config = config
        self._manifest = Manifest()
        self._files: dict[str, bytes] = {}
        self._names: dict[bytes, str] = {}
        self._folders = {"out/files"}
        software = {name: own for one in snapshots for name, own in one.software.items()}
        self._software = software
        self._software_folders = {name: f'"$_scratch"/sw{n}' for n, name in enumerate(software)}
        entries: list[object] = [own.stored for one in snapshots for own in one.outlines]
        entries += [entry for snapshot in snapshots for entry in snapshot.entries.values()]
        entries += [file for own in software.values() for file in own.files.values()]
        self._uses_left = Counter(
            entry.digest for entry in entries if isinstance(entry, StoredFile)
        )
        self._pool_uses_left = Counter(
            entry.location for entry in entries if isinstance(entry, PoolFile)
        )
        self._downloads = Downloads()

    def write(self, umask: int) -> Manifest:
        lines = [f"umask {umask:03o}", f"_index_suffixes='{' '.join(INDEX_SUFFIXES)}'"]
        lines.append(" ".join(["receive", *self._uses_left]))
        if self._snapshots[0].offers is not None:
            lines += [
                resources.files(__package__).joinpath("offers.sh").read_text(),
                "receive_made",
            ]
        for index, snapshot in enumerate(self._snapshots):
            self._files[f"manifest/{index}"] = os.fsencode(self._task(index, snapshot))
        for index, software in enumerate(self._software.values()):
            lines.append(self._software_function(index, software))
        run = "run_task" if len(self._snapshots) == 1 else "run_packed_task"
        if len(self._snapshots) > 1:
            request = self._snapshots[0].task.request
            lines.append(f"_pack_seconds={request.pack_seconds or 0}")
            lines.append(f"_task_seconds={request.runtime_seconds or 0}")
        lines += [f"{run} {index}" for index in range(len(self._snapshots))]
        self._files["manifest/job"] = os.fsencode("\n".join([*lines, ""]))

        count = max(len(watched_logs(snapshot.task)) for snapshot in self._snapshots)
        names = [*range(count), *("task", "stdout", "stderr") * (len(self._snapshots) > 1)]
        self._manifest.watched = list(map(paths.watched, names))
        self._files |= dict.fromkeys(self._manifest.watched, b"")
        self._manifest.urls = self._downloads.urls
        self._manifest.archive = tars.archive(self._files, self._folders)
        if len(self._manifest.archive) > MAX_MANIFEST_BYTES:
            raise TaskError(
                f"The job's commands and file names take more than "
                f"{format_bytes(MAX_MANIFEST_BYTES)}. Pass such data in a file, or split the job."
            )
        return self._manifest

    def _task(self, index: int, snapshot: Snapshot) -> str:
        task = snapshot.task
        is_shared = task.workdir.startswith("/")
        lines = [
            f"_workdir={shlex.quote(task.workdir) if is_shared else _in_tree(task.workdir)}",
            _array("_outputs", (output.path for output in task.outputs if not output.is_log)),
            _array("_logs", (output.path for output in task.outputs if output.is_log)),
            _array("_patterns", task.patterns),
            _array("_watched_logs", (log.path for log in watched_logs(task))),
        ]
        if task.halts_pack:
            lines.append("_halts_pack=1")
        if task.checkpoint:
            lines.append(f"_checkpoint_code={task.checkpoint.exit_code or ''}")
            lines.append(_array("_checkpoint_paths", task.checkpoint.paths))
        given = {
            path: entry.digest if isinstance(entry, StoredFile) else "given"
            for path, entry in snapshot.entries.items()
        }
        given |= {path: "transient" for path, entry in snapshot.entries.items() if _stays(entry)}
        given |= dict.fromkeys(task.transient, "transient")
        lines += _table("_given", _without_unlisted(given, snapshot))

        made = [*(output.path for output in task.outputs), *task.transient]
        folders = [posixpath.dirname(path) for path in made] + ([] if is_shared else [task.workdir])
        self._folders |= {f"private{index}/home"}
        absent, in_the_way = (
            outlines.covered(task.view, snapshot.entries) if task.view else ([], [])
        )
        lines += _watching(snapshot, task.view, absent) if task.view else []
        steps = self._lay_out(f"tree{index}", snapshot, [*folders, ".tmp"], in_the_way)
        if (
            task.view
            and all(map(outlines.is_unpacked, snapshot.entries.values()))
            and not in_the_way
        ):
            lines.append("_is_all_unpacked=1")
        commands = list(task.commands())
        for number, command in enumerate(commands):
            steps.append(f'write_text "$_private"/{number} {_quoted(command.script)}')
            lines.append(self._command_function(number, command, task))
        installs = [f"software_{list(self._software).index(name)}" for name in snapshot.software]
        if snapshot.offers is not None:
            pairs = (word for offer in snapshot.offers.items() for word in offer)
            lines += _table(
                "_temporary", {own.path: "1" for own in task.outputs if own.is_temporary}
            )
            lines.append(_function("task_offers", [shlex.join(["make_offers", *pairs])]))
        return "\n".join(
            [
                *lines,
                _function("task_inputs", steps),
                _function("task_software", installs),
                _function("task_stages", _stages(task.stages)),
                "",
            ]
        )

    def _lay_out(
        self, top: str, snapshot: Snapshot, folders: list[str], in_the_way: list[str]
    ) -> list[str]:
        """The outlines, of which a later one wins, and over them the inputs."""
        pieces: list[_Piece] = [outlines.START] if snapshot.task.view else []
        pieces += [outline.stored or outline.data for outline in reversed(snapshot.outlines)]
        if not in_the_way:
            return self._placements(top, snapshot.entries, folders, pieces)
        placements = self._placements(top, snapshot.entries, folders)
        return [
            self._splice(top, [*pieces, tars.END_OF_ARCHIVE]),
            shlex.join(["in_chunks", "delete", *(f"{top}/{path}" for path in in_the_way)]),
            shlex.join(["in_chunks", "make_folders", *(f"{top}/{own}" for own in set(folders))]),
            *placements,
        ]

    def _command_function(self, number: int, command: Command, task: Task) -> str:
        steps = [" ".join(["await", *map(_in_tree, command.awaits)])] if command.awaits else []
        steps.append(f"name_user {shlex.quote(_laptop_user())}")
        steps += [] if prints_data(command, task) else ["export PYTHONUNBUFFERED=1"]
        steps += _exports(self._config.environment)
        if self._config.job_setup:
            steps.append(f"job_setup {shlex.quote(self._config.job_setup)}")
        steps += _exports(command.inherited)
        values = {name: own for name, own in command.inherited.items() if isinstance(own, str)}
        for software in command.software:
            steps.append(f"activate {self._software_folders[software.fingerprint]}")
            steps += _exports(values) if getattr(software, "surrounds", False) else []
        if command.threads is not None:
            steps += _exports(dict.fromkeys(_THREAD_LIMITS, str(command.threads)))
        steps += _exports(command.environment)
        stdin = f" <{_in_tree(command.stdin)}" if command.stdin else ""
        steps.append(f"execute {shlex.quote(command.shell)} {command.benchmark_repeats}{stdin}")
        for tool, is_folder in ("mkdir -p", True), ("touch", False):
            if touched := [path for path in command.touches if path.endswith("/") == is_folder]:
                steps.append(" ".join([tool, *map(_in_tree, touched)]))
        return _function(f"command_{number}", steps)

    def _software_function(self, index: int, software: StoredBundle) -> str:
        folder = f'"$_scratch"/sw{index}'
        scripts = {".install": software.bundle.install, ".activate": software.bundle.activate}
        steps = self._placements(f"sw{index}", software.files, [""])
        steps += [
            f"write_text {folder}/{name} {shlex.quote(text)}" for name, text in scripts.items()
        ]
        unpack = _function(f"unpack_{index}", steps)
        unpack_once = f"{{ [[ -e {folder}/.activate ]] || unpack_{index}; }}"
        install = [unpack_once, f"install_software {folder}"]
        return f"{unpack}\n{_function(f'software_{index}', install)}"

    def _placements(
        self,
        top: str,
        entries: Mapping[str, Entry],
        folders: list[str],
        first: Sequence[_Piece] = (),
    ) -> list[str]:
        """Steps that lay out the entries below `top`, a folder in the job's sandbox.

        `first` are pieces of a tar to unpack before them. `folders` gets those that they need.
        """
        small: dict[str, StoredFile] = {}
        steps = []
        for path, entry in entries.items():
            if isinstance(entry, StoredFile) and entry.size < SMALL_FILE_BYTES:
                small[path] = entry
            elif isinstance(entry, Folder):
                folders.append(path)
            elif isinstance(entry, Awaited):
                steps.append(f"take {entry.offer} {shlex.quote(path)}")
            else:
                folders.append(posixpath.dirname(path))
                steps.append(self._placement(f"{top}/{shlex.quote(path)}", entry))
        self._folders.update(f"{top}/{folder}" for folder in folders)
        if small or first:
            steps.insert(0, self._splice(top, [*first, *_pieces(small)]))
        return steps

    def _placement(self, target: str, entry: StoredFile | Text | Link | Pipe | PoolFile) -> str:
        match entry:
            case StoredFile():
                self._uses_left[entry.digest] -= 1
                tool = "cp" if self._uses_left[entry.digest] else "mv"
                return f"place {tool} {entry.digest} {entry.mode:o} {entry.mtime:.6f} {target}"
            case Text():
                return f"write_text {target} {_quoted(entry.text)}"
            case Link():
                return f"ln -s -- {_quoted(entry.target)} {target}"
            case Pipe():
                return f"mkfifo {target}"
            case PoolFile():
                return self._pool_placement(target, entry)

    def _pool_placement(self, target: str, file: PoolFile) -> str:
        if file.location.startswith("/") and self._config.is_shared(file.location):
            return f"ln -s -- {shlex.quote(file.location)} {target}"
        staging, location = self._config.staging, file.location
        if staging and file.is_one_file and file.version and file.size >= staging.threshold * MB:
            # A name for this version, so that no cache on the way can be stale.
            name = fingerprint([file.location, file.version])
            self._manifest.staged[name] = file.location
            file = PoolFile(staging.url_of(name))
        if file.location.startswith("/"):
            name = f"pool-{len(self._manifest.pool_paths)}"
            self._manifest.pool_paths[name] = file.location
            return f"mv {name} {target}"
        name = self._downloads.add(checked_url(file.location))
        # The last one to use it takes it. A command may change its input, and gzip refuses a link.
        self._pool_uses_left[location] -= 1
        tool = "cp" if self._pool_uses_left[location] else "mv"
        return f"{tool} ./{shlex.quote(name)} {target}"

    def _splice(self, top: str, pieces: Iterable[_Piece]) -> str:
        """Neighbouring bytes become one file of the manifest, which all tasks share."""
        names = []
        for _, run in groupby(pieces, type):
            neighbours = list(run)
            names += [piece.digest for piece in neighbours if isinstance(piece, StoredFile)]
            if data := b"".join(piece for piece in neighbours if isinstance(piece, bytes)):
                names.append(self._names.setdefault(data, f"manifest/h{len(self._names)}"))
                self._files[names[-1]] = data
        return " ".join(["splice", top, *names])


def _pieces(files: Mapping[str, StoredFile]) -> Iterator[_Piece]:
    """Joined, they make a tar of the files: one process then places thousands."""
    in_second = Counter(int(file.mtime) for file in files.values())
    is_exact = len(files) <= _MOST_EXACT_TIMES
    for path, file in files.items():
        if is_exact and in_second[int(file.mtime)] > 1:
            yield tars.exact_time(file.mtime)
        yield tars.header(f"./{path}", file.size, file.mode, int(file.mtime))
        yield file
        yield tars.padding(file.size)
    yield tars.END_OF_ARCHIVE


def _watching(snapshot: Snapshot, view: View, absent: list[str]) -> list[str]:
    lists = [" ".join(["take_lineage", *snapshot.lineages])] * bool(snapshot.lineages)
    lists += [f". {outline.list_path}" for outline in snapshot.outlines]
    return [
        f"_is_watching=1 _by_product_bytes={view.by_product_bytes} _is_pinning={'1' * view.pins}",
        f"_is_searching={'1' * view.is_searching} _keeps_leftovers={'1' * view.keeps_leftovers}",
        f"_caches={shlex.quote(outlines.CACHES.pattern)}",
        _array("_absent", absent),
        *_table("_guessed", dict.fromkeys(view.guessed, "1")),
        *_table("_renewable", dict.fromkeys(view.renewable, "1")),
        *_table("_open_folders", {f"/{path}/": "1" for path in view.open_folders}),
        _function("task_outlines", lists),
    ]


def _without_unlisted(given: dict[str, str], snapshot: Snapshot) -> dict[str, str]:
    """A folder that is only made to exist is still a stand-in, if the view has one there."""
    view, entries = snapshot.task.view, snapshot.entries
    return {
        path: kind
        for path, kind in given.items()
        if not (view and entries.get(path) == Folder() and isinstance(view.find(path), StandIn))
    }


def _stays(entry: Entry) -> bool:
    """Inputs that are never reported as new or changed, since the laptop has no digest of them."""
    return isinstance(entry, Text | PoolFile | Awaited)


def _laptop_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # In a container, an account may have no name.
        return "nobody"


def _exports(environment: Mapping[str, str | PathAddition]) -> list[str]:
    return [_export(name, value) for name, value in environment.items()]


def _export(name: str, value: str | PathAddition) -> str:
    if isinstance(value, str):
        return f"export {name}={_quoted(value)}"
    return f"extend_path {name} {_quoted(':'.join(value.before))} {_quoted(':'.join(value.after))}"


def _clearing(command: Command) -> Iterator[str]:
    """What cannot be deleted is the command's to stumble over."""
    paths = [path.rstrip("/") for path in command.written_in_place]
    for path, as_given in zip(paths, command.written_in_place, strict=True):
        yield f"rm {'-f' if path == as_given else '-rf'} {shlex.quote(path)} 2>/dev/null || true"
    # A log may lie in a folder that is an output.
    for folder in sorted(set(map(posixpath.dirname, paths))):
        yield f"mkdir -p {shlex.quote(folder)} 2>/dev/null || true"


def _stages(stages: Sequence[Sequence[Command]]) -> Iterable[str]:
    first = 0
    for stage in stages:
        numbered = list(enumerate(stage, first))
        first += len(stage)
        for command in stage:
            yield from _clearing(command)
        awaited = " ".join(str(number) for number, command in numbered if not command.is_service)
        services = " ".join(str(number) for number, command in numbered if command.is_service)
        yield f"stage '{awaited}' '{services}'"
