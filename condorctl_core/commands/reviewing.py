"""Reads the results of a command's jobs once, and notes what each has used and has lacked."""

import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from condorctl_core.commands.drafting import Drafter
from condorctl_core.commands.origin import Origin
from condorctl_core.commands.tracking import Tracker
from condorctl_core.errors import ResultError, TaskError
from condorctl_core.model import paths
from condorctl_core.model.job import Job, note_usage
from condorctl_core.model.key import software_fingerprint
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobChange, TaskRecord
from condorctl_core.model.results import Result
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.project.review import git_use, hints, second_try
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.view.draft import Draft
from condorctl_core.remote.access_point import AccessPoint, in_chunks, in_workdir
from condorctl_core.remote.result_file import MAX_RESULT_BYTES, parse_result
from condorctl_core.text import printable, some_of


def finds_a_lack(tracker: Tracker) -> bool:
    """While jobs still run. Successes alone are not worth a request."""
    if any(job.progress.exit_code and _is_due(job) for job in tracker.jobs):
        review(tracker)
    return any(job.tasks[0].lacked for job in tracker.jobs)


def _is_due(job: Job) -> bool:
    has_ended = job.progress.state is State.EXITED and job.record.is_open
    return has_ended and not job.tasks[0].is_reviewed


def review(tracker: Tracker) -> None:
    """It goes into the tasks' records, and so outlasts `clean`."""
    context = tracker.context
    jobs = list(filter(_is_due, tracker.jobs))
    if context.run.kind != "command" or not jobs:
        return
    results = _results(context.access_point, jobs)
    for job in jobs:
        note_usage(job.tasks[0], results[job.id])
    suspects = _suspects(tracker, jobs, results)
    for job in {*jobs} - {*suspects}:
        job.tasks[0].is_reviewed = True
    # Without the project or its script, the runner's own account has to do.
    with suppress(TaskError, OSError):
        if suspects:
            _look_into(tracker, suspects, results)
    # `clean` may have closed one meanwhile.
    context.journal.save_unless_taken(
        JobChange(job.id, job.record.owner, job.tasks[0]) for job in jobs
    )


def _results(access_point: AccessPoint, jobs: Sequence[Job]) -> dict[str, Result]:
    results = {job.id: Result() for job in jobs}

    def read(archive: tarfile.TarFile) -> None:
        for member in archive:
            match = paths.RETURNED_FILE.fullmatch(member.name)
            if match and member.isreg() and (file := archive.extractfile(member)):
                with suppress(ResultError):
                    results[match[1]] = parse_result(file.read(MAX_RESULT_BYTES + 1))

    for script in in_chunks("send_results", results):
        access_point.receive_archive(in_workdir(script), read)
    return results


def _suspects(tracker: Tracker, jobs: Sequence[Job], results: Mapping[str, Result]) -> list[Job]:
    """A job may go on without a program, and end well. A later try shows what was worth sending."""
    context = tracker.context
    jobs = [job for job in jobs if job.tasks[0].has_stand_ins]
    first_run = context.run.repeats or context.run.id
    quiet = {job.id for job in jobs if job.progress.exit_code == 0 and job.record.run == first_run}
    quiet -= {job for job in quiet if results[job].traces.lacked or results[job].traces.refused}
    files = context.access_point.ask_about("print_missing_programs", sorted(quiet)).split()
    quiet -= {file.split("/")[1] for file in files}
    return [job for job in jobs if job.id not in quiet]


def _look_into(tracker: Tracker, jobs: Sequence[Job], results: Mapping[str, Result]) -> None:
    access_point = tracker.context.access_point
    origin = Origin.of(access_point, tracker.context.run)
    requests = {job.tasks[0].label: Request(gpus=GpuRequest(job.record.gpus)) for job in jobs}
    step = f"`condorctl-core resubmit {tracker.sweep_id()}` runs it again with that."
    with (
        tempfile.TemporaryDirectory() as folder,
        origin.drafter(requests, origin.config(), is_unattended=False) as drafter,
    ):
        # What the others have printed is about a stand-in.
        with_words = [job for job in jobs if not results[job.id].traces.needed]
        _fetch_last_words(access_point, with_words, Path(folder))
        for job in jobs:
            with suppress(TaskError, OSError):
                draft = drafter.draft(job.tasks[0].label)
                outcome = _outcome(draft, job, results[job.id], Path(folder))
                _judge(drafter, draft, outcome, job.tasks[0], step)


def _fetch_last_words(access_point: AccessPoint, jobs: Sequence[Job], folder: Path) -> None:
    files = (folder / f"{job.id}.{name}" for job in jobs for name in ("stdout", "stderr"))
    for script in in_chunks("print_last_words", [job.id for job in jobs]):
        texts = access_point.call(in_workdir(script)).split(b"\0")[:-1]
        for text, file in zip(texts, files, strict=False):
            file.write_bytes(text)


def _outcome(draft: Draft, job: Job, result: Result, folder: Path) -> Outcome:
    stdout, stderr = (folder / f"{job.id}.{name}" for name in ("stdout", "stderr"))
    return Outcome(
        draft.task,
        failure=None if result.exit_code == 0 else "failed.",
        job_id=job.shown_id,
        node=job.progress.node,
        exit_code=result.exit_code,
        failed_command=result.failed_command,
        stdout=stdout if stdout.exists() else None,
        stderr=stderr if stderr.exists() else None,
        node_root=result.root,
        traces=result.traces,
    )


def _judge(drafter: Drafter, draft: Draft, outcome: Outcome, record: TaskRecord, step: str) -> None:
    """`draft` has all that is known by now, which may be more than the job had."""
    project, lack = draft.views.project, second_try.lack_of(draft, outcome)
    verdict: Draft | Outcome = outcome
    if git_use.was_refused(outcome):
        verdict = git_use.refusal(outcome, project.wording)
    elif lack and not lack.paths and _has_gained_software(draft, record, lack):
        verdict = draft
    elif lack:
        render = partial(drafter.draft, record.label)
        verdict = second_try.prepare(draft, outcome, lack, render, lambda *_: None)
    record.is_reviewed = True

    if isinstance(verdict, Draft):
        assert lack
        known = draft.views.needs.of(draft.identity)
        software = [name for name in lack.software.software_names if name in known.software_names]
        record.lacked = lack.paths or software
        names = project.some_paths(lack.paths) if lack.paths else some_of(software)
        record.failure = printable(f"needs {names}, which it did not have (job {outcome.job_id}).")
        record.advice = step
    elif verdict.failure != outcome.failure:
        record.failure, record.advice = verdict.failure, verdict.advice
    elif outcome.failure:
        advice = verdict.advice, *hints.hints(outcome, draft.secrets, project)
        record.advice = "\n".join(filter(None, advice))
    else:
        second_try.learn_from_success(draft, outcome)
        draft.views.needs.forget_tries(draft.identity)


def _has_gained_software(draft: Draft, record: TaskRecord, lack: Lack) -> bool:
    """Whether another row has shown the same lack, after this one was sent."""
    known = draft.views.needs.of(draft.identity)
    is_known = not set(known.software_names).isdisjoint(lack.software.software_names)
    return is_known and record.software != software_fingerprint(draft.task)
