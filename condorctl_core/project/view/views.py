"""What the views of one run share."""

import copy
import functools
import time
from collections.abc import Iterable
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.appending import Probes
from condorctl_core.project.learning.needs import Needs
from condorctl_core.project.ledger import Ledger
from condorctl_core.project.makers import Makers
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.view.gate import loaded_folders, may_be_open
from condorctl_core.project.view.sources import Sources
from condorctl_core.project.view.tools import Tools


class Views:
    """Its jobs get no second try if it `is_unattended`.

    `loaded_files` are those from which the front end has taken code or settings.
    """

    def __init__(
        self, project: Project, makers: Makers, ledger: Ledger, loaded_files: Iterable[str] = ()
    ) -> None:
        self.project = project
        self.makers = makers
        self.ledger = ledger
        self.surroundings = Surroundings(project, makers, ledger)
        self.is_unattended = False
        self.started = time.time()
        self.needs = Needs(project.records)
        self.probes = Probes()
        self.sources = Sources(project, self.surroundings)
        self.tools = Tools(project)
        self.loaded_folders = loaded_folders(loaded_files, project)
        self.real_path = functools.lru_cache(maxsize=4096)(slashed.realpath)
        # A rule's jobs mostly name the same folders, and each keeps them while it waits.
        self.open_folder = functools.lru_cache(maxsize=4096)(self._open_folder)

    def read_again(self) -> "Views":
        """Of the project as it is now. These keep their outlines, and both learn together."""
        later = copy.copy(self)
        later.sources = copy.copy(self.sources)
        later.sources.read_changes()
        later.tools = Tools(self.project)
        return later

    def _open_folder(self, name: str) -> tuple[str, Path] | None:
        """Its path in a task, and on the laptop."""
        folder = self.real_path(name)
        return (place_of(folder), Path(folder)) if may_be_open(folder, self.project) else None
