"""Decides where a node may put a file that its rule has not declared."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.node.side_files import INDEX_SUFFIXES
from condorctl_core.project import names
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.ledger import stamp

_USUAL_FOLDERS = ("workflow", "config", "profile", "profiles", "scripts", "envs")


def loaded_folders(loaded_files: Iterable[str], project: Project) -> frozenset[str]:
    """The folders from which the laptop takes code or settings."""
    folders = [os.path.dirname(file) for file in loaded_files]
    folders += [slashed.join(root, name) for root in project.roots for name in _USUAL_FOLDERS]
    folders += [*project.roots, *sys.path, *os.get_exec_path()]
    return frozenset(map(slashed.realpath, folders))


def may_be_open(folder: str, project: Project) -> bool:
    """Whether a rule that names the folder can mean it as a place for its results."""
    if names.is_too_general(folder, project) or names.is_hidden(folder, project):
        return False
    return project.contains(folder) or not (
        project.is_in_place(folder) or names.belongs_to_the_machine(folder)
    )


@dataclass(frozen=True)
class JobGate:
    """`own` has the files that an earlier run of the job has left, with their stamps."""

    project: Project
    loaded_folders: frozenset[str]
    own: Mapping[str, str]

    def admits(self, destination: Path, is_side_file: bool) -> bool:
        path, folder = slashed.of(destination), slashed.of(destination.parent)
        is_index = is_side_file and path.endswith(INDEX_SUFFIXES)
        if os.path.lexists(path) and not (is_index or self.own.get(path) == stamp(path)):
            return False
        if is_side_file:
            return not (names.is_loadable(path) and self._is_loaded(folder))
        return (
            # An earlier result may have left a link on the way.
            slashed.realpath(folder) == folder
            and all(map(Path.is_dir, filter(os.path.lexists, destination.parents)))
            and not (names.is_loadable(path) or names.is_hidden(path, self.project))
            and not self._is_loaded(folder)
        )

    def _is_loaded(self, folder: str) -> bool:
        """Below a folder that holds the project itself lie the results too."""
        for one in (folder, *slashed.above(folder)):
            if any(is_below(root, one) for root in self.project.roots):
                return one == folder
            if one in self.loaded_folders or names.is_tooling(one):
                return True
        return False
