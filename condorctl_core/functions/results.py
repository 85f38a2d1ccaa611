"""What comes back from a call: its value or exception, what it printed, and its files."""

import json
import reprlib
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from condorctl_core.errors import TaskError
from condorctl_core.functions import clashes, on_node, released
from condorctl_core.functions.calls import Call
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.on_node.pickling import Paths, Unpickler
from condorctl_core.functions.packing import Packer
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.functions.written import Written
from condorctl_core.model.outcome import Outcome
from condorctl_core.node import patterns
from condorctl_core.project.review import hints, second_try
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.review.verdict import review
from condorctl_core.project.wording import Say
from condorctl_core.text import printable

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
    """`fault` is the cause of the `error`, if it cannot depend on the arguments."""

    value: Any
    error: BaseException | None = None
    fault: str | None = None


class Receiver:
    def __init__(self, packer: Packer, drafter: Drafter, run: str, say: Say) -> None:
        self._packer = packer
        self._drafter = drafter
        self._run = run
        self._say = say

    def receive(
        self, call: Call, draft: CallDraft, outcome: Outcome, paths: Paths
    ) -> Received | CallDraft:
        """Gives a draft if the call has to run again, and then drops all that it has made."""
        report: dict[str, Any] = {}
        with suppress(FileNotFoundError), (call.folder / on_node.RESULT).open("rb") as stream:
            report = json.loads(stream.readline())
        written = Written(call, draft)
        with self._drafter.lock:
            found = clashes.find(call, draft, outcome, written.files())
            verdict: Outcome | CallDraft = outcome
            if outcome.task.view:
                verdict = self._review(call, draft, outcome, found)
            elif found.paths or not report or released.has_lacked_a_file(call, draft, report):
                verdict = draft
            if isinstance(verdict, CallDraft):
                shutil.rmtree(call.folder, ignore_errors=True)
                return verdict
            draft.views.needs.forget_tries(draft.identity)

        for lines in found.logs:
            lines.move()
        written.place(outcome, found.paths, self._run, self._say)
        _echo(verdict.stdout, sys.stdout)
        _echo(verdict.stderr, sys.stderr, without=report.get("traceback", ""))
        if verdict.failure != outcome.failure:
            (call.folder / on_node.RESULT).unlink(missing_ok=True)
            received = Received(None, TaskError(verdict.message), verdict.advice or None)
        else:
            received = self._as_reported(call, draft, verdict, report, paths)
        if found.paths:
            received = _with_clashes(received, draft, outcome, found.paths)
        with suppress(OSError):
            call.folder.rmdir()
        return received

    def _review(
        self, call: Call, draft: CallDraft, outcome: Outcome, found: clashes.Clashes
    ) -> Outcome | CallDraft:
        outcome, lack = review(draft, _as_of_the_draft(outcome, draft), self._say)
        if outcome.succeeded and not lack:
            lack = found.second_try(draft)
        if not lack:
            return outcome
        again = partial(self._render_again, call, draft, lack)
        return second_try.prepare(draft, outcome, lack, again, self._say)

    def _render_again(self, call: Call, draft: CallDraft, lack: Lack) -> CallDraft:
        if lost := [path for path in lack.files if call.moment.has_lost(path, call.submitted)]:
            raise TaskError(
                f"{draft.views.project.some_paths(lost)} has changed since the call was submitted. "
                "Submit it again. From now on, calls take a copy along."
            )
        return self._drafter.draft(call, draft)

    def _as_reported(
        self, call: Call, draft: CallDraft, outcome: Outcome, report: dict[str, str], paths: Paths
    ) -> Received:
        title, file = printable(outcome.task.title), call.folder / on_node.RESULT
        has_returned = report.get("ending") == "returned"
        # The runner fails a task with this code. A crash at Python's exit spoils no value.
        if not report or (has_returned and outcome.exit_code == 1):
            file.unlink(missing_ok=True)
            early = f"{title} ended its process, and returned nothing."
            fault = outcome.setup_fault and f"their {outcome.setup_fault} could not be set up."
            return Received(None, TaskError(outcome.message if outcome.failure else early), fault)
        if not has_returned:
            return self._exception(file, draft, outcome, report, paths)
        try:
            value = self._load(file, paths)
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            problem = TaskError(
                f"The value of {title} cannot be loaded here: {printable(repr(error))}\nInstall "
                f"what it needs, or return plain data. It is kept in {file}."
            )
            problem.__cause__ = error
            return Received(None, problem)
        file.unlink()
        return Received(value)

    def _load(self, file: Path, paths: Paths) -> Any:
        with file.open("rb") as stream:
            stream.readline()
            return Unpickler(stream, paths, self._packer.classes()).load()

    def _exception(
        self, file: Path, draft: CallDraft, outcome: Outcome, report: dict[str, str], paths: Paths
    ) -> Received:
        ending, title = report["ending"], outcome.task.title
        where = f" on {outcome.node} (job {outcome.job_id})"
        error = None
        with suppress(Exception):
            error = self._load(file, paths)
        file.unlink()
        if ending != "raised" or not isinstance(error, BaseException):
            story = _PROBLEMS[ending].format(where=where, summary=report["summary"])
            if ending.startswith("no ") and report["python"] != "{}.{}".format(*sys.version_info):
                story += _OTHER_PYTHON.format(report["python"])
            error = TaskError(printable(f"{title} {story}"))
        remote = report["traceback"].replace(outcome.node_root, "").rstrip()
        # An exception that is a frozen dataclass takes neither.
        with suppress(AttributeError):
            error.__cause__ = RemoteTracebackError(printable(f"{title}{where}:\n{remote}"))
            for advice in (
                outcome.advice,
                *hints.hints(outcome, draft.secrets, draft.views.project),
            ):
                if advice:
                    error.add_note(printable(advice))
        fault = printable(report["summary"]) if ending == "no function" else None
        return Received(None, error, fault)


