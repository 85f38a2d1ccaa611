"""Finds jobs in the journal, by `5000`, `5000.1`, a run id, a name, parameters or an output."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from condorctl_core.commands.tries import first_run, id_of, tries_of
from condorctl_core.config_file import load_config, make_config
from condorctl_core.errors import UnknownJobError
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.config import Config
from condorctl_core.model.job import Job
from condorctl_core.model.progress import Progress, State
from condorctl_core.model.records import ENDING_KEYS, POOL_SCHEME, JobRecord, RunRecord, TaskRecord
from condorctl_core.run.pool.context import pool_identity
from condorctl_core.text import printable

_RUN_ID = re.compile(r"[0-9a-f]{16}")
_JOB_ID = re.compile(r"([0-9]{1,12})(?:\.([0-9]{1,12}))?")


@dataclass
class Found:
    """`config` reaches the pool of `run`, which looks after the jobs.

    If a name was given, `tasks` has the submission id and position of each that has it.
    `jobs` are latest tries, and `replaced` their earlier ones. `first_id` is the id of the first
    tries. If it `is_whole`, these are all the rows of their sweep.
    """

    config: Config
    run: RunRecord
    jobs: list[Job]
    tasks: set[tuple[str, int]] | None = None
    replaced: list[JobRecord] = field(default_factory=list)
    first_id: str = ""
    is_whole: bool = True


def is_id(text: str) -> bool:
    return bool(_RUN_ID.fullmatch(text.strip()) or _JOB_ID.fullmatch(text.strip()))


def find(journal: Journal, text: str | None, config_file: Path | None = None) -> Found:
    """With a config, only its pool counts. Without, the journal knows the way."""
    config = load_config(config_file) if config_file else None
    if text is not None and not text.strip():
        # As from a variable that a failed `submit` has left empty.
        raise UnknownJobError(
            "The id is empty. Give one, or for this folder's latest, none at all."
        )
    if not (text and is_id(text)):
        return _find_by_name(journal, text, config)
    candidates = _on_pool(_candidates(journal, text.strip()), config)
    if len(candidates) > 1 and (chosen := config or _config_of_environment()):
        candidates = _on_pool(candidates, chosen) or candidates
        candidates = [
            candidate for candidate in candidates if _has_schedd(candidate.run, chosen)
        ] or candidates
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
    is_one_job = "." in text
    if records[0].is_dagman:
        # DAGMan's own id stands for the whole DAG.
        records = journal.jobs_submitted_by(records[0].run)
    elif run.description and not is_one_job:
        # Jobs with and without a GPU, for one, cannot share a cluster.
        submitted = journal.jobs_submitted_by(run.id)
        records = submitted if id_of(run, submitted) == id_of(run, records) else records
    return _found(journal, config, run, records, follows=not is_one_job)


def _found(
    journal: Journal,
    config: Config | None,
    run: RunRecord,
    records: list[JobRecord],
    follows: bool = True,
) -> Found:
    found = Found(config or recorded_config(run), run, [], first_id=id_of(run, records))
    if run.kind != "command":
        found.jobs = load_jobs(journal, records)
        return found
    tries = tries_of(journal, run, records) if follows else [[record] for record in records]
    found.jobs = load_jobs(journal, (row[-1] for row in tries))
    found.jobs.sort(key=lambda job: int(label) if (label := job.tasks[0].label).isdecimal() else 0)
    found.replaced = [record for row in tries for record in row[:-1]]
    is_all = follows and len(records) == len(journal.jobs_submitted_by(run.id))
    found.is_whole = is_all and not run.repeats
    return found


def _find_by_name(journal: Journal, text: str | None, config: Config | None) -> Found:
    """In the latest run that has such tasks, the latest job of each."""
    path = text if not text or text.startswith(POOL_SCHEME) else os.path.abspath(text)
    runs = (run for run in journal.runs() if not config or is_on_pool(run, config))
    for run in sorted((run for run in runs if run.folder), key=_nearness, reverse=True):
        is_here = Path.cwd().is_relative_to(run.folder)
        if not (is_here or Path(path or ".").is_relative_to(run.folder)):
            continue
        first = first_run(journal, run)
        records = [record for record in journal.jobs_owned_by(first.id) if not record.visits]
        if not records:
            continue
        found = _found(journal, config, first, records)
        latest = {
            (task.name, task.label or (job.id if job.record.is_foreign else "")): (job, task)
            for job in sorted(found.jobs, key=lambda job: job.record.created)
            if not job.is_dagman and (job.was_submitted or job.record.is_open)
            for task in job.tasks
            if path in (*task.outputs, *task.logs.values()) or (is_here and _is_named(task, text))
        }
        if latest:
            named = {job for job, _ in latest.values()}
            # With no name it is the whole run, which in a DAG has DAGMan's own job too.
            jobs = [job for job in found.jobs if job in named or (job.is_dagman and not text)]
            found.is_whole &= len(jobs) == len(found.jobs)
            found.jobs, labels = jobs, {task.label for _, task in latest.values()}
            found.tasks = {(task.job, task.position) for _, task in latest.values()}
            earlier = load_jobs(journal, found.replaced)
            found.replaced = [job.record for job in earlier if job.tasks[0].label in labels]
            return found
    what = f"is named {printable(text)}, or has that output" if text else "is on record"
    raise UnknownJobError(
        f"No job that was started in this folder {what}. `condorctl-core queue --all` lists the "
        "jobs with their ids, such as 5000.1, which work in any folder."
    )


def _nearness(run: RunRecord) -> tuple[int, float]:
    """A run of this very folder goes before a later one of a folder above it."""
    depth = len(run.folder) if Path.cwd().is_relative_to(run.folder) else len(os.getcwd())
    # While a command sends its jobs, another run may compile their software.
    return depth, run.started if run.kind == "workflow" else run.ended or run.started


def _is_named(task: TaskRecord, text: str | None) -> bool:
    """Parameters are written like `lr=0.1,seed=2`, in any order, and some may be left out."""
    if text is None or text in (task.name, task.title, f"{task.name} ({task.label})"):
        return True
    pairs = {f"{name}={value}" for name, value in task.parameters.items()}
    return text in pairs or {pair.strip() for pair in re.split(r",(?=[^,]*=)", text)} <= pairs


def recorded_config(run: RunRecord) -> Config:
    return make_config(run.connection)


def load_jobs(journal: Journal, records: Iterable[JobRecord]) -> list[Job]:
    jobs = []
    for record in sorted(records, key=lambda record: (record.cluster or 0, record.proc or 0)):
        tasks = journal.tasks_of(record.id)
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


class _Candidate(NamedTuple):
    run: RunRecord
    records: list[JobRecord]


def _candidates(journal: Journal, text: str) -> list[_Candidate]:
    if _RUN_ID.fullmatch(text):
        run, records = journal.run(text), journal.jobs_of(text)
        return [_Candidate(run, records)] if run and records else []
    match = _JOB_ID.fullmatch(text)
    assert match
    by_run: dict[str, list[JobRecord]] = {}
    for record in journal.jobs_in_cluster(int(match[1])):
        if not match[2] or record.proc == int(match[2]):
            by_run.setdefault(record.run, []).append(record)
    return [
        _Candidate(run, records)
        for records in by_run.values()
        if (run := journal.run(records[0].owner))
    ]


def _on_pool(candidates: list[_Candidate], config: Config | None) -> list[_Candidate]:
    return [
        candidate for candidate in candidates if config is None or is_on_pool(candidate.run, config)
    ]


def is_on_pool(run: RunRecord, config: Config) -> bool:
    return run.pool == pool_identity(config)


def _has_schedd(run: RunRecord, config: Config) -> bool:
    """A config that names no schedd means the runs that named none."""
    return config.schedd == (run.schedd if config.schedd else run.connection.get("schedd"))


def _config_of_environment() -> Config | None:
    return load_config() if os.environ.get("CONDORCTL_CONFIG") else None


def _describe(journal: Journal, run: RunRecord, records: list[JobRecord]) -> str:
    names = [task.name for task in journal.tasks_of(records[0].id)]
    when = f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}"
    return printable(f"  run {run.id}: {names[0]} on {run.pool}, schedd {run.schedd}, {when}\n")
