"""The laptop's record of runs, jobs and tasks. It holds no command and no secret."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from condorctl_core.errors import CondorctlError, FormatError
from condorctl_core.laptop.folders import state_folder
from condorctl_core.model.records import (
    Attempt,
    JobChange,
    JobRecord,
    Record,
    RuleRecord,
    RunRecord,
    TaskRecord,
)

JOURNAL_FORMAT = 3

# Columns hold what is searched for. `details` is a JSON object with a record's other fields, but
# for those that have their default. Releases may add keys to it.
# Earlier formats lack `rules`, and format 1 spells out defaults, so this script also migrates them.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, kind TEXT, pool TEXT, schedd TEXT, project TEXT, goal TEXT,
    started REAL, ended REAL, details TEXT);
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, run TEXT, owner TEXT, batch TEXT, cluster INTEGER, proc INTEGER,
    is_open INTEGER, details TEXT);
CREATE TABLE IF NOT EXISTS tasks (
    job TEXT, position INTEGER, key TEXT, name TEXT, label TEXT, is_open INTEGER, details TEXT,
    PRIMARY KEY (job, position));
CREATE TABLE IF NOT EXISTS rules (
    project TEXT, name TEXT, details TEXT, PRIMARY KEY (project, name));
CREATE INDEX IF NOT EXISTS jobs_by_owner ON jobs (owner, is_open);
CREATE INDEX IF NOT EXISTS jobs_by_cluster ON jobs (cluster);
PRAGMA user_version = {JOURNAL_FORMAT};
COMMIT;
"""


R = TypeVar("R", RunRecord, JobRecord, TaskRecord, RuleRecord)
_TABLES: dict[type, str] = {
    RunRecord: "runs",
    JobRecord: "jobs",
    TaskRecord: "tasks",
    RuleRecord: "rules",
}
_COLUMNS: dict[type, tuple[str, ...]] = {
    RunRecord: ("id", "kind", "pool", "schedd", "project", "goal", "started", "ended"),
    JobRecord: ("id", "run", "owner", "batch", "cluster", "proc", "is_open"),
    TaskRecord: ("job", "position", "key", "name", "label", "is_open"),
    RuleRecord: ("project", "name"),
}
_DEFAULTS = {
    kind: {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in fields(kind)
        if field.name not in columns
    }
    for kind, columns in _COLUMNS.items()
}
# These may hold file names, which need not be valid UTF-8, and SQLite's text must be.
_AS_JSON = ("project", "goal", "name", "label")


