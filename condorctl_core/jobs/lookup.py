"""Finds in the journal what an id names: `5000`, `5000.1` or a run id."""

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
from condorctl_core.model.records import ENDING_KEYS, JobRecord, RunRecord, TaskRecord
from condorctl_core.run.context import pool_identity
from condorctl_core.text import printable

_RUN_ID = re.compile(r"[0-9a-f]{16}")
_JOB_ID = re.compile(r"([0-9]{1,12})(?:\.([0-9]{1,12}))?")


@dataclass
class Found:
    """`config` reaches the pool of `run`, which looks after the jobs."""

    config: Config
    run: RunRecord
    jobs: list[Job]


def find(journal: Journal, text: str, config_file: Path | None = None) -> Found:
    """With a config, only its pool counts. Without, the journal knows the way."""
    config = load_config(config_file) if config_file else None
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
    if not match:
        raise UnknownJobError(
            f"{text!r} is no job id. Give a cluster such as 5000, one job such as 5000.1, or a "
            "run id. `condorctl-core queue` lists them."
        )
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
