"""The files that may leave the laptop on a mere guess, since the user shares them anyway."""

import os
from collections.abc import Collection

from condorctl_core.laptop import slashed
from condorctl_core.model.snapshot import SMALL_FILE_BYTES
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.repository import Repository
from condorctl_core.software.texts import credentials


class Sharing:
    """Paths are real ones, so what lies behind a link out of the project is in no repository."""

    def __init__(self, project: Project) -> None:
        home = slashed.realpath(slashed.home())
        roots = dict.fromkeys(map(slashed.realpath, project.roots))
        self._repositories = {root: Repository(root) for root in roots}
        self._of_projects = [self._repositories[root] for root in roots if not is_below(home, root)]

    def is_shared(self, path: str) -> bool:
        """Whether git tracks it and it is small."""
        return (
            any(repository.tracks(path) for repository in self._of_projects)
            and os.path.isfile(path)
            and os.path.getsize(path) <= SMALL_FILE_BYTES
            and not (credentials.might_be_private(path) or credentials.holds_a_login(path))
        )

    def ignored_among(self, paths: Collection[str]) -> set[str]:
        return {path for one in self._repositories.values() for path in one.ignored_among(paths)}
