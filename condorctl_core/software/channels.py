"""Solves for conda packages and downloads them."""

import asyncio
import hashlib
import posixpath
import re
import tempfile
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import rattler
from rattler import exceptions
from rattler.package_streaming import download_to_path

from condorctl_core.errors import SoftwareError
from condorctl_core.software.cache import downloads_folder, fingerprint_of
from condorctl_core.software.target import Target

_T = TypeVar("_T")

_DOWNLOADS_AT_ONCE = 8
_TOKEN = re.compile(r"/t/[^/\s]+/")
_PIN = re.compile(r"(\w+://\S+\.(?:conda|tar\.bz2))(?:#(?:sha256:)?([0-9a-f]{32}|[0-9a-f]{64}))?")


@dataclass(frozen=True)
class Package:
    """`checksum` is an MD5 or a SHA-256 in hex, or empty."""

    url: str
    checksum: str

    @property
    def file_name(self) -> str:
        return posixpath.basename(unquote(urlsplit(self.url).path))


def solve(
    specs: Sequence[str], channels: Sequence[str], target: Target, with_pip: bool = False
) -> list[Package]:
    """The packages in the order of installation. Channels have strict priority."""
    try:
        by_name = _wait_for(_solve(specs, channels, target, with_pip))
    except (exceptions.InvalidMatchSpecError, exceptions.InvalidChannelError) as error:
        raise SoftwareError(f"Correct its channels or dependencies: {error}") from error
    except exceptions.SolverError as error:
        raise SoftwareError(
            f"Its packages cannot be solved. Correct their names or versions.\n{str(error).strip()}"
        ) from error
    except exceptions.GatewayError as error:
        raise SoftwareError(
            f"A channel cannot be read. Check its name and the laptop's network.\n{error}"
        ) from error
    ordered = rattler.PackageRecord.sort_topologically([by_name[name] for name in sorted(by_name)])
    return [
        Package(by_name[record.name.normalized].url, (record.sha256 or record.md5 or b"").hex())
        for record in ordered
    ]


async def _solve(
    specs: Sequence[str], channels: Sequence[str], target: Target, with_pip: bool
) -> dict[str, rattler.RepoDataRecord]:
    gateway = rattler.Gateway(downloads_folder("repodata"), client=rattler.Client.default_client())

    async def records_for(*wanted: str) -> dict[str, rattler.RepoDataRecord]:
        records = await rattler.solve(
            [rattler.Channel(channel) for channel in channels],
            [rattler.MatchSpec(spec) for spec in wanted],
            gateway=gateway,
            platforms=cast(Any, [target.subdir, "noarch"]),
            virtual_packages=_virtual_packages(target),
        )
        return {record.name.normalized: record for record in records}

    by_name = await records_for(*specs)
    # conda gives every Python a pip. py-rattler has an option for that only from 0.26 on.
    if with_pip and "python" in by_name and "pip" not in by_name:
        return await records_for(*specs, "pip")
    return by_name


def pinned(pin_file: bytes) -> list[Package]:
    """The packages in the output of `conda list --explicit`."""
    packages = []
    for number, line in enumerate(pin_file.decode("utf-8-sig", "replace").splitlines(), 1):
        if match := _PIN.fullmatch(line.strip()):
            packages.append(Package(match[1], match[2] or ""))
        elif line.strip() not in ("", "@EXPLICIT") and not line.lstrip().startswith("#"):
            raise SoftwareError(
                f"Line {number} of its pin file is not a package's URL. "
                "Write that file with `conda list --explicit --md5`."
            )
    return packages


def download(packages: Sequence[Package]) -> list[Path]:
    async def download_all() -> list[Path]:
        client, turn = rattler.Client.default_client(), asyncio.Semaphore(_DOWNLOADS_AT_ONCE)
        return await asyncio.gather(*(_download(package, client, turn) for package in packages))

    return _wait_for(download_all())


async def _download(package: Package, client: rattler.Client, turn: asyncio.Semaphore) -> Path:
    if package.url.startswith("file:"):
        return _verified(Path(url2pathname(urlsplit(package.url).path)), package)
    folder = downloads_folder("conda")
    file = folder / f"{fingerprint_of(package.checksum or package.url)[:16]}-{package.file_name}"
    if not file.exists():
        async with turn:
            with tempfile.TemporaryDirectory(dir=folder) as temporary:
                partial = Path(temporary, "package")
                try:
                    await download_to_path(client, package.url, partial)
                except (OSError, RuntimeError, ValueError) as error:
                    raise SoftwareError(
                        f"{package.file_name} cannot be downloaded. Check that its channel still "
                        f"has it, and the laptop's network.\n{_TOKEN.sub('/t/***/', str(error))}"
                    ) from error
                _verified(partial, package).replace(file)
    file.touch()
    return file


def _verified(file: Path, package: Package) -> Path:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "md5" if len(package.checksum) == 32 else "sha256")
    if package.checksum not in ("", digest.hexdigest()):
        raise SoftwareError(
            f"{package.file_name} does not match its checksum. "
            "Run again, and if that fails too, correct the pin file or the channel's index."
        )
    return file


def _virtual_packages(target: Target) -> list[rattler.GenericVirtualPackage]:
    versions = {"__unix": "0", "__linux": "4.18", "__glibc": target.glibc, "__archspec": "1"}
    versions |= {"__cuda": target.cuda} if target.cuda else {}
    # Before py-rattler 0.28, it is a plain string.
    build_string: Any = getattr(rattler, "BuildString", str)
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name),
            rattler.Version(version),
            build_string(target.machine if name == "__archspec" else "0"),
        )
        for name, version in versions.items()
    ]


def _wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    # In a thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
