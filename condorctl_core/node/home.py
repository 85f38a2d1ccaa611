"""The laptop's home folder in the tree, which is a command's HOME."""

import os

from condorctl_core.node import files
from condorctl_core.node.manifest import Outlined, Placement
from condorctl_core.node.root import ROOT
from condorctl_core.node.state import GIVEN, Work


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
    """If the project is the home folder, tools must not stumble over stand-ins of their settings.

    Those that the task names are not private any more, and stay.
    """
    assert work.task.view
    home = work.task.view.real_home[1:]
    if not files.is_at_or_below(home, [work.task.workdir]):
        return outlined
    for entry in outlined:
        if entry.kind == "private" and _is_a_tools(entry.path, home):
            del work.given[entry.path]
    return [entry for entry in outlined if entry.path in work.given]


def _is_a_tools(path: str, home: str) -> bool:
    if not path.startswith(f"{home}/."):
        return False
    return os.path.dirname(path) != home or path.endswith(("rc", "config"))
