"""The user's keys, in an order that spares the server's few tries and the user's typing."""

import os
import socket
from base64 import b64decode
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, cast

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from condorctl_core.laptop.files import text_of
from condorctl_core.remote.ssh.ssh_config import DEFAULT_KEY_NAMES, Destination

_UNREADABLE = (
    OSError,
    TypeError,
    ValueError,
    UnknownKeyType,
    UnsupportedAlgorithm,
    paramiko.SSHException,
)
_PASSPHRASE_TRIES = 3


class Identities:
    """`unlocked` outlives the login, so that a reconnect needs no passphrase."""

    def __init__(
        self,
        destination: Destination,
        unlocked: dict[Path, paramiko.PKey],
        ask: Callable[[str], str] | None,
    ) -> None:
        self._destination = destination
        self._unlocked = unlocked
        self._ask = ask
        self.notes: list[str] = []

    def keys(self) -> Generator[tuple[str, paramiko.PKey], None, None]:
        """Give each key with its name. A passphrase is asked for only when its turn comes."""
        with ExitStack() as connections:
            in_agent, locked = self._agent_keys(connections), []
            for file in filter(os.path.exists, self._destination.key_files):
                if copy := next((key for key in in_agent if _holds(file, key)), None):
                    in_agent.remove(copy)
                    yield str(file), copy
                elif file not in self._unlocked and _is_locked(file):
                    locked.append(file)
                else:
                    yield from self._load(file)
            # A file that the user chose goes before the agent's other keys. A default one may
            # have nothing to do with this host, so it goes last.
            for file in locked:
                if file.name not in DEFAULT_KEY_NAMES:
                    yield from self._unlock(file)
            if not self._destination.identities_only:
                for key in in_agent:
                    yield f"the agent's {key.comment or key.fingerprint}", key
            for file in locked:
                if file.name in DEFAULT_KEY_NAMES:
                    yield from self._unlock(file)

    def _agent_keys(self, connections: ExitStack) -> list[paramiko.AgentKey]:
        path = self._destination.agent
        try:
            if not hasattr(socket, "AF_UNIX"):
                # It finds Pageant, or the agent of Windows' OpenSSH.
                keys = connections.enter_context(closing(paramiko.Agent())).get_keys()
            elif path:
                connection = connections.enter_context(socket.socket(socket.AF_UNIX))
                connection.connect(str(path))
                keys = _Agent(connection).get_keys()
            else:
                return []
        except (OSError, ValueError, paramiko.SSHException):
            self.notes.append(f"No agent answers at {path or 'its pipe'}. Start or unlock it.")
            return []
        # paramiko cannot log in with an agent's certificate, and each try counts.
        return [key for key in keys if "-cert-" not in key.name]

    def _load(self, file: Path) -> Iterator[tuple[str, paramiko.PKey]]:
        try:
            key = self._unlocked.get(file) or paramiko.PKey.from_path(file)
        except _UNREADABLE:
            self.notes.append(f"{file} is not a readable RSA, ECDSA or Ed25519 private key.")
        else:
            yield str(file), key

    def _unlock(self, file: Path) -> Iterator[tuple[str, paramiko.PKey]]:
        if not self._ask:
            self.notes.append(
                f"{file} needs a passphrase, and there is no terminal. Load it with `ssh-add`."
            )
            return
        for _ in range(_PASSPHRASE_TRIES):
            if not (passphrase := self._ask(f"Passphrase for {file}: ")):
                break
            # `from_path` is annotated with str, but hands the value to a function that needs bytes.
            password = cast(str, os.fsencode(passphrase))
            with suppress(*_UNREADABLE):
                self._unlocked[file] = paramiko.PKey.from_path(file, password)
            if file in self._unlocked:
                yield str(file), self._unlocked[file]
                return
        self.notes.append(f"The passphrase did not unlock {file}.")


class _Agent(AgentSSH):
    """paramiko's own class knows only SSH_AUTH_SOCK."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        cast(Any, self)._connect(connection)


def _body(file: Path) -> bytes:
    """OpenSSH's format keeps the cipher's settings and the public key outside the encryption."""
    try:
        return b64decode(
            "".join(line for line in text_of(file).splitlines() if "-----" not in line)
        )
    except ValueError:
        return b""


def _is_locked(file: Path) -> bool:
    return "ENCRYPTED" in text_of(file) or b"bcrypt" in _body(file)[:64]


def _holds(file: Path, key: paramiko.PKey) -> bool:
    public = text_of(file) + text_of(Path(f"{file}.pub"))
    return key.get_base64() in public or key.asbytes() in _body(file)
