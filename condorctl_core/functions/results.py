"""What comes back from a call: its value or exception, what it printed, and its files."""

import filecmp
import json
import logging
import os
import reprlib
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from condorctl_core.errors import TaskError
from condorctl_core.functions import on_node, unsent
from condorctl_core.functions.clashes import Clash, explain, find_clash
from condorctl_core.functions.freezing import first_changed
from condorctl_core.functions.packing import Packer
from condorctl_core.functions.tasks import WRITTEN, Call
from condorctl_core.functions.template import WORKDIR
from condorctl_core.model.outcome import Outcome
from condorctl_core.text import printable, some_of

_PROBLEMS = {
    "no function": "could not be loaded{where}: {summary}",
    "no arguments": "has arguments that could not be loaded{where}: {summary}",
    "unsendable": "returned a value that cannot be pickled{where}: {summary}\n"
    "Return plain data, or write it to a file.",
    "raised": "raised an exception{where} that cannot be sent here: {summary}",
}
_OTHER_PYTHON = (
    "\nThe node has Python {}, unlike this machine. Define the function and its classes in a "
    "module that you import, or use the same version."
)

_log = logging.getLogger(__name__)


class RemoteTracebackError(Exception):
    """The cause of an exception that was raised on a node. Its text is the traceback there."""


class Received(NamedTuple):
    """`fault` is the cause of the `error`, if it cannot depend on the arguments."""

    value: Any
    error: BaseException | None = None
    fault: str | None = None


class Receiver:
    """`replaced` is the folder for the files that those of a call take the place of."""

    def __init__(self, packer: Packer, missing: unsent.Unsent, replaced: Path) -> None:
        self._unsent = missing
        self._packer = packer
        self._replaced = replaced
        self._warned_of: set[str] = set()

    def receive(self, call: Call, outcome: Outcome) -> Received:
        """The call's folder stays only if something in it could not be delivered."""
        title = printable(outcome.task.title)
        report: dict[str, Any] = {}
        with suppress(FileNotFoundError), (call.folder / on_node.RESULT).open("rb") as stream:
            report = json.loads(stream.readline())
        clashes = self._clashes(call, outcome, report)
        self._place_files(call, title, clashes)
        _echo(outcome.stdout, sys.stdout)
        _echo(outcome.stderr, sys.stderr, without=report.get("traceback", ""))
        lacked = self._lacked(call, title, report.get("not found", ()))
        self._point_out_files(call, title, report.get("rescued", ()))
        if not report:
            early = f"{title} ended its process, and returned nothing."
            fault = outcome.setup_fault and f"their {outcome.setup_fault} could not be set up."
            received = Received(
                None, TaskError(outcome.message if outcome.failure else early), fault
            )
        elif report["ending"] == "returned":
            received = self._value(call, title)
            if lacked and not received.error:
                received = _doubted(received.value, title, lacked)
        else:
            received = self._exception(call, outcome, report, lacked)
        if clashes:
            received = _with_clashes(received, call, title, clashes)
        with suppress(OSError):
            call.folder.rmdir()
        return received

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            _log.warning("%s", printable(text))

    def _lacked(self, call: Call, title: str, patterns: Iterable[str]) -> list[str]:
        """Many libraries look for hidden files, such as `.git`, and can do without."""
        names = self._unsent.names(patterns, call.submitted, call.layout.import_folders)
        if hidden := list(filter(unsent.is_hidden, names)):
            self._warn_once("hidden", f"{title} looked for a hidden file. {unsent.advice(hidden)}")
        return [name for name in names if not unsent.is_hidden(name)]

    def _point_out_files(self, call: Call, title: str, rescued: Iterable[str]) -> None:
        if file := first_changed(call.files.watched):
            self._warn_once(
                "changed",
                f"{file} has changed since {title} was submitted. That input is too large to copy, "
                "so the call may have got either version. Give each version a name of its own.",
            )
        names = (f"{on_node.ELSEWHERE}/{name}" for name in rescued)
        if arrived := [name for name in names if call.layout.origin(f"{WORKDIR}/{name}").exists()]:
            text = f"{title} wrote outside its folder. Those files are here as {some_of(arrived)}."
            self._warn_once("rescued", text)

    def _load(self, call: Call) -> Any:
        with (call.folder / on_node.RESULT).open("rb") as stream:
            stream.readline()
            return on_node.Unpickler(stream, call.layout.places, self._packer.classes()).load()

    def _value(self, call: Call, title: str) -> Received:
        file = call.folder / on_node.RESULT
        try:
            value = self._load(call)
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            problem = TaskError(
                f"The value of {title} cannot be loaded here: {printable(repr(error))}\nInstall "
                f"what it needs, or return plain data. It is kept in {file}."
            )
            problem.__cause__ = error
            return Received(None, problem)
        file.unlink()
        return Received(value)

    def _exception(
        self, call: Call, outcome: Outcome, report: dict[str, str], lacked: list[str]
    ) -> Received:
        ending, title = report["ending"], outcome.task.title
        where = f" on {outcome.node} (job {outcome.job_id})"
        error = original = None
        with suppress(Exception):
            error = original = self._load(call)
        (call.folder / on_node.RESULT).unlink()
        if ending != "raised" or not isinstance(error, BaseException):
            story = _PROBLEMS[ending].format(where=where, summary=report["summary"])
            if ending.startswith("no ") and report["python"] != "{}.{}".format(*sys.version_info):
                story += _OTHER_PYTHON.format(report["python"])
            error = TaskError(printable(f"{title} {story}"))
        here = str(call.layout.origin(WORKDIR))
        remote = report["traceback"].replace(f"{outcome.node_root}/{WORKDIR}", here).rstrip()
        # An exception that is a frozen dataclass takes neither.
        with suppress(AttributeError):
            error.__cause__ = RemoteTracebackError(printable(f"{title}{where}:\n{remote}"))
            if advice := _advice(original, lacked):
                error.add_note(printable(advice))
        fault = printable(report["summary"]) if ending == "no function" else None
        return Received(None, error, fault)

    def _clashes(self, call: Call, outcome: Outcome, report: dict[str, Any]) -> list[Clash]:
        rescued = {f"{on_node.ELSEWHERE}/{name}" for name in report.get("rescued", ())}
        top, overwritten, clashes = call.folder / WRITTEN, report.get("overwritten", {}), []
        for path in sorted(top.rglob("*")):
            name = str(path.relative_to(top))
            mine = call.layout.origin(f"{WORKDIR}/{name}")
            if name in rescued or self._unsent.is_left_out(mine) or not mine.is_file():
                continue
            clash = find_clash(name, mine, outcome.task, call.submitted, overwritten)
            if clash and not _is_same(path, mine):
                clashes.append(clash)
        return clashes

    def _place_files(self, call: Call, title: str, clashes: list[Clash]) -> None:
        top = call.folder / WRITTEN
        withheld = {name for clash in clashes for name in clash.with_companions()}
        try:
            for path in sorted(top.rglob("*")):
                name = str(path.relative_to(top))
                if name not in withheld:
                    self._place(path, call, f"{WORKDIR}/{name}", title)
        except OSError as error:
            _log.warning("Files of %s stay in %s: %s", title, top, printable(str(error)))
        else:
            if not clashes:
                shutil.rmtree(top, ignore_errors=True)

    def _place(self, path: Path, call: Call, place: str, title: str) -> None:
        destination = call.layout.origin(place)
        if path.is_dir() and not path.is_symlink():
            destination.mkdir(exist_ok=True)
            return
        if destination.is_dir() and not destination.is_symlink():
            raise IsADirectoryError(f"{destination} is a folder here")
        if os.path.lexists(destination) and not _is_same(path, destination):
            self._keep(
                destination, Path(f"{call.name}-{call.label}", place.partition("/")[2]), title
            )
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)
        if path.is_symlink() and (target := os.readlink(path)).startswith(f"/{WORKDIR}/"):
            destination.symlink_to(call.layout.origin(target[1:]))
        else:
            shutil.move(path, destination)

    def _keep(self, file: Path, name: Path, title: str) -> None:
        (self._replaced / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, self._replaced / name)
        self._warn_once(
            "replaced",
            f"{title} has replaced {file}. Calls cannot add to one file, so give each a file of "
            f"its own. All files that are replaced are kept in {self._replaced}.",
        )


