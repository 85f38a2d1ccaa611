"""Which variables of the user's shell a job gets: those that its texts name.

Some describe the laptop and would be wrong on a node. Others may be secret, and go only if the user
asks for that.
"""

import os
import re
import socket
import stat
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path

from condorctl_core.laptop import slashed, system
from condorctl_core.software.texts.commands import CODE
from condorctl_core.software.texts.credentials import is_secret_variable
from condorctl_core.units import MB

SEARCH_PATH = re.compile(
    r"(|PYTHON|MAN|CLASS|C|(LD_)?LIBRARY_|PKG_CONFIG_|JULIA_LOAD_|NODE_)PATH|PERL5?LIB|R_LIBS(_USER)?"
)
_OF_THE_LAPTOP = re.compile(
    # The login, the shell and the desktop.
    r"HOME|USER(NAME)?|LOGNAME|MAIL|(OLD)?PWD|SHELL(OPTS)?|SHLVL|_|IFS|PS\d|BASH(_.*|OPTS)"
    r"|HOST(NAME|TYPE)|OSTYPE|MACHTYPE|TE?MP(DIR)?|(COLOR)?TERM|TERM(INFO|_PROGRAM|_SESSION).*"
    r"|COLUMNS|LINES|TMUX.*|STY|EDITOR|VISUAL|PAGER|BROWSER|(WAYLAND_)?DISPLAY|XAUTHORITY"
    r"|(XDG|DBUS|SSH|GPG|SUDO|WSL|VSCODE|XPC|HOMEBREW)_.*|__.*"
    # Its network, and the data for languages and zones that it has installed.
    r"|(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_.*|.*_CA_BUNDLE|KRB5.*|X509_.*"
    r"|LANG(UAGE)?|LC_[A-Z]+|LOCPATH|TZDIR"
    # Its software. A job's own is activated on the node.
    r"|(DYLD|_?CONDA|_CE|MAMBA|PIXI|PYENV|LMOD|APPTAINER|SINGULARITY)_.*|VIRTUAL_ENV.*|PYTHONHOME"
    r"|LD_(PRELOAD|AUDIT|RUN_PATH)|MODULEPATH|MODULESHOME|LOADEDMODULES|INFOPATH|JULIA_DEPOT_PATH"
    # Its processors and cards, and the batch system whose job it may be.
    r"|.*_VISIBLE_DEVICES|(OMP|GOTO|OPENBLAS|MKL|NUMEXPR)_NUM_THREADS|VECLIB_MAXIMUM_THREADS"
    r"|(SLURM|PBS|LSB|SGE|_?CONDOR(CTL|SSH)?|SNAKEMAKE)_.*|NSLOTS"
)
_PLACE_OF_SOFTWARE = re.compile(r".*_(HOME|ROOT|PREFIX)|(GO|MKL)ROOT|(CUDA|ROCM)_PATH")
_SYSTEM_FOLDER = re.compile(r"/(usr|opt|lib\w*|nix|snap|Applications|Library|System)(/|$)")

_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_EXPANDED = re.compile(r"\$\{*[#!]?([A-Za-z_]\w*)", re.ASCII)
# Any function may hand its argument on to getenv().
_QUOTED = re.compile(r"""["']([A-Za-z_]\w*)\\?["']""", re.ASCII)
# Where a name needs neither a dollar nor quotes.
_AFTER_A_READER = re.compile(r"(?:\b(?:printenv|env|ENV|let|declare)\b|\(\(|(?:\[|test|!) -v )(.*)")
_COMPUTED_NAME = re.compile(
    r"""\$\{!|\b(eval|printenv)\b[^\n;]*\$|\$ENV\{[^}]*\$"""
    r"""|\b(environ\[|environ\.get\(|getenv\(|ENV\[)(?!\s*["']\w+["']\s*[]),])"""
)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ASSIGNED = re.compile(r"(?<![\w-])(\w+)=")
_SETTINGS = re.compile(
    r".*(\.(ya?ml|json|toml|ini|cfg|conf|config|properties|mk)|/(GNU)?[Mm]akefile)"
)
# As a shell, make, OmegaConf and the like have it.
_IN_SETTINGS = re.compile(
    r"""(?:\$[{(]*(?:(?:oc\.)?env[:.])?|!(?i:env)\s+|^(?=\w+\s*\?=))([A-Za-z_]\w*)""",
    re.ASCII | re.MULTILINE,
)
_LARGEST_SCRIPT = MB


