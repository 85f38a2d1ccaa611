"""`init`: write a pool's config, and test it."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from condorctl_core.cli.options import connect
from condorctl_core.cli.output import note, say
from condorctl_core.cli.test_connection import report_connection
from condorctl_core.errors import ConfigError

_COMMENTS = {
    "profile": "The site's settings. Keys in this file win over it.",
    "host": "The access point: a host name, or an alias from ~/.ssh/config.",
    "username": "Your account there.",
    "port": "The port of its SSH server.",
    "key_file": "Your private key. Without it, the agent and the usual keys are tried.",
    "known_hosts": "Where host keys are kept, if not in ~/.ssh/known_hosts.",
    "transport": "paramiko, openssh (ControlMaster, Kerberos), or local on the access point.",
    "remote_workdir": "The folder for jobs and their files on the access point.",
}
_EXAMPLES = {"username": "ada", "key_file": "~/.ssh/id_ed25519", "remote_workdir": "~/.condorssh"}
_GROUP = "accounting_group"


def _text(help_text: str, metavar: str = "NAME") -> object:
    return typer.Option(help=help_text, metavar=metavar)


def init(
    profile: Annotated[str | None, _text("nmrbox, ospool, chtc, cern, desy or igwn.")] = None,
    host: Annotated[str | None, _text("The access point, or its SSH alias.")] = None,
    username: Annotated[str | None, _text("Your account there.")] = None,
    port: Annotated[int | None, _text("The SSH port.", "N")] = None,
    key_file: Annotated[str | None, _text("Your private key.", "FILE")] = None,
    known_hosts: Annotated[str | None, _text("Another known_hosts file.", "FILE")] = None,
    transport: Annotated[str | None, _text("paramiko, openssh or local.")] = None,
    remote_workdir: Annotated[str | None, _text("The work folder there.", "DIR")] = None,
    accounting_group: Annotated[str | None, _text("The group that jobs are charged to.")] = None,
    config: Annotated[
        Path | None,
        _text("The file to write. Otherwise $CONDORCTL_CONFIG or ./condorctl.yaml.", "FILE"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Do not connect.")] = False,
) -> None:
    """Write a commented config for a pool, and test it.

    On a terminal, and without --host, it asks for the login.

    \b
    Example:
      condorctl-core init --profile ospool --host ap40.uw.osg-htc.org --username ada
    """
    from condorctl_core.config_file import make_config
    from condorctl_core.remote.ssh.transport import check_transport

    file = Path(config or os.environ.get("CONDORCTL_CONFIG") or "condorctl.yaml").expanduser()
    may_ask = sys.stdin.isatty()
    if file.exists() and not force:
        if not (may_ask and typer.confirm(f"Overwrite {file}?")):
            raise ConfigError(f"{file} exists. Add --force to overwrite it, or give --config FILE.")
        force = True
    advice = _profile_advice(profile) if profile else []
    if not host and transport != "local":
        if not may_ask:
            raise ConfigError("There is no terminal to ask for the access point on. Add --host.")
        host = typer.prompt("Access point (host name or SSH alias)").strip()
        username = username or _ask("Account there (empty: as ssh would choose)")
        key_file = key_file or _ask("Private key (empty: the agent and the usual keys)")
        if any(_GROUP in line for line in advice):
            accounting_group = accounting_group or _ask("Accounting group")
    answers = {
        "profile": profile,
        "host": host,
        "username": username,
        "port": port,
        "key_file": _from_anywhere(key_file),
        "known_hosts": _from_anywhere(known_hosts),
        "transport": transport,
        "remote_workdir": remote_workdir,
    }
    settings: dict[str, object] = {k: v for k, v in answers.items() if v not in (None, "")}
    if accounting_group:
        settings["submit_commands"] = {_GROUP: accounting_group}
    check_transport(make_config(settings))
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w" if force else "x", encoding="utf-8") as stream:
        stream.write(_render(settings, advice))
    say(f"Wrote {file}.")
    if advice:
        note("\n".join(line.removeprefix("#").removeprefix(" ") for line in advice))
    if not no_test:
        with connect(file) as access_point:
            report_connection(access_point)


def _ask(question: str) -> str:
    return str(typer.prompt(question, default="", show_default=False)).strip()


def _from_anywhere(path: str | None) -> str | None:
    """A relative path in a config starts at the config, not where it was typed."""
    return os.path.abspath(path) if path and not path.startswith("~") else path


def _profile_advice(name: str) -> list[str]:
    """The comment at the top of a profile, which says what the site expects of its users."""
    from condorctl_core.config_file import make_config, profile_files

    make_config({"profile": name, "transport": "local"})
    text = profile_files()[name.lower().removesuffix(".yaml")].read_text(encoding="utf-8")
    return text.partition("\n\n")[0].splitlines()


def _render(settings: dict[str, object], advice: list[str]) -> str:
    import yaml

    def line(key: str) -> str:
        return yaml.safe_dump({key: settings[key]}, allow_unicode=True, width=sys.maxsize).strip()

    parts = ["# One HTCondor pool. docs/configuration.md describes every key."]
    if advice:
        parts.append("\n".join(advice))
    for key, comment in _COMMENTS.items():
        if key in settings:
            parts.append(f"# {comment}\n{line(key)}")
        elif key in _EXAMPLES:
            parts.append(f"# {comment}\n# {key}: {_EXAMPLES[key]}")
    if "submit_commands" in settings:
        parts.append(f"# Submit commands for every job.\n{line('submit_commands')}")
    return "\n\n".join(parts) + "\n"
