"""A run tells of much space that is in use, and `clean` frees it."""

import os
import subprocess
import sys
import time

import pytest

from condorctl_core.laptop.folders import cache_folder
from condorctl_core.units import MB
from support.cli import condorctl, enter_project, write


@pytest.mark.slow
def test_a_command_tells_of_both_places_until_they_are_cleaned(pool, tmp_path, monkeypatch):
    workdir = enter_project(pool, tmp_path / "a", monkeypatch, store_limit=16, cache_limit=10)
    old = cache_folder() / "downloads/conda/package"
    old.parent.mkdir(parents=True)
    old.write_bytes(bytes(4 * MB))
    os.utime(old, (time.time() - 3600,) * 2)
    write(tmp_path / "a", {"data": "x" * 5 * MB})
    said = condorctl("run", "/bin/true", "--input", "data").stderr
    assert "MB on the access point and 4 MB on this machine. `condorctl-core clean`" in said
    condorctl("clean")
    assert not old.exists() and not list(workdir.glob("store/*/*"))
    assert "clean" not in condorctl("run", "/bin/true").stderr


@pytest.mark.slow
def test_an_executor_tells_of_the_store(project):
    project.configure(store_limit=50)
    # This process's state, which other tests change, would take packages along.
    script = f"""
from condorctl_core import CondorExecutor
with CondorExecutor(config={str(project.config_file)!r}) as executor:
    assert executor.submit(abs, -1).result() == 1
"""
    command = sys.executable, "-c", script
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    assert "on the access point. `condorctl-core clean`" in done.stderr
