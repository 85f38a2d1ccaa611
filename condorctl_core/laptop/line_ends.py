"""Windows' editors and its git end lines with CRLF, which neither a shell nor `#!` can read."""

import codecs
import hashlib
import os
import secrets
from functools import lru_cache
from pathlib import Path

from condorctl_core.laptop import system
from condorctl_core.laptop.folders import cache_folder

_SHELL_ENDINGS = (".sh", ".bash", ".zsh", ".ksh", ".csh")


def is_script(name: str, start: bytes) -> bool:
    has_shebang = start.removeprefix(codecs.BOM_UTF8).startswith(b"#!")
    return (has_shebang or name.endswith(_SHELL_ENDINGS)) and b"\0" not in start


@lru_cache(maxsize=4096)
def for_linux(file: Path, name: str, _digest: str) -> Path:
    """The file itself or, for a script that needs it, a copy with LF and no byte-order mark."""
    with file.open("rb") as stream:
        if not is_script(name, start := stream.read(16)):
            return file
        data = start + stream.read()
    mended = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if mended == data or not is_script(name, data):
        return file
    copy = cache_folder() / "scripts" / hashlib.sha256(mended).hexdigest() / os.path.basename(name)
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        unfinished = copy.with_name(secrets.token_hex(8))
        unfinished.write_bytes(mended)
        system.replace(unfinished, copy)
    return copy
