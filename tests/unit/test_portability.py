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
from condorctl_core.laptop import slashed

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
    system = SimpleNamespace(path=path, fspath=os.fspath, getcwd=lambda: "d:\\work")
    names["of"].__globals__.update(names, os=system)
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
