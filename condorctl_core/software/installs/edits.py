"""How the files of an environment differ from what its installers have recorded.

The records' digests are the measure, and never an installer's cache: that shares its files with
the environment by hard links, so it has every edit too.
"""

import hashlib
import logging
import os
import posixpath
import re
import stat
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds.tree import File, Tree
from condorctl_core.software.installs.survey import Survey
from condorctl_core.software.texts import credentials
from condorctl_core.software.texts.commands import CODE
from condorctl_core.text import WarnOnce, printable, some_of

# What programs and editors leave behind, and no later run depends on.
_LITTER = re.compile(
    r"\.(?!(dy)?libs$|z(array|attrs|group|metadata)$).*|__pycache__|~.*"
    r"|.*(~|\.(log|lock|pid|sock|swp|orig|rej|bak|conda_trash))"
)
_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib|pyd|dll|exe)")
# ELF, and Mach-O for one processor and for several.
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0")
_ELF_MACHINES = {"x86_64": b"\x3e", "aarch64": b"\xb7", "ppc64le": b"\x15"}
# Their secrets are taken out, and the rest is sent.
ACTIVATION_SCRIPT = re.compile(
    r"etc/conda/activate\.d/.*|(etc/.*|[^/]+)\.sh|lib/R/etc/Renviron(\.site)?"
)
_RUN_AT_PYTHONS_START = re.compile(r"(site|user)customize\.py|[^/]+\.pth")
# An installer may touch its files for so long after it has written their record.
_INSTALLING_SECONDS = 60

_warn_once = WarnOnce(logging.getLogger(__name__).warning)


class Edit(NamedTuple):
    """`content` is a file's SHA-256 or a link's target. `original` is the recorded SHA-256.

    A "private" file may hold a login, and stays at home.
    """

    path: str
    kind: Literal["changed", "added", "deleted", "link", "private"]
    content: str = ""
    original: str = ""
    is_executable: bool = False


def read_edits(rows: Iterable[Any], folder: Path) -> list[Edit]:
    """From a survey's finding. Those that stay at home are named to the user, and left out."""
    edits = [Edit(*row) for row in rows]
    if private := [os.path.normpath(folder / one.path) for one in edits if one.kind == "private"]:
        text = (
            f"Jobs do not get your {some_of(private)}, which may hold a login. "
            "If they need that, keep it in your project and name it as an input."
        )
        _warn_once(text, printable(text))
    return [edit for edit in edits if edit.kind != "private"]


def was_written_after(status: os.stat_result, record: os.stat_result) -> bool:
    """For a file whose record has no digest. A new hard link also moves the change time."""
    if status.st_mtime_ns > record.st_ctime_ns:
        return True
    return status.st_nlink == 1 and status.st_ctime > record.st_ctime + _INSTALLING_SECONDS


def is_the_project(environment: Path) -> bool:
    """As after `python -m venv .`. What else lies in it is then not its own."""
    here = Path.cwd()
    return environment.resolve() in (here, *here.parents)


def unlisted(survey: Survey, folder: str, listed: Container[str]) -> Iterator[str]:
    for name in survey.names_in(folder):
        path = posixpath.join(folder, name)
        if path not in listed and not _LITTER.fullmatch(name):
            yield path


def added(survey: Survey, path: str, by_name: bool = True) -> Iterator[Edit]:
    """A file, link or folder of no record. Unless `by_name`, only contents make it private."""
    file, status = survey.folder / path, survey.status(path)
    if file.is_symlink() and not (status and _is_sent_for_its_link(file, status, survey.folder)):
        yield link_at(survey.folder, path)
    elif status and stat.S_ISDIR(status.st_mode):
        if not ((file / "conda-meta").exists() or (file / "pyvenv.cfg").exists()):
            for inner in unlisted(survey, path, ()):
                yield from added(survey, inner, by_name)
    elif status and stat.S_ISREG(status.st_mode):
        if is_private(survey.folder, path, by_name):
            yield Edit(path, "private")
        elif digest := survey.digest(path, status):
            yield Edit(path, "added", digest, "", bool(status.st_mode & 0o100))


def link_at(folder: Path, path: str) -> Edit:
    target = os.readlink(folder / path)
    if Path(target).is_relative_to(folder):
        target = Path(os.path.relpath(target, (folder / path).parent)).as_posix()
    return Edit(path, "link", target)


def is_compiled(file: Path) -> bool:
    """R's own data files are binary too, but the same everywhere."""
    if _LIBRARY.fullmatch(file.name):
        return True
    with file.open("rb") as stream:
        return stream.read(8).startswith(_PROGRAM_STARTS)


def is_for_machine(file: Path, machine: str) -> bool:
    """Whether Linux on it can use the file."""
    with file.open("rb") as stream:
        start = stream.read(20)
    if start.startswith(b"\x7fELF"):
        return start[18:19] == _ELF_MACHINES.get(machine)
    return not is_compiled(file)


def check_fit(edit: Edit, folder: Path, nodes_build: Tree, place: str) -> None:
    """An edit is right for another build only if that began with the same file, at `place`."""
    file = nodes_build.entries.get(nodes_build.resolve(place))
    if isinstance(file, File):
        data = nodes_build.read(file)
        # A build for Windows may differ in its line ends alone.
        versions = data, data.replace(b"\n", b"\r\n")
        digests = {hashlib.sha256(version).hexdigest() for version in versions}
        if edit.original in digests or edit.content in digests:
            return
        if not (edit.original or is_compiled(folder / edit.path)):
            return
    raise unfit(edit, folder)


def unfit(edit: Edit, folder: Path) -> SoftwareError:
    return SoftwareError(
        f"You have {edit.kind} {printable(os.path.normpath(folder / edit.path))}. The nodes need "
        "another build of its package, which that file does not fit. Install the package anew, or "
        "from source code that has your change."
    )


def changed_meanwhile(subject: object) -> SoftwareError:
    """Such a build must not be kept under the name of the earlier state."""
    return SoftwareError(
        f"{printable(str(subject))} has changed since the job was made. Run again."
    )


def _is_sent_for_its_link(link: Path, status: os.stat_result, folder: Path) -> bool:
    """A file or a Python package elsewhere is. Another folder there may hold any amount of data."""
    target = link.resolve()
    if target.is_relative_to(folder.resolve()):
        return False
    if stat.S_ISDIR(status.st_mode):
        return (target / "__init__.py").exists() and not link.parent.resolve().is_relative_to(
            target
        )
    return True


def is_private(folder: Path, path: str, by_name: bool) -> bool:
    """Code that a job imports or calls never is, since the job cannot do without it."""
    file = folder / path
    if "/" in path and ACTIVATION_SCRIPT.fullmatch(path):
        # A script may read its key from a file beside it.
        return not path.endswith(("sh", ".env")) and credentials.has_a_credentials_name(path)
    if _RUN_AT_PYTHONS_START.fullmatch(path) and credentials.sets_a_secret_variable(str(file)):
        return True
    if by_name and any(map(credentials.has_a_credentials_name, (path, file.resolve().name))):
        return not path.endswith(".py")
    if CODE.fullmatch(path):
        return False
    return credentials.seems_to_hold_a_secret(str(file), by_name)
