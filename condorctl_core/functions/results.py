"""Decides whether a batch's result stands, and puts its files in place."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.functions import clashes, released
from condorctl_core.functions.calls import Call
from condorctl_core.functions.drafting import Drafter
from condorctl_core.functions.futures import Sent
from condorctl_core.functions.reports import Report
from condorctl_core.functions.saved import Arrival
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.functions.written import Written
from condorctl_core.laptop import slashed
from condorctl_core.model.outcome import Outcome
from condorctl_core.node import patterns
from condorctl_core.project.review import hints, second_try
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.review.verdict import review
from condorctl_core.project.wording import Say
from condorctl_core.text import printable


class Doubt(Enum):
    """Why the calls of a batch run again in smaller ones: we cannot tell which was at fault."""

    FAILED = auto()
    WROTE = auto()


class Reviewer:
    def __init__(self, drafter: Drafter, run: str, say: Say) -> None:
        self._drafter = drafter
        self._run = run
        self._say = say

    def settle(
        self, sent: Sent, outcome: Outcome, reports: Mapping[int, Report], given: Any
    ) -> Arrival | CallDraft | Doubt:
        """Gives the lead's next draft if they have to run again, and drops all that was made."""
        call, draft, last = sent.lead.call, sent.draft, reports.get(max(reports, default=0), {})
        if any(report.get("ending") != "returned" for report in reports.values()):
            # A batch exits with 0 even then, though a call has not reached its end.
            outcome = replace(outcome, failed_command=0)
        written = Written(sent.folder, draft)
        files = list(written.files())
        with self._drafter.lock:
            found = clashes.find(call, draft, outcome, files)
            verdict: Outcome | CallDraft | Doubt = outcome
            if sent.batch.size > 1:
                # The node has ended the batch with the call that it saw writing.
                has_written = written.exist or outcome.traces.changed or outcome.traces.deleted
                is_misled = outcome.traces.has_met_a_stand_in
                if found.paths or (has_written and not (last.get("is_apart") or is_misled)):
                    verdict = Doubt.WROTE
                else:
                    verdict = self._review(call, draft, outcome, found)
                if isinstance(verdict, Outcome) and (verdict.failure or not reports):
                    verdict = Doubt.FAILED
            elif outcome.task.view:
                verdict = self._review(call, draft, outcome, found)
            elif found.paths or not last or released.has_lacked_a_file(call, draft, last):
                verdict = draft
            if not isinstance(verdict, Outcome):
                shutil.rmtree(sent.folder, ignore_errors=True)
                return verdict
            draft.views.needs.forget_tries(draft.identity)

        for lines in found.logs:
            lines.move()
        unplaced = written.place(outcome, found.paths, self._run, self._say)
        with suppress(OSError):
            sent.folder.rmdir()
        arrival = Arrival(
            given,
            f" on {outcome.node} (job {outcome.job_id})",
            outcome.node_root,
            outcome.traces.listed,
            outcome.traces.told,
            [slashed.of(place) for _, place in files],
            [str(verdict.stdout or ""), str(verdict.stderr or "")],
            has_saved=outcome.has_saved and not outcome.succeeded and bool(sent.task.checkpoint),
            clash=_about_clashes(draft, outcome, found.paths) if found.paths else unplaced,
        )
        return _with_failure(arrival, draft, outcome, verdict, last)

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


def _with_failure(
    arrival: Arrival, draft: CallDraft, outcome: Outcome, verdict: Outcome, report: Report
) -> Arrival:
    if verdict.failure != outcome.failure:
        return replace(arrival, failure=verdict.message, fault=verdict.advice or None)
    # The runner fails a task with this code. A crash at Python's exit spoils no value.
    if not report or (report.get("ending") == "returned" and verdict.exit_code == 1):
        early = f"{printable(verdict.task.title)} ended its process, and returned nothing."
        fault = verdict.setup_fault and f"their {verdict.setup_fault} could not be set up."
        return replace(arrival, failure=verdict.message if verdict.failure else early, fault=fault)
    if verdict.failure:
        notes = verdict.advice, *hints.hints(verdict, draft.secrets, draft.views.project)
        return replace(arrival, notes=list(filter(None, notes)))
    return arrival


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


def _about_clashes(draft: CallDraft, outcome: Outcome, paths: list[str]) -> str:
    project = draft.views.project
    return printable(
        f"{outcome.task.title} wrote {project.some_paths(paths)} without having what is there now. "
        "Calls that run side by side cannot add to one file, so give each a file of its own. If "
        f"it only overwrites it, {project.wording.to_leave_out(project.shown(paths[0]))}. Your "
        f"files are untouched, and the call's end in .job-{outcome.job_id}."
    )
