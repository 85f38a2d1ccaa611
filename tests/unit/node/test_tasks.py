"""Single tasks, from their inputs to their results."""

import hashlib
import os
import shlex
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from condorctl_core import Command, LaptopFile, Output, Task
from condorctl_core.laptop import tars
from condorctl_core.model.task import ROOT, Link, Text
from condorctl_core.node import disk, measuring, processes
from condorctl_core.node.shipping import tar_header
from support.awkward import names, values
from support.sandbox import lay_out, run_runner


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(argument=values, variable=values, name=names, folder=names)
def test_any_argument_variable_or_name_survives(tmp_path_factory, argument, variable, name, folder):
    laptop = tmp_path_factory.mktemp("trip")
    (laptop / "in").write_bytes(b"contents")
    source, target = (shlex.quote(f"{top}/{folder}/{name}") for top in ("in", "out"))
    script = f'printf %s {shlex.quote(argument)} "$VALUE" | cat {source} link - >{target}'
    task = Task(
        "trip",
        ((Command(script, environment={"VALUE": variable}),),),
        inputs={
            f"work/in/{folder}/{name}": LaptopFile(laptop / "in"),
            "work/link": Link(f"{ROOT}/text/{name}"),
            f"text/{name}": Text(argument),
        },
        outputs=(Output(f"work/out/{folder}/{name}"),),
    )
    lay_out(task, laptop / "scratch")
    result, files, stderr = run_runner(laptop / "scratch")
    expected = b"contents" + os.fsencode(argument + argument + variable)
    assert (result.exit_code, stderr, result.undeclared) == (0, b"", [])
    assert files == {f"work/out/{folder}/{name}": expected}
    assert result.stored_files()[0].digest == hashlib.sha256(expected).hexdigest()


def test_a_commands_variables_may_have_the_names_of_the_runners(tmp_path):
    environment = dict.fromkeys(("root", "status", "result", "id", "IFS", "PATH"), "x")
    command = Command('echo "$root$status$PATH" >out', environment=environment)
    lay_out(Task("names", ((command,),), outputs=(Output("work/out"),)), tmp_path / "scratch")
    assert run_runner(tmp_path / "scratch")[1] == {"work/out": b"xxx\n"}


def run_script(tmp_path, script, patterns=(), **constants):
    outputs = () if patterns else (Output("work/out"),)
    task = Task("script", ((Command(script),),), outputs=outputs, patterns=patterns)
    lay_out(task, tmp_path / "scratch")
    return run_runner(tmp_path / "scratch", **constants)


@pytest.mark.parametrize(
    ("script", "brief_seconds"),
    [
        ("echo x > >(sleep 0.5; cat >out)", 60),
        ("mkdir sub; cd sub; setsid sh -c 'sleep 0.5; echo x >../out' &", 60),
        ("{ (sleep 1; echo x) & } >out", 0),
    ],
)
def test_a_straggler_may_finish_its_file(tmp_path, script, brief_seconds):
    """Beyond the brief wait, it gets time only because it has the output open."""
    limits = {"stragglers__quiet_seconds": 0, "stragglers__brief_seconds": brief_seconds}
    result, files, _ = run_script(tmp_path, script, **limits)
    assert (result.exit_code, files, result.notices()) == (0, {"work/out": b"x\n"}, {})


def test_a_straggler_that_ends_while_it_is_examined_is_not_called_stopped(tmp_path):
    slow_look = f"""
import os, time
from condorctl_core.node import disk, measuring, processes
def look(pid):
    open("{tmp_path}/asked", "w").close()
    while processes.target_of(pid, "cwd"):
        time.sleep(0.1)
    return []
processes.files_open_for_writing = look
"""
    script = f"(until [ -e {tmp_path}/asked ]; do sleep 0.1; done; echo x) >out &"
    result, files, _ = run_script(tmp_path, script, before=slow_look, stragglers__quiet_seconds=0)
    assert (result.exit_code, files, result.notices()) == (0, {"work/out": b"x\n"}, {})


