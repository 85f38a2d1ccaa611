"""The laptop's home folder in the tree, which is a command's HOME."""

import os
import re

from condorctl_core.node import files
from condorctl_core.node.manifest import Outlined, Placement
from condorctl_core.node.root import ROOT
from condorctl_core.node.state import GIVEN, Work

_SCRIPTS = ".py", ".r", ".rmd", ".sh", ".jl", ".pl", ".smk", "/snakefile"


def add_to(work: Work, placements: list[Placement], outlined: list[Outlined]) -> None:
    """Makes sure that it exists, also by the name that the laptop has for it."""
    view = work.task.view
    assert view
    placements.append(Placement("folder", view.real_home[1:]))
    work.given.setdefault(view.real_home[1:], GIVEN)
    if view.home == view.real_home:
        return
    links = {one.path for one in placements if one.kind == "link"}
    links |= {one.path for one in outlined if one.kind == "link"}
    if not files.top_of(view.home[1:], links):
        placements.append(Placement("link", view.home[1:], ROOT + view.real_home))
        work.given[view.home[1:]] = GIVEN


def without_settings(work: Work, outlined: list[Outlined]) -> list[Outlined]:
    """Tools must not stumble over stand-ins of their settings, as in a project that is the home.

    Those that the task names are not private any more, and stay.
    """
    assert work.task.view
    home = work.task.view.real_home[1:]
    is_the_project = files.is_at_or_below(home, [work.task.workdir])
    hidden = [entry for entry in outlined if entry.path.startswith(f"{home}/.")]
    if not hidden:
        return outlined
    # Only what an earlier job has left on its node has no time.
    left = [one for one in hidden if not one.mtime and one.kind in ("needed", "empty")]
    dropped = {entry.path for entry in left} - named(work, [entry.path for entry in left])
    if is_the_project:
        private = (entry.path for entry in hidden if entry.kind == "private")
        dropped.update(path for path in private if _is_a_tools(path, home))
    for path in dropped:
        del work.given[path]
    return [entry for entry in outlined if entry.path not in dropped]


def named(work: Work, paths: list[str]) -> set[str]:
    """Of files that earlier jobs have left, all but the state of tools in the home folder.

    That counts only if the task's commands or scripts name it. Else the tool starts afresh.
    """
    if not work.has_laptop_paths:
        return set(paths)
    assert work.task.view
    start, workdir = f"{work.task.view.real_home[1:]}/", work.task.workdir
    tops = {path: path.removeprefix(start).partition("/")[0] for path in paths}
    hidden = {top for path, top in tops.items() if path.startswith(f"{start}.")}
    # The project itself may lie in a hidden folder.
    hidden.discard(workdir.removeprefix(start).partition("/")[0])
    text = _texts(work) if hidden else ""
    unnamed = {top for top in hidden if not re.search(rf"(?<![\w)\]]){re.escape(top)}\b", text)}
    return {path for path, top in tops.items() if top not in unnamed}


def _texts(work: Work) -> str:
    texts = [command.script for stage in work.task.stages for command in stage]
    for kind, path, source, _, _ in work.task.inputs:
        if kind == "text":
            texts.append(source)
        elif kind == "copy" and path.lower().endswith(_SCRIPTS) and os.path.exists(source):
            texts.append(os.fsdecode(files.read(source)))
    return "\n".join(texts)


def _is_a_tools(path: str, home: str) -> bool:
    if not path.startswith(f"{home}/."):
        return False
    return os.path.dirname(path) != home or path.endswith(("rc", "config"))
