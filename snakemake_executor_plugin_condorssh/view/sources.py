"""The outline of the project that all jobs share."""

import os
from collections.abc import Callable, Iterable

from condorctl_core.model.task import Outline, Outlined
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.paths import Project
from snakemake_executor_plugin_condorssh.surroundings import Surroundings
from snakemake_executor_plugin_condorssh.view.changes import Changes
from snakemake_executor_plugin_condorssh.view.scan import is_unlisted, scan

# For folders that a job is known to list.
MOST_LISTED = 50_000


class Sources:
    """A local job may change anything, so the project is looked at again after each. What differs
    goes into a second outline, which saves sending the first once more."""

    def __init__(self, workflow: Workflow, project: Project, surroundings: Surroundings) -> None:
        self._workflow = workflow
        self._project = project
        self._surroundings = surroundings
        self.changes = Changes(surroundings.is_result)
        self.local_jobs: list[Job] = []
        self._version: object = None
        self._named: dict[str, Outline] = {}
        self._listed: dict[tuple[str, ...], Outline] = {}
        self.outlines: tuple[Outline, ...] = ()
        self.vanished: list[str] = []
        self.unlisted: list[str] = []

    def refresh(self) -> None:
        workflow, surroundings = self._workflow, self._surroundings
        version = internals.dag.dag_version(workflow)
        if version == self._version and all(
            internals.dag.is_unfinished(workflow, job) for job in self.local_jobs
        ):
            return
        is_new_dag, self._version, self._named = version != self._version, version, {}
        self.local_jobs = [job for job in internals.dag.unfinished_jobs(workflow) if job.is_local]
        surroundings.forget_folders()
        roots = dict.fromkeys(map(os.path.realpath, self._project.roots))
        if is_new_dag:
            # The jobs that a checkpoint adds see its results, but need not descend from it.
            found = self._scan(roots, surroundings.is_in_flux)
            self.outlines, self.vanished = (Outline(found),), []
            self.unlisted = [f"/{path}" for path, entry in found.items() if is_unlisted(entry)]
            return
        first = self.outlines[-1]
        found = self._scan(roots, surroundings.is_output)
        changes = {path: own for path, own in found.items() if first.entries.get(path) != own}
        self.outlines = Outline(changes), first
        missed = first.entries.keys() - found.keys()
        self.vanished = [path for path in missed if not os.path.lexists(f"/{path}")]

    def named(self, folder: str) -> Outline:
        """Of a folder that a rule names, and the project's outline lacks."""
        if folder not in self._named:
            self._named[folder] = Outline(self._scan([folder], self._surroundings.is_in_flux))
        return self._named[folder]

    def listed(self, folders: tuple[str, ...]) -> Outline:
        """Of folders that a job lists. They may hold results, so they are read for each job."""
        found = scan(self._project, folders, self._surroundings.is_in_flux, MOST_LISTED)
        if folders not in self._listed or self._listed[folders].entries != found:
            self._listed[folders] = Outline(found)
            self.changes.note(found, self._surroundings.outputs())
        return self._listed[folders]

    def _scan(self, tops: Iterable[str], is_left_out: Callable[[str], bool]) -> dict[str, Outlined]:
        found = scan(self._project, tops, is_left_out)
        self.changes.note(found, self._surroundings.outputs())
        return found
