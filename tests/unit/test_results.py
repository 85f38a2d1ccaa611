"""A result from a node can write nothing but the task's outputs and their side files."""

import hashlib
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core import Command, LaptopFile, Output, Task
from condorctl_core.errors import ResultError
from condorctl_core.project.delivery import Delivery, declared_destinations
from condorctl_core.project.links import check_links
from condorctl_core.remote.result_file import parse_result
from condorctl_core.text import printable

FILE = f"6755:1:{hashlib.sha256(b'x').hexdigest()}"


def result_of(*records):
    records = ("start", "1,5", "/scratch/tree0"), *records, ("exit", "0", "2")
    return parse_result("".join(f"{field}\0" for record in records for field in record).encode())


def deliver(folder, *records, outputs=("a.bam",), script="true"):
    task = Task(
        "t",
        ((Command(script),),),
        inputs={"w/a.bam.input": LaptopFile(folder / "a.bam.input")},
        outputs=tuple(Output(f"w/{name}", folder / name) for name in outputs),
    )
    result = result_of(*records)
    destinations = declared_destinations(task, result)
    check_links(task, result, destinations)
    delivery = Delivery("job", result.made, destinations, folder.parent / "scratch")
    delivery.prepare()
    for path, _ in delivery.files():
        path.write_text("x")
    delivery.finish()
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_only_outputs_and_side_files_are_written(folder):
    names = "a.bam", "a.bam.bai", "a.bai", "a.txt", "Snakefile", "a.bam.d/x", "a.bam.input"
    assert deliver(folder, *(("file", FILE, f"w/{name}") for name in names)) == sorted(names[:3])
    assert (folder / "a.bam").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("path", ["w/a.bam/../../x", "/etc/x", "w//a.bam", "w/./a.bam", ""])
def test_a_path_that_could_leave_the_tree_is_refused(path):
    with pytest.raises(ResultError, match="not allowed"):
        result_of(("file", FILE, path))


def test_an_output_that_lies_too_deep_names_the_limit():
    assert result_of(("file", FILE, "a/" * 199 + "x")).made
    with pytest.raises(ResultError, match="more than 200 folders deep"):
        result_of(("file", FILE, "a/" * 200 + "x"))


def test_times_are_kept_but_for_the_lead_of_a_nodes_clock():
    now, digest = time.time(), FILE[-64:]
    times = {"made": f"{now + 3605:.9f}", "dated": "1000.25", "ancient": "-5.5"}
    records = [("start", f"{now + 3600}", "/tree"), ("exit", "0", f"{now + 3610}")]
    records += [("file", f"644:1:{text}:{digest}", name) for name, text in times.items()]
    made = parse_result("".join(f"{field}\0" for own in records for field in own).encode()).made
    assert now - 5.1 < made["made"].mtime < time.time()
    assert (made["dated"].mtime, made["ancient"].mtime) == (1000.25, 0)


def test_nothing_is_written_through_a_link(folder):
    with pytest.raises(ResultError, match="which is no folder"):
        deliver(folder, ("link", "..", "w/a.bam"), ("file", FILE, "w/a.bam/x"))
    with pytest.raises(ResultError, match="which is no folder"):
        deliver(folder, ("file", FILE, "w/d/log"), ("link", "..", "w/d"), outputs=("d", "d/log"))
    assert [path.name for path in folder.parent.rglob("*")] == ["project"]


def test_a_side_file_replaces_a_link_and_not_its_target(folder):
    (folder.parent / "precious").write_text("kept")
    (folder / "a.bam.bai").symlink_to("../precious")
    deliver(folder, ("file", FILE, "w/a.bam.bai"))
    assert (folder.parent / "precious").read_text() == "kept"
    assert (folder / "a.bam.bai").read_text() == "x"


def test_a_link_to_an_unrelated_laptop_file_is_refused(folder):
    (key := folder.parent / "id_ed25519").write_text("secret")
    for target in (str(key), "../id_ed25519", f"/scratch/tree0{key}"):
        with pytest.raises(ResultError, match="neither an input nor in the project"):
            deliver(folder, ("link", target, "w/a.bam"))
    chain = ("folder", "755", "w/a.bam"), ("link", "..", "w/a.bam/up")
    with pytest.raises(ResultError, match="neither an input nor in the project"):
        deliver(folder, *chain, ("link", "up/../id_ed25519", "w/a.bam/key"))
    with pytest.raises(ResultError, match="neither an input nor in the project"):
        deliver(folder, ("link", str(folder.parent), "w/a.bam"), script=f"cat {folder}/x")
    assert deliver(folder, ("link", str(key), "w/a.bam"), script=f"ln -s {key} a.bam") == ["a.bam"]


def test_a_result_that_lists_too_many_files_is_refused():
    with pytest.raises(ResultError, match="more than 200,000 output files"):
        parse_result(b"file\0x\0y\0" * 300_000)


kinds = st.sampled_from(
    ["start", "exit", "file", "folder", "link", "usage", "command", "damaged", "host", "failed"]
)
details = st.one_of(st.text(max_size=12), st.sampled_from([FILE, "1", "0.usage", "start 1\nend x"]))


@given(st.lists(st.tuples(kinds, details, details)))
def test_garbage_gives_a_result_or_a_refusal(records):
    try:
        result = result_of(*records)
    except ResultError as error:
        assert printable(str(error)) == str(error)
    else:
        assert all(".." not in path.split("/") and path[0] != "/" for path in result.made)


@given(st.binary())
def test_no_text_can_drive_a_terminal(data):
    shown = printable(data)
    assert not any(
        c < " " or "\x7f" <= c <= "\x9f" for c in shown.replace("\n", "").replace("\t", "")
    )


def test_a_result_that_is_cut_short_anywhere_is_incomplete():
    fields = "file", FILE, "w/a.bam", "exit", "0", "1700000000"
    data = "".join(f"{field}\0" for field in fields).encode()
    for length in range(len(data)):
        result = parse_result(data[:length])
        assert result.exit_code is None and set(result.made) <= {"w/a.bam"}
