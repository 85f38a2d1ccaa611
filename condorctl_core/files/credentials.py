"""Files that are never sent unasked, because they may hold a login."""

import os
import re
from contextlib import suppress
from pathlib import Path

from condorctl_core.software.commands import CODE

_CREDENTIAL = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|x509up_.*|krb5cc_.*|bt_u\d+|kaggle\.json|rclone\.conf"
    r"|client_secret.*|.*\.(env|p12|pfx|ppk|keytab|kdbx|jks)"
    r"|(.*[_.-])?(credentials?|secrets?|passwords?|token|(api|access)[_-]?keys?|service[_-]?account)"
    r"(\.(txt|json|ya?ml|toml|ini|cfg|conf|csv|key|sh|pickle))?",
    re.IGNORECASE | re.DOTALL,
)
_FOLDER_OF_CREDENTIALS = re.compile(r"secrets?|credentials?", re.IGNORECASE)
_MIGHT_BE_PRIVATE = re.compile(r"secret|credential|passw|token|auth|key|\.pem$", re.IGNORECASE)
_LARGEST_KEY_FILE = 16 * 1024
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")


def has_a_credentials_name(path: str) -> bool:
    *_, folder, name = f"/{path}".split("/")
    return bool(_CREDENTIAL.fullmatch(name) or _FOLDER_OF_CREDENTIALS.fullmatch(folder))


def might_be_private(path: str) -> bool:
    """Too little to refuse a file that a job needs, but enough not to send it on a guess."""
    return bool(_MIGHT_BE_PRIVATE.search(os.path.relpath(path)))


def is_credential(path: str) -> bool:
    with suppress(OSError):
        is_small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_KEY_FILE
        if is_small and not CODE.fullmatch(path) and _PRIVATE_KEY.search(Path(path).read_bytes()):
            return True
    return has_a_credentials_name(path) and not os.path.isdir(path)
