"""The calls in which Windows differs from Linux and macOS. slashed.py has its paths."""

import atexit
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from condorctl_core.errors import ConfigError

IS_WINDOWS = sys.platform == "win32"
# Few users of Windows may.
MAKES_LINKS = not IS_WINDOWS
# Its editors and its git do so even for shell scripts.
SAVES_WITH_CRLF = IS_WINDOWS
STARTS_SHELL_SCRIPTS = not IS_WINDOWS
HAS_ZONE_FILES = not IS_WINDOWS
HAS_RAW_KEYS = not IS_WINDOWS

Process = subprocess.Popen[bytes]
# It gives a line with its end, or nothing once the function that it is given says no.
LineReader = Callable[[Callable[[], bool]], str]

_LOCAL_MODES = 3
_POLL_SECONDS = 0.05


def refuse_on_windows(what: str, instead: str = "") -> None:
    if IS_WINDOWS:
        text = f"{what} needs WSL on Windows, which `wsl --install` sets up. {instead}"
        raise ConfigError(text.strip())


def as_typed(text: str) -> str:
    """Text from a UTF-8 file. Like an argument, it then keeps its bytes whatever the locale is."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def decoded(data: bytes) -> str:
    """As `os.fsdecode`, which on Windows fails unless the bytes are UTF-8."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


