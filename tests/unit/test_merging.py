"""A job's changes reach an update() output once, whenever the run is killed."""

import os
from itertools import count

import pytest

from condorctl_core.laptop.files import delete
from snakemake_executor_plugin_condorssh.outputs.merging import Merge

GIVEN = {"changed": "old", "deleted": "old", "to folder": "old", "to file": {"a": "old"}}
RESULT = {"changed": "job", "added": {"a": "job"}, "to folder": {"a": "job"}, "to file": "job"}


class KilledError(Exception):
    pass


def write(path, contents):
    delete(path)
    if isinstance(contents, dict):
        path.mkdir()
        for name, own in contents.items():
            write(path / name, own)
    elif contents is not None:
        path.write_text(contents)


def read(path):
    if path.is_dir():
        return {own.name: read(own) for own in path.iterdir()}
    return path.read_text() if path.exists() else None


def begun(folder):
    merge = Merge(folder / "db", folder / "record.json")
    merge.begin()
    return merge


def deliver(merge, result):
    write(merge.incoming, result)
    conflicts = merge.conflicts()
    if not conflicts:
        merge.apply()
    return [os.path.basename(path) for path in conflicts]


@pytest.mark.parametrize(
    ("given", "result", "now", "conflicts", "merged"),
    [
        ("old", "job", "old", [], "job"),
        ("old", "old", "mine", [], "mine"),
        ("old", "job", "mine", ["db"], "mine"),
        (None, "job", "mine", ["db"], "mine"),
        ("old", None, "mine", ["db"], "mine"),
        (None, {"a": "job"}, {"b": "mine"}, [], {"a": "job", "b": "mine"}),
        ({"a": {}}, {}, {"a": {"b": "mine"}}, ["a"], {"a": {"b": "mine"}}),
        ({"a": "old"}, {"a": "job", "b": "job"}, {"a": "mine"}, ["a"], {"a": "mine"}),
    ],
)
def test_both_sides_changes_are_kept_or_none_is_made(
    tmp_path, given, result, now, conflicts, merged
):
    write(tmp_path / "db", given)
    merge = begun(tmp_path)
    write(tmp_path / "db", now)
    assert deliver(merge, result) == conflicts
    assert read(tmp_path / "db") == merged


def test_a_kill_at_any_rename_is_taken_back(tmp_path, monkeypatch):
    for last in count():
        write(tmp_path / "db", GIVEN)
        steps = count()

        def deadly(rename, steps=steps, last=last):
            def step(*paths):
                if next(steps) == last:
                    raise KilledError
                rename(*paths)

            return step

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "rename", deadly(os.rename))
                patch.setattr(os, "replace", deadly(os.replace))
                deliver(begun(tmp_path), RESULT)
                assert read(tmp_path / "db") == RESULT
                begun(tmp_path)
            break
        except KilledError:
            begun(tmp_path)
            assert read(tmp_path) == {"db": GIVEN}
    assert last > 10
    assert read(tmp_path) == {"db": GIVEN}


@pytest.mark.parametrize(("again", "conflicts"), [("job", []), ("another", ["db"])])
def test_a_change_that_the_user_has_built_upon_must_be_repeated(tmp_path, again, conflicts):
    write(tmp_path / "db", "old")
    deliver(begun(tmp_path), "job")
    write(tmp_path / "db", "job and mine")
    begun(tmp_path)
    merge = begun(tmp_path)
    assert [read(tmp_path / swap.old) for swap in merge.edited.values()] == ["old"]
    assert deliver(merge, again) == conflicts
    assert read(tmp_path / "db") == "job and mine"
