"""Checks the links in a result. Otherwise a node could have the next job upload any file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from condorctl_core.errors import ResultError
from condorctl_core.laptop import system
from condorctl_core.model.results import Result
from condorctl_core.model.task import ROOT, LaptopFile, Link, Task
from condorctl_core.model.task_paths import follow_links, top_of
from condorctl_core.text import printable

_PUBLIC_FOLDERS = ("/usr", "/bin", "/lib", "/opt", "/cvmfs", "/dev/null")


def check_links(task: Task, result: Result, destinations: Mapping[str, Path]) -> None:
    """Refuse a link that leads to a file of the laptop which the task has nothing to do with."""
    links = {
        os.path.realpath(destinations[top].parent)
        + f"/{destinations[top].name}{path[len(top) :]}": (entry.target.removeprefix(ROOT) or "/")
        for path, entry in result.made.items()
        if isinstance(entry, Link) and (top := top_of(path, destinations))
    }
    # Windows gets copies in their place.
    if not links or not system.MAKES_LINKS:
        return
    sources = [source.path for source in task.inputs.values() if isinstance(source, LaptopFile)]
    known = {Path(os.path.realpath(path)) for path in (*sources, *destinations.values())}
    known |= {Path(own.target) for own in task.inputs.values() if isinstance(own, Link)}
    private = {Path.home().resolve(), *Path.home().resolve().parents}
    folders = ({path.parent for path in known} | {Path.cwd()}) - private
    folders |= set(map(Path, _PUBLIC_FOLDERS))
    scripts = "\n".join(command.script for command in task.commands())
    for location, text in links.items():
        target = Path(_resolve(location, links))
        is_related = target in known or not folders.isdisjoint({target, *target.parents})
        is_harmless = not os.path.lexists(target) and not target.is_relative_to(Path.home())
        if (
            is_related
            or is_harmless
            or re.search(rf"(?<![\w./]){re.escape(text)}(?![\w./-])", scripts)
        ):
            continue
        raise ResultError(
            f"The output {printable(location)} is a link to {printable(str(target))}, which is "
            "neither an input nor in the project. Add that file to the inputs."
        )


def _resolve(path: str, links: Mapping[str, str]) -> str:
    """The real path as it will be once the result's own links exist."""

    def target_of(step: str) -> str | None:
        return links.get(step) or (os.readlink(step) if os.path.islink(step) else None)

    return follow_links(path, target_of)[0]