@dataclass
class FromShell:
    """`secrets` are the names of those that stay at home for that reason."""

    values: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)


def choose(names: Iterable[str], shell: Mapping[str, str] = os.environ) -> FromShell:
    chosen, named = FromShell(), frozenset(names)
    found = {name for name in shell if not named.isdisjoint(_ways_to_name(name))}
    # Where names have no letter case, a node gets each as the text spells it.
    found.update(name for name in named if system.variable_name(name) != name and name in shell)
    for name in sorted(found):
        if not _WORD.fullmatch(name) or _describes_the_laptop(name, shell):
            continue
        if is_secret_variable(name, shell[name]):
            chosen.secrets.append(name)
        else:
            chosen.values[name] = slashed.for_node(shell[name])
    return chosen


@cache
def _ways_to_name(name: str) -> tuple[str, ...]:
    """Each job asks this of all the shell's variables."""
    first, *others = name.split("_")
    if not others:
        return (name,)
    starts = accumulate([first, *others[:-1]], "{}_{}".format)
    return name, f"*_{others[-1]}", *(f"{start}_*" for start in starts)


@lru_cache(maxsize=256)
def names_in(text: str) -> frozenset[str]:
    """All that could be a variable which the text reads, in any language.

    One too many does no harm, since a local job has them all. If it computes a name, any of its
    words may be one, or the start or end of one, as in `SEED_*`.
    """
    code = _COMMENT_LINE.sub("", text)
    bare = _WORD.findall(" ".join(_AFTER_A_READER.findall(code)))
    if _COMPUTED_NAME.search(code):
        bare += _WORD.findall(code)
        parts = [word for word in bare if word.strip("_")]
        bare += [f"{word}*" for word in parts if word.endswith("_")]
        bare += [f"*{word}" for word in parts if word.startswith("_")]
    return frozenset([*_EXPANDED.findall(code), *_QUOTED.findall(code), *bare])


def assigned_in(shell_text: str) -> list[str]:
    return _ASSIGNED.findall(shell_text)


def names_in_file(path: str) -> frozenset[str]:
    """Empty unless it is a script, a module or a file of settings."""
    try:
        status = system.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_SCRIPT:
            return frozenset()
        if _SETTINGS.fullmatch(path):
            return _names_in_settings(path, status.st_ctime_ns)
        is_code = CODE.fullmatch(path) or path.endswith((".pm", ".ipynb", ".qmd"))
        if is_code or system.mode_of(status) & 0o100:
            return _names_in_version(path, status.st_ctime_ns, needs_shebang=not is_code)
    except OSError:
        pass
    return frozenset()


@lru_cache(maxsize=4096)
def _names_in_version(path: str, _changed: int, needs_shebang: bool) -> frozenset[str]:
    text = Path(path).read_text("utf-8", "replace")
    if needs_shebang and not text.startswith("#!"):
        return frozenset()
    return names_in(text)


@lru_cache(maxsize=4096)
def _names_in_settings(path: str, _changed: int) -> frozenset[str]:
    text = Path(path).read_text("utf-8", "replace")
    if "$" not in text and "!" not in text and "?=" not in text:
        return frozenset()
    return frozenset(_IN_SETTINGS.findall(_COMMENT_LINE.sub("", text)))


def _describes_the_laptop(name: str, shell: Mapping[str, str]) -> bool:
    value, name = shell[name], system.variable_name(name)
    if system.is_system_variable(name):
        return True
    if _OF_THE_LAPTOP.fullmatch(name) or SEARCH_PATH.fullmatch(name):
        return True
    if name == "HOST":
        return value == socket.gethostname()
    if _PLACE_OF_SOFTWARE.fullmatch(name) and _SYSTEM_FOLDER.match(value):
        return True
    # Such as GDAL_DATA, or a compiler's flags.
    environments = filter(None, (shell.get("CONDA_PREFIX"), shell.get("VIRTUAL_ENV"), sys.prefix))
    return any(
        f"{folder}{os.sep}" in f"{value}{os.sep}"
        for folder in environments
        if folder not in ("/usr", "/usr/local") and not Path.cwd().is_relative_to(folder)
    )
