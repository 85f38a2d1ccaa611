"""Input past a limit is refused before anything is read or sent."""

import pytest

from condorctl_core import Command, Config, LaptopFile, Task
from condorctl_core.errors import TaskError
from condorctl_core.laptop import input_files
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.model import snapshot
from condorctl_core.run.prepare import manifest_writer


def task(script="true", **inputs):
    return Task("t", ((Command(script),),), inputs=inputs)


def test_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(TaskError, match="more than 2 input files"):
        list(input_files.laptop_files(task(folder=LaptopFile(tmp_path))))


def test_a_folder_that_holds_itself(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    with pytest.raises(TaskError, match="links back to a folder above it"):
        list(input_files.laptop_files(task(folder=LaptopFile(tmp_path))))


@pytest.mark.parametrize("path", ["../x", "/x", "a/" * 200 + "x"])
def test_a_path_outside_the_tree_or_too_deep(tmp_path, path):
    with pytest.raises(TaskError, match="no path inside a task's tree"):
        snapshot.check_task(task(**{path: LaptopFile(tmp_path)}))


def test_an_oversized_manifest(monkeypatch):
    monkeypatch.setattr(manifest_writer, "MAX_MANIFEST_BYTES", 10_000)
    large = input_files.take_snapshot(task("x" * 10_000), DigestCache(), {})
    with pytest.raises(TaskError, match="commands and file names take more than"):
        manifest_writer.write_manifest([large], Config(transport="local"), 0o022)
