"""Files that are out of sight for a moment come back, however that moment ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from condorctl_core.project.hiding import hidden, put_back_all
from support.pool import wait_for

NAMES = "out/file", "out/folder", "out/folder/log", "out/link", "out/missing"
HIDER = f"""
import sys
from pathlib import Path
from condorctl_core.project.hiding import hidden
with hidden({NAMES}, Path("place")):
    print(flush=True)
    sys.stdin.read()
"""


def state():
    paths = Path("out"), *Path("out").rglob("*")
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ino) for path in paths}


@pytest.fixture
def before(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("out/folder")
    Path("out/file").touch()
    Path("out/folder/log").touch()
    Path("out/link").symlink_to("nowhere")
    os.utime("out", (1, 1))
    return state()


def test_an_error_puts_them_back(before):
    with pytest.raises(KeyError), hidden(NAMES, Path("place")):
        assert os.listdir("out") == []
        raise KeyError
    assert state() == before and os.listdir("place") == []


def test_what_is_made_in_their_place_makes_way_and_is_kept_unless_empty(before):
    with hidden(NAMES, Path("place")):
        os.makedirs("out/folder")
        Path("out/file").write_text("by a function among the params")
    assert state() == before
    assert [file.read_text() for file in Path("place").iterdir()] == [
        "by a function among the params"
    ]


@pytest.mark.parametrize("is_power_cut", [False, True])
def test_so_does_a_kill(before, is_power_cut):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HIDER], **pipes) as hider:
        hider.stdout.readline()
        put_back_all(Path("place"))
        assert os.listdir("out") == [], "they are in use"
        if is_power_cut:
            [guard] = psutil.Process(hider.pid).children()
            guard.kill()
        hider.send_signal(signal.SIGKILL)
    if is_power_cut:
        put_back_all(Path("place"))
    wait_for(lambda: not os.listdir("place"), "their return")
    assert state() == before