def _as_of_the_draft(outcome: Outcome, draft: CallDraft) -> Outcome:
    """A review takes each change that is no output for lost, and each read for one of a guess."""
    task, traces = draft.task, outcome.traces
    assert task.view

    def stays(path: str) -> bool:
        return not patterns.returned_as(task, path)

    traces = replace(
        traces,
        used=[path for path in traces.used if path in task.view.guessed],
        changed={path: digest for path, digest in traces.changed.items() if stays(path)},
        stayed={path: kind for path, kind in traces.stayed.items() if stays(path)},
        shapes={path: shape for path, shape in traces.shapes.items() if stays(path)},
    )
    return replace(outcome, task=task, traces=traces)


def _with_clashes(
    received: Received, draft: CallDraft, outcome: Outcome, paths: list[str]
) -> Received:
    project = draft.views.project
    text = printable(
        f"{outcome.task.title} wrote {project.some_paths(paths)} without having what is there now. "
        "Calls that run side by side cannot add to one file, so give each a file of its own. If "
        f"it only overwrites it, {project.wording.to_leave_out(project.shown(paths[0]))}. Your "
        f"files are untouched, and the call's end in .job-{outcome.job_id}."
    )
    if received.error:
        with suppress(AttributeError):
            received.error.add_note(text)
        return received
    shown = printable(reprlib.repr(received.value))
    error = FileClashError(f"{text}\nIt returned {shown}, which is this exception's `value`.")
    error.value = received.value
    return Received(None, error)


def _echo(file: Path | None, stream: TextIO | None, without: str = "") -> None:
    """Of a progress bar, only its last state is shown."""
    if file and stream:
        with suppress(OSError, ValueError):
            text = file.read_bytes().decode(errors="replace").replace(without, "")
            lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
            stream.write(printable("\n".join(lines)))
            stream.flush()