def test_other_processes_in_the_tree_are_left_alone(tmp_path):
    lay_out(Task("quick", ((Command("sleep 0.1 &"),),)), tmp_path / "scratch")
    (tree := tmp_path / "scratch/tree0").mkdir()
    with subprocess.Popen(["cat"], cwd=tree, stdin=subprocess.PIPE) as other:
        result, _, _ = run_runner(tmp_path / "scratch", stragglers__quiet_seconds=0)
        assert (result.exit_code, result.notices(), other.poll()) == (0, {}, None)


@pytest.mark.parametrize("script", ["echo x >out; sleep 99 >log &", "{ sleep 99 & echo x; } >out"])
def test_a_daemon_is_stopped_and_named(tmp_path, script):
    result, files, _ = run_script(
        tmp_path, script, stragglers__quiet_seconds=0, stragglers__patience_seconds=2
    )
    assert (result.exit_code, files) == (0, {"work/out": b"x\n"})
    assert "left sleep running" in result.notices()["stragglers"]


@pytest.mark.parametrize("patterns", [(), ("*",)])
def test_a_writer_that_never_ends_fails_only_a_declared_output(tmp_path, patterns):
    script = "while sleep 0.1; do echo >>out; done &"
    result, _, stderr = run_script(tmp_path, script, patterns, stragglers__patience_seconds=2)
    if patterns:
        assert (result.exit_code, list(result.notices())) == (0, ["stragglers"])
    else:
        assert result.exit_code == 1 and b"Let the command `wait`" in stderr


def test_an_output_whose_path_is_too_long_to_read_fails(tmp_path):
    script = (
        "mkdir out; cd out; for n in {1..22}; do printf -v d %0200d 0; mkdir $d; cd $d; done; : >x"
    )
    result, _, stderr = run_script(tmp_path, script)
    assert result.exit_code == 1 and b"its path is too long" in stderr


def test_no_folder_of_a_result_gets_a_name_for_each_file(tmp_path):
    script = "mkdir out; for n in {1..40}; do echo $n >out/$n; done"
    result, _, _ = run_script(
        tmp_path, script, shipping__most_in_one_folder=5, shipping__small_bytes=0
    )
    sent = list(tmp_path.glob("scratch/out/files*/*"))
    assert {file.name for file in sent} == {file.digest for file in result.stored_files()}
    assert len(sent) == 40 and max(Counter(file.parent for file in sent).values()) == 5


def test_patterns_take_only_new_and_changed_files(tmp_path):
    (tmp_path / "in").write_text("x")
    inputs = {f"work/{name}": LaptopFile(tmp_path / "in") for name in ("same", "changed")}
    command = Command("echo >>changed; mkdir sub; echo >sub/new")
    lay_out(Task("all", ((command,),), inputs=inputs, patterns=("*",)), tmp_path / "scratch")
    assert run_runner(tmp_path / "scratch")[1] == {"work/changed": b"x\n", "work/sub/new": b"\n"}


def test_a_damaged_input_is_reported_and_nothing_runs(tmp_path):
    (tmp_path / "in").write_text("x")
    task = Task("t", ((Command("echo ran >&2"),),), inputs={"work/in": LaptopFile(tmp_path / "in")})
    lay_out(task, tmp_path / "scratch")
    digest = hashlib.sha256(b"x").hexdigest()
    (tmp_path / "scratch" / digest).write_text("y")
    result, _, stderr = run_runner(tmp_path / "scratch")
    assert (result.damaged, result.exit_code, stderr) == ([digest], 1, b"")


