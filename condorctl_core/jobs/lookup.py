"""Finds jobs in the journal, by `5000`, `5000.1`, a run id, a name or an output."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from condorctl_core.config import Config
from condorctl_core.config_file import load_config, make_config
from condorctl_core.errors import UnknownJobError
from condorctl_core.journal import Journal
from condorctl_core.model.job import Job
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import ENDING_KEYS, POOL_SCHEME, JobRecord, RunRecord, TaskRecord
from condorctl_core.run.context import pool_identity
from condorctl_core.text import printable

_RUN_ID = re.compile(r"[0-9a-f]{16}")
_JOB_ID = re.compile(r"([0-9]{1,12})(?:\.([0-9]{1,12}))?")


@dataclass
class Found:
    """`config` reaches the pool of `run`, which looks after the jobs.

    If a name was given, `tasks` has the submission id and position of each that has it.
    """

    config: Config
    run: RunRecord
    jobs: list[Job]
    tasks: set[tuple[str, int]] | None = None


def is_id(text: str) -> bool:
    return bool(_RUN_ID.fullmatch(text.strip()) or _JOB_ID.fullmatch(text.strip()))


def find(journal: Journal, text: str | None, config_file: Path | None = None) -> Found:
    """With a config, only its pool counts. Without, the journal knows the way."""
    config = load_config(config_file) if config_file else None
    if not (text and is_id(text)):
        return _find_by_name(journal, text, config)
    candidates = _on_pool(_candidates(journal, text.strip()), config)
    if len(candidates) > 1 and (chosen := config or _config_of_environment()):
        candidates = _on_pool(candidates, chosen) or candidates
        candidates = [one for one in candidates if _has_schedd(one[0], chosen)] or candidates
    if not candidates:
        place = f" on {config.address}" if config else ""
        raise UnknownJobError(
            f"This machine has no record of a job {printable(text)}{place}. It knows the jobs that "
            "it submitted, until `clean`. `condorctl-core queue --all` lists them."
        )
    if len(candidates) > 1:
        lines = (_describe(journal, run, records) for run, records in candidates)
        raise UnknownJobError(
            f"The id {text} names several jobs:\n" + "".join(lines) + "Add --config FILE for the "
            "pool that you mean, or give the run id in place of the job's."
        )
    run, records = candidates[0]
    if records[0].is_dagman:
        # DAGMan's own id stands for the whole DAG.
        records = journal.find(JobRecord, run=records[0].run)
    return Found(config or recorded_config(run), run, load_jobs(journal, records))


def _find_by_name(journal: Journal, text: str | None, config: Config | None) -> Found:
    """In the latest run that has such tasks, the latest job of each."""
    path = text if not text or text.startswith(POOL_SCHEME) else os.path.abspath(text)
    runs = sorted(journal.find(RunRecord), key=lambda run: -run.started)
    for run in (run for run in runs if run.folder and (not config or is_on_pool(run, config))):
        is_here = Path.cwd().is_relative_to(run.folder)
        if not (is_here or Path(path or ".").is_relative_to(run.folder)):
            continue
        records = (one for one in journal.find(JobRecord, owner=run.id) if not one.visits)
        jobs = sorted(load_jobs(journal, records), key=lambda job: job.record.created)
        latest = {
            (task.name, task.label or job.record.is_foreign * job.id): (job, task)
            for job in jobs
            if not job.is_dagman and (job.was_submitted or job.record.is_open)
            for task in job.tasks
            if path in (*task.outputs, *task.logs.values())
            or (is_here and text in (None, task.name, task.title))
        }
        if latest:
            jobs = list(dict.fromkeys(job for job, _ in latest.values()))
            tasks = {(task.job, task.position) for _, task in latest.values()}
            return Found(config or recorded_config(run), run, jobs, tasks)
    what = f"is named {printable(text)}, or has that output" if text else "is on record"
    raise UnknownJobError(
        f"No job that was started in this folder {what}. `condorctl-core queue --all` lists the "
        "jobs with their ids, such as 5000.1, which work in any folder."
    )


def recorded_config(run: RunRecord) -> Config:
    return make_config(run.connection)


def load_jobs(journal: Journal, records: Iterable[JobRecord]) -> list[Job]:
    jobs = []
    for record in sorted(records, key=lambda one: (one.cluster or 0, one.proc or 0)):
        tasks = sorted(journal.find(TaskRecord, job=record.id), key=lambda task: task.position)
        jobs.append(Job(record, tasks, progress=_recorded_progress(record, tasks)))
    return jobs


def _recorded_progress(record: JobRecord, tasks: list[TaskRecord]) -> Progress:
    state = State(record.state or "idle")
    if record.is_open and not state.is_final:
        return Progress()
    ending = {key: getattr(record, key) for key in ENDING_KEYS}
    if state is State.EXITED and record.exit_code is None and record.signal is None:
        ending["exit_code"] = next((task.exit_code for task in tasks if task.exit_code), 0)
    # A run removes a job from the queue before it closes it.
    return Progress(state if state.is_final else State.REMOVED, **ending)


_Candidate = tuple[RunRecord, list[JobRecord]]


def _candidates(journal: Journal, text: str) -> list[_Candidate]:
    if _RUN_ID.fullmatch(text):
        records = [*journal.find(JobRecord, run=text), *journal.find(JobRecord, owner=text)]
        records = list({record.id: record for record in records}.values())
        return [(run, records) for run in journal.find(RunRecord, id=text) if records]
    match = _JOB_ID.fullmatch(text)
    assert match
    proc = {"proc": int(match[2])} if match[2] else {}
    by_run: dict[str, list[JobRecord]] = {}
    for record in journal.find(JobRecord, cluster=int(match[1]), **proc):
        by_run.setdefault(record.run, []).append(record)
    return [
        (run, records)
        for records in by_run.values()
        for run in journal.find(RunRecord, id=records[0].owner)
    ]


def _on_pool(candidates: list[_Candidate], config: Config | None) -> list[_Candidate]:
    return [one for one in candidates if config is None or is_on_pool(one[0], config)]


def is_on_pool(run: RunRecord, config: Config) -> bool:
    return run.pool == pool_identity(config)


def _has_schedd(run: RunRecord, config: Config) -> bool:
    """A config that names no schedd means the runs that named none."""
    return config.schedd == (run.schedd if config.schedd else run.connection.get("schedd"))


def _config_of_environment() -> Config | None:
    return load_config() if os.environ.get("CONDORCTL_CONFIG") else None


def _describe(journal: Journal, run: RunRecord, records: list[JobRecord]) -> str:
    names = [task.name for task in journal.find(TaskRecord, job=records[0].id)]
    when = f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}"
    return printable(f"  run {run.id}: {names[0]} on {run.pool}, schedd {run.schedd}, {when}\n")
