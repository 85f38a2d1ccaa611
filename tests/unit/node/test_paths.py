"""A task sees the laptop's paths, or does not succeed if it needs them."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from condorctl_core import Checkpoint, Command, LaptopFile, Output, Task
from condorctl_core.model.task import ROOT, Folder, Link, Outline, PoolFile, StandIn, View
from condorctl_core.node import rerooting
from support.sandbox import lay_out, result_in, run_runner, start_runner

HOME, PROJECT = "Users/ada", "Users/ada/p"
FORBIDDEN = "from condorctl_core.node import namespace; namespace._namespaces = lambda: None"

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode != 0,
    reason="this machine allows no user namespaces",
)


def task_of(script, workdir=PROJECT, outline=(), home=f"/{HOME}", **settings):
    entries = {workdir: Folder(), f"{workdir}/a": StandIn(30), **dict(outline)}
    return Task(
        "t",
        ((Command(script),),),
        workdir=workdir,
        outputs=(Output(f"{workdir}/out"),),
        view=View((Outline(entries),), gate=None, home=home),
        **settings,
    )


def file_with(tmp_path, data):
    file = tmp_path / f"input-{len(list(tmp_path.iterdir()))}"
    file.write_bytes(os.fsencode(data))
    return LaptopFile(file)


def printed_by(task, scratch, **config):
    lay_out(task, scratch, **config)
    result, files, stderr = run_runner(scratch)
    assert result.exit_code == 0, (stderr, result)
    return files[f"{task.workdir}/out"].decode().split()


def run_pack(tmp_path, tasks, before=""):
    lay_out(tasks, tmp_path / "scratch")
    with start_runner(tmp_path / "scratch", before=before) as runner:
        assert runner.communicate(timeout=120)[1] == b""
    return [result_in(tmp_path / "scratch", n) for n in range(len(tasks))]


@needs_namespaces
def test_the_tree_is_the_root_and_one_disk(tmp_path):
    script = f"""(pwd -P; realpath link; echo ~ {ROOT}/data; id -u; cat /data/raw/r
        head -c1 /dev/zero | wc -c; unshare -Ur echo nested) >out
        echo new >$TMPDIR/t; ln $TMPDIR/t /data/raw/new; test -s ~/ref"""
    inputs = {
        "data/raw/r": file_with(tmp_path, "reads\n"),
        f"{PROJECT}/link": Link(f"{ROOT}/data/raw/r"),
    }
    task = task_of(script, inputs=inputs, outline={f"{HOME}/ref": StandIn(30)})
    assert printed_by(task, tmp_path / "scratch") == [
        *(f"/{PROJECT}", "/data/raw/r", f"/{HOME}", "/data", str(os.getuid())),
        *("reads", "1", "nested"),
    ]
    assert result_in(tmp_path / "scratch").traces.stayed == {"data/raw/new": "file"}


@needs_namespaces
def test_a_project_hides_only_the_nodes_files_in_its_own_folder(tmp_path):
    for name in "p/old", "software/tool", "shared/big", "home/.toolrc", "home/bin/own":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    top, shared = str(tmp_path)[1:], f"{tmp_path}/shared"
    script = "(pwd; ls; cat ../software/tool big ../shared/big; ls -A ~) >out; touch ../shared/new"
    inputs = {
        f"{top}/p/big": PoolFile(f"{shared}/big"),
        f"{top}/shared/big": Link(f"{shared}/big"),
    }
    task = task_of(script, f"{top}/p", home=f"{tmp_path}/home", inputs=inputs)
    assert printed_by(task, tmp_path / "scratch", shared_paths=[shared]) == [
        *(f"{tmp_path}/p", "a", "big", "out", "software/tool", "shared/big", "shared/big", "bin")
    ]
    assert (tmp_path / "shared/new").exists() and os.listdir(tmp_path / "p") == ["old"]


@needs_namespaces
def test_a_macs_links_and_a_project_below_the_scratch_folder(tmp_path):
    top = tmp_path.parts[1]
    inputs = {top: Link(f"private/{top}")}
    task = task_of(f"(pwd -P; ls {tmp_path}) >out", f"private/{top}/ada-p", inputs=inputs)
    assert printed_by(task, tmp_path / "mac") == [f"/private/{top}/ada-p", "mac"]
    task = task_of("pwd -P >out", f"{str(tmp_path)[1:]}/srv/p")
    assert printed_by(task, tmp_path / "srv") == [f"{tmp_path}/srv/p"]


@needs_namespaces
@pytest.mark.skipif(os.geteuid() != 0, reason="the child needs root to mount")
def test_what_the_node_mounts_later_arrives_even_in_a_container(tmp_path):
    """As with Apptainer, the root is unbindable. A child stands in for an automounter."""
    (late := tmp_path / "cvmfs/late").mkdir(parents=True)
    await_it = "for _ in $(seq 600); do [ -e {} ] && break; sleep 0.1; done".format
    mounter = f"{await_it(f'{late}.asked')}; mount -t tmpfs none {late}; touch {late}/here"
    before = f"""
