"""Asks a container registry which image a tag stands for now."""

import re
from contextlib import suppress

import requests

from condorctl_core.software.texts.logins import without_logins

_SECONDS = 5
_DOCKER_HUB = "registry-1.docker.io"
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_TAG = re.compile(r":[\w.-]+$")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def name_in(url: str) -> str:
    """A docker:// URL without its tag and its digest."""
    return _TAG.sub("", url.partition("@sha256:")[0])


def digest_of(url: str) -> str | None:
    """None if the registry cannot be reached, or wants a login."""
    if found := _DIGEST.search(url):
        return found[0]
    tag = url.removeprefix(name_in(url)).removeprefix(":") or "latest"
    with suppress(OSError, ValueError, LookupError):
        digest = _digest_at(manifest_url(without_logins(name_in(url)), tag))
        if _DIGEST.fullmatch(digest):
            return digest
    return None


def manifest_url(name: str, tag: str) -> str:
    path = name.removeprefix("docker://")
    host, _, repository = path.partition("/")
    if not (repository and re.search(r"[.:]|^localhost$", host)):
        host, repository = "docker.io", path
    if host in ("docker.io", "index.docker.io"):
        host, repository = _DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
    scheme = "http" if _LOOPBACK.fullmatch(host) else "https"
    return f"{scheme}://{host}/v2/{repository}/manifests/{tag}"


def _digest_at(url: str) -> str:
    """Docker Hub does not count such a question as a pull."""
    headers = {"Accept": ", ".join(_MANIFESTS)}
    answer = requests.head(url, headers=headers, timeout=_SECONDS, allow_redirects=True)
    if answer.status_code == 401:
        # Even a public image takes a token, which anybody gets.
        asked = dict(re.findall(r'(\w+)="([^"]*)"', answer.headers["WWW-Authenticate"]))
        given = requests.get(asked.pop("realm"), params=asked, timeout=_SECONDS).json()
        headers["Authorization"] = f"Bearer {given.get('token') or given['access_token']}"
        answer = requests.head(url, headers=headers, timeout=_SECONDS, allow_redirects=True)
    answer.raise_for_status()
    return answer.headers["Docker-Content-Digest"]
