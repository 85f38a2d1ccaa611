"""A private `ssh` ControlMaster.

It runs on a pseudo-terminal of its own, and we pass its questions on. So Ctrl-C reaches neither
ssh nor its proxies, and the kernel hangs up on all of them when this process dies.
"""

import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import suppress
from pathlib import Path

from condorctl_core.errors import CondorctlError
from condorctl_core.model.config import Config
from condorctl_core.remote.ssh import prompts, ssh_config
from condorctl_core.remote.ssh.login_stages import APPROVAL_SECONDS
from condorctl_core.remote.ssh.ssh_config import Destination
from condorctl_core.remote.ssh.ssh_output import SshOutput, proxy_environment, through_wrapper
from condorctl_core.text import printable

_PING_SECONDS = 3
_OPTIONS = (
    "ControlMaster=yes",
    "ControlPersist=no",
    # ssh has one limit for an approval and for a dead link. So we end a dead link ourselves,
    # sooner, by the pings that it logs.
    f"ServerAliveInterval={_PING_SECONDS}",
    f"ServerAliveCountMax={APPROVAL_SECONDS // _PING_SECONDS}",
    "LogLevel=DEBUG3",
    "NumberOfPasswordPrompts=1",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
)
# Popen can do this only in `preexec_fn`, which is unsafe among threads.
_TAKE_TERMINAL = """import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[2:])
"""
_OUTPUT_MODES = 1
_TICK = 0.02
_SECONDS_BEFORE_ASKING = 0.1
_SECONDS_BEFORE_TELLING = 1
_PING = b"debug3: send packet: type 80"
_SIGN_OF_LIFE = re.compile(rb"receive packet|rcvd adjust|sent adjust")
_MOST_UNANSWERED_PINGS = 8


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
    if destination.agent and ssh_config.home_is_moved():
        options.append(_path_option("IdentityAgent", destination.agent))
    if (command := destination.proxy_command) and through_wrapper(command) != command:
        options.append("ProxyCommand=" + through_wrapper(command).replace("%", "%%"))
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
        self._output = queue.Queue[bytes]()
        self._closed = threading.Event()
        self._logged_in = False

        arguments = _arguments(config, destination, self.control_path)
        program = shutil.which("ssh") or "ssh"
        controller, terminal = os.openpty()
        modes = termios.tcgetattr(terminal)
        # Line ends must arrive as ssh wrote them.
        modes[_OUTPUT_MODES] &= ~termios.OPOST
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        self._terminal = open(controller, "r+b", buffering=0)  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, program, *arguments],
                env=proxy_environment(),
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
        output, unshown, answer, quiet = SshOutput(), b"", b"", 0.0
        while not self.control_path.exists():
            try:
                data = self._output.get(timeout=_TICK)
            except queue.Empty:
                quiet += _TICK
            else:
                if not data:
                    raise self._failure(output)
                # The terminal repeats an answer to a question that is not secret.
                unshown += output.feed(data.removeprefix(answer))
                if output.has_wrong_passphrase:
                    raise self._failure(output)
                answer, quiet = b"", 0
                continue
            if quiet > APPROVAL_SECONDS:
                raise self._failure(output)
            if not unshown.strip() or quiet < _SECONDS_BEFORE_ASKING:
                continue
            if not self._echoes() or not unshown.endswith(b"\n"):
                answer = self._relay_question(unshown)
                output.note_answer()
                unshown, quiet = b"", 0
            elif quiet > _SECONDS_BEFORE_TELLING:
                # Such as a request to touch a hardware key.
                prompts.tell(printable(unshown))
                unshown = b""
        self._logged_in = True

    def close(self) -> None:
        self._closed.set()
        if self.is_alive:
            self._terminate()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self._listener.join(2)
        self._folder.cleanup()

    def _terminate(self) -> None:
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGTERM)

    def _failure(self, output: SshOutput) -> CondorctlError:
        return output.failure(f"`ssh` to {self._address}", self._address)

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
        unanswered = 0
        with self._terminal:
            with suppress(OSError):
                while data := self._terminal.read(4096):
                    if not self._logged_in:
                        self._output.put(data)
                    unanswered = 0 if _SIGN_OF_LIFE.search(data) else unanswered + data.count(_PING)
                    if unanswered > _MOST_UNANSWERED_PINGS:
                        self._terminate()
            self._process.wait()
        self._output.put(b"")
