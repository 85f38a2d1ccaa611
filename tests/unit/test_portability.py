"""What Windows needs of the source, as far as Linux can show. tests/windows/ has the rest."""

import ast
import ntpath
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import condorctl_core
from condorctl_core.errors import TaskError
from condorctl_core.laptop import input_files, slashed, system
from condorctl_core.model.config import Config
from condorctl_core.model.task import Command, LaptopFile, StandIn, Task
from condorctl_core.project.delivery import parts_of_download
from condorctl_core.project.learning.needs import Needed
from condorctl_core.project.part import Part
from condorctl_core.project.view.standalone import Sketch, open_project, render
from snakemake_executor_plugin_condorssh.graph.project import RuleWording
from support.cli import write

CORE = Path(condorctl_core.__file__).parent
# What only nodes, workflows and the other transports use, unless the rest imports it.
NOT_ON_WINDOWS = re.compile(r"(functions/on_)?node/.*|project/hiding|remote/ssh/(local|openssh.*)")
POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
POSIX_NAMES = re.compile(
    r"os\.(fork|register_at_fork|get(e?[ug]id|pgid)|setsid|killpg|uname|statvfs|f?chown|fchmod"
    r"|mkfifo|openpty|pread|pwrite|sysconf|sched_\w+|wait[34]?|W[A-Z]+|O_(NONBLOCK|NOFOLLOW|CLOEXEC))"
    r"|signal\.(SIG(?!INT|TERM|_)\w+|alarm|setitimer)"
)

# The first round loads the libraries, which have their own ways on Windows.
_IMPORT_ALL = f"""
import ctypes, importlib, os, re, signal, sys

list(map(importlib.import_module, sys.argv[1:]))
for name in list(sys.modules):
    if re.match(r"condorctl_core|snakemake_\\w+_condorssh", name):
        del sys.modules[name]
sys.modules.update(dict.fromkeys({POSIX_MODULES}))
for module in os, signal:
    for name in list(vars(module)):
        if re.fullmatch({POSIX_NAMES.pattern!r}, f"{{module.__name__}}.{{name}}"):
            delattr(module, name)
os.register_at_fork = lambda **_: None  # laptop/system.py still takes this for Linux.
ctypes.CDLL = type("Lacking", (), {{}})
list(map(importlib.import_module, sys.argv[1:]))
"""


def files_for_windows():
    files = {file.relative_to(CORE).as_posix()[:-3]: file for file in CORE.rglob("*.py")}
    return {name: file for name, file in files.items() if not NOT_ON_WINDOWS.fullmatch(name)}


def nodes():
    for name, file in files_for_windows().items():
        for node in ast.walk(ast.parse(file.read_bytes())):
            yield name, node


def test_all_modules_load_without_those_that_only_posix_has():
    names = (name.removesuffix("__init__").rstrip("/") for name in files_for_windows())
    modules = [f"condorctl_core.{name.replace('/', '.')}" for name in names if name]
    assert len(modules) > 200
    # Snakemake loads every plugin, whichever executor it is to use.
    modules += "snakemake_executor_plugin_condorssh", "snakemake_storage_plugin_condorssh"
    subprocess.run([sys.executable, "-c", _IMPORT_ALL, *modules], check=True)


def test_only_one_module_calls_what_windows_lacks():
    found = set()
    for name, node in nodes():
        if isinstance(node, ast.Attribute) and POSIX_NAMES.fullmatch(ast.unparse(node)):
            found.add(name)
        if isinstance(node, ast.Import) and POSIX_MODULES & {alias.name for alias in node.names}:
            found.add(name)
    assert found == {"laptop/system"}


def test_only_three_modules_ask_whether_this_is_windows():
    question = re.compile(r"""IS_WINDOWS|\bos\.name\b *[!=]=|platform\.system\(|["']win32["']""")
    files = files_for_windows().items()
    found = {name for name, file in files if question.search(file.read_text())}
    assert found == {"laptop/system", "laptop/slashed", "software/installs/layouts"}


