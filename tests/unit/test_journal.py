"""What an earlier release stored opens whole."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from condorctl_core import Command, Config, LaptopFile, Output, Request, Task
from condorctl_core.errors import CondorctlError, FormatError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.journal import JOURNAL_FORMAT, Journal
from condorctl_core.model.records import JobRecord, RuleRecord, RunRecord, TaskRecord
from condorctl_core.run.opening import inherited_jobs
from condorctl_core.run.prepare.builder import Builder
from condorctl_core.run.prepare.reuse_check import compare
from condorctl_core.run.prepare.task_preparer import Preparer

FIXTURE = Path(__file__).parents[1] / "fixtures" / "journal-1.sql"


def waiting_task(folder):
    """The task that the fixture's run left in the queue."""
    (folder / "in").write_text("contents\n")
    return Task(
        "waits",
        ((Command("cp in out", environment={"A": "b"}),),),
        label="sample=é",
        inputs={"work/in": LaptopFile(folder / "in")},
        outputs=(Output("work/out", folder / "out"),),
        request=Request(memory_mb=100, submit_commands={"requirements": "false"}),
    )


def journal_from(script, folder):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database:
        database.executescript(script)
    return Journal(folder / "journal.sqlite")


def test_format_1_opens_whole(tmp_path):
    with journal_from(FIXTURE.read_text(), tmp_path) as journal:
        [run], jobs, tasks = (journal.find(kind) for kind in (RunRecord, JobRecord, TaskRecord))
    assert (run.project, run.schedd) == ("example", "ap.pool.test")
    assert sorted(job.is_open for job in jobs) == [False, False, True]
    exit_codes = {task.name: task.exit_code for task in tasks}
    assert exit_codes == {"succeeds": 0, "fails": 3, "waits": None}


def test_a_waiting_job_of_format_1_has_its_key_but_is_not_adopted(tmp_path):
    config = Config(transport="local")
    prepared = Preparer(config, DigestCache(), Builder("X86_64")).prepare(waiting_task(tmp_path))
    with journal_from(FIXTURE.read_text(), tmp_path) as journal:
        [job] = inherited_jobs(journal, replace(journal.find(RunRecord)[0], id="heir"))
    assert job.tasks[0].key == prepared.key
    assert "too old" in compare(job.record, job.tasks[0], prepared, config).other_work
    assert job.record.owner == "heir"


def test_format_1_is_raised_and_saving_it_again_loses_nothing(tmp_path):
    kinds = RunRecord, JobRecord, TaskRecord
    with journal_from(FIXTURE.read_text(), tmp_path) as journal:
        before = [record for kind in kinds for record in journal.find(kind)]
        journal.save(before)
        after = [record for kind in kinds for record in journal.find(kind)]
    assert sorted(map(repr, after)) == sorted(map(repr, before)) and len(after) == 7
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (JOURNAL_FORMAT,)


def test_format_2_gains_the_table_of_rules(tmp_path):
    with journal_from(f"{FIXTURE.read_text()}; PRAGMA user_version = 2", tmp_path) as journal:
        journal.save([rule := RuleRecord("example", "waits", seconds=1.5, asked=[100, None])])
        assert journal.find(RuleRecord, project="example") == [rule]
        assert len(journal.find(TaskRecord)) == 3


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with pytest.raises(FormatError, match=f"has format {JOURNAL_FORMAT + 1}.*Upgrade"):
        journal_from(f"PRAGMA user_version = {JOURNAL_FORMAT + 1}", tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)


def test_a_damaged_journal_gives_one_message(tmp_path):
    (tmp_path / "journal.sqlite").write_text("not a database" * 100)
    with pytest.raises(CondorctlError, match="move it away"):
        Journal(tmp_path / "journal.sqlite")
