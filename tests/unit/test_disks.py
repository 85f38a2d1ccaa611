"""The names that results get on a disk that cannot hold theirs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.laptop import disks
from condorctl_core.laptop.disks import Disk

MAC = Disk(has_windows_rules=False)
WINDOWS = Disk(folds_forms=False, needs_unicode=False)
PARTS = ["a", "A", "a~1", "A~1", "a.", "a%2E", "\u00e9", "e\u0301", "NUL", "a:", "\udcff"]


@pytest.mark.parametrize(
    ("disk", "files", "others"),
    [
        (MAC, ["Plots/x", "plots/y", "12:30", "aux.txt"], {}),
        (MAC, ["Plots/x", "plots/x"], {"plots/x": "plots/x~1"}),
        (MAC, ["A.txt", "a.txt", "a~1.txt"], {"a.txt": "a~2.txt"}),
        (MAC, ["\udce9.txt"], {"\udce9.txt": "%E9.txt"}),
        (WINDOWS, ["\u00e9", "e\u0301", "auxiliary", "com10"], {}),
        (
            WINDOWS,
            ["..\\x", "COM1.a.b", "d /x"],
            {"..\\x": "..%5Cx", "COM1.a.b": "%43OM1.a.b", "d /x": "d%20/x"},
        ),
    ],
)
def test_other_names(disk, files, others):
    assert disk.other_names(files) == others


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(PARTS), min_size=1, max_size=2).map("/".join), unique=True),
    st.booleans(),
)
def test_each_file_gets_a_name_of_its_own(files, spares_first):
    others = Disk().other_names(files, (), spares_first)
    names = [others.get(file, file) for file in files]
    keys = set(map(Disk().key, names))
    assert len(keys) == len(files)
    assert keys.isdisjoint(key.rpartition("/")[0] for key in keys)
    assert all(Disk().allowed(name) == name for name in names)


def test_an_escaped_name_is_not_too_long():
    names = {Disk().allowed(":" * 200 + end) for end in "ab"}
    assert len(names) == 2
    assert all(len(name) < 100 for name in names)


def test_a_linux_disk_keeps_all_names_and_no_probe(tmp_path):
    files = ["A", "a", "a:b", "aux", "\u00e9", "e\u0301", "\udcff"]
    assert disks.other_names(files, tmp_path / "new") == {}
    assert disks.twins(files, tmp_path) == {}
    assert not list(tmp_path.iterdir())