def lacks_an_encoding(call):
    function = getattr(call.func, "attr", getattr(call.func, "id", ""))
    keywords = {keyword.arg for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    if function == "open":
        words = [*call.args, *(keyword.value for keyword in call.keywords)]
        modes = [word.value for word in words if isinstance(word, ast.Constant)]
        is_binary = any("b" in mode for mode in modes if isinstance(mode, str))
        # Other objects have a method of that name too.
        is_of_a_file = (
            isinstance(call.func, ast.Name) or not call.args or {"r", "w", "a"} & {*modes}
        )
        return is_of_a_file and not is_binary and "tarfile" not in ast.unparse(call.func)
    if function == "run":
        return "text" in keywords
    return len(call.args) < {"read_text": 1, "write_text": 2}.get(function, 0)


def test_every_text_file_has_an_encoding():
    """Windows' default is not UTF-8."""
    calls = ((name, node) for name, node in nodes() if isinstance(node, ast.Call))
    found = [(name, call.lineno) for name, call in calls if lacks_an_encoding(call)]
    assert found == []


def test_the_project_spells_paths_through_one_module():
    """These give backslashes on Windows, or take a drive for a folder."""
    native = re.compile(
        r"os\.path\.(join|(real|norm|abs|rel|common)path|expanduser)|os\.getcwd"
        r"|(path|folder|cwd)\[1:\]"
    )
    found = [
        (name, node.lineno)
        for name, node in nodes()
        if re.match(r"project/(?!placing|links|disks)", name)
        if isinstance(node, ast.Attribute | ast.Subscript) and native.fullmatch(ast.unparse(node))
    ]
    assert found == []


@pytest.fixture
def on_windows(monkeypatch):
    """laptop/slashed.py as it is there, in D:\\work, which has the folder `data`."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        names = runpy.run_path(slashed.__file__, run_name="slashed")
    folders = {"C:/", "D:/", "\\\\nas\\lab/", ".", "data"}
    path = SimpleNamespace(dirname=ntpath.dirname, islink=lambda _: False)
    path.exists = path.isdir = folders.__contains__
    their_os = SimpleNamespace(path=path, fspath=os.fspath, getcwd=lambda: "d:\\work")
    names["of"].__globals__.update(names, os=their_os)
    return SimpleNamespace(**names)


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        ("c:\\Users\\ada\\..\\é", "c/Users/é"),
        ("D:\\", "d"),
        ("data\\a.txt", "d/work/data/a.txt"),
        ("\\\\nas\\lab\\raw", "unc/nas/lab/raw"),
        ("\\\\?\\C:\\long", "c/long"),
        ("/cvmfs/x", "cvmfs/x"),
        ("//example.org/rest/of/a/url", "example.org/rest/of/a/url"),
    ],
)
def test_a_windows_path_has_a_place_and_is_found_again(on_windows, typed, place):
    path = on_windows.abspath(typed)
    assert on_windows.place_of(path) == place
    assert on_windows.path_of(place) == on_windows.realpath(typed) == path
    assert on_windows.abspath(on_windows.relpath(path)) == path


def test_only_paths_are_respelled_in_arguments(on_windows):
    respelled = {
        "data\\a.txt": "data/a.txt",
        "--in=data\\a,.\\b": "--in=data/a,./b",
        "C:\\x y\\z": "/c/x y/z",
        "\\\\nas\\lab\\raw": "/unc/nas/lab/raw",
    }
    others = "\\d+\\.txt", "alpha\\beta", "x:\\y", "a,b", "https://example.org/a", "/c/en/dog", ""
    others += "data\\d+", "data\\.csv"
    assert {text: on_windows.for_node(text) for text in respelled} == respelled
    assert tuple(map(on_windows.for_node, others)) == others


@pytest.fixture
def project(laptop_home, monkeypatch):
    """Its relative paths may have backslashes, as on Windows."""
    monkeypatch.setattr(slashed, "ARE_AS_ON_NODES", False)
    monkeypatch.setattr(slashed, "of", lambda path: os.fspath(path).replace("\\", "/"))
    write(laptop_home / "project", {"data/a b.fq": "x", "data/raw/1.fq": "x", "../ref.fa": "x"})
    return laptop_home / "project"


def rendered(project, command="true", inputs=(), read=(), **settings):
    views = open_project(str(project), Config(host="ap.test", **settings), RuleWording())
    views.is_unattended = True
    views.needs.add(("job", ""), Needed(list(read)))
    task = Task("job", ((Command(command),),))
    return render(views, Sketch(task, Part("job", {}), inputs, software=())).task


@pytest.mark.parametrize(
    "text",
    [
        "id,file\r\ns1,data\\a b.fq\r\n",
        "s1 ..\\ref.fa 3",
        '{"reads": ["data\\\\raw\\\\1.fq"]}',
        "reads:\n  - .\\data\\raw\\*.fq",
        "root = data\\",
        "raw\\1.fq",
        "\\\\nas\\lab\\1.fq",
        pytest.param("data\\a b.fq\r\n".encode("utf-16"), id="PowerShell"),
        pytest.param("é,data\\a b.fq".encode("cp1252"), id="Excel"),
    ],
)
def test_a_sheet_with_a_windows_path_is_refused(project, text):
    write(project, {"lists/sheet.csv": text})
    with pytest.raises(TaskError, match=r"lists/sheet.csv has the path .*check_windows_paths"):
        rendered(project, inputs=["lists"])
    rendered(project, inputs=["lists"], check_windows_paths=False)


def test_other_backslashes_are_no_paths(project):
    lines = '{"text": "the data\\nsaid \\"data\\""}', "data\\.csv", "data\\..", "data/raw/1.fq"
    lines += "$\\\\x\\in\\mathbb R$", "# data\\raw", "gone\\1.fq", "https://example.org/a"
    write(
        project, {"texts.json": "\n".join(lines), "run.log": "data\\raw", "a.bin": "\0 data\\raw"}
    )
    rendered(project, inputs=["texts.json", "run.log", "a.bin"])


def test_such_a_sheet_is_never_sent_on_a_guess(project):
    """So a job that does not read it can run, and one that does is found out."""
    write(project, {"sheet": "data\\raw\\1.fq", "other": "data/raw/1.fq"})
    task = rendered(project, "tool sheet other")
    assert isinstance(task.inputs[f"{project}/other"[1:]], LaptopFile)
    assert f"{project}/sheet"[1:] not in task.inputs
    assert isinstance(task.view.find(f"{project}/sheet"[1:]), StandIn)
    with pytest.raises(TaskError, match="sheet has the path"):
        rendered(project, "tool sheet other", read=["sheet"])


def test_a_path_that_is_too_long_is_not_passed_over(project, monkeypatch):
    too_long, lstat = f"{project}/data/raw/1.fq", os.lstat
    monkeypatch.setattr(system, "is_too_long", too_long.__eq__)
    monkeypatch.setattr(os, "lstat", lambda path: lstat("" if path == too_long else path))
    assert rendered(project).view.find(too_long[1:]).kind == "needed"
    with pytest.raises(TaskError, match="LongPathsEnabled"):
        rendered(project, inputs=["data"])


def test_a_download_on_another_disk_is_found_by_a_note_or_by_an_older_link(tmp_path):
    far = tmp_path / ".condorssh-incoming"
    write(far, {"job.0.0": "part"})
    (tmp_path / "job.0.0.far").write_text(str(far))
    (tmp_path / "job.0.1.far").symlink_to(far)
    for signpost in tmp_path / "job.0.0.far", tmp_path / "job.0.1.far":
        assert parts_of_download(signpost) == [far / "job.0.0", signpost]


def test_a_drive_that_does_not_number_its_files_has_no_loop(project, monkeypatch):
    def stat(path):
        mode, _, *rest = os.stat(path)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(system, "stat", stat)
    task = Task("job", (), inputs={"data": LaptopFile(project / "data")})
    found = [path for path, *_ in input_files.laptop_files(task)]
    assert found == ["data/a b.fq", "data/raw/1.fq"]
