"""Where a host name leads, by the pool's config first and the user's SSH config second."""

import getpass
import os
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from condorctl_core.errors import ConfigError, LinkError
from condorctl_core.laptop import system
from condorctl_core.model.config import Config
from condorctl_core.text import printable

DEFAULT_KEY_NAMES = ("id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk")

_MAX_JUMPS = 8
_JUMP = re.compile(r"(?:ssh://)?(?:(.+)@)?(?:\[([^]]+)\]|([^:]+))(?::(\d+))?")
_MATCH_CRITERIA = {"all", "canonical", "final", "host", "originalhost", "user", "localuser"}
_Options = dict[str, list[str]]


@dataclass(frozen=True)
class Destination:
    host: str
    port: int
    user: str
    key_files: tuple[Path, ...]
    identities_only: bool
    agent: Path | None
    known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    host_key_alias: str | None
    hash_known_hosts: bool
    proxy_jump: str | None
    proxy_command: str | None
    control_path: str | None

    @property
    def address(self) -> str:
        return f"{self.user}@{self.host}" + ("" if self.port == 22 else f":{self.port}")

    @property
    def known_as(self) -> str:
        """The name in known_hosts."""
        name = self.host if self.port == 22 else f"[{self.host}]:{self.port}"
        return (self.host_key_alias or name).lower()


def destination(config: Config) -> Destination:
    for key, file in (("key_file", config.key_file), ("ssh_config", config.ssh_config)):
        if file and not os.path.exists(file):
            raise ConfigError(f"`{key}` names {file}, which does not exist. Correct the path.")
    found = _resolve(config, str(config.host), config.username, config.port)
    if config.key_file:
        found = replace(found, key_files=(config.key_file,), identities_only=True)
    if config.known_hosts:
        found = replace(found, known_hosts=(config.known_hosts,))
    return found


def route(config: Config) -> list[Destination]:
    """The jump hosts in the order of logging in, and then the access point."""
    hops = [destination(config)]
    # As in ssh, only the first host of a list follows its own proxy settings.
    while jumps := hops[0].proxy_jump:
        hops[:0] = [_jump_host(config, jump) for jump in jumps.split(",")]
        if len(hops) > _MAX_JUMPS + 1:
            raise ConfigError(
                f"`ProxyJump` for {config.host} leads through more than {_MAX_JUMPS} hosts. "
                "Look for a loop in your SSH config."
            )
    return hops


def home_is_moved() -> bool:
    """ssh looks for ~/.ssh in the account's home, and we look in HOME."""
    return system.account_home() != Path.home()


def ssh_arguments(config: Config, user: str | None, port: int | None) -> list[str]:
    """The start of an `ssh` command line."""
    arguments = ["ssh"]
    if config.ssh_config or home_is_moved():
        arguments += ["-F", str(_config_file(config))]
    return arguments + (["-l", user] if user else []) + (["-p", str(port)] if port else [])


def _config_file(config: Config) -> Path:
    usual = Path.home() / ".ssh" / "config"
    return config.ssh_config or (usual if os.path.exists(usual) else Path(os.devnull))


def _jump_host(config: Config, jump: str) -> Destination:
    if not (parts := _JUMP.fullmatch(jump.strip())):
        raise ConfigError(f"`ProxyJump {printable(jump)}` must have the form user@host:port.")
    user, bracketed, name, port = parts.groups()
    return _resolve(config, bracketed or name, user, int(port) if port else None)