def test_many_small_outputs_come_back_as_one_valid_archive(tmp_path):
    sizes = [*range(1200), 512 * 9, 2**20 - 1]
    command = Command(
        f"mkdir out; for n in {' '.join(map(str, sizes))}; do printf %${{n}}s >out/$n; done"
    )
    lay_out(Task("many", ((command,),), outputs=(Output("work/out"),)), tmp_path / "scratch")
    run_runner(tmp_path / "scratch")
    subprocess.run(["tar", "-xf", "../bundle.tar"], cwd=tmp_path / "scratch/out/files", check=True)
    found = {file.name: file.read_bytes() for file in (tmp_path / "scratch/out/files").iterdir()}
    assert found == {hashlib.sha256(b" " * size).hexdigest(): b" " * size for size in sizes}


def test_small_outputs_keep_every_byte_in_the_archive(tmp_path):
    contents = [b"a%cb\\ %%s\n\n" % byte for byte in range(256)] + [b"\0", b"end\0", b"-n"]
    escaped = ("".join(f"\\x{byte:02x}" for byte in content) for content in contents)
    lines = (f"printf %b '{text}' >out/{number}" for number, text in enumerate(escaped))
    command = Command("\n".join(["mkdir out", *lines]))
    lay_out(Task("many", ((command,),), outputs=(Output("work/out"),)), tmp_path / "scratch")
    run_runner(tmp_path / "scratch")
    subprocess.run(["tar", "-xf", "../bundle.tar"], cwd=tmp_path / "scratch/out/files", check=True)
    found = {file.name: file.read_bytes() for file in (tmp_path / "scratch/out/files").iterdir()}
    assert found == {hashlib.sha256(content).hexdigest(): content for content in contents}


@given(data=st.binary(), size=st.integers(0, 2**33 - 1))
def test_the_quick_tar_header_is_the_librarys(data, size):
    digest = hashlib.sha256(data).hexdigest()
    assert tar_header(digest, size) == tars.header(digest, size)


def test_a_commands_memory_is_sampled(tmp_path):
    telling = f"""
import os
from condorctl_core.node.measuring import Meter
def sample(meter, counts_memory, sample=Meter.sample):
    is_full = os.path.exists("{tmp_path}/full")
    sample(meter, counts_memory)
    if is_full:
        open("{tmp_path}/sampled", "w").close()
Meter.sample = sample
"""
    waiting = f": >{tmp_path}/full; until [ -e {tmp_path}/sampled ]; do sleep 0.1; done"
    command = Command(f"printf -v big %30000000s; {waiting}")
    lay_out(Task("big", ((command,),)), tmp_path / "scratch")
    [usage] = run_runner(tmp_path / "scratch", before=telling)[0].usage[0]
    assert 28 < usage.resident_mb < 200


def test_a_process_that_has_ended_has_nothing_to_measure():
    assert (processes.descendants(0), processes.describe(0)) == ([], None)


@pytest.mark.parametrize(
    ("samples", "written", "is_filled"),
    [
        ([(0, 36), (40, 36), (40, 36)], 40, True),
        ([(40, 36), (40, 36)], 40, True),
        ([(0, 36)] * 20 + [(40, 36)], 40, True),
        ([(0, 36), (9, 27), (9, 36)], 9, False),
        ([(10 * n, 36) for n in range(20)], 200, False),
    ],
)
def test_a_command_that_frees_its_room_on_its_way_out_has_filled_the_disk(
    tmp_path, monkeypatch, samples, written, is_filled
):
    """Each sample has the MB that it has written so far, and those to spare."""
    monkeypatch.chdir(tmp_path)
    meter = measuring.Meter(0, is_counted=True, is_benchmark=False)
    for so_far, spare in samples:
        monkeypatch.setattr(processes, "text_of", lambda *_, n=so_far: f"\nwrite_bytes: {n << 20}")
        monkeypatch.setattr(disk, "spare_bytes", lambda n=spare: n << 20)
        meter.sample(counts_memory=False)
    assert meter.has_filled_disk(SimpleNamespace(written_bytes=written << 20), ".") == is_filled
