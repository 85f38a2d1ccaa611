"""Keeps tokens and passwords in URLs out of messages and fingerprints."""

import re

_TOKEN = re.compile(r"(://[^/\s]+(?:/[^/\s]+)*?)/t/[^/\s]+")
_ACCOUNT = re.compile(r"(?<=://)(?!git@)[^/\s@]+@")


def without_logins(text: str) -> str:
    return _TOKEN.sub(r"\1", _ACCOUNT.sub("", text))
