"""Files and variables that are never sent unasked, because they may hold a login."""

import os
import re
from contextlib import suppress
from itertools import starmap
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.software.texts.commands import CODE

_CREDENTIAL = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|x509up_.*|krb5cc_.*|bt_u\d+|kaggle\.json|rclone\.conf"
    r"|client_secret.*|.*\.(env|p12|pfx|ppk|keytab|kdbx|jks|keystore|keychain(-db)?|kubeconfig|ngc)"
    r"|rootkey.*\.csv|_netrc|pgpass\.conf|kubeconfig|.*user-token.*\.txt"
    r"|(.*[_.-])?(credentials?|secrets?|passwords?|token|(api|access)[_-]?keys?|service[_-]?account)"
    # A browser numbers the later downloads of one name.
    r"( ?\(\d+\))?(\.(txt|json|ya?ml|toml|ini|cfg|conf|csv|key|sh|pickle))?",
    re.IGNORECASE | re.DOTALL,
)
_FOLDER_OF_CREDENTIALS = re.compile(r"secrets?|credentials?", re.IGNORECASE)
_MIGHT_BE_PRIVATE = re.compile(
    r"(?<![a-z])(secret|credential|passw[a-z]*|token|o?auth|key|login)s?(?![a-z])|\.pem$",
    re.IGNORECASE,
)
_LARGEST_KEY_FILE = 16 * 1024
_LOGIN = re.compile(
    # Private keys of OpenSSL, OpenSSH, PGP, ssh.com, PuTTY and age.
    rb"---- ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d|AGE-SECRET-KEY-1"
    # What AWS, Google, Azure and Kubernetes give out.
    rb"|AWSSecretKey *=|(?i:access key id\"?,\"?secret access key|password\"?,\"?console sign-in)"
    rb"|(?i:secret_?access_?key)\W{1,5}[A-Za-z0-9/+]{40}"
    rb"|\"(refresh_token|client_secret)\" *: *\"[^\"]{16}|AccountKey=[A-Za-z0-9/+]{40}"
    rb"|client-key-data: *\w"
    # Tokens that say what they are: GitHub, GitLab, Hugging Face, Slack, PyPI, model APIs, JWT.
    rb"|(?<![\w-])(gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40}|glpat-[\w-]{20}|hf_[A-Za-z0-9]{34}"
    rb"|xox[bpas]-\d{8}|pypi-AgE[\w-]{40}|sk-(ant|proj)-[\w-]{40}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.)"
    rb"|\bmachine\s+\S+\s+login\s+\S+\s+password\s"
)
_SECRET_SETTING = re.compile(
    rb"(passw(or)?d|secret|(api|access|secret)[_-]?key|token)[\"']? *[=:] *[\"']?[\w/+:$-]{8}"
    rb"|://[^/\s:@]*:[^/\s@]+@",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|(api|access|private)key|sshpass)(?![a-z])"
    r"|(?<![a-z])(secrets|keys?|pass|pwd?|o?auth|creds|credentials?|cookies?|pat|webhook)(?![a-z])",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    # A password or a token before a host, in a query, a connection string, JSON or an option.
    r"://[^/\s:@]*:\S+@|://[\w-]{16,}@|^[\w.-]+[:/][^\s/:@]+@(?!sha256:)[A-Za-z(][^/\s]*[:/]"
    r"|(?i:(passw(or)?d|(?<![a-z])(pwd|sig)|token|secret|signature|[?&]key|(api|access)[_-]?key)"
    r"[\"']? *[=:] *\S|--(password|token|api-key) +\S|\b(bearer|authorization:) +\S)"
    r"|\bsk-[\w-]{20}|\bA[KS]IA[A-Z0-9]{16}|hooks\.slack\.com/|/api/webhooks/"
)
# As in `os.environ["NAME"] = "value"`, `setdefault("NAME", "value")` and `update(NAME="value")`.
_SET_IN_PYTHON = re.compile(r"""(\w+)(?:["']\]? *[=,:]| *=)\s*["']([^"'\n]+)""")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{24,}")
_CHANGE_OF_KIND = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z])")


def has_a_credentials_name(path: str) -> bool:
    *_, folder, name = f"/{path}".split("/")
    return bool(_CREDENTIAL.fullmatch(name) or _FOLDER_OF_CREDENTIALS.fullmatch(folder))


def might_be_private(path: str) -> bool:
    """Too little to refuse a file that a job needs, but enough not to send it on a guess."""
    return bool(_MIGHT_BE_PRIVATE.search(slashed.relpath(path)))


def holds_a_login(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) < _LARGEST_KEY_FILE:
            return has_a_login(Path(path).read_bytes())
    return False


def has_a_login(data: bytes) -> bool:
    return bool(_LOGIN.search(data))


def seems_to_hold_a_secret(path: str, by_name: bool) -> bool:
    """For a file that nobody has asked for, such as the settings that a program has saved."""
    with suppress(OSError):
        if (size := os.path.getsize(path)) < _LARGEST_KEY_FILE:
            if by_name and size < 1024 and _MIGHT_BE_PRIVATE.search(os.path.basename(path)):
                return True
            data = Path(path).read_bytes()
            return has_a_login(data) or bool(by_name and _SECRET_SETTING.search(data))
    return False


def sets_a_secret_variable(python_file: str) -> bool:
    with suppress(OSError):
        if os.path.getsize(python_file) < _LARGEST_KEY_FILE:
            text = Path(python_file).read_text("utf-8", "replace")
            settings = (pair for pair in _SET_IN_PYTHON.findall(text) if pair[0].isupper())
            return has_a_login(text.encode()) or any(starmap(is_secret_variable, settings))
    return False


def is_credential(path: str) -> bool:
    """Code counts only by its name, since a job cannot do without the code that it runs."""
    if has_a_credentials_name(path):
        return not os.path.isdir(path)
    return not CODE.fullmatch(path) and holds_a_login(path)


def is_secret_variable(name: str, value: str) -> bool:
    if not value:
        return False
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return True
    return has_a_login(os.fsencode(value)) or any(map(_is_random, _LONG_WORD.findall(value)))


def _is_random(word: str) -> bool:
    """As a generated key is. A digest has letters of one case, and a name has longer syllables."""
    has_both_cases = word not in (word.lower(), word.upper())
    return has_both_cases and len(_CHANGE_OF_KIND.findall(word)) > len(word) / 4