import os, subprocess
from condorctl_core.node import kernel, namespace
namespace._unshare()
kernel.mount("", "/", kernel.UNBINDABLE)
subprocess.run("mount -t tmpfs none {late.parent}; mount --make-shared {late.parent}", shell=True)
os.mkdir("{late}")
os.system({f"({mounter}) &"!r})
"""
    script = f"touch {late}.asked; {await_it(f'{late}/here')}; (pwd; ls {late}) >out"
    lay_out(task_of(script), tmp_path / "scratch")
    [printed] = run_runner(tmp_path / "scratch", before=before)[1].values()
    assert printed == f"/{PROJECT}\nhere\n".encode()


@needs_namespaces
def test_each_task_of_a_pack_has_its_own_root(tmp_path):
    look = "pwd; ls -A / ~ /usr/bin/env; readlink /bin; touch out"
    mess = "touch /new ~/new; rm -f /bin 2>/dev/null; ln -s $PWD/a out; cat /Users/ada/p/a"
    with tempfile.TemporaryDirectory() as folder:
        scripts = [task_of(look), task_of(look), task_of(mess), task_of(look)]
        scripts += task_of(look, f"{folder[1:]}/p"), task_of("ln -s $PWD/a out"), task_of(look)
        results = run_pack(tmp_path, scripts)
    assert [result.exit_code for result in results] == [0, 0, 1, 0, 0, 0, 0]
    assert list(results[2].traces.needed) == [f"{PROJECT}/a"]
    assert results[5].made[f"{PROJECT}/out"] == Link(f"{ROOT}/{PROJECT}/a")
    seen = [Path(tmp_path, f"scratch/out/{n}.stdout").read_text() for n in (0, 1, 3, 6, 4)]
    assert len(set(seen[:4])) == 1 and seen[4].startswith(f"{folder}/p\n")
    assert not any(result.undeclared for result in results[:2])


@needs_namespaces
def test_a_task_goes_on_in_its_root_after_a_checkpoint(tmp_path):
    script = "[ -e state ] || { realpath state >state; exit 85; }; cat $(cat state) >out"
    lay_out(task_of(script, checkpoint=Checkpoint(85, (f"{PROJECT}/state",))), tmp_path / "s")
    with start_runner(tmp_path / "s") as runner:
        assert runner.wait(120) == 85
    assert run_runner(tmp_path / "s")[1] == {f"{PROJECT}/out": f"/{PROJECT}/state\n".encode()}


def test_a_tools_settings_do_not_fail_a_project_that_is_the_home_folder(tmp_path):
    private = StandIn(30, kind="private")
    outline = {f"{HOME}/.config/tool": private, f"{HOME}/.env": private}
    scripts = "cat ~/.config/tool 2>&- || touch out", "cat ~/.env >out"
    results = run_pack(tmp_path, [task_of(script, HOME, outline) for script in scripts])
    assert [list(result.traces.needed) for result in results] == [[], [f"{HOME}/.env"]]


A = f"/{PROJECT}/a"
# Each is a command, and the text of its input.
NEED_THE_PATHS = [
    ("touch out", f"id,fastq\ns1,{A}\n"),
    ("touch out", f"ref: /{HOME}/my ref.fa\n"),
    ("touch out", f"reads = glob('/{PROJECT}/*.fq')\n"),
    ("touch out", pickle.dumps(["x" * 5, A])),
    ("touch out", f"id\tfastq\tn\ns1\t{A}\t1\n" * 4),
    ("realpath a >out; md5sum out >out.md5", ""),
    ("realpath a >out; touch out.fai", ""),
    ("echo ${PWD:1}/a >out", ""),
    (f"sed 's|{ROOT}/{PROJECT}/||' in >out", f"\0{A}"),
    (f"x=$(cat in); echo ${{x#?{ROOT}/{PROJECT}}} >out", f"#{A}"),
    (f"grep -c '{ROOT}/{PROJECT}/' in >out", f"#{A}"),
    (f"echo -n {ROOT}{A} | md5sum >out", ""),
    ("pwd | cut -d/ -f2 >out", ""),
]
DO_WITHOUT = [
    ("touch out", f"##reference={A}\n@PG\tCL:bwa {A}\n/usr/bin/env /Users/bob/x data{A}\n"),
    ("touch out", f"\0binary {A}"),
    ('(echo "#cwd=$PWD"; echo "Command line: x $PWD"; mktemp) >out; pwd', ""),
    ("mkdir out; pwd >out/tool.log", ""),
    (f"sed 's|a|b|' {ROOT}/{PROJECT}/in | md5sum >out; grep x {ROOT}/{PROJECT}/in >>out", "x"),
    ("test -s ~/'my ref.fa' && touch out", ""),
    ("touch out", f"Reading the file /var/execute/dir_7/tree0{A}\n"),
    ("touch out", f'{{"input": "/var/execute/dir_7/tree0{A}"}}'),
    ("touch out", f'{{\n "cwd": "/{PROJECT}",\n "call": "kallisto {A}"\n}}'),
    ("touch out", f"# counts\ngene\tlength\t{A}\n" + "g\t10\t2\n" * 3),
    (f"grep -vf {ROOT}/{PROJECT}/in in; awk -f {ROOT}/{PROJECT}/in in; touch out", f"#{A}\0"),
    (f"x={ROOT}{A}; echo ${{x#{ROOT}/{PROJECT}}} >out", "\0"),
    (f"echo {ROOT}{A} | sed 's|{ROOT}/{PROJECT}/||' >out", "text"),
]


def test_without_namespaces_only_what_needs_them_is_refused(tmp_path):
    tasks = [
        task_of(
            script,
            outline={f"{HOME}/my ref.fa": StandIn(30)},
            inputs={f"{PROJECT}/in": file_with(tmp_path, text)},
            halts_pack=True,
        )
        for script, text in NEED_THE_PATHS + DO_WITHOUT
    ]
    results = run_pack(tmp_path, tasks, FORBIDDEN)
    for case, result in zip(NEED_THE_PATHS + DO_WITHOUT, results, strict=True):
        needs_them = case in NEED_THE_PATHS
        assert (bool(result.misplaced), result.exit_code) == (needs_them, int(needs_them)), case
        assert bool(result.made) != needs_them


def test_without_namespaces_reports_name_paths_and_fail_nothing(tmp_path):
    notebook = {"cells": [{"outputs": [{"text": [A]}], "source": ["1"]}]}
    inputs = {
        f"{PROJECT}/report.html": file_with(tmp_path, f"<td>{A}</td><a href='{A}'>"),
        f"{PROJECT}/done.ipynb": file_with(tmp_path, json.dumps(notebook, indent=1)),
    }
    script = 'mkdir out; realpath a >out/list; echo "<p>$PWD</p>" >out/r.html; chmod 500 out/list'
    lay_out(task_of(script, inputs=inputs), tmp_path / "scratch")
    result, made, _ = run_runner(tmp_path / "scratch", before=FORBIDDEN)
    assert list(made.values()) == [f"{A}\n".encode(), f"<p>/{PROJECT}</p>\n".encode()]
    listed = result.made[f"{PROJECT}/out/list"]
    assert (listed.digest, listed.mode) == (hashlib.sha256(f"{A}\n".encode()).hexdigest(), 0o500)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(("old", "new"), [("/x/tree0", ""), ("/x/tree0", "/y" * 200)])
def test_a_pickle_gets_another_root(tmp_path, monkeypatch, protocol, old, new):
    def pickled(root):
        value = [root + A, b"/x" * 40_000, {1.5: Path, 2**70: {3}}, root + "/b" * 125, 300, 70_000]
        return pickle.dumps(value, protocol) * 2

    monkeypatch.chdir(tmp_path)
    for tail, expected in (b"", new), (b"\xff raw data.", old):
        Path("file").write_bytes(pickled(old) + tail)
        rerooting.replace("file", old, new)
        assert Path("file").read_bytes() == pickled(expected) + tail


@pytest.mark.parametrize("before", [FORBIDDEN, pytest.param("", marks=needs_namespaces)])
def test_a_checkpoints_paths_lead_into_the_new_tree(tmp_path, before):
    script = """[ -e state ] || { realpath in >state; exit 85; }; cat $(cat state) state >out"""
    checkpoint, inputs = Checkpoint(85, (f"{PROJECT}/state",)), file_with(tmp_path, "data\n")
    task = task_of(script, checkpoint=checkpoint, inputs={f"{PROJECT}/in": inputs})
    for node in "first", "second":
        lay_out(task, tmp_path / node)
    with start_runner(tmp_path / "first", before=FORBIDDEN) as runner:
        assert runner.wait(120) == 85
    (tmp_path / "first/checkpoint.tar").rename(tmp_path / "second/checkpoint.tar")
    shutil.rmtree(tmp_path / "first")
    [printed] = run_runner(tmp_path / "second", before=before)[1].values()
    assert printed == f"data\n/{PROJECT}/in\n".encode()


@needs_namespaces
def test_a_copy_of_a_project_lies_among_shared_files(tmp_path):
    for name in "shared/ada/p/old", "shared/ada/.ref", "shared/lab/big":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    shared = f"{tmp_path}/shared"
    inputs = {
        f"{shared[1:]}/ada/p/sheet": file_with(tmp_path, f"{shared}/ada/p/sheet\n"),
        f"{shared[1:]}/ada/.ref": Link(f"{shared}/ada/.ref"),
        f"{shared[1:]}/lab/big": Link(f"{shared}/lab/big"),
    }
    config = {"transport": "openssh", "host": "ap.test", "shared_paths": [shared]}
    script = f"(xargs cat <sheet; ls; cat ../.ref ../../lab/big) >out; touch {shared}/lab/new"
    task = task_of(script, f"{shared[1:]}/ada/p", home=f"{shared}/ada", inputs=inputs)
    assert printed_by(task, tmp_path / "scratch", **config) == [
        *(f"{shared}/ada/p/sheet", "a", "out", "sheet", "shared/ada/.ref", "shared/lab/big")
    ]
    assert (tmp_path / "shared/lab/new").exists()
    # A new entry beside the project would stay in the tree.
    task = task_of(f"touch out {shared}/ada/new", f"{shared[1:]}/ada/p")
    printed_by(task, tmp_path / "beside", **config)
    assert (tmp_path / "shared/ada/new").exists()


def test_a_project_that_is_really_shared_gives_the_local_result(tmp_path):
    (project := tmp_path / "shared/p").mkdir(parents=True)
    (project / "sheet").write_text(f"{project}/sheet\n")
    script = f"(pwd; xargs cat <sheet) >out; touch {project}/in-place"
    inputs = {f"{project}/sheet"[1:]: Link(f"{project}/sheet")}
    task = task_of(script, str(project)[1:], inputs=inputs)
    printed = printed_by(task, tmp_path / "scratch", shared_paths=[str(project.parent)])
    assert printed == [str(project), f"{project}/sheet"] and (project / "in-place").exists()


@needs_namespaces
def test_the_node_keeps_what_it_needs_where_the_laptop_has_its_folders(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/site.sh").write_text("export SITE=found\n")
    task = task_of("echo $SITE $PWD >out", f"{tmp_path}/p"[1:])
    printed = printed_by(task, tmp_path / "setup", job_setup=f". {tmp_path}/p/site.sh")
    assert printed == ["found", f"{tmp_path}/p"]
    task = task_of("ls >out", f"{tmp_path}/srv"[1:])
    assert printed_by(task, tmp_path / "srv") == ["a", "out"]
    task = task_of("mkdir ~/.cache && pwd >out", home=f"{tmp_path}/p/nobody")
    assert printed_by(task, tmp_path / "home", shared_paths=[f"{tmp_path}/p"]) == [f"/{PROJECT}"]


@needs_namespaces
def test_an_input_takes_the_place_of_the_systems_data(tmp_path):
    name = str(next(file for file in Path("/usr/share").glob("*/*") if file.is_file()))
    sheet = {name[1:]: file_with(tmp_path, "mine"), f"{PROJECT}/in": file_with(tmp_path, name)}
    task = task_of('cat "$(cat in)" >out', inputs=sheet)
    assert printed_by(task, tmp_path / "scratch") == ["mine"]


@pytest.mark.parametrize(
    ("script", "code"), [("touch out", 0), ("cp in out", 216), ("exit 216", 1)]
)
def test_a_guessed_input_counts_once_it_is_read(tmp_path, script, code):
    task = task_of(script, inputs={f"{PROJECT}/in": file_with(tmp_path, A)})
    task = replace(task, view=replace(task.view, guessed=frozenset(task.inputs)))
    lay_out(task, tmp_path / "scratch")
    with start_runner(tmp_path / "scratch", before=FORBIDDEN) as runner:
        assert runner.wait(120) == code


def test_what_no_other_node_would_cure_names_its_obstacle(tmp_path):
    old = {f"{PROJECT}/in": file_with(tmp_path, f"s1\t/var/execute/dir_7/tree0{A}\n")}
    system = {"usr/bin/env": file_with(tmp_path, "")}
    tasks = [task_of("touch out", inputs=old), task_of("pwd | cut -c2 >out", inputs=system)]
    results = run_pack(tmp_path, [*tasks, task_of("env touch out", inputs=system)])
    assert [result.misplaced.obstacle for result in results[:2]] == ["input", "/usr/bin/env"]
    assert results[2].exit_code == 0
