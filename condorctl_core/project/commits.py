"""Which git commit a task runs."""

import os
from collections.abc import Sequence

from condorctl_core.project.checkouts import Checkouts
from condorctl_core.project.layout import is_below
from condorctl_core.project.repository import Repository


class Commits:
    """Paths are real and absolute."""

    def __init__(self) -> None:
        self._checkouts = Checkouts()
        self._repositories: dict[str, Repository] = {}

    def of(self, folder: str, script: str | None, code: Sequence[str]) -> str:
        """That of the script's repository, or else the folder's. Empty if there is none.

        It ends in `-dirty` if a tracked file has changed, or if some `code` was never added.
        """
        top = script and self._checkouts.top_of(os.path.dirname(script))
        top = top or self._checkouts.top_of(folder)
        if not top:
            return ""
        checkout, _ = self._checkouts.describe(top, (), is_asked=False)
        if checkout.commit and (checkout.is_dirty or self._has_untracked(top, code)):
            return f"{checkout.commit}-dirty"
        return checkout.commit

    def _has_untracked(self, top: str, code: Sequence[str]) -> bool:
        """What git ignores, such as a generated version file, is not meant to be in a commit."""
        repository = self._repositories.setdefault(top, Repository(top))
        untracked = {path for path in code if is_below(path, top) and not repository.tracks(path)}
        return bool(untracked - repository.ignored_among(untracked))