def _resolve(config: Config, alias: str, user: str | None, port: int | None) -> Destination:
    if shutil.which("ssh"):
        options = _ask_ssh([*ssh_arguments(config, user, port), "-G", "--", alias])
    else:
        options = _ask_paramiko(_config_file(config), alias)

    def value(name: str, default: str = "") -> str:
        found = options.get(name, [default])[0]
        return "" if found.lower() == "none" else found

    host = value("hostname", alias)
    user = user or value("user") or getpass.getuser()
    port = port or int(value("port", "22"))
    tokens = {"%": "%", "h": host, "n": alias, "p": str(port), "r": user, "d": str(Path.home())}
    tokens |= {"l": socket.gethostname(), "k": value("hostkeyalias", alias)}
    tokens["i"] = str(system.user_id())
    tokens["L"] = tokens["l"].partition(".")[0]

    def expand(text: str) -> str:
        tokens["u"] = getpass.getuser() if "%u" in text else ""
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(names: list[str]) -> tuple[Path, ...]:
        return tuple(_in_home(expand(name)) for name in names if name not in ("", "none"))

    def listed(name: str, default: str) -> tuple[Path, ...]:
        # `ssh -G` joins these paths with spaces, and does not quote them.
        return paths(re.split(r" +(?=[/~]|[A-Z]:|__PROGRAMDATA__)", value(name, default)))

    return Destination(
        host=host,
        port=port,
        user=user,
        key_files=paths(options.get("identityfile", [f"~/.ssh/{n}" for n in DEFAULT_KEY_NAMES])),
        identities_only=value("identitiesonly").lower() == "yes",
        agent=_agent(expand(value("identityagent", "SSH_AUTH_SOCK"))),
        known_hosts=listed("userknownhostsfile", "~/.ssh/known_hosts"),
        global_known_hosts=listed("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
        host_key_alias=value("hostkeyalias") or None,
        hash_known_hosts=value("hashknownhosts").lower() == "yes",
        proxy_jump=expand(value("proxyjump")) or None,
        proxy_command=expand(value("proxycommand")) or None,
        control_path=value("controlpath") or None,
    )


def _agent(setting: str) -> Path | None:
    """The socket that `IdentityAgent` names, by its path or by a variable."""
    if variable := re.fullmatch(r"\$(\w+)|(SSH_AUTH_SOCK)", setting):
        name = os.environ.get(variable[1] or variable[2])
        return Path(name) if name else None
    if not setting:
        return None
    path = Path(os.path.expanduser(os.path.expandvars(setting)))
    # ssh has put the account's home for `~`.
    if path.is_relative_to(system.account_home()) and not os.path.exists(path):
        return Path.home() / path.relative_to(system.account_home())
    return path


def _in_home(name: str) -> Path:
    path, folder = (
        Path(os.path.expanduser(os.path.expandvars(name))),
        system.account_home() / ".ssh",
    )
    return Path.home() / ".ssh" / path.relative_to(folder) if path.is_relative_to(folder) else path


def _ask_ssh(arguments: list[str]) -> _Options:
    try:
        done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except subprocess.TimeoutExpired:
        raise LinkError(
            f"`ssh -G {arguments[-1]}` did not end. Check `Match exec` lines in your SSH config."
        ) from None
    if done.returncode:
        words = printable(done.stderr).strip()
        # With CanonicalizeHostname, reading the config needs the network.
        kind = LinkError if "resolve host" in words else ConfigError
        raise kind(f"ssh cannot apply your SSH config to {arguments[-1]}. It said:\n{words}")
    options: _Options = {}
    for line in system.decoded(done.stdout).splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def _ask_paramiko(file: Path, alias: str) -> _Options:
    import paramiko

    try:
        text = file.read_text("utf-8-sig", "replace")
        for line in text.splitlines():
            if _paramiko_misreads(line):
                raise ConfigError(
                    f"{file} has the line `{printable(line.strip())}`, which only OpenSSH can "
                    "read. Install its `ssh`, or point `ssh_config` to a simpler file."
                )
        found = paramiko.SSHConfig.from_text(text).lookup(alias)
        if "port" in found:
            found.as_int("port")
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise ConfigError(f"Cannot read {file}: {printable(str(error))}. Correct it.") from None
    return {
        name: value if isinstance(value, list) else [value]
        for name, value in found.items()
        if value
    }


def _paramiko_misreads(line: str) -> bool:
    """It skips `Include`, and takes criteria that it does not know to match every host."""
    keyword, *words = re.split(r"[\s=]+", line.strip().lower())
    if keyword != "match":
        return keyword == "include"
    rest = iter(word.lstrip("!") for word in words)
    for criterion in rest:
        if criterion not in _MATCH_CRITERIA:
            return True
        if criterion not in ("all", "canonical", "final"):
            next(rest, None)
    return False
