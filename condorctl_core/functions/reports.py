"""Reads a batch's result file: the value or exception of each call, and what it has printed.

It has lines of JSON about the calls. Each is followed by a pickle of its `size`, or else of all
that is left.
"""

import json
import reprlib
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from condorctl_core.errors import TaskError
from condorctl_core.functions.on_node.messages import without_log_lines
from condorctl_core.functions.saved import Arrival
from condorctl_core.text import printable

Report = dict[str, Any]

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


class RemoteTracebackError(Exception):
    """The cause of an exception that was raised on a node. Its text is the traceback there."""


class FileClashError(TaskError):
    """A call has added to a file that has changed meanwhile. `value` is what it returned."""

    value: object = None


class Received(NamedTuple):
    """`fault` is the cause of the `error`, if it cannot depend on the arguments.

    A value that `is_unloaded` does not count as fetched.
    """

    value: Any
    error: BaseException | None = None
    fault: str | None = None
    is_unloaded: bool = False


def read(file: Path) -> dict[int, Report]:
    """By the calls' numbers. `start` is where the pickle begins."""
    reports = defaultdict[int, Report](dict)
    with suppress(FileNotFoundError, ValueError), file.open("rb") as stream:
        while line := stream.readline():
            report = json.loads(line.decode())
            if (size := report.get("size")) != 0:
                report["start"] = stream.tell()
            reports[report.get("call", 0)] |= report
            if size is None:
                break
            stream.seek(size, 1)
    return dict(reports)


def receive(
    title: str, report: Report, arrival: Arrival, load: Callable[[int], Any], file: Path
) -> Received:
    """`load` gives what is pickled from a position on."""
    _echo(report.get("stdout", ""), sys.stdout)
    _echo(report.get("stderr", ""), sys.stderr)
    if arrival.failure:
        received = Received(None, TaskError(arrival.failure), arrival.fault)
    elif report["ending"] == "returned":
        received = _value(title, report, load, file)
    elif report["ending"] == "crashed":
        story = f"ended its process{arrival.where} with {report['summary']}, and returned nothing."
        received = Received(None, TaskError(printable(f"{title} {story}")))
    else:
        received = _exception(title, report, arrival, load)
    return _with_clash(received, arrival.clash) if arrival.clash else received


def summary(title: str, report: Report, arrival: Arrival) -> Received:
    problem = arrival.failure or arrival.clash or report.get("summary")
    return Received(None, TaskError(f"{title}: {problem}") if problem else None, is_unloaded=True)


def echo_streams(arrival: Arrival, without: str) -> None:
    """What the task has printed outside its forks."""
    for name, stream in zip(arrival.streams, (sys.stdout, sys.stderr), strict=True):
        with suppress(OSError):
            if name:
                _echo(Path(name).read_bytes().decode(errors="replace").replace(without, ""), stream)


def _value(title: str, report: Report, load: Callable[[int], Any], file: Path) -> Received:
    try:
        return Received(load(report["start"]))
    except Exception as error:  # noqa: BLE001 - a class may raise anything
        problem = TaskError(
            f"The value of {printable(title)} cannot be loaded here: {printable(repr(error))}\n"
            f"Install what it needs, or return plain data. It is kept in {file}."
        )
        problem.__cause__ = error
        return Received(None, problem, is_unloaded=True)


def _exception(
    title: str, report: Report, arrival: Arrival, load: Callable[[int], Any]
) -> Received:
    ending, error = report["ending"], None
    with suppress(Exception):
        error = load(report["start"])
    if ending != "raised" or not isinstance(error, BaseException):
        story = _PROBLEMS[ending].format(where=arrival.where, summary=report["summary"])
        if ending.startswith("no ") and report["python"] != "{}.{}".format(*sys.version_info):
            story += _OTHER_PYTHON.format(report["python"])
        error = TaskError(printable(f"{title} {story}"))
    remote = report["traceback"].replace(arrival.node_root, "").rstrip()
    # An exception that is a frozen dataclass takes neither.
    with suppress(AttributeError):
        error.__cause__ = RemoteTracebackError(printable(f"{title}{arrival.where}:\n{remote}"))
        for note in arrival.notes:
            error.add_note(printable(note))
    fault = printable(report["summary"]) if ending == "no function" else None
    return Received(None, error, fault)


def _with_clash(received: Received, text: str) -> Received:
    if received.error:
        with suppress(AttributeError):
            received.error.add_note(text)
        return received
    shown = printable(reprlib.repr(received.value))
    error = FileClashError(f"{text}\nIt returned {shown}, which is this exception's `value`.")
    error.value = received.value
    return Received(None, error)


def _echo(text: str, stream: TextIO | None) -> None:
    """Of a progress bar, only its last state is shown."""
    if text and stream:
        with suppress(OSError, ValueError):
            text = without_log_lines(text)
            lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
            stream.write(printable("\n".join(lines)))
            stream.flush()
