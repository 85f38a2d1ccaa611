"""Solves for conda packages and downloads them."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

import rattler
from rattler import exceptions
from rattler.package_streaming import download_to_path

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import system
from condorctl_core.software.builds import building, cache_users
from condorctl_core.software.builds.cache import downloads_folder, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.registries.condarc import Condarc, Network
from condorctl_core.software.registries.package import Package, in_order

_T = TypeVar("_T")

# Before py-rattler 0.28, it is a plain string.
_BuildString: Any = getattr(rattler, "BuildString", str)

_DOWNLOADS_AT_ONCE = 8
_PIN = re.compile(r"(\w+://\S+\.(?:conda|tar\.bz2))(?:#(?:sha256:)?([0-9a-f]{32}|[0-9a-f]{64}))?")


class UnsolvableError(SoftwareError):
    """No set of packages meets the specs."""


class Solver:
    """If it `is_strict`, a package comes only from the first channel that has its name."""

    def __init__(self, channels: Sequence[str], target: Target, is_strict: bool = True) -> None:
        priorities = rattler.ChannelPriority
        self._priority = priorities.Strict if is_strict else priorities.Disabled
        settings = Condarc.read()
        self._channels = list(dict.fromkeys(map(settings.with_login, channels)))
        self._network = settings.network
        self._target = target
        client = rattler.Client.default_client()
        self._gateway = rattler.Gateway(downloads_folder("repodata"), client=client)

    def solve(
        self, specs: Sequence[str], constraints: Sequence[str] = (), with_pip: bool = False
    ) -> list[Package]:
        """The packages in the order of installation."""
        building.current().phase = "solving"
        try:
            packages = self._solve(specs, constraints, self._channels)
            # conda gives every Python a pip. py-rattler has an option for that only from 0.26 on.
            if with_pip and "python" in packages and "pip" not in packages:
                packages = self._solve([*specs, "pip"], constraints, self._channels)
        except (exceptions.InvalidMatchSpecError, exceptions.InvalidChannelError) as error:
            raise SoftwareError(f"Correct its channels or dependencies: {error}") from error
        except exceptions.SolverError as error:
            raise UnsolvableError(
                f"Its packages cannot be solved. Correct their names or versions.\n{error}".strip()
            ) from error
        except exceptions.GatewayError as error:
            raise SoftwareError(f"{self._about_unreadable_channels()}\n{error}") from error
        return in_order(packages)

    def _solve(
        self, specs: Sequence[str], constraints: Sequence[str], channels: Sequence[str]
    ) -> dict[str, Package]:
        wanted = [rattler.MatchSpec(spec) for spec in specs]
        options: dict[str, Any] = {
            "virtual_packages": _virtual_packages(self._target),
            "channel_priority": self._priority,
            "constraints": [rattler.MatchSpec(spec) for spec in constraints],
        }
        if self._network:
            solving = rattler.solve_with_sparse_repodata(wanted, self._indexes, **options)
        else:
            solving = rattler.solve(
                [rattler.Channel(channel) for channel in channels],
                wanted,
                gateway=self._gateway,
                platforms=cast(Any, [self._target.subdir, "noarch"]),
                **options,
            )
        return {
            record.name.normalized: Package(
                record.url, (record.sha256 or record.md5 or b"").hex(), tuple(record.depends)
            )
            for record in _wait_for(solving)
        }

    @cached_property
    def _indexes(self) -> list[rattler.SparseRepoData]:
        from condorctl_core.software.registries import network

        assert self._network
        return [
            rattler.SparseRepoData(channel, subdir, file)
            for channel in map(rattler.Channel, self._channels)
            for subdir in (self._target.subdir, "noarch")
            if (file := network.index_of(channel.base_url, subdir, self._network))
        ]

    def _about_unreadable_channels(self) -> str:
        unreadable = []
        for channel in self._channels:
            try:
                with suppress(exceptions.SolverError):
                    self._solve(["python"], (), [channel])
            except exceptions.GatewayError:
                unreadable.append(channel)
        if len(unreadable) in (0, len(self._channels)):
            return "Its channels cannot be read. Check their names and the laptop's network."
        return (
            f"The channel {', '.join(unreadable)} cannot be read. If no package is from there, "
            "remove it from the environment or from .condarc. If it needs a login, put its URL "
            "with the token into .condarc, or the account into ~/.netrc."
        )


def solve_for_most_nodes(
    channels: Sequence[str], specs: Sequence[str], target: Target
) -> list[Package]:
    """With pip. If only newer nodes than the target's can run them, they are solved for those."""
    try:
        return Solver(channels, target).solve(specs, with_pip=True)
    except UnsolvableError as error:
        if newer := target.newer(str(error)):
            return solve_for_most_nodes(channels, specs, newer)
        raise


def newest_of(spec: str, target: Target) -> list[Package]:
    return Solver(Condarc.read().places("conda-forge"), target).solve([spec])


def can_run(package: Package, target: Target) -> bool:
    """Whether the nodes' system is new enough for it."""
    needs = (rattler.MatchSpec(spec) for spec in package.depends if spec.startswith("__glibc"))
    glibc = rattler.PackageRecord("__glibc", target.glibc, _BuildString("0"), 0, target.subdir)
    return all(need.matches(glibc) for need in needs)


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
    build, settings = building.current(), Condarc.read()

    async def download_all() -> list[Path]:
        client, turn = (
            settings.network or rattler.Client.default_client(),
            asyncio.Semaphore(_DOWNLOADS_AT_ONCE),
        )
        located = (replace(one, url=settings.with_login(one.url)) for one in packages)
        downloads = [asyncio.create_task(_download(one, client, turn)) for one in located]
        for count, download in enumerate(asyncio.as_completed(downloads), 1):
            build.phase = f"downloading package {count} of {len(downloads)}"
            await download
        return [download.result() for download in downloads]

    return _wait_for(download_all())


async def _download(
    package: Package, client: rattler.Client | Network, turn: asyncio.Semaphore
) -> Path:
    if package.url.startswith("file:"):
        return _verified(Path(url2pathname(urlsplit(package.url).path)), package)
    folder = downloads_folder("conda")
    file = folder / f"{fingerprint_of(package.checksum or package.url)[:16]}-{package.file_name}"
    cache_users.use([file])
    if not file.exists():
        async with turn:
            with tempfile.TemporaryDirectory(dir=folder) as temporary:
                partial = Path(temporary, "package")
                try:
                    await _fetch(client, package.url, partial)
                except (OSError, RuntimeError, ValueError) as error:
                    raise SoftwareError(
                        f"{package.file_name} cannot be downloaded. Check that its channel still "
                        f"has it, and the laptop's network.\n{error}"
                    ) from error
                system.replace(_verified(partial, package), file)
    return file


async def _fetch(client: rattler.Client | Network, url: str, file: Path) -> None:
    if isinstance(client, Network):
        from condorctl_core.software.registries import network

        await asyncio.to_thread(network.download, url, file, client)
    else:
        await download_to_path(client, url, file)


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
    if target.cuda:
        versions["__cuda"] = target.cuda
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name),
            rattler.Version(version),
            _BuildString((target.archspec or target.machine) if name == "__archspec" else "0"),
        )
        for name, version in versions.items()
    ]


def _wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    # In a thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
