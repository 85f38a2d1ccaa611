"""The laptop's cache has a limit, and a build tells how far it has come."""

import logging
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from condorctl_core.laptop.folders import cache_folder
from condorctl_core.model.config import Config
from condorctl_core.model.task import Bundle
from condorctl_core.run import space
from condorctl_core.run.prepare import builder
from condorctl_core.software.builds import building, cache_limit
from condorctl_core.software.builds.cache import cached_build
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs import survey
from condorctl_core.units import MB

# It builds a bundle from a piece, and lives until its stdin ends.
_USER = """import sys
from condorctl_core.model.task import Bundle
from condorctl_core.software.builds.cache import cached
def piece(folder):
    (folder / "file").write_bytes(bytes(1 << 20))
    return Bundle({"file": folder / "file"}, "", "")
print(cached("whole", 1, lambda _: cached("piece", 1, piece)).files["file"], flush=True)
sys.stdin.read()
"""


def fill(*names):
    """Each takes 1 MB, and was used after the one before."""
    files = [cache_folder() / name / "file" for name in names]
    for age, file in enumerate(files):
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(MB))
        os.utime(file.parent, (age, age))
    return files


def test_the_least_recently_used_go_until_the_rest_fits():
    names = "software/image-a", "downloads/uv", "software/a", "downloads/wheels/a", "software/b"
    files = fill(*names)
    assert 4 * MB <= cache_limit.keep_below(5 * MB) < 5 * MB
    assert all(file.exists() for file in files)
    assert cache_limit.keep_below(5 * MB // 2) < 5 * MB // 2
    assert [file.exists() for file in files] == [True, False, False, True, True]


def test_what_a_living_process_uses_stays_however_old_it_is():
    subprocess.run([sys.executable, "-c", _USER], input=b"", capture_output=True, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _USER], **pipes) as user:
        piece = user.stdout.readline().strip()
        os.utime(os.path.dirname(piece), (0, 0))
        [unused] = fill("software/unused")
        cache_limit.keep_below(1)
        assert os.path.exists(piece) and not unused.exists()
    cache_limit.keep_below(1)
    assert not os.path.exists(piece)


def test_only_much_space_is_spoken_of():
    config = Config(transport="local", cache_limit=10)
    fill("software/a")
    assert space.settle(config, 100 * MB) == {}
    fill("software/b", "downloads/conda/c", "downloads/uv")
    assert space.settle(config, 3800 * MB).keys() == {"stored", "cached"}


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_a_long_build_shows_its_progress_with_any_usual_logging(level, caplog, monkeypatch):
    monkeypatch.setattr(builder, "_FIRST_PAUSE", 0.01)
    caplog.set_level(level, builder.__name__)
    was_shown = threading.Event()

    def notice(record):
        if "2 MB of 8" in record.getMessage():
            was_shown.set()
        return True

    monkeypatch.setattr(caplog.handler, "filters", [notice])

    def build_in(_):
        building.Progress("packing", 8 * MB).add(2 * MB)
        assert was_shown.wait(60)
        return Bundle({}, "", "")

    @dataclass
    class Recipe:
        fingerprint = "slow"

        def build(self, arch):
            return cached_build("your tools", "slow", Target.of(arch), build_in)

    builder.Builder("X86_64").build([Recipe()])
    assert "your tools: packing, 2 MB of 8 MB" in caplog.text


def test_a_slow_look_at_the_software_hides_no_edit_after_a_pause(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def slow_stamp(_, paths):
        clock.now += 10 * paths.count("many")
        return 2

    monkeypatch.setattr(survey, "time", clock)
    monkeypatch.setattr(survey, "_stamp_of", slow_stamp)
    watch = survey.Watch()
    watch.add("package", tmp_path, ["many"], stamp=2)
    assert not watch.sees_a_change() and not watch.sees_a_change()
    assert clock.now == 10, "the calls of a map do not each pay for a look"
    watch.add("edited", tmp_path, [], stamp=1)
    clock.now += 1
    assert watch.sees_a_change()


@pytest.mark.parametrize("change", ["edit", "install", "elsewhere"])
def test_a_burst_of_calls_hides_no_install_and_no_edit_by_the_script(tmp_path, monkeypatch, change):
    (module := tmp_path / "site/package/a.py").parent.mkdir(parents=True)
    (tmp_path / "link").symlink_to(site := tmp_path / "site")
    os.utime(site, (0, 0))
    monkeypatch.setattr(survey.Watch, "_RESERVE_SECONDS", 1e-9)
    monkeypatch.setattr(survey.Watch, "_SHARE", 0)
    monkeypatch.setattr(survey.Watch, "_PAUSE_SECONDS", 1e9)
    watch = survey.Watch()
    watch.add("package", site, ["package/a.py"], hash(((),)))
    assert not watch.sees_a_change()
    # Only a look would show this one.
    subprocess.run(["touch", module], check=True)
    if change == "install":
        subprocess.run(["mkdir", site / "new"], check=True)
    else:
        (tmp_path / ("link/package/a.py" if change == "edit" else "log")).write_text("")
    module.read_text()
    assert watch.sees_a_change() == (change != "elsewhere")
