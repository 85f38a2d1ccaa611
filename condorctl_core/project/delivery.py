"""Puts a result's files in place: assembled aside, verified, and only then renamed."""

import logging
import os
import posixpath
import secrets
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from condorctl_core.laptop import disks, system
from condorctl_core.laptop.files import delete
from condorctl_core.model.results import Made, MadeFolder, Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import ROOT, Link, Task
from condorctl_core.model.task_paths import follow_links, top_of
from condorctl_core.node.side_files import SideFiles
from condorctl_core.text import printable

SCRATCH = "incoming"

_BESIDE_DESTINATION = ".condorssh-incoming"
_SIGNPOST = ".far"

_log = logging.getLogger(__name__)


def declared_destinations(task: Task, result: Result) -> dict[str, Path]:
    """Where the task's outputs and their side files go."""
    declared = {output.path: output.destination for output in task.outputs if output.destination}
    owners = SideFiles(own.path for own in task.outputs if own.destination and own.has_side_files)

    destinations = {path: declared[path] for path in declared.keys() & result.made.keys()}
    for path, entry in result.made.items():
        is_input = path in task.inputs and not (task.view and path in task.view.renewable)
        if path in declared or is_input or not isinstance(entry, StoredFile):
            continue
        if output := owners.owner(path):
            side_file = declared[output].with_name(posixpath.basename(path))
            if not os.path.isdir(side_file):
                destinations[path] = side_file
    return {
        path: to
        for path, to in destinations.items()
        if not top_of(posixpath.dirname(path), destinations)
    }


def with_by_products(task: Task, result: Result, declared: dict[str, Path]) -> dict[str, Path]:
    """Of `declared_destinations` and the by-products, those that the task's view lets in.

    The result's traces are told what has become of each file that no output declares.
    """
    if (view := task.view) is None:
        return declared
    outputs = {output.path: output for output in task.outputs}
    elsewhere = pool_destinations(task, result)
    destinations = {path: to for path, to in declared.items() if path in outputs}
    bytes_left, traces = view.by_product_bytes, result.traces
    for path, entry in result.made.items():
        if path in elsewhere or top_of(path, outputs) or isinstance(entry, MadeFolder):
            continue
        destination, size = declared.get(path), getattr(entry, "size", 0)
        if not destination and (top := top_of(path, view.open_folders)) and size <= bytes_left:
            destination = view.open_folders[top] / path[len(top) + 1 :]
            bytes_left -= size
        if destination and view.gate.admits(destination, is_side_file=path in declared):
            destinations[path] = destination
            traces.returned.append(path)
        else:
            _note_refusal(result, path)
    return destinations


def suit_the_disk(task: Task, result: Result, destinations: dict[str, Path]) -> dict[str, str]:
    """Deals with the files whose names this machine cannot hold. Gives the new names.

    Undeclared ones are put aside. Those in a folder are renamed, in a rule's output all that would
    be one, since a later job must not get one of them by the name of another.
    """
    refused: set[str] = set()
    if undeclared := [path for path in result.traces.returned if path in destinations]:
        declared_first = dict.fromkeys([*(destinations.keys() - undeclared), *undeclared])
        others = disks.other_names(declared_first, destinations[undeclared[0]].parent)
        refused = others.keys() & undeclared
    result.traces.returned = [path for path in result.traces.returned if path not in refused]
    for path in sorted(refused):
        del destinations[path]
        _note_refusal(result, path)
    moves: dict[str, str] = {}
    renamed: dict[str, str] = {}
    for top, below in _in_folders(task, result, destinations).items():
        place, is_workdir = destinations[top], top == task.workdir
        folders = {name for name in below if isinstance(below[name], MadeFolder)}
        files = sorted(below.keys() - folders)
        shown = "" if is_workdir else f"{place.name}/"
        for old, new in disks.other_names(files, place.parent, folders, is_workdir).items():
            moves[f"{top}/{old}"], renamed[shown + old] = f"{top}/{new}", shown + new
    bypass_names(result.made, refused | moves.keys())
    result.made.update({new: result.made.pop(old) for old, new in moves.items()})
    return renamed


def _in_folders(task: Task, result: Result, paths: Iterable[str]) -> dict[str, dict[str, Made]]:
    """What is below each of the paths that is a folder, by its name there."""
    made = result.made
    tops = (top for top in paths if top == task.workdir or isinstance(made.get(top), MadeFolder))
    found: dict[str, dict[str, Made]] = {top: {} for top in tops}
    for path, entry in made.items():
        if top := top_of(path.rpartition("/")[0], found):
            found[top][path.removeprefix(f"{top}/")] = entry
    return found


