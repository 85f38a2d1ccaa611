"""known_hosts files. paramiko's own reader knows no wildcards, and fails on marked lines."""

import hmac
import os
import re
import shlex
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko

from condorctl_core.errors import LoginError
from condorctl_core.remote.ssh.ssh_config import Destination


@dataclass(frozen=True)
class _Entry:
    file: Path
    line: int
    marker: str
    key_type: str
    key: str


class KnownHost:
    """What the known_hosts files say about one host."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._name = destination.known_as
        files = destination.known_hosts + destination.global_known_hosts
        self._entries = [entry for file in files for entry in _entries(file, self._name)]

    def known_first(self, algorithms: Sequence[str]) -> list[str]:
        """Order algorithms so that a server with several keys shows one that we can check."""
        types = {entry.key_type for entry in self._trusted()}
        return sorted(algorithms, key=lambda name: re.sub("^rsa-.*", "ssh-rsa", name) not in types)

    def check(self, key: paramiko.PKey, ask: Callable[[str], str] | None) -> None:
        """Raise LoginError unless the key is known, or the user accepts it now."""
        shown = f"{key.get_name()} {key.fingerprint}"
        for entry in self._marked("@revoked"):
            if entry.key == key.get_base64():
                raise LoginError(
                    f"The host key of {self._name} ({shown}) is revoked by line {entry.line} of "
                    f"{entry.file}. Do not log in; tell the site's administrators."
                )
        trusted = self._trusted()
        if any(entry.key == key.get_base64() for entry in trusted):
            return
        if trusted:
            repair = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(trusted[0].file)])
            raise LoginError(
                f"The host key of {self._name} has changed: {shown} is not the key on line "
                f"{trusted[0].line} of {trusted[0].file}. Someone may be intercepting the "
                f"connection. If the site confirms the new key, run `{repair}`."
            )
        self._ask_about(shown, ask)
        self._save(key)

    def _marked(self, marker: str) -> list[_Entry]:
        return [entry for entry in self._entries if entry.marker == marker]

    def _trusted(self) -> list[_Entry]:
        revoked = {entry.key for entry in self._marked("@revoked")}
        return [entry for entry in self._marked("") if entry.key not in revoked]

    def _ask_about(self, shown: str, ask: Callable[[str], str] | None) -> None:
        unknown = f"The host key of {self._name} is unknown: {shown}."
        if self._marked("@cert-authority"):
            unknown += " To check the host's certificate instead, set `transport: openssh`."
        if not ask:
            raise LoginError(
                f"{unknown} To accept the key, run `condorctl-core test-connection` in a terminal."
            )
        answer = ask(f"{unknown}\nDoes it match the fingerprint that the site publishes? (yes/no) ")
        if answer.strip().lower() not in ("y", "yes"):
            raise LoginError(
                f"The host key of {self._name} was not accepted. Ask the site for its fingerprint."
            )

    def _save(self, key: paramiko.PKey) -> None:
        name = self._name
        if self._destination.hash_known_hosts:
            name = paramiko.HostKeys.hash_host(name)
        for file in self._destination.known_hosts[:1]:
            try:
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with file.open("a+b") as lines:
                    lines.seek(0)
                    gap = "" if lines.read()[-1:] in (b"", b"\n") else "\n"
                    lines.write(os.fsencode(f"{gap}{name} {key.get_name()} {key.get_base64()}\n"))
            except OSError as error:
                raise LoginError(
                    f"Cannot save the host key in {file}: {error.strerror}. Set `known_hosts` to "
                    "a file that you can write."
                ) from None


def _entries(file: Path, name: str) -> Iterator[_Entry]:
    try:
        text = file.read_text("utf-8", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise LoginError(
            f"Cannot read the host keys in {file}: {error.strerror}. Correct its permissions."
        ) from None
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#") and _matches(words[0], name):
            yield _Entry(file, number, marker, words[1], words[2])


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(b64decode, patterns.split("|")[2:])
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        # Brackets, as in [host]:port, are plain characters here.
        if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
