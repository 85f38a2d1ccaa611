"""The node's own programs, for the few things that they do better than Python."""

import errno
import os
import subprocess
import sys
from functools import cached_property

from condorctl_core.node import files

if sys.version_info >= (3, 12):
    # hashlib would need OpenSSL, which is as large as the rest of the small Python.
    from _sha2 import sha256  # type: ignore[import-not-found, unused-ignore]
else:
    from hashlib import sha256

# From here on a program is worth its start: it may use the processor's SHA-256, or share blocks.
_LARGE_BYTES = 4 << 20
_BLOCK_BYTES = 1 << 18


class Tools:
    """`environment` is the one that the job was started with."""

    def __init__(self, bash: str, environment: dict[str, str]) -> None:
        self.bash = bash
        self.environment = environment
        # Names are bytes. In a UTF-8 locale, programs misread those that are not valid text.
        self.plain_environment = environment | {"LC_ALL": "C"}

    def run(self, *command: str, stdin: int = subprocess.DEVNULL) -> bytes:
        done = subprocess.run(
            command, stdin=stdin, capture_output=True, env=self.plain_environment, check=False
        )
        if done.returncode:
            raise OSError(errno.EIO, os.fsdecode(done.stderr).strip() or f"{command[0]} failed")
        return done.stdout

    @cached_property
    def account_home(self) -> str:
        return os.fsdecode(self.run(self.bash, "-c", "unset HOME; printf %s ~"))

    def copy(self, source: str, target: str, mode: int, mtime: float) -> None:
        if os.stat(source).st_size < _LARGE_BYTES:
            files.create(target, files.read(source), mode, mtime)
        else:
            self.run("cp", "--", source, target)
            os.chmod(target, mode)
            os.utime(target, (mtime, mtime))

    def digest(self, path: str) -> str:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < _LARGE_BYTES:
                return digest_of(file.read())
            return self.run("sha256sum", stdin=file.fileno())[:64].decode()


def digest_of(data: bytes) -> str:
    return str(sha256(data).hexdigest())


def digest_of_start(path: str, size: int) -> str:
    hashed = sha256()
    with open(path, "rb", buffering=0) as file:
        while size and (block := file.read(min(size, _BLOCK_BYTES))):
            hashed.update(block)
            size -= len(block)
    return str(hashed.hexdigest())


def short_digest(name: str) -> str:
    """Stands for a program in the laptop's list, whose names are nobody's business."""
    return digest_of(os.fsencode(name))[:10]