def bypass_names(made: dict[str, Made], lost: Container[str]) -> None:
    """On this disk the `lost` paths may lead to other files, so a link to one becomes a copy."""
    for path, entry in made.items():
        if isinstance(entry, Link) and _end_of(path, made, stops=lost) in lost:
            end = _end_of(path, made)
            file = made.get(end)
            made[path] = file if isinstance(file, StoredFile) else Link(f"{ROOT}/{end}")


def _end_of(path: str, made: Mapping[str, Made], stops: Container[str] = ()) -> str:
    """Where a result's links lead, or the first of `stops` on the way."""

    def target_of(step: str) -> str | None:
        entry = made.get(step[1:])
        return entry.target.removeprefix(ROOT) if isinstance(entry, Link) else None

    end, _ = follow_links(f"/{path}", target_of, lambda step: step[1:] in stops)
    return end.removeprefix("/")


def overtaken(task: Task, result: Result, destinations: Mapping[str, Path]) -> list[str]:
    """The undeclared files whose place another has taken since `with_by_products`."""
    traces = result.traces
    admitted = {
        path: bool(task.view and task.view.gate.admits(destinations[path], is_side_file=True))
        for path in traces.returned
        if path in destinations
    }
    traces.returned = [path for path in admitted if admitted[path]]
    late = [path for path in admitted if not admitted[path]]
    for path in late:
        _note_refusal(result, path)
    return late


def _note_refusal(result: Result, path: str) -> None:
    if isinstance(entry := result.made[path], StoredFile):
        result.kept[path] = entry
        result.traces.changed[path] = entry.digest
        result.traces.shapes[path] = entry.mode, entry.size
    else:
        result.traces.stayed[path] = "file"


def pool_destinations(task: Task, result: Result) -> dict[str, str]:
    """Like `declared_destinations`, for the outputs that stay on the access point."""
    staying = [
        replace(one, destination=Path(one.pool_path)) for one in task.outputs if one.pool_path
    ]
    found = declared_destinations(replace(task, outputs=tuple(staying)), result)
    return {path: str(destination) for path, destination in found.items()}


class Delivery:
    """The files of one result on their way to `destinations`, which maps paths in the task.

    `name` keeps this delivery's files apart from others, and lets a later try resume them. They
    wait in `scratch`, or on another filesystem beside their destination, with a note in `scratch`.
    """

    def __init__(
        self, name: str, made: Mapping[str, Made], destinations: Mapping[str, Path], scratch: Path
    ) -> None:
        if not system.MAKES_LINKS:
            made, destinations = _for_windows(made, destinations)
        self._destinations = destinations
        self._waiting: dict[str, Path] = {}
        device = _ensure_folder(scratch).st_dev
        for number, (path, destination) in enumerate(sorted(destinations.items())):
            # A rename cannot cross filesystems.
            is_near = _ensure_folder(destination.parent).st_dev == device
            folder = scratch if is_near else destination.parent / _BESIDE_DESTINATION
            self._waiting[path] = folder / f"{name}.{number}"
        far = sorted({waiting.parent for waiting in self._waiting.values()} - {scratch})
        self._signposts = {
            scratch / f"{name}.{number}{_SIGNPOST}": folder.absolute()
            for number, folder in enumerate(far)
        }
        self._entries = {
            Path(f"{self._waiting[top]}{path[len(top) :]}"): (path, entry)
            for path, entry in made.items()
            if (top := top_of(path, destinations))
        }

    def files(self) -> Iterator[tuple[Path, StoredFile]]:
        for path, (_, entry) in self._entries.items():
            if isinstance(entry, StoredFile):
                yield path, entry

    def prepare(self) -> None:
        """Make the folders and files that the download fills."""
        for signpost, folder in self._signposts.items():
            if _far_folder(signpost) != folder:
                delete_download(signpost)
                _set_signpost(signpost, folder)
        for path, (_, entry) in self._entries.items():
            if os.path.lexists(path) and (path.is_symlink() or not os.access(path, os.W_OK)):
                delete(path)
            _ensure_folder(path if isinstance(entry, MadeFolder) else path.parent)
            if isinstance(entry, StoredFile):
                path.touch()

    def finish(self, without: Iterable[str] = ()) -> dict[Path, StoredFile]:
        """Give everything its final name. Gives the files by their new paths."""
        for top in without:
            del self._entries[self._waiting[top]]
            delete(self._waiting.pop(top))
        self._complete()
        for top, waiting in self._waiting.items():
            _replace(waiting, self._destinations[top])
        self._leave()
        return {
            Path(f"{self._destinations[above]}{name[len(above) :]}"): entry
            for name, entry in self._entries.values()
            if isinstance(entry, StoredFile) and (above := top_of(name, self._destinations))
        }

    def hand_over(self, put: Callable[[str, Path], object]) -> None:
        """In place of `finish`. `put` moves each file, links last, given its path in the task."""
        self._complete()
        for top in sorted(self._waiting, key=lambda top: self._waiting[top].is_symlink()):
            put(top, self._waiting[top])
        self.discard()

    def _complete(self) -> None:
        for path, (_, entry) in self._entries.items():
            if isinstance(entry, StoredFile):
                os.utime(path, (entry.mtime, entry.mtime))
                path.chmod(entry.mode)
            elif isinstance(entry, MadeFolder):
                path.chmod(entry.mode | 0o700)
        # Links come last, so that nothing is ever written through one.
        for path, (_, entry) in self._entries.items():
            if isinstance(entry, Link):
                path.symlink_to(entry.target.removeprefix(ROOT) or "/")

    def discard(self) -> None:
        for waiting in self._waiting.values():
            delete(waiting)
        self._leave()

    def _leave(self) -> None:
        for signpost in self._signposts:
            delete_download(signpost)


