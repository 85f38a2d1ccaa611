"""Input past a limit is refused before anything is read or sent."""

import pytest

from condorctl_core import Command, Config, LaptopFile, Task
from condorctl_core.errors import TaskError
from condorctl_core.laptop import snapshot
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.run import manifest


def task(script="true", **inputs):
    return Task("t", ((Command(script),),), inputs=inputs)


def test_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(TaskError, match="more than 2 input files"):
        list(snapshot.laptop_files(task(folder=LaptopFile(tmp_path))))


def test_a_folder_that_holds_itself(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    with pytest.raises(TaskError, match="links back to a folder above it"):
        list(snapshot.laptop_files(task(folder=LaptopFile(tmp_path))))


@pytest.mark.parametrize("path", ["../x", "/x", "a/" * 200 + "x"])
def test_a_path_outside_the_tree_or_too_deep(tmp_path, path):
    with pytest.raises(TaskError, match="no path inside a task's tree"):
        snapshot.check_task(task(**{path: LaptopFile(tmp_path)}))


def test_an_oversized_manifest(monkeypatch):
    monkeypatch.setattr(manifest, "MAX_MANIFEST_BYTES", 10_000)
    large = snapshot.take_snapshot(task("x" * 10_000), DigestCache(), {})
    with pytest.raises(TaskError, match="commands and file names take more than"):
        manifest.write_manifest([large], Config(transport="local"), 0o022)
