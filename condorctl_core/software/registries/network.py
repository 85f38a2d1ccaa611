"""Reads channels with the proxies and certificates of .condarc, which rattler cannot be given."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3
import zstandard
from filelock import FileLock

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import system
from condorctl_core.software.builds.cache import downloads_folder, fingerprint_of
from condorctl_core.software.registries.condarc import Network
from condorctl_core.software.texts.logins import without_logins

_SECONDS = 60
_RETRIES = urllib3.Retry(3, other=0, backoff_factor=0.3, status_forcelist=(500, 502, 503, 504))
_CHUNK = 1 << 20


def download(url: str, file: Path, network: Network) -> None:
    try:
        with _get(url, network, {}) as answer:
            answer.raise_for_status()
            _save(answer, file)
    except OSError as error:
        raise OSError(_reason(error, url)) from None


def index_of(channel: str, subdir: str, network: Network) -> Path | None:
    """Its repodata.json, which is downloaded again only if it has changed."""
    url = f"{channel.rstrip('/')}/{subdir}/repodata.json"
    if url.startswith("file:"):
        local = Path(url2pathname(urlsplit(url).path))
        return local if local.is_file() else None
    file = downloads_folder("repodata") / f"{fingerprint_of(without_logins(url))[:16]}.json"
    try:
        with FileLock(downloads_folder("locks") / file.name):
            if _refresh(f"{url}.zst", file, network) or _refresh(url, file, network):
                return file
    except (OSError, zstandard.ZstdError) as error:
        raise SoftwareError(
            f"The channel {without_logins(channel)} cannot be read. Check its name, its login, and "
            f"`ssl_verify` and `proxy_servers` in .condarc.\n{_reason(error, url)}"
        ) from None
    # Every channel has that one.
    if subdir == "noarch":
        raise SoftwareError(
            f"There is no channel at {without_logins(channel)}. Check its name and its login."
        )
    return None


def _refresh(url: str, file: Path, network: Network) -> bool:
    """Gives whether the server has it."""
    tag, headers = file.with_suffix(".etag"), {}
    with suppress(OSError):
        if file.exists():
            headers["If-None-Match"] = tag.read_text("utf-8")
    with _get(url, network, headers) as answer:
        if answer.status_code == 404 or (url.endswith(".zst") and not answer.ok):
            return False
        answer.raise_for_status()
        if answer.status_code == 304:
            return True
        tag.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=downloads_folder("staging")) as folder:
            _save(answer, fetched := Path(folder, "fetched"))
            if url.endswith(".zst"):
                with zstandard.open(fetched) as packed, Path(folder, "plain").open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
                fetched = Path(folder, "plain")
            system.replace(fetched, file)
        if "ETag" in answer.headers:
            tag.write_text(answer.headers["ETag"], "utf-8")
    return True


def _get(url: str, network: Network, headers: dict[str, str]) -> requests.Response:
    if network.verify is False:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=_RETRIES))
    certificate = (network.certificate, network.key) if network.key else network.certificate
    return session.get(
        url,
        headers=headers,
        stream=True,
        timeout=_SECONDS,
        verify=network.verify,
        proxies=dict(network.proxies),
        cert=certificate or None,
    )


def _reason(error: Exception, url: str) -> str:
    """A message may have the URL's path alone, in which `without_logins` sees no token."""
    return str(error).replace(urlsplit(url).path, urlsplit(without_logins(url)).path)


def _save(answer: requests.Response, file: Path) -> None:
    with file.open("wb") as stream:
        stream.writelines(answer.iter_content(_CHUNK))
