"""The user's conda settings: where channels and named environments are, and how to get there."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import system
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.text import printable

_ANACONDA = ("https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r")
_VERIFY_WORDS = {
    **dict.fromkeys(("", "true", "yes", "on", "1", "truststore", "<system>"), True),
    **dict.fromkeys(("false", "no", "off", "0", "<false>"), False),
}
_USUAL_ROOTS = ("micromamba", ".local/share/mamba", "miniforge3", "miniconda3", "anaconda3")


@dataclass(frozen=True)
class Network:
    """`verify` may be a file or folder of authorities. `certificate` and `key` are the client's."""

    verify: bool | str = True
    proxies: Mapping[str, str] = field(default_factory=dict)
    certificate: str = ""
    key: str = ""


@dataclass(frozen=True)
class Condarc:
    """Without arguments, it is that of a user who has set nothing."""

    channels: tuple[str, ...] = ()
    alias: str = ""
    custom: Mapping[str, str] = field(default_factory=dict)
    multi: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    environment_folders: tuple[str, ...] = ()
    network: Network | None = None

    @classmethod
    def read(cls) -> Self:
        """Later files win, and their lists come first."""
        settings: dict[str, Any] = {}
        for file in _files():
            for key, value in _loaded(file).items():
                if isinstance(value, list):
                    value = [*value, *settings.get(key, ())]
                elif isinstance(value, dict) and isinstance(settings.get(key), dict):
                    value = settings[key] | value
                settings[key] = value
        try:
            multi = dict(settings.get("custom_multichannels") or {})
            if defaults := settings.get("default_channels"):
                multi["defaults"] = defaults
            return cls(
                _texts(settings.get("channels")),
                str(settings.get("channel_alias") or ""),
                dict(settings.get("custom_channels") or {}),
                {name: _texts(members) for name, members in multi.items()},
                _texts(settings.get("envs_dirs")),
                _network(settings),
            )
        except (TypeError, ValueError) as error:
            raise SoftwareError(
                "The channels or proxies in .condarc are malformed. Correct them."
            ) from error

    def places(self, channel: str) -> list[str]:
        """As URLs, or as a name if that is one of anaconda.org's."""
        members = self.multi.get(channel) or (_ANACONDA if channel == "defaults" else [channel])
        return list(map(self._place, members))

    def with_login(self, url: str) -> str:
        """An environment's records have their URLs without it."""
        names = (*self.channels, *self.custom, *self.multi)
        for known in (*(place for name in names for place in self.places(name)), self.alias):
            plain = without_logins(known).rstrip("/")
            if "://" in plain and f"{url}/".startswith(f"{plain}/"):
                return known.rstrip("/") + url.removeprefix(plain)
        return url

    def _place(self, channel: str) -> str:
        if "://" in channel:
            return channel
        if channel.startswith(("/", "~")):
            return Path(channel).expanduser().as_uri()
        server = self.custom.get(channel.partition("/")[0], self.alias)
        return f"{server.rstrip('/')}/{channel}" if server else channel


def find_environment(name: str) -> Path:
    """By its name or its folder."""
    for folder in _candidates(name):
        if (folder / "conda-meta").is_dir():
            return folder.resolve()
    raise SoftwareError(
        f"There is no conda environment {printable(name)!r} on this machine. Create it, or give "
        "its folder or an environment file (.yaml)."
    )


def _candidates(name: str) -> Iterator[Path]:
    if "/" in name:
        yield Path(name).expanduser()
        return
    if name == "base":
        yield from _roots()
    listed = f"{os.environ.get('CONDA_ENVS_PATH', '')}:{os.environ.get('CONDA_ENVS_DIRS', '')}"
    folders = [*filter(None, listed.split(":")), *Condarc.read().environment_folders]
    yield from (Path(folder).expanduser() / name for folder in folders)
    yield from (root / "envs" / name for root in (*_roots(), Path.home() / ".conda"))
    with suppress(OSError):
        known = (Path.home() / ".conda/environments.txt").read_text("utf-8").splitlines()
        yield from (folder for folder in map(Path, known) if folder.name == name)
    yield Path(name)


def _roots() -> Iterator[Path]:
    """The folders of conda itself."""
    if program := os.environ.get("CONDA_EXE"):
        yield Path(program).parent.parent
    if root := os.environ.get("MAMBA_ROOT_PREFIX"):
        yield Path(root)
    if Path(sys.prefix).parent.name == "envs":
        yield Path(sys.prefix).parent.parent
    yield from (Path.home() / name for name in _USUAL_ROOTS)


def _files() -> Iterator[Path]:
    home, active = Path.home(), os.environ.get("CONDA_PREFIX")
    root = next(filter(Path.is_dir, _roots()), None)
    folders = ["/etc/conda", root, home / ".config/conda", home / ".conda", home, active]
    names = ".condarc", "condarc", ".mambarc"
    files = [Path(folder, name) for folder in folders if folder for name in names]
    files += map(Path, filter(None, map(os.environ.get, ("CONDARC", "MAMBARC"))))
    return filter(Path.is_file, dict.fromkeys(files))


def _loaded(file: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(os.path.expandvars(file.read_text("utf-8-sig")))
    except (OSError, ValueError, yaml.YAMLError) as error:
        # The parser's message would quote the line, which may have a token.
        raise SoftwareError(f"{file} cannot be read as YAML. Correct it.") from error
    return settings if isinstance(settings, dict) else {}


def _network(settings: Mapping[str, Any]) -> Network | None:
    """None if it has nothing to say about that."""

    def text_of(*keys: str) -> str:
        """The first key is today's, and the others are conda's older names for it."""
        in_shell = (os.environ.get(f"{tool}_{keys[0].upper()}") for tool in ("CONDA", "MAMBA"))
        values = (*in_shell, *map(settings.get, keys))
        return next((os.path.expanduser(str(one)) for one in values if one not in (None, "")), "")

    verify = text_of("ssl_verify", "verify_ssl") or system.unheeded_certificates()
    proxies = dict(settings.get("proxy_servers") or {})
    network = Network(
        _VERIFY_WORDS.get(verify.lower(), verify),
        {str(scheme): str(url or "") for scheme, url in proxies.items()},
        text_of("client_ssl_cert", "client_cert"),
        text_of("client_ssl_cert_key", "client_cert_key"),
    )
    return None if network == Network() else network


def _texts(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value or ()))
