"""A private `ssh` ControlMaster.

It runs on a pseudo-terminal of its own, and we pass its questions on. So Ctrl-C reaches neither
ssh nor its proxies, and the kernel hangs up on all of them when this process dies.
"""

import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import suppress
from pathlib import Path

from condorctl_core.config import Config
from condorctl_core.errors import CondorctlError, LinkError, LoginError
from condorctl_core.ssh import prompts, ssh_config
from condorctl_core.ssh.ssh_config import Destination
from condorctl_core.text import printable

_OPTIONS = (
    "ControlMaster=yes",
    "ControlPersist=no",
    # Ends a dead link after 27 seconds. No less, since ssh also waits only 24 for a second factor
    # to be approved on a phone.
    "ServerAliveInterval=3",
    "ServerAliveCountMax=8",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "LogLevel=INFO",
)
# Popen can do this only in `preexec_fn`, which is unsafe among threads.
_TAKE_TERMINAL = """import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_TICK = 0.02
_SECONDS_BEFORE_ASKING = 0.1
_SECONDS_BEFORE_TELLING = 1
_SECONDS_BEFORE_GIVING_UP = 120

_REFUSALS = {
    r"Host key verification failed|REVOKED HOST KEY": "Check the host key with the site.",
    r"Permission denied \(|Too many authentication failures": (
        "Check `username` and `key_file`, or renew your prepared or certificate."
    ),
    r"Unable to negotiate|Bad configuration option|Bad owner or permissions": (
        "Correct your SSH config."
    ),
}


def ssh_failure(subject: str, output: str) -> CondorctlError:
    """ssh exits with 255 for everything, so only its words tell a refusal from a bad link."""
    words = printable(output).strip()[-2000:]
    said = f" It said:\n{words}" if words else ""
    for pattern, repair in _REFUSALS.items():
        if re.search(pattern, words):
            return LoginError(f"{subject} could not log in. {repair}{said}")
    return LinkError(
        f"{subject} got no connection. Check `host` and `port`, and your network or VPN.{said}"
    )


def _path_option(name: str, *paths: Path) -> str:
    quoted = (re.sub(r'["\\]', r"\\\g<0>", str(path)).replace("%", "%%") for path in paths)
    return f"{name}=" + (" ".join(f'"{path}"' for path in quoted) or "none")


def _arguments(config: Config, destination: Destination, control_path: Path) -> list[str]:
    options = [*_OPTIONS, _path_option("ControlPath", control_path)]
    if config.known_hosts or ssh_config.home_is_moved():
        options.append(_path_option("UserKnownHostsFile", *destination.known_hosts))
    if config.key_file or ssh_config.home_is_moved():
        files = filter(os.path.exists, destination.key_files)
        options += [_path_option("IdentityFile", file) for file in files]
    if config.key_file:
        options.append("IdentitiesOnly=yes")
    # Behind a proxy, this limit would include the time that the user takes at the proxy's prompt.
    if not destination.proxy_jump and not destination.proxy_command:
        options.append("ConnectTimeout=15")
    start = ssh_config.ssh_arguments(config, config.username, config.port)
    return [*start, *(f"-o{option}" for option in options), "-N", "--", str(config.host)]


class Master:
    def __init__(self, config: Config, destination: Destination) -> None:
        self._address = config.address
        # A socket's path holds about 100 bytes, and TMPDIR may be longer.
        self._folder = tempfile.TemporaryDirectory(prefix="condorssh-", dir="/tmp")
        self.control_path = Path(self._folder.name, "master")
        self._output: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._logged_in = False

        arguments = _arguments(config, destination, self.control_path)
        controller, terminal = os.openpty()
        self._terminal = open(controller, "r+b", buffering=0)  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, *arguments],
                stdin=terminal,
                stdout=subprocess.DEVNULL,
                stderr=terminal,
                start_new_session=True,
            )
        finally:
            os.close(terminal)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_for_login(self) -> None:
        """Pass on what ssh asks and says, until it has logged in or failed."""
        said, unshown, answer, quiet = b"", b"", b"", 0.0
        while not self.control_path.exists():
            try:
                data = self._output.get(timeout=_TICK)
            except queue.Empty:
                quiet += _TICK
            else:
                if not data:
                    raise self._failure(said)
                # The terminal repeats an answer to a question that is not secret.
                data, answer = data.replace(b"\r", b"").removeprefix(answer), b""
                said, unshown, quiet = said + data, unshown + data, 0
                continue
            if quiet > _SECONDS_BEFORE_GIVING_UP:
                raise self._failure(said)
            if not unshown.strip() or quiet < _SECONDS_BEFORE_ASKING:
                continue
            if not self._echoes() or not unshown.endswith(b"\n"):
                answer = self._relay_question(unshown)
                said, unshown, quiet = b"", b"", 0
            elif quiet > _SECONDS_BEFORE_TELLING:
                # Such as a request to touch a hardware key.
                prompts.tell(printable(unshown))
                unshown = b""
        self._logged_in = True

    def close(self) -> None:
        self._closed.set()
        if self.is_alive:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGTERM)
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self._listener.join(2)
        self._folder.cleanup()

    def _failure(self, said: bytes) -> CondorctlError:
        return ssh_failure(f"`ssh` to {self._address}", printable(said))

    def _echoes(self) -> bool:
        with suppress(termios.error, ValueError):
            return bool(termios.tcgetattr(self._terminal)[3] & termios.ECHO)
        return True

    def _relay_question(self, question: bytes) -> bytes:
        text = printable(question).lstrip()
        answer = os.fsencode(prompts.ask(self._address, text, self._closed, echo=self._echoes()))
        with suppress(OSError, ValueError):
            self._terminal.write(answer + b"\n")
        return answer + b"\n"

    def _listen(self) -> None:
        with self._terminal:
            with suppress(OSError):
                while data := self._terminal.read(4096):
                    if not self._logged_in:
                        self._output.put(data)
            self._process.wait()
        self._output.put(b"")