def _doubted(value: object, title: str, lacked: list[str]) -> Received:
    error = unsent.UnsentFileError(
        f"{title} looked for a file and went on without it, so its result may be wrong. "
        f"{unsent.advice(lacked)} If the function can do without, add that to `leave_out`.\n"
        f"It returned {printable(reprlib.repr(value))}, which is this exception's `value`."
    )
    error.value = value
    return Received(None, error, unsent.advice(lacked))


def _with_clashes(received: Received, call: Call, title: str, clashes: list[Clash]) -> Received:
    text = printable(f"{title} {explain(clashes)} The call's are in {call.folder / WRITTEN}.")
    if received.error:
        with suppress(AttributeError):
            received.error.add_note(text)
        return received
    error = unsent.UnsentFileError(
        f"{text}\nIt returned {printable(reprlib.repr(received.value))}, which is this exception's "
        "`value`."
    )
    error.value = received.value
    return Received(None, error, printable(f"each {explain(clashes)}"))


def _is_same(new: Path, old: Path) -> bool:
    if new.is_symlink() or old.is_symlink():
        return new.is_symlink() and old.is_symlink() and new.readlink() == old.readlink()
    return filecmp.cmp(new, old, shallow=False)


def _echo(file: Path | None, stream: TextIO | None, without: str = "") -> None:
    """Of a progress bar, only its last state is shown."""
    if file and stream:
        with suppress(OSError, ValueError):
            text = file.read_bytes().decode(errors="replace").replace(without, "")
            lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
            stream.write(printable("\n".join(lines)))
            stream.flush()


def _advice(error: object, lacked: list[str]) -> str | None:
    if isinstance(error, ModuleNotFoundError):
        return (
            f"If it is installed here, put `import {error.name}` into the function, and it travels "
            "too. With `conda` or `container`, add the package there."
        )
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if not isinstance(name, str | Path):
        return unsent.advice(lacked) if lacked else None
    if os.path.exists(name):
        return unsent.advice(lacked or [str(name)])
    if os.path.isdir(folder := os.path.dirname(name)) and not os.path.samefile(folder, "."):
        return f"The folder {folder} exists here. To write into it, let the function make it first."
    return None
