"""A Windows laptop: Windows' own CPython under wine."""

import asyncio
import io
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pexpect
import rattler
from uv import find_uv_bin

from support import conda_tools

FOLDER = Path("/var/tmp/condorssh-windows")
DRIVE_C = FOLDER / "drive_c"
HOME = DRIVE_C / "users" / "root"
# Two environments of the user's, each with NumPy and with us.
CONDA, VENV = "C:\\conda", "C:\\venv"
_PYTHON = "3.13"
_WINE = {
    "WINEPREFIX": str(FOLDER),
    "WINEDEBUG": "-all",
    # It downloads nothing and opens no window. NumPy needs the C library that Python brings.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe,winemenubuilder.exe=d;ucrtbase=n,b",
    # Wine takes the encoding of file names from this. Windows' own stays cp1252.
    "LC_ALL": "C.UTF-8",
}
# If a process ends while a thread closes a handle, wine 8 can wait for a lock of its own for ever.
_AT_EACH_START = """
import _winapi, atexit, threading
del _winapi.CopyFile2

@atexit.register
def let_threads_end():
    for thread in threading.enumerate():
        if thread.daemon and type(thread) is not threading._DummyThread:
            thread.join(1)
"""


def here(path):
    """Where this machine sees a path on C:."""
    return DRIVE_C / path.removeprefix("C:\\").replace("\\", "/")


def environment(active=VENV, **variables):
    """As in a console in which that environment is activated."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    for name in kept.keys() & {"REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}:
        kept[name] = f"Z:{kept[name]}"
    if active == VENV:
        activated = {"WINEPATH": f"{VENV}\\Scripts", "VIRTUAL_ENV": VENV}
    else:
        path = f"{CONDA};{CONDA}\\Library\\bin;{CONDA}\\Scripts"
        activated = {"WINEPATH": path, "CONDA_PREFIX": CONDA}
    return kept | _WINE | activated | variables


def run(*command, cwd=None, check=True, active=VENV, env=None, timeout=280):
    done = subprocess.run(
        ["wine", *map(str, command)],
        cwd=cwd or DRIVE_C,
        env=environment(active, **env or {}),
        input="",
        capture_output=True,
        errors="replace",
        timeout=timeout,
    )
    has_crashed = "condorctl_core\\cli\\__init__.py" in done.stderr
    assert not has_crashed, done.stderr
    if check and done.returncode:
        raise AssertionError(done.stdout + done.stderr)
    return done


def condorctl(*arguments, active=VENV, **options):
    return run(f"{active}\\Scripts\\condorctl-core.exe", *arguments, active=active, **options)


def python(*arguments, active=VENV, **options):
    folder = f"{VENV}\\Scripts" if active == VENV else CONDA
    return run(f"{folder}\\python.exe", *arguments, active=active, **options)


@contextmanager
def switched_on():
    """Otherwise each call would start wine's services, and wait for their end."""
    if not (FOLDER / "ready").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
    quietly = {"env": environment(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], **quietly, check=False)
    try:
        subprocess.run(["wine", "wineboot"], **quietly, check=True)
        yield
    finally:
        subprocess.run(["wineserver", "--kill"], **quietly, check=False)


@contextmanager
def console(*command, cwd):
    """A program at a console, where it is left to end."""
    options = {"cwd": cwd, "env": environment(), "encoding": "utf-8", "timeout": 100}
    with pexpect.spawn("wine", list(command), **options) as program:
        program.logfile_read = io.StringIO()
        yield program
        program.expect(pexpect.EOF)


def drain(program):
    """Whether it is still running. It would stop if its console were full."""
    return program.expect([pexpect.TIMEOUT, pexpect.EOF], timeout=0.1) == 0


def mount(letter, folder):
    drive = FOLDER / "dosdevices" / f"{letter}:"
    drive.unlink(missing_ok=True)
    drive.symlink_to(folder)


def forget_the_user():
    """Builds and downloads stay."""
    for folder in HOME / ".ssh", DRIVE_C / "elsewhere":
        shutil.rmtree(folder, ignore_errors=True)
    for path in HOME.glob("AppData/Local/condorctl/*"):
        if path.is_file():
            path.unlink()
        elif path.name != "Cache":
            shutil.rmtree(path)


def build_wheel(folder):
    checkout = Path(__file__).parents[2]
    build = find_uv_bin(), "build", "--quiet", "--wheel", f"--python={sys.executable}"
    subprocess.run([*build, f"--out-dir={folder}", checkout], check=True)
    return next(folder.glob("*.whl"))


def install(wheel):
    if not (FOLDER / "ready").exists():
        _set_up()
        (FOLDER / "ready").touch()
    for active, more in (CONDA, ["pip"]), (VENV, ["pip", "numpy"]):
        packages = here(active) / "Lib" / "site-packages"
        where = f"--target={packages}", f"--cache-dir={conda_tools.FOLDER / 'cache' / 'uv'}"
        platform = "--python-platform=x86_64-pc-windows-msvc", f"--python-version={_PYTHON}"
        uv = find_uv_bin(), "pip", "install", "--quiet", *where, *platform
        subprocess.run([*uv, wheel, *more], check=True)
        shutil.copy(packages / "bin" / "uv.exe", here(active) / "Scripts")
        # Only an installer on Windows makes the commands' .exe files.
        pip = "-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-index", "--no-compile"
        python(*pip, f"Z:{wheel}", active=active)
    # Builds of other code must not hide a change.
    shutil.rmtree(HOME / "AppData/Local/condorctl/Cache/software", ignore_errors=True)


def _set_up():
    run("winecfg", "-v", "win10")
    asyncio.run(_install_conda_environment())
    _fill_the_gaps_of_wine()
    python("-m", "venv", "--without-pip", VENV, active=CONDA)


async def _install_conda_environment():
    cache, platform = conda_tools.FOLDER / "cache", rattler.Subdir("win-64")
    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={_PYTHON}", "pip", "numpy"],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        platforms=[platform, "noarch"],
        virtual_packages=[windows],
    )
    await rattler.install(
        records, here(CONDA), cache_dir=cache / "packages", platform=platform, show_progress=False
    )


def _fill_the_gaps_of_wine():
    """Wine 8 lacks a library that Rust's programs need, and aborts on two calls of Python's."""
    exports = FOLDER / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    library = DRIVE_C / "windows" / "system32" / "bcryptprimitives.dll"
    if not library.exists():
        subprocess.run(["ld", "-m", "i386pep", "--shared", "-o", library, exports], check=True)
    (here(CONDA) / "DLLs" / "_wmi.pyd").unlink()
    (here(CONDA) / "Lib" / "sitecustomize.py").write_text(_AT_EACH_START)
