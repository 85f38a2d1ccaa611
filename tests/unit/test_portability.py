"""What Windows needs of the source, as far as Linux can show. tests/windows/ has the rest."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import condorctl_core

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
    assert [place for place in found if not place[0].startswith("software/")] == []
