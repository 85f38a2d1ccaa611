"""A result takes its place without costing the user a file."""

from pathlib import Path

import pytest

from condorctl_core.project.placing import OldFile, Placer
from support.cli import tree, write


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put_all(old=OldFile.UNSEEN):
    placer = Placer("5.0", "home/project", Path("top/replaced"), lambda *_: old)
    return placer.put_all(Path("staged"), Path("top")), placer


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        (OldFile.MOVED, {"a": "new", "replaced/a": "old"}),
        (OldFile.RENAMED, {"a": "new", "a.before-job-5.0": "old"}),
        (OldFile.NEWER, {"a": "old", "a.job-5.0": "new"}),
        (OldFile.UNSEEN, {"a": "old", "a.job-5.0": "new"}),
    ],
)
def test_what_becomes_of_a_file_in_the_way_also_in_a_second_pull(old, expected):
    write(Path("top"), {"a": "old"})
    for _ in range(2):
        write(Path("staged"), {"a": "new"})
        assert put_all(old)[0]
        assert {name: Path("top", name).read_text() for name in tree("top")} == expected


def test_a_database_is_held_back_with_its_journal_and_nothing_goes_through_a_link():
    write(Path(), {"top/study.db": "old", "mine/x": "old"})
    Path("top/linked").symlink_to("../mine")
    write(Path("staged"), {"study.db": "new", "study.db-wal": "new", "linked/x": "new"})
    is_whole, placer = put_all()
    assert not is_whole and placer.unseen == ["study.db", "study.db-wal"]
    assert Path("mine/x").read_text() == "old" and not Path("top/study.db-wal").exists()


@pytest.mark.parametrize("target", ["/etc", "../..", "x/../../..", "../mine/x", "/home/other"])
def test_a_link_may_not_leave_the_results(target):
    write(Path(), {"staged/d/x": "x", "data/x": "", "top/y": ""})
    Path("top/mine").symlink_to("../data")
    Path("staged/d/bad").symlink_to(target)
    Path("staged/d/good").symlink_to("/home/project/d/x")
    put_all()
    assert tree("top/d") == ["good", "x"] and Path("top/d/good").read_text() == "x"