class Journal:
    def __init__(self, file: Path | None = None) -> None:
        self.file = file or state_folder() / "journal.sqlite"
        self._lock = threading.RLock()
        with self._explained():
            self._database = sqlite3.connect(
                self.file, timeout=120, isolation_level=None, check_same_thread=False
            )
            found = self._database.execute("PRAGMA user_version").fetchone()[0]
            if found > JOURNAL_FORMAT:
                raise FormatError(
                    f"The journal {self.file} has format {found}, and this release knows format "
                    f"{JOURNAL_FORMAT}. Upgrade condorssh."
                )
            # Unlike a write-ahead log, this works in a home folder on a network filesystem.
            self._database.execute("PRAGMA journal_mode = PERSIST")
            if found < JOURNAL_FORMAT:
                self._database.executescript(_SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What is read and saved inside is safe from other threads and processes."""
        with self._lock, self._explained():
            if self._database.in_transaction:
                yield
                return
            self._database.execute("BEGIN IMMEDIATE")
            with self._database:
                yield

    def save(self, records: Iterable[Record]) -> None:
        """Write the records, all or none, durably."""
        with self.transaction():
            for record in records:
                row = _row_of(record)
                self._database.execute(
                    f"REPLACE INTO {_TABLES[type(record)]} ({', '.join(row)}) "
                    f"VALUES ({', '.join('?' * len(row))})",
                    list(row.values()),
                )

    def find(self, kind: type[R], /, **equal: object) -> list[R]:
        """The records whose fields have these values. One in `details` must not be its default."""
        terms = (
            name if name in _COLUMNS[kind] else f"json_extract(details, '$.{name}')"
            for name in equal
        )
        condition = " AND ".join(f"{term} = ?" for term in terms) or "1"
        query = (
            f"SELECT {', '.join(_COLUMNS[kind])}, details FROM {_TABLES[kind]} WHERE {condition}"
        )
        with self._lock, self._explained():
            values = [_stored(name, value) for name, value in equal.items()]
            rows = self._database.execute(query, values).fetchall()
        return [_record_of(kind, row) for row in rows]

    def run(self, run_id: str) -> RunRecord | None:
        return next(iter(self.find(RunRecord, id=run_id)), None)

    def runs(self) -> list[RunRecord]:
        """Oldest first."""
        return sorted(self.find(RunRecord), key=lambda run: run.started)

    def workflow_runs(self, pool: str, project: str) -> list[RunRecord]:
        """Oldest first. Runs without a project have nothing to do with each other."""
        if not project:
            return []
        runs = self.find(RunRecord, kind="workflow", pool=pool, project=project)
        return sorted(runs, key=lambda run: run.started)

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self.find(JobRecord, id=job_id)), None)

    def closed_jobs(self, job_ids: Iterable[str]) -> list[JobRecord]:
        return [job for name in job_ids for job in self.find(JobRecord, id=name, is_open=False)]

    def jobs_submitted_by(self, run_id: str) -> list[JobRecord]:
        return self.find(JobRecord, run=run_id)

    def jobs_owned_by(self, run_id: str) -> list[JobRecord]:
        return self.find(JobRecord, owner=run_id)

    def open_jobs_of(self, owner: str) -> list[JobRecord]:
        return self.find(JobRecord, owner=owner, is_open=True)

    def jobs_of(self, run_id: str) -> list[JobRecord]:
        """Those that it has submitted or adopted."""
        adopted = (job for job in self.jobs_owned_by(run_id) if job.run != run_id)
        return [*self.jobs_submitted_by(run_id), *adopted]

    def later_tries(self, run_id: str) -> list[JobRecord]:
        """The jobs that `resubmit` has made of a command's."""
        runs = self.find(RunRecord, repeats=run_id)
        return [job for run in runs for job in self.jobs_submitted_by(run.id)]

    def jobs_in_cluster(self, cluster: int) -> list[JobRecord]:
        """On any pool."""
        return self.find(JobRecord, cluster=cluster)

    def tasks_of(self, job_id: str) -> list[TaskRecord]:
        return sorted(self.find(TaskRecord, job=job_id), key=lambda task: task.position)

    def tasks_named(self, name: str, label: str) -> list[TaskRecord]:
        return self.find(TaskRecord, name=name, label=label)

    def rules_of(self, project: str) -> list[RuleRecord]:
        return self.find(RuleRecord, project=project)

    def save_unless_taken(self, changes: Iterable[JobChange]) -> set[str]:
        """Save those whose job no other process has adopted or closed. Gives these jobs' ids."""
        with self.transaction():
            allowed = [change for change in changes if self._allows(change)]
            self.save(change.record for change in allowed)
        return {change.job for change in allowed}

    def _allows(self, change: JobChange) -> bool:
        job, owner, record = change
        # A job's tasks are closed before it is, and must stay so.
        is_open_task = isinstance(record, TaskRecord) and record.is_open
        if is_open_task and self.find(TaskRecord, job=job, is_open=False):
            return False
        return bool(self.find(JobRecord, id=job, owner=owner, is_open=True))

    def amend(self, records: Iterable[JobRecord], *keys: str) -> None:
        """Save the jobs' ids and these fields. Another process may have changed the rest."""
        with self.transaction():
            for record in records:
                stored = self.job(record.id)
                if stored and (keys or stored.job_id != record.job_id):
                    changes = {key: getattr(record, key) for key in ("cluster", "proc", *keys)}
                    self.save([replace(stored, **changes)])

    def delete_run(self, run_id: str) -> None:
        """Forget a run, and the jobs that it was the last to look after."""
        with self.transaction():
            for statement in (
                "DELETE FROM tasks WHERE job IN (SELECT id FROM jobs WHERE owner = ?)",
                "DELETE FROM jobs WHERE owner = ?",
                "DELETE FROM runs WHERE id = ?",
            ):
                self._database.execute(statement, (run_id,))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            is_full = "full" in str(error) or "I/O" in str(error)
            advice = (
                "Free some space on this machine and run this again."
                if is_full
                else "If it is damaged, move it away; jobs that it lists are then not adopted."
            )
            raise CondorctlError(f"The journal {self.file} failed: {error}. {advice}") from None


def _row_of(record: Record) -> dict[str, object]:
    kind, value = type(record), partial(getattr, record)
    details = {name: value(name) for name, usual in _DEFAULTS[kind].items() if value(name) != usual}
    row = {name: _stored(name, value(name)) for name in _COLUMNS[kind]}
    return row | {"details": json.dumps(details, default=asdict)}


def _record_of(kind: type[R], row: Sequence[Any]) -> R:
    details = {
        name: value for name, value in json.loads(row[-1]).items() if name in _DEFAULTS[kind]
    }
    if attempt := details.get("attempt"):
        details["attempt"] = Attempt(**attempt | {"avoid": tuple(attempt["avoid"])})
    columns = zip(_COLUMNS[kind], row, strict=False)
    return kind(**{name: _loaded(name, value) for name, value in columns}, **details)


def _stored(column: str, value: object) -> object:
    return json.dumps(value) if column in _AS_JSON else value


def _loaded(column: str, value: Any) -> Any:
    if column == "is_open":
        return bool(value)
    return json.loads(value) if column in _AS_JSON else value
