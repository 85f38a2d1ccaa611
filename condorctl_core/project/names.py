"""What a path's name says about it."""

import os
import re

from condorctl_core.laptop import slashed, system
from condorctl_core.project.layout import Project, is_below
from condorctl_core.software.texts.commands import CODE

_LOADABLE = re.compile(
    r"(snake|make)file|(config|profile|condorctl)(\..*)?\.ya?ml"
    r"|.*\.(smk|py[cd]|pth|so|dylib|pin\.txt)",
    re.IGNORECASE | re.DOTALL,
)
# Tools look for these by themselves, and a job's results are the same without them.
_SETTINGS = re.compile(
    r"\.((conda|mamba|coverage|pylint|prettier|shellcheck|vim|ex)rc|[\w.-]*ignore"
    r"|git(attributes|modules|keep)"
    r"|editorconfig|flake8|lintr|here|\w+-versions?|(isort|ruff|mypy|pytest|style)\.\w+"
    r"|clang-\w+|pre-commit-config\.yaml|(vscode|idea)/[^/]+)"
)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog|notes|todo)\b.*|snakefile|nohup\.out|.*\.(md|rst|smk|log)",
    re.IGNORECASE | re.DOTALL,
)
_SYSTEM = re.compile(
    r"/(private/)?(usr|etc|opt|s?bin|lib(32|64|exec)?|boot|dev|proc|sys|snap|nix|cvmfs|run(?!/media/)"
    r"|var(?!/(tmp|folders|home)/)|System|Library|Applications)(/|$)"
    r"|[A-Z]:/(?i:Windows|Program Files|Program Files \(x86\)|ProgramData)(/|$)"
)
_PLACE_FOR_ALL = re.compile(
    r"/(private/)?(tmp|home|Users|root|mnt|media|Volumes|scratch|srv|afs)?"
    r"|[A-Z]:/(?i:(Users/[^/]+/AppData/Local/)?Temp|Users)?"
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
_NOT_THE_PROJECT = frozenset({".git", ".hg", ".svn", ".pixi", ".tox", "node_modules"})


def visible_part(path: str, project: Project) -> str:
    """The path up to its first hidden name. What lies above the project does not count."""
    start = max(len(slashed.commonpath([path, root]).rstrip("/")) for root in project.roots)
    hidden = system.HIDDEN.search(path, start)
    return path[: hidden.start()] if hidden else path


def is_hidden(path: str, project: Project) -> bool:
    return bool(system.HIDDEN.search(path)) and visible_part(path, project) != path


def is_settings(path: str) -> bool:
    *_, folder, name = f"/{path}".split("/")
    if name in (".Rprofile", ".Renviron"):
        # Those in the home folder are not the project's.
        return os.path.dirname(path) == slashed.realpath(slashed.home())
    return bool(_SETTINGS.fullmatch(name) or _SETTINGS.fullmatch(f"{folder}/{name}"))


def is_loadable(path: str) -> bool:
    """Whether Snakemake, Python or a shell on the laptop might run it or take settings from it."""
    return bool(CODE.fullmatch(path) or _LOADABLE.fullmatch(os.path.basename(path)))


def is_code(path: str) -> bool:
    return bool(CODE.fullmatch(path))


def is_data(path: str) -> bool:
    """False for what users edit while jobs run, and few jobs read."""
    return not _NOT_DATA.fullmatch(os.path.basename(path))


def is_tooling(folder: str) -> bool:
    """Whether it is an environment or a repository's records, which are no part of a project."""
    marks = (slashed.join(folder, mark) for mark in _ENVIRONMENT_MARKS)
    return os.path.basename(folder) in _NOT_THE_PROJECT or any(map(os.path.exists, marks))


def is_too_general(folder: str, project: Project) -> bool:
    """Whether naming it says nothing about which files are meant, as with /tmp or a home folder."""
    return holds_the_home_folder(folder) or any(is_below(one, folder) for one in project.roots)


def is_above(folder: str, project: Project) -> bool:
    return not project.contains(folder) and any(is_below(one, folder) for one in project.roots)


def is_for_all_users(folder: str) -> bool:
    """As /tmp and /home are."""
    return holds_the_home_folder(folder) and folder != slashed.home()


def holds_the_home_folder(folder: str) -> bool:
    """Also true of the places that all users share."""
    return bool(_PLACE_FOR_ALL.fullmatch(folder)) or is_below(slashed.home(), folder)


def top_folders() -> list[str]:
    """The names of those below which the user's files may lie."""
    return [name for name in sorted(os.listdir("/")) if not _SYSTEM.match(f"/{name}/tmp/")]


def belongs_to_the_machine(path: str) -> bool:
    """Nodes have their own system and software."""
    return bool(_SYSTEM.match(path)) or any(map(is_tooling, (path, *slashed.above(path))))
