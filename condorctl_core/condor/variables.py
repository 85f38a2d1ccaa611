"""`getenv` and `$ENV(NAME)`, which condor_submit answers from the access point's variables."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.text import printable, some_of

# They describe a machine or a login, so the laptop's would be wrong on the access point.
_MACHINES_OWN = re.compile(
    r"(|PYTHON|(DY)?LD_LIBRARY_)PATH|(|PYTHON|CUDA_)HOME|(OLD)?PWD|TE?MP(DIR)?|VIRTUAL_ENV|_"
    r"|USER|LOGNAME|UID|HOSTNAME|SHELL|(_?CONDA|_?CONDOR|CONDORSSH|XDG|SSH|X509|BEARER|KRB5).*"
)
# Any other name may be a variable of the shell that calls condor_submit for us.
_PASSABLE = re.compile(r"(?!(DEFAULTS|FORMAT|IFS|LOGIN_UMASK|WORKDIR)$)[A-Z][A-Z0-9_]*")
_USE = re.compile(r"\$ENV\((?P<name>[^:)]*)(?P<default>:?)")
_GETENV = re.compile(r"^[ \t]*get_?env[ \t]*=(.*)$", re.IGNORECASE | re.MULTILINE)
_REMARK = re.compile(r"^[ \t]*#.*$", re.MULTILINE)
_ALL = ("true", "t", "yes", "1", "*")
_NONE = ("false", "f", "no", "0")


def refuse_in_commands(commands: Mapping[str, str], config: Config) -> None:
    """For submit commands of the config, a rule or `--set`. Jobs get variables in other ways."""
    if config.transport == "local":
        return
    for command, value in commands.items():
        names = [use["name"] for use in _USE.finditer(value)]
        is_getenv = command in ("getenv", "get_env")
        if is_getenv and _takes_all(value):
            names = ["variables"]
        else:
            names = _listed(value) if is_getenv else [name for name in names if name in os.environ]
        if names := [name for name in names if not _MACHINES_OWN.fullmatch(name)]:
            raise TaskError(
                f"`{command} = {printable(value)}` would take the access point's {some_of(names)}, "
                "not yours. Remove it, or write the value in its place. To give jobs a variable, "
                "name it in `--env`, in Snakemake's `--envvars`, or under `environment` in the "
                "pool's config."
            )


def for_submit_file(text: str, title: str, config: Config) -> dict[str, str | None]:
    """The variables that the text asks for, with their values here, or None if they are unset."""
    if config.transport == "local":
        return {}
    text, names = _REMARK.sub("", text), []
    for value in _GETENV.findall(text):
        if _takes_all(value):
            raise TaskError(
                f"`getenv ={printable(value.rstrip())}` in {title} would show all your variables "
                "to the pool's other users. List those that the job needs, as in "
                "`getenv = SEED, TAG`."
            )
        names += [name for name in _listed(value) if not _MACHINES_OWN.fullmatch(name)]
    for use in _USE.finditer(text):
        name, shown = use["name"], f"{title} uses $ENV({printable(use['name'])})"
        # That is the current folder's counterpart.
        if name == "PWD":
            continue
        if _MACHINES_OWN.fullmatch(name):
            raise TaskError(
                f"{shown}, which differs between this machine and the access point. Write the "
                "value that you mean in its place."
            )
        if name not in os.environ and not use["default"]:
            raise TaskError(f"{shown}, which is not set here. Export it, or write its value.")
        names.append(name)
    for name in names:
        if not _PASSABLE.fullmatch(name):
            raise TaskError(
                f"{title} asks for the variable {printable(name)}, and that name cannot be passed "
                "on. Give it another in capitals, or write its value into the file."
            )
    return {name: os.environ.get(name) for name in names}


def _patterns(getenv: str) -> list[str]:
    return re.findall(r"""[^\s,;"']+""", getenv)


def _takes_all(getenv: str) -> bool:
    """A macro may stand for anything, and a list of exceptions takes all others."""
    patterns = _patterns(getenv)
    has_only_exceptions = bool(patterns) and all(one.startswith("!") for one in patterns)
    return has_only_exceptions or any(one.lower() in _ALL or "$" in one for one in patterns)


def _listed(getenv: str) -> list[str]:
    """The variables here that it matches. HTCondor ignores their case."""
    patterns = [one.upper() for one in _patterns(getenv) if one.lower() not in _NONE]
    return [
        name
        for name in sorted(os.environ)
        if any(fnmatchcase(name.upper(), one) for one in patterns)
        if not any(fnmatchcase(f"!{name.upper()}", one) for one in patterns if one[0] == "!")
    ]
