"""The outline of the project that all jobs share."""

import os
from collections.abc import Callable, Iterable

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.task import Outline, Outlined
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.scan import MOST_LISTED, is_unlisted, scan, scan_above
from condorctl_core.project.surroundings import Surroundings
from condorctl_core.project.view.changes import Changes
from condorctl_core.project.view.named import Named
from condorctl_core.project.view.reach import Reach
from condorctl_core.project.view.respelled import Respelled


class Sources:
    def __init__(self, project: Project, surroundings: Surroundings) -> None:
        self._project = project
        self._surroundings = surroundings
        self.changes = Changes(project.records, surroundings.is_result)
        self._named: dict[str, Outline] = {}
        self._listed: dict[tuple[str, ...], Outline] = {}
        self.outlines: tuple[Outline, ...] = ()
        self.vanished: list[str] = []
        # The hidden files that tools may probe for.
        self.settings_files: list[str] = []
        self.unlisted: list[str] = []
        self.respelled = Respelled()
        self.named_by_texts = self._fresh_names()

    def read(self) -> None:
        found = self._scan_roots(self._surroundings.makers.is_in_flux)
        self.outlines, self.vanished = (Outline(found),), []
        self.unlisted = [path_of(path) for path, entry in found.items() if is_unlisted(entry)]
        self.settings_files = [path_of(path) for path in found if names.is_settings(path_of(path))]
        self.named_by_texts = self._fresh_names()

    def read_changes(self) -> None:
        """They go into a second outline, which saves sending the first once more."""
        self._surroundings.makers.note_changed_files()
        first = self.outlines[-1]
        found = self._scan_roots(self._surroundings.makers.is_output)
        changes = {path: own for path, own in found.items() if first.entries.get(path) != own}
        self.outlines = Outline(changes), first
        missed = first.entries.keys() - found.keys()
        self.vanished = [path for path in missed if not os.path.lexists(path_of(path))]
        self.named_by_texts = self._fresh_names()

    def named(self, folder: str) -> Outline:
        """Of a folder that a rule names, and the project's outline lacks."""
        if folder not in self._named:
            self._named[folder] = Outline(
                self._scan([folder], self._surroundings.makers.is_in_flux)
            )
        return self._named[folder]

    def listed(self, folders: tuple[str, ...]) -> Outline:
        """Of folders that a job lists. They may hold results, so they are read for each job."""
        project, is_in_flux = self._project, self._surroundings.makers.is_in_flux
        above = [folder for folder in folders if names.is_above(folder, project)]
        found: dict[str, Outlined] = {}
        # The nearer ones come later, and win.
        for folder in sorted(above):
            found |= scan_above(project, folder, is_in_flux)
        found |= scan(
            project, [one for one in folders if one not in above], is_in_flux, MOST_LISTED
        )
        if folders not in self._listed or self._listed[folders].entries != found:
            self._listed[folders] = Outline(found)
            self.changes.note(found, self._surroundings.makers.outputs())
        return self._listed[folders]

    def _fresh_names(self) -> Named:
        return Named(self._project, Reach(self._project, self._surroundings, self.outlines))

    def _scan_roots(self, is_left_out: Callable[[str], bool]) -> dict[str, Outlined]:
        self._named, self.respelled = {}, Respelled()
        self._surroundings.forget_folders()
        return self._scan(dict.fromkeys(map(slashed.realpath, self._project.roots)), is_left_out)

    def _scan(self, tops: Iterable[str], is_left_out: Callable[[str], bool]) -> dict[str, Outlined]:
        found = scan(self._project, tops, is_left_out)
        self.changes.note(found, self._surroundings.makers.outputs())
        return found
