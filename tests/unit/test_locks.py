"""A lock is cleared only from where its owner's sign of life would be seen."""

import shutil
import socket
from types import SimpleNamespace

import pytest

from condorctl_core.laptop.folders import state_folder
from snakemake_executor_plugin_condorssh.schedule import locks


@pytest.fixture
def places_on(tmp_path, monkeypatch):
    def places(filesystem, host="a", boot="a", machine="a"):
        for name, text in ("_BOOT_ID", boot), ("_MACHINE_ID", machine):
            (tmp_path / name).write_text(text)
            monkeypatch.setattr(locks, name, tmp_path / name)
        mounts = [SimpleNamespace(mountpoint="/", fstype=filesystem)]
        monkeypatch.setattr(locks.psutil, "disk_partitions", lambda all: mounts)
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return set(locks.places())

    return places


@pytest.mark.parametrize(
    ("filesystem", "changes", "is_same"),
    [
        ("nfs4", {"host": "b"}, True),
        ("nfs4", {"boot": "b"}, True),
        ("apfs", {"host": "b", "boot": ""}, True),
        ("lustre", {"host": "b", "boot": "b"}, False),
        ("nfs4", {"boot": "b", "machine": "b"}, False),
        ("ext4", {"boot": "b", "machine": "b"}, False),
    ],
)
def test_what_tells_a_machine(places_on, filesystem, changes, is_same):
    assert bool(places_on(filesystem) & places_on(filesystem, **changes)) == is_same


def test_another_state_folder_with_the_same_path_is_another_place(places_on):
    first = places_on("ext4")
    shutil.rmtree(state_folder())
    assert first.isdisjoint(places_on("ext4"))


def test_only_a_lock_of_this_place_is_cleared(tmp_path):
    here = locks.places()[0]
    (tmp_path / "0.input.lock").write_text(f"condorssh-owner {here} 0123abcd input\na\n")
    (tmp_path / "1.input.lock").write_text("condorssh-owner elsewhere 0123abcd input\nb\n")
    persistence = SimpleNamespace(_lockdir=tmp_path, _write_locks=None)
    with locks.signed_locks(SimpleNamespace(persistence=persistence)):
        assert [file.name for file in tmp_path.iterdir()] == ["1.input.lock"]
