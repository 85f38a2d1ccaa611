"""Reads what OpenSSH's `ssh` prints, and has those that it starts for jump hosts print the same.

ssh exits with 255 for everything, so only its words tell a refusal from a bad link, and only its
debugging lines tell how far it had come.
"""

import os
import re
import shutil
from pathlib import Path

from condorctl_core.errors import CondorctlError, LinkError, LoginError, WrongAnswerError
from condorctl_core.laptop import system
from condorctl_core.remote.ssh.login_stages import Stage, broken_off
from condorctl_core.text import printable

# A message of ssh's own may have several lines, and only its last ends in a carriage return.
_DEBUGGING = re.compile(
    rb'(?:debug\d: |Authenticated to \S+ \(|Authenticated using ").*?(?:\r\n|\Z)', re.DOTALL
)
_FIRST_WORD_CUT_SHORT = re.compile(rb"d|de|deb|debu|debug|debug\d:?")
_STAGES = {
    rb"debug1: SSH2_MSG_SERVICE_ACCEPT received": Stage.KEYS,
    rb"debug1: Next authentication method: (keyboard-interactive|password)": Stage.APPROVAL,
    # A jump host is passed, and the next host not yet reached.
    rb"Authenticated to ": Stage.CONNECTING,
}
_DENIED = r"Permission denied \("
_REFUSALS = {
    r"Host key verification failed|REVOKED HOST KEY": "Check the host key with the site.",
    _DENIED: (
        "Check `username` and `key_file`, renew your Kerberos ticket or certificate, or approve "
        "the login. Then run the same command again."
    ),
    r"Too many authentication failures": (
        "Set `key_file`, or for a jump host `IdentityFile` and `IdentitiesOnly`, so that only the "
        "right key is tried."
    ),
    r"Unable to negotiate|Bad configuration option|Bad owner or permissions": (
        "Correct your SSH config."
    ),
}
_SSH_BY_PATH = re.compile(r"^(?:exec +)?(/[\w./+-]*/ssh) ")


class SshOutput:
    """Of one `ssh` and those below it, up to the end of the login."""

    def __init__(self) -> None:
        self.stage = Stage.CONNECTING
        # ssh would go on, and ask for the account's password instead.
        self.has_wrong_passphrase = False
        self._said = b""
        self._unfinished = b""
        self._was_answered = False

    def feed(self, data: bytes) -> bytes:
        """Gives the part that is meant for the user."""
        data, self._unfinished = self._unfinished + data, b""
        last_line = data.rpartition(b"\n")[2]
        if _FIRST_WORD_CUT_SHORT.fullmatch(last_line):
            data, self._unfinished = data.removesuffix(last_line), last_line
        for message in _DEBUGGING.findall(data):
            if not message.endswith(b"\r\n"):
                self._unfinished = message + self._unfinished
                continue
            for pattern, stage in _STAGES.items():
                if re.match(pattern, message):
                    self.stage = stage
            if message.startswith(b"debug2: bad passphrase given"):
                self.has_wrong_passphrase = True
            if self.stage is Stage.CONNECTING:
                # What was typed so far has been accepted: a jump host's answer, or a host key.
                self._was_answered = False
        shown = _DEBUGGING.sub(b"", data).replace(b"\r", b"")
        self._said += shown
        return shown

    def note_answer(self) -> None:
        self._said, self._was_answered = b"", True
        if self.stage is Stage.APPROVAL:
            self.stage = Stage.ANSWERED

    @property
    def words(self) -> str:
        return printable(self._said).strip()[-2000:]

    def failure(self, subject: str, address: str) -> CondorctlError:
        said = f" It said:\n{self.words}" if self.words else ""
        if self.has_wrong_passphrase:
            return WrongAnswerError(
                f"{subject} could not unlock your key. Run the same command again, and type its "
                "passphrase, or nothing to go on without that key."
            )
        may_be_a_typo = self._was_answered and self.stage is not Stage.APPROVAL
        for pattern, repair in _REFUSALS.items():
            if re.search(pattern, self.words):
                kind = WrongAnswerError if may_be_a_typo and pattern == _DENIED else LoginError
                return kind(f"{subject} could not log in. {repair}{said}")
        if self.stage is not Stage.CONNECTING:
            return broken_off(address, self.stage, said)
        return LinkError(
            f"{subject} got no connection. Check `host` and `port`, and your network or VPN.{said}"
        )


def proxy_environment() -> dict[str, str]:
    """ssh hands no options to the `ssh` of a jump host. So that one is found as wrapper/ssh."""
    ssh = shutil.which("ssh")
    if not (system.STARTS_SHELL_SCRIPTS and ssh and shutil.which("bash")):
        return dict(os.environ)
    path = os.pathsep.join([str(Path(__file__).with_name("wrapper")), *os.get_exec_path()])
    return os.environ | {"PATH": path, "CONDORSSH_SSH": ssh}


def through_wrapper(proxy_command: str) -> str:
    """The same command, even if it names `ssh` by its path."""
    found = _SSH_BY_PATH.match(proxy_command)
    if not (system.STARTS_SHELL_SCRIPTS and found and shutil.which("ssh")):
        return proxy_command
    return f"env CONDORSSH_SSH={found[1]} ssh {proxy_command[found.end() :]}"