if sys.platform != "win32":
    CONSOLE_IN = CONSOLE_OUT = "/dev/tty"
    # In a path, the start of a hidden name.
    HIDDEN = re.compile(r"/\.")
    stat = os.stat
    replace = os.replace
    copy_file = shutil.copy2

    def is_too_long(path: str) -> bool:
        """Whether it exists, but its length keeps programs from opening it."""
        return False

    def variable_name(name: str) -> str:
        """As the system spells it."""
        return name

    def is_system_variable(name: str) -> bool:
        """Besides those that Unix has too."""
        return False

    def unheeded_certificates() -> str:
        """A file that conda would trust by a variable, and py-rattler would not."""
        return ""

    def is_console_hidden() -> bool:
        return False

    def is_held_open(file: Path) -> bool:
        """So that it cannot be replaced."""
        return False

    def mode_of(status: os.stat_result) -> int:
        return status.st_mode & 0o777

    def is_executable(file: Path) -> bool:
        return bool(file.stat().st_mode & 0o100)

    def umask() -> int:
        mask = os.umask(0o022)
        os.umask(mask)
        return mask

    def user_id() -> int:
        return os.getuid()

    def account_home() -> Path:
        import pwd

        try:
            return Path(pwd.getpwuid(os.getuid()).pw_dir)
        except KeyError:
            return Path.home()

    def after_fork(in_child: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=in_child)

    def start_on_socket(end: socket.socket, command: str, **options: Any) -> Process:
        """A shell command that has `end` as its stdin and stdout. Ctrl-C does not reach it."""
        with end:
            streams: dict[str, Any] = {"stdin": end.fileno(), "stdout": end.fileno()}
            return subprocess.Popen(
                command, shell=True, start_new_session=True, **streams, **options
            )

    def kill_group(process: Process) -> None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)

    def has_input(descriptor: int, seconds: float) -> bool:
        return bool(select.select([descriptor], [], [], seconds)[0])

    def let_ctrl_c_end_waits() -> None:
        pass

    @contextmanager
    def line_reader(echo: bool) -> Iterator[LineReader]:
        import termios

        def read_line(is_wanted: Callable[[], bool]) -> str:
            while is_wanted():
                with suppress(BlockingIOError):
                    return os.fsdecode(os.read(terminal.fileno(), 4096))
            return ""

        def restore() -> None:
            # Flushing keeps half a password from reaching the shell.
            with suppress(termios.error, ValueError):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, before)

        with open(os.open(CONSOLE_IN, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as terminal:
            try:
                before, modes = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
                modes[_LOCAL_MODES] |= termios.ICANON | termios.ECHO
                if not echo:
                    modes[_LOCAL_MODES] &= ~termios.ECHO
                # A daemon thread is stopped at exit without running its `finally`.
                atexit.register(restore)
                try:
                    termios.tcsetattr(terminal, termios.TCSAFLUSH, modes)
                    yield read_line
                finally:
                    restore()
                    atexit.unregister(restore)
            except termios.error as error:
                raise OSError(*error.args) from None

    @contextmanager
    def raw_keys(keyboard: int) -> Iterator[None]:
        import termios
        import tty

        before = termios.tcgetattr(keyboard)
        tty.setraw(keyboard, termios.TCSADRAIN)
        try:
            yield
        finally:
            with suppress(termios.error):
                termios.tcsetattr(keyboard, termios.TCSADRAIN, before)

else:
    import _winapi
    import ctypes
    import msvcrt

    CONSOLE_IN, CONSOLE_OUT = "CONIN$", "CONOUT$"

    # Programs keep their settings and logins in AppData.
    HIDDEN = re.compile(r"/\.|(?i:/AppData(?!/Local/Temp)(/|$))")

    _VARIABLES = re.compile(
        r"(LOCAL)?APPDATA|(USER|ALLUSERS)PROFILE|HOME(DRIVE|PATH|SHARE)|PROGRAMDATA|WINDIR|COMSPEC"
        r"|(COMMON)?PROGRAM(FILES|W6432).*|SYSTEM(ROOT|DRIVE)|PATHEXT|PSMODULEPATH|OS|PROMPT|PUBLIC"
        r"|(COMPUTER|SESSION|CLIENT)NAME|USER(DNS)?DOMAIN.*|LOGONSERVER|DRIVERDATA|ONEDRIVE.*|WT_.*"
        r"|NUMBER_OF_PROCESSORS|PROCESSOR_.*"
    )
    _LONGEST_PATH = 259
    _SECONDS_FOR_AN_OPEN_FILE = 5
    _READ_ATTRIBUTES, _DELETE, _SHARE_ALL, _ALSO_FOLDERS = 0x80, 0x10000, 0x7, 0x02000000
    _SHARING_VIOLATION = 32
    # Windows counts in steps of 100 ns, from 1601.
    _STEPS_UNTIL_1970 = 116_444_736 * 10**9
    _kernel = ctypes.WinDLL("kernel32")

    def stat(path: str | bytes | Path) -> os.stat_result:
        """With the time of the last change in `st_ctime`, where Python has that of creation."""
        status = os.stat(path)
        changed = _change_time_ns(os.fsdecode(path)) or status.st_mtime_ns
        fields, named = status.__reduce__()[1]
        return os.stat_result(fields, named | {"st_ctime": changed / 1e9, "st_ctime_ns": changed})

    def _open(path: str, access: int) -> int:
        return _winapi.CreateFile(
            path, access, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, _ALSO_FOLDERS, 0
        )

    def _change_time_ns(path: str) -> int:
        """0 if the disk keeps none, as with FAT."""
        # FILE_BASIC_INFO: created, read, written, changed, attributes.
        facts = (ctypes.c_int64 * 5)()
        with suppress(OSError):
            file = _open(path, _READ_ATTRIBUTES)
            _kernel.GetFileInformationByHandleEx(ctypes.c_void_p(file), 0, facts, len(facts) * 8)
            _winapi.CloseHandle(file)
        return max(0, int(facts[3]) - _STEPS_UNTIL_1970) * 100

    def replace(new: Path, old: Path) -> None:
        """An open file cannot be replaced. A virus scanner or another command soon lets go."""
        for _ in range(int(_SECONDS_FOR_AN_OPEN_FILE / _POLL_SECONDS)):
            with suppress(PermissionError):
                return os.replace(new, old)
            time.sleep(_POLL_SECONDS)
        return os.replace(new, old)

    def copy_file(file: Path, copy: Path) -> None:
        """Without the mark "read-only", with which the copy could not be deleted."""
        status = os.stat(file)
        shutil.copyfile(file, copy)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def is_too_long(path: str) -> bool:
        if len(path) <= _LONGEST_PATH or os.path.lexists(path):
            return False
        # With this prefix, a path may have any length.
        full = re.sub(r"^\\\\", r"UNC\\", os.path.abspath(path))
        return os.path.lexists(f"\\\\?\\{full}")

    def variable_name(name: str) -> str:
        return name.upper()

    def is_system_variable(name: str) -> bool:
        return bool(_VARIABLES.fullmatch(name))

    def unheeded_certificates() -> str:
        return os.environ.get("REQUESTS_CA_BUNDLE", "")

    def is_console_hidden() -> bool:
        """As that of a notebook's kernel may be. Nobody would see a question there."""
        return not (os.isatty(1) or os.isatty(2) or _kernel.GetConsoleWindow())

    def is_held_open(file: Path) -> bool:
        try:
            _winapi.CloseHandle(_open(str(file), _DELETE))
        except OSError as error:
            return error.winerror == _SHARING_VIOLATION
        return False

    def mode_of(status: os.stat_result) -> int:
        """Files have no execute bit here. As under WSL, all get one."""
        return 0o755

    def is_executable(file: Path) -> bool:
        """For Linux' files, which an installer has unpacked here."""
        with file.open("rb") as stream:
            return stream.read(4).startswith((b"\x7fELF", b"#!"))

    def umask() -> int:
        return 0o022

    def user_id() -> int:
        """As `st_uid` is for every file."""
        return 0

    def account_home() -> Path:
        return Path.home()

    def after_fork(in_child: Callable[[], object]) -> None:
        pass

    def start_on_socket(end: socket.socket, command: str, **options: Any) -> Process:
        """A socket is no file here, so threads pass its bytes on."""
        options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(command, shell=True, creationflags=flags, **options)

        def pass_in() -> None:
            with suppress(OSError), process.stdin as stream:
                while data := end.recv(1 << 16):
                    stream.write(data)
                    stream.flush()

        def pass_out() -> None:
            with suppress(OSError), end, process.stdout as stream:
                while data := stream.read1(1 << 16):
                    end.sendall(data)
                end.shutdown(socket.SHUT_RDWR)

        for work in pass_in, pass_out:
            threading.Thread(target=work, daemon=True).start()
        return process

    def kill_group(process: Process) -> None:
        import psutil

        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()

    def has_input(descriptor: int, seconds: float) -> bool:
        """Of a file or a pipe. A console has none."""
        for _ in range(int(seconds / _POLL_SECONDS)):
            try:
                if _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                    return True
            except OSError:
                if not os.isatty(descriptor):
                    return True
            time.sleep(_POLL_SECONDS)
        return False

    class _WakingLock:
        """Python sees Ctrl-C only once a wait for a lock is over, so this waits in short steps."""

        def __init__(self) -> None:
            self._lock = threading.Lock()
            self.release = self._lock.release

        def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
            if not blocking or threading.current_thread() is not threading.main_thread():
                return self._lock.acquire(blocking, timeout)
            end = time.monotonic() + (timeout if timeout >= 0 else threading.TIMEOUT_MAX)
            while not self._lock.acquire(timeout=min(0.2, max(0, end - time.monotonic()))):
                if time.monotonic() >= end:
                    return False
            return True

    def let_ctrl_c_end_waits() -> None:
        """Python does so itself from 3.14 on, so the private name is one of finished releases.

        Events, queues and futures all wait on a lock that a Condition makes with it. Nothing public
        reaches the user's own `concurrent.futures.wait`.
        """
        if sys.version_info < (3, 14):
            vars(threading)["_allocate_lock"] = _WakingLock

    @contextmanager
    def line_reader(echo: bool) -> Iterator[LineReader]:
        # Wine's console takes no keys before a program has looked for one in this way.
        with open(CONSOLE_IN, "rb", buffering=0) as console:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(console.fileno()))
            event, count = ctypes.create_string_buffer(20), ctypes.c_uint32()
            _kernel.PeekConsoleInputW(handle, event, 1, ctypes.byref(count))
        # An Enter that was pressed while waiting would be an empty password.
        while msvcrt.kbhit():
            msvcrt.getwch()
        yield partial(_read_keys, echo)

    def _read_keys(echo: bool, is_wanted: Callable[[], bool]) -> str:
        line = ""
        while is_wanted():
            while msvcrt.kbhit():
                key = msvcrt.getwch()
                if key == "\b":
                    shown, line = "\b \b" if line else "", line[:-1]
                else:
                    shown, line = key.replace("\r", "\r\n"), line + key
                if echo:
                    for character in shown:
                        msvcrt.putwch(character)
                if key in "\r\n":
                    return line
        return ""
