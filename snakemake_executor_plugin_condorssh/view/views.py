"""What the views of one run share."""

import functools
import os
import time
from pathlib import Path

from snakemake_executor_plugin_condorssh.internals import Workflow
from snakemake_executor_plugin_condorssh.paths import Project
from snakemake_executor_plugin_condorssh.pool_storage import PoolStorage
from snakemake_executor_plugin_condorssh.surroundings import Surroundings
from snakemake_executor_plugin_condorssh.view.appending import Probes
from snakemake_executor_plugin_condorssh.view.gate import loaded_folders, may_be_open
from snakemake_executor_plugin_condorssh.view.lineage import Lineages
from snakemake_executor_plugin_condorssh.view.needs import Needs
from snakemake_executor_plugin_condorssh.view.sources import Sources


class Views:
    """Its jobs get no second try if it `is_unattended`."""

    def __init__(
        self, workflow: Workflow, project: Project, surroundings: Surroundings, storage: PoolStorage
    ) -> None:
        self.workflow = workflow
        self.project = project
        self.surroundings = surroundings
        self.ledger = surroundings.ledger
        self.is_unattended = False
        self.started = time.time()
        self.needs = Needs()
        self.probes = Probes()
        self.sources = Sources(workflow, project, surroundings)
        self.lineages = Lineages(workflow, project, storage, self.ledger)
        self.loaded_folders = loaded_folders(workflow, project)
        self.real_path = functools.lru_cache(maxsize=4096)(os.path.realpath)
        # A rule's jobs mostly name the same folders, and each keeps them while it waits.
        self.open_folder = functools.lru_cache(maxsize=4096)(self._open_folder)

    def _open_folder(self, name: str) -> tuple[str, Path] | None:
        """Its path in a task, and on the laptop."""
        folder = self.real_path(name)
        return (folder[1:], Path(folder)) if may_be_open(folder, self.project) else None