def _for_windows(
    made: Mapping[str, Made], destinations: Mapping[str, Path]
) -> tuple[dict[str, Made], dict[str, Path]]:
    """Few of its users may make links, and a read-only file could never be replaced."""
    plain: dict[str, Made] = {}
    for path, entry in made.items():
        end = made.get(_end_of(path, made))
        if isinstance(end, StoredFile):
            plain[path] = replace(end, mode=end.mode | 0o200)
        elif not isinstance(entry, Link):
            plain[path] = entry
        elif top_of(path, destinations):
            notice = "Skipped %s: it is a link to %s, and Windows gets only copies of new files."
            target = entry.target.removeprefix(ROOT)
            _log.warning(notice, printable(posixpath.basename(path)), printable(target))
    skipped = made.keys() - plain.keys()
    return plain, {path: to for path, to in destinations.items() if path not in skipped}


@contextmanager
def folder_beside(destination: Path, scratch: Path) -> Iterator[Path]:
    """A temporary folder that `clean` finds after a kill, as it does a delivery's."""
    token = secrets.token_hex(8)
    signpost = scratch / f"{token}.0.0{_SIGNPOST}"
    far = destination.absolute().with_name(f"{_BESIDE_DESTINATION}.{token}")
    _ensure_folder(scratch)
    _set_signpost(signpost, far)
    try:
        _ensure_folder(far / f"{token}.0.0")
        yield far / f"{token}.0.0"
    finally:
        delete_download(signpost)


def parts_of_download(path: Path) -> list[Path]:
    """An entry in a delivery's `scratch`, after all that it stands for on another filesystem."""
    folder, name = _far_folder(path), path.stem.rpartition(".")[0]
    return [*(folder.glob(f"{name}.*") if folder else ()), path]


def delete_download(path: Path) -> None:
    folder = _far_folder(path)
    for part in parts_of_download(path):
        delete(part)
    if folder:
        with suppress(OSError):
            folder.rmdir()


def _set_signpost(signpost: Path, folder: Path) -> None:
    signpost.write_bytes(system.encoded(str(folder)))


def _far_folder(signpost: Path) -> Path | None:
    if signpost.suffix != _SIGNPOST:
        return None
    try:
        # Those of 300347a are links.
        is_link = signpost.is_symlink()
        folder = signpost.readlink() if is_link else Path(system.decoded(signpost.read_bytes()))
    except OSError:
        return None
    return folder if folder.name.startswith(_BESIDE_DESTINATION) else None


def _ensure_folder(folder: Path) -> os.stat_result:
    try:
        return folder.stat()
    except FileNotFoundError:
        folder.mkdir(parents=True, exist_ok=True)
        return folder.stat()


def _replace(new: Path, destination: Path) -> None:
    """Only a file can be renamed over another, so a folder on either side goes aside first."""
    old, is_taken = new.with_name(f"{new.name}.old"), os.path.lexists(destination)
    if is_taken and any(path.is_dir() and not path.is_symlink() for path in (new, destination)):
        delete(old)
        destination.rename(old)
    system.replace(new, destination)
    if is_taken:
        delete(old)
