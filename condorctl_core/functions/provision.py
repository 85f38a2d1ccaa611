"""What a call takes along unasked: its local modules, and the laptop's software."""

import logging
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.project.credentials import is_credential
from condorctl_core.software.commands import Uses, in_script, in_source
from condorctl_core.software.environments import Environment
from condorctl_core.software.imports import scan_imports
from condorctl_core.software.laptop import Choice, Chooser
from condorctl_core.text import printable
from condorctl_core.units import MB

_LARGEST_SCRIPT = 10 * MB

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """`modules` has each file of a local module, with the folder that it is imported from."""

    uses: Uses = field(default_factory=Uses)
    modules: dict[Path, Path] = field(default_factory=dict)


def read_python(sources: Sequence[str], folders: Sequence[Path]) -> Reading:
    """For code that imports from these folders."""
    own = _imports(sources, folders)
    return Reading(reduce(operator.or_, map(in_source, sources), own.uses), own.modules)


def choose(
    uses: Uses, config: Config, cuda: bool, may_launch: bool, python: Environment | None = None
) -> Choice:
    choice = Chooser(uses, config.is_shared, may_launch).choose(python, cuda)
    for warning in choice.warnings("The job"):
        _log.warning("%s", warning)
    return choice


def sendable(files: Iterable[Path], config: Config) -> list[Path]:
    """Of files that no option names."""
    if not config.undeclared_limit:
        return []
    sizes = {file: file.stat().st_size for file in files if not is_credential(str(file))}
    if sum(sizes.values()) > config.undeclared_limit * MB:
        largest = printable(str(max(sizes, key=sizes.__getitem__)))
        raise TaskError(
            f"The local modules are above `undeclared_limit` ({config.undeclared_limit} "
            f"MB), with {largest} among them. Name their folder as an input, or raise the limit."
        )
    return list(sizes)


def _imports(sources: Sequence[str], folders: Sequence[Path]) -> Reading:
    imported, files = scan_imports(sources, folders)
    # Of two folders that hold a file, the inner one wins.
    outer_first = sorted(folders)
    own = {file: top for file in sorted(files) for top in outer_first if file.is_relative_to(top)}
    in_modules = (in_script(file.name, _text_of(file)) for file in own if file.suffix == ".py")
    return Reading(reduce(operator.or_, in_modules, Uses(modules=imported)), own)


def _text_of(file: Path) -> str:
    with file.open("rb") as stream:
        data = stream.read(_LARGEST_SCRIPT)
    return "" if b"\0" in data else data.decode("utf-8-sig", "replace")
