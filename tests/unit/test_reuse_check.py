"""An earlier job is adopted if, and only if, it was given what the task would be given."""

import time
from dataclasses import replace

import pytest

from condorctl_core.laptop.digests import DigestCache
from condorctl_core.model.config import Config
from condorctl_core.model.facts import Facts
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.reuse import ReuseCheck
from condorctl_core.model.task import (
    Checkpoint,
    Command,
    Folder,
    GpuRequest,
    PoolFile,
    Request,
    Task,
    Text,
)
from condorctl_core.run.prepare.builder import Builder
from condorctl_core.run.prepare.reuse_check import difference, note_beside_the_key
from condorctl_core.run.prepare.task_preparer import Preparer

CONFIG = Config(transport="local")
PLAIN = Task("a", ((Command("true"),),))


def prepared(task, image_time=1):
    facts = Facts(1, image_time, 0o644, None)
    return Preparer(CONFIG, DigestCache(), Builder("X86_64"), lambda _: facts).prepare(task)


def queued(task):
    """Gives a function that says why a later task would not adopt the job."""
    first = prepared(task)
    record = TaskRecord("job", 0, first.key, "a", "")
    note_beside_the_key(record, first, CONFIG)
    job = JobRecord("job", "run", "run", created=time.time() + 1)
    return lambda later, config=CONFIG, **options: difference(
        job, record, prepared(later, **options), config
    )


def with_index(source, *, in_key=False, concurrent=False):
    paths = frozenset({"work/index"})
    return replace(
        PLAIN,
        inputs={"work/index": source},
        incidental=frozenset() if in_key else paths,
        concurrent=paths if concurrent else frozenset(),
    )


@pytest.mark.parametrize("in_key", [False, True])
@pytest.mark.parametrize("concurrent", [False, True])
def test_only_the_file_of_a_concurrent_job_may_appear_and_none_may_change(in_key, concurrent):
    old, new = (with_index(Text(text), in_key=in_key, concurrent=concurrent) for text in "12")
    assert queued(old)(old) is None
    assert queued(old)(new)
    assert queued(old)(PLAIN)
    assert (queued(PLAIN)(new) is None) == concurrent


@pytest.mark.parametrize("concurrent", [False, True])
def test_only_a_folder_of_results_may_come_and_go(concurrent):
    task = with_index(Folder(), concurrent=concurrent)
    expected = None if concurrent else "index has changed"
    assert [queued(task)(PLAIN), queued(PLAIN)(task)] == [expected, expected]


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ({"checkpoint": Checkpoint(85, ())}, True),
        ({"stages": ((Command("true", threads=4),),)}, True),
        ({"request": Request(gpus=GpuRequest(1))}, True),
        ({"request": Request(submit_commands={"getenv": "true"})}, True),
        ({"request": Request(attributes={"SingularityImage": "/cvmfs/a"})}, True),
        ({"request": Request(memory_mb=5, submit_commands={"rank": "Mips"})}, False),
        ({"request": Request(attributes={"JobFlavour": "tomorrow"})}, False),
    ],
)
def test_settings_count_if_the_job_sees_them(change, matters):
    assert bool(queued(PLAIN)(replace(PLAIN, **change))) == matters


def test_so_do_the_sites_and_what_a_script_reads():
    site = Config(transport="local", submit_commands={"environment": "A=1"})
    assert queued(PLAIN)(PLAIN, site) == "its settings have changed"
    old, new = (with_index(Text("", "same", further), in_key=True) for further in "12")
    assert queued(old)(new) == "its settings have changed"


def test_files_that_are_read_where_they_lie_count(tmp_path):
    (tmp_path / "db").mkdir()
    (tmp_path / "db/a").write_text("old")
    task = replace(PLAIN, image=PoolFile("/a.sif"), read_in_place=frozenset({f"{tmp_path}/db"}))
    objection = queued(task)
    assert objection(task) is None
    assert objection(task, image_time=2) == "/a.sif has changed"
    (tmp_path / "db/a").write_text("newer")
    assert objection(task) == f"{tmp_path}/db has changed"


@pytest.mark.parametrize(
    ("name", "earlier", "later", "other_work"),
    [
        ("SEED", "1", "2", "the variable SEED has changed"),
        ("SEED", None, "", "the variable SEED has changed"),
        ("SEED", "1", None, "the variable SEED has changed"),
        ("TZ", "UTC", "Asia/Tokyo", None),
    ],
)
def test_the_shells_variables_count_beside_the_key(monkeypatch, name, earlier, later, other_work):
    def task_with(value):
        monkeypatch.delenv(name, raising=False)
        if value is None:
            return PLAIN
        monkeypatch.setenv(name, value)
        return replace(
            PLAIN, stages=((Command("true", inherited={name: value}, from_shell=(name,)),),)
        )

    objection = queued(task_with(earlier))
    assert objection(task_with(earlier)) is None
    assert prepared(task_with(later)).key == prepared(PLAIN).key
    check = ReuseCheck(objection(task_with(later)), asks_the_same=True)
    assert check.difference and check.other_work == other_work
