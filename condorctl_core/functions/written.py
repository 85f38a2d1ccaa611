"""Puts the files that a call has written into the folder where it was submitted."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from condorctl_core.functions.calls import WRITTEN
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Link
from condorctl_core.node.patterns import ELSEWHERE, name_elsewhere
from condorctl_core.project.layout import is_below
from condorctl_core.project.placing import REPLACED, OldFile, Placer
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.wording import Say
from condorctl_core.text import printable


class Written:
    """They wait in `folder`, where they stay only if they cannot be placed."""

    def __init__(self, folder: Path, draft: Draft) -> None:
        self._folder = folder
        self._name = "-".join(draft.identity)
        self._project = project = draft.views.project
        staged = folder / WRITTEN
        self.exist = staged.is_dir() and any(staged.iterdir())
        # The folders in which they wait, each with its destination.
        self._tops = {staged: Path(project.cwd)} if staged.exists() else {}
        if (staged / ELSEWHERE).exists():
            for linked in sorted(_linked_folders(draft)):
                self._take_out(
                    staged / name_elsewhere(place_of(linked), place_of(project.cwd)), linked
                )

    def _take_out(self, staged: Path, folder: str) -> None:
        """What was written through a link of the working folder belongs where that leads."""
        if staged.is_dir() and not staged.is_symlink():
            self._tops[staged.rename(self._folder / f"{WRITTEN}-{len(self._tops)}")] = Path(folder)
            while (staged := staged.parent).name != WRITTEN and not any(staged.iterdir()):
                staged.rmdir()

    def files(self) -> Iterator[tuple[Path, Path]]:
        """Each with its destination, but for those below ELSEWHERE, which no call adds to."""
        for staged, top in self._tops.items():
            for file in sorted(staged.rglob("*")):
                if not file.is_relative_to(self._folder / WRITTEN / ELSEWHERE):
                    yield file, top / file.relative_to(staged)

    def place(self, outcome: Outcome, held_back: Collection[str], run: str, say: Say) -> str:
        """Those that are `held_back` get longer names, and the user's files there stay.

        Gives the call's failure, if some cannot be placed.
        """
        failure = ""
        title = printable(outcome.task.title)
        replaced = Path(self._project.cwd, REPLACED, run[:8])

        def judge(_: str, place: Path) -> OldFile:
            return OldFile.UNSEEN if slashed.of(place) in held_back else OldFile.MOVED

        if (self._folder / WRITTEN / ELSEWHERE).exists():
            say(ELSEWHERE, f"{title} wrote outside its folder. Those files are in {ELSEWHERE}/.")
        for staged, top in self._tops.items():
            kept = replaced / self._name
            placer = Placer(
                str(outcome.job_id), outcome.task.workdir, kept, judge, outcome.task.inputs
            )
            try:
                problem = "" if placer.put_all(staged, top) else "something is in their way"
            except OSError as error:
                problem = printable(str(error))
            if problem:
                failure = (
                    f"{title} has written files that cannot be put in place: {problem}. "
                    f"Take them from {printable(str(staged))}."
                )
            else:
                shutil.rmtree(staged, ignore_errors=True)
            if placer.moved:
                say(
                    REPLACED,
                    f"{title} has replaced {printable(placer.moved[0])}. All files that calls "
                    f"replace are kept in {printable(self._project.shown(str(replaced)))}.",
                )
        return failure


def _linked_folders(draft: Draft) -> set[str]:
    assert draft.task.view
    cwd = draft.views.project.cwd
    links = (
        path_of(path)
        for outline in draft.task.view.outlines
        for path in outline.at_or_below(place_of(cwd))
        if isinstance(outline.entries[path], Link)
    )
    targets = set(map(slashed.realpath, filter(os.path.isdir, links)))
    return {folder for folder in targets if not (is_below(folder, cwd) or is_below(cwd, folder))}
